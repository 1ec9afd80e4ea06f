"""The share of time in which the GPU is learning, with the threaded loader and without. The target is 90%.

It needs neither Ray nor MLflow. Rollouts of Atari's shape are ready on the host, so that
collection is out of the picture. `gpu.py cpu` runs the same code without CUDA.
"""

import dataclasses
import itertools
import sys
import time

import gymnasium as gym
import numpy as np
import torch

from pronk.backends.optimizer import StepSettings
from pronk.collection.ledger import Ledger
from pronk.collection.runner import Runner
from pronk.commands import launch
from pronk.config.schema import Config
from pronk.data.loader import Loader
from pronk.data.threaded import Threaded
from pronk.engines.base import build_policies
from pronk.learners.loop import adopt_policies
from pronk.learners.schemes.single import Single
from pronk.runs.preflight.job import prepare


class Frames(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gym.spaces.Discrete(6)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        return self.observation_space.sample(), {}

    def step(self, action: int) -> tuple:
        return self.observation_space.sample(), float(action), False, False, {}


def measure(device: torch.device, threads: int, updates: int, rollouts_per_batch: int) -> tuple[float, float]:
    """The learner's busy share, and steps a second."""
    config = launch.interpret(["env.id=Frames-v0"], False, [])
    assert isinstance(config, Config)
    job = prepare(config)
    scheme = Single()
    ledger = Ledger()
    policies = build_policies(job, scheme, device, None)
    adopt_policies(policies, scheme, None)
    algorithm = policies.trainers["default"].algorithm
    rollout = Runner(dataclasses.replace(job.plan, envs=8), 0).rollout(policies.snapshot())
    groups = itertools.repeat([rollout] * rollouts_per_batch, updates + 3)
    loader = Loader(device, ledger)
    batches = Threaded(groups, loader, name="loader", size=2, threads=threads) if threads else map(loader, groups)
    busy = 0.0
    started = 0.0
    for index, batch in enumerate(map(loader.hand_over, batches)):
        if index == 3:  # after cuDNN has chosen its kernels
            busy = 0.0
            started = time.perf_counter()
        if batch.copied is not None:
            batch.copied.synchronize()  # so that waiting for the copy does not count as learning
        begun = time.perf_counter()
        for loss in algorithm.losses(batch.columns["default"]):
            gradient = scheme.flat["default"].backward(loss)
            scheme.step("default", gradient, loss.steps, StepSettings("main", 1e-5, 0.0, 0.99, 1e-4, 40.0)).item()
        busy += time.perf_counter() - begun
    seconds = time.perf_counter() - started
    return busy / seconds, updates * batch.steps / seconds


if __name__ == "__main__":
    on_cpu = sys.argv[1:] == ["cpu"]
    if not (on_cpu or torch.cuda.is_available()):
        print("Skipped: this benchmark needs a CUDA device.")
        sys.exit()
    gym.register("Frames-v0", Frames)
    for count in (0, 1, 2):
        share, speed = measure(torch.device("cpu" if on_cpu else "cuda"), count, *((3, 1) if on_cpu else (100, 8)))
        print(f"{count} loader threads: the learner is busy {share:.0%} of the time, at {speed:,.0f} steps a second")
