"""Dispatching the operations of a small job shop to minimise makespan and tardiness."""

from collections import namedtuple

import numpy as np
from gymnasium import Env
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

Operation = namedtuple("Operation", "machine duration")


class Job:
    def __init__(self, route, due):
        self.route = route
        self.due = due
        self.ready_at = 0

    @property
    def finished(self):
        return not self.route

    def remaining_work(self):
        return sum(op.duration for op in self.route)


class JobShopEnv(Env):
    def __init__(self, n_jobs=6, n_machines=4):
        self.n_jobs, self.n_machines = n_jobs, n_machines
        self.action_space = Discrete(n_jobs)
        self.observation_space = Dict(
            jobs=Box(-50, 50, (n_jobs, 4)),
            machines=Box(0, 50, (n_machines,)),
            action_mask=MultiBinary(n_jobs),
        )

    def action_masks(self):
        return np.array([not job.finished for job in self.jobs], dtype=np.int8)

    def _get_obs(self):
        rows = []
        for job in self.jobs:
            if job.finished:
                rows.append([0, 0, 0, 0])
                continue
            op = job.route[0]
            rows.append([op.machine, op.duration / 10, job.remaining_work() / 40, (job.due - job.ready_at) / 40])
        return {
            "jobs": np.array(rows, dtype=np.float32),
            "machines": np.array(self.free_at, dtype=np.float32) / 40,
            "action_mask": self.action_masks(),
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.jobs = []
        for _ in range(self.n_jobs):
            order = self.np_random.permutation(self.n_machines)
            route = [Operation(int(m), int(self.np_random.integers(1, 10))) for m in order]
            self.jobs.append(Job(route, due=2 * sum(d for _, d in route)))
        self.free_at = [0] * self.n_machines
        self.gantt = []
        self.decisions = 0
        return self._get_obs(), {}

    def step(self, action):
        self.decisions += 1
        out_of_time = self.decisions >= 150
        job = self.jobs[action]
        if job.finished:
            return self._get_obs(), -1.0, False, out_of_time, {"invalid": True}

        before = max(self.free_at)
        machine, duration = job.route.pop(0)
        start = max(job.ready_at, self.free_at[machine])
        job.ready_at = self.free_at[machine] = start + duration
        self.gantt.append((int(action), machine, start, start + duration))

        reward = before - max(self.free_at)
        if job.finished:
            reward -= 0.5 * max(0, job.ready_at - job.due)
        done = all(j.finished for j in self.jobs)
        return self._get_obs(), reward / 10, done, out_of_time, {"makespan": max(self.free_at)}


def make():
    return JobShopEnv()
