"""Stable-Baselines3 on the benchmarks' work. Its PPO's network is the same separate 64x64 tanh pair."""

import time
from statistics import fmean
from typing import Any

import torch
from gymnasium.spaces import Dict
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env


class Stops(BaseCallback):
    """Looks once a rollout, so that it costs next to nothing."""

    def __init__(self, seconds: float, target: float) -> None:
        super().__init__()
        self._limit = seconds
        self._target = target
        self._done = False
        self.marks: list[tuple[float, int]] = []  # seconds, and steps trained by then

    def _on_rollout_start(self) -> None:
        self.marks.append((time.perf_counter(), self.model.num_timesteps))
        returns = [episode["r"] for episode in self.model.ep_info_buffer or ()]
        reached = len(returns) == 100 and fmean(returns) >= self._target
        self._done = reached or self.marks[-1][0] - self.marks[0][0] >= self._limit

    def _on_step(self) -> bool:
        return not self._done


def _run(
    algo: str, threads: int, stops: Stops, seed: int = 0, env: Any = "CartPole-v1", **settings: Any
) -> list[tuple[float, int]]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    envs = make_vec_env(env, 64, seed)
    policy = "MultiInputPolicy" if isinstance(envs.observation_space, Dict) else "MlpPolicy"
    kind, own = (A2C, {}) if algo == "a2c" else (PPO, {"n_epochs": 4, "batch_size": 512})
    kind(policy, envs, n_steps=32, seed=seed, device="cpu", **own, **settings).learn(10**9, stops)
    torch.set_num_threads(before)
    return stops.marks


def speed(algo: str, threads: int, seconds: float, env: Any = "CartPole-v1") -> float:
    _, first, *_, last = _run(algo, threads, Stops(seconds, float("inf")), env=env)
    return (last[1] - first[1]) / (last[0] - first[0])


def off_policy_speed(
    algo: str, env: str, envs: int, width: int, minibatch: int, period: int, threads: int, seconds: float
) -> float:
    """With one update for each `period` env steps."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    own = {"target_update_interval": 1000, "exploration_initial_eps": 0.05} if algo == "dqn" else {}
    (DQN if algo == "dqn" else SAC)(
        "MlpPolicy",
        make_vec_env(env, envs, 0),
        batch_size=minibatch,
        learning_starts=100,
        train_freq=max(1, period // envs),
        gradient_steps=max(1, envs // period),
        policy_kwargs={"net_arch": [width, width]},
        device="cpu",
        **own,
    ).learn(10**9, stops := Stops(seconds + 0.5, float("inf")))
    torch.set_num_threads(before)
    first, *_, last = (mark for mark in stops.marks if mark[1] > 110)
    return (last[1] - first[1]) / (last[0] - first[0])


def seconds_to(target: float, seed: int, limit: float) -> float:
    marks = _run("ppo", 1, Stops(limit, target), seed, learning_rate=2e-3, gamma=0.98, gae_lambda=0.8)
    return marks[-1][0] - marks[0][0]
