"""Greedy episodes on envs of their own, through the same runner that collects for training."""

import dataclasses
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from pronk.collection.runner import Runner, RunnerPlan
from pronk.config.sections import EvalSettings
from pronk.rollout import Snapshot
from pronk.seeds import derive

LENGTH = 16  # steps between looks at which episodes have ended


@dataclass(frozen=True)
class Evaluation:
    returns: dict[str, list[float]]  # by policy
    lengths: list[float]
    capped: int  # episodes cut short at eval.max_steps

    def return_mean(self, policies: list[str]) -> float:
        return float(np.mean([self.returns[name] for name in policies]))

    @property
    def length_mean(self) -> float:
        return float(np.mean(self.lengths))


def evaluate(plan: RunnerPlan, weights: Mapping[str, np.ndarray], settings: EvalSettings, seed: int) -> Evaluation:
    """Each env plays one episode. Taking the first episodes to finish would favour short ones."""
    returns: dict[str, list[float]] = {name: [] for name in weights}
    lengths: list[float] = []
    capped = 0
    length = max(n for n in range(1, LENGTH + 1) if settings.max_steps % n == 0)
    for played in range(0, settings.episodes, plan.envs):
        envs = min(plan.envs, settings.episodes - played)
        wave = dataclasses.replace(plan, envs=envs, length=length)
        with closing(Runner(wave, derive(seed, "evaluation", played), greedy=True)) as runner:
            playing, snapshot = set(range(envs)), Snapshot(0, dict(weights))
            for steps in range(length, settings.max_steps + 1, length):
                ended = [runner.rollout(snapshot).info.episodes]
                snapshot = Snapshot(0, {})
                if steps == settings.max_steps:
                    capped += len(playing - set(ended[0].envs.tolist()))
                    ended.append(runner.episodes.unfinished())
                for episodes in ended:
                    for index, env in enumerate(episodes.envs.tolist()):
                        if env in playing:
                            playing.remove(env)
                            lengths.append(float(episodes.lengths[index]))
                            for name, scores in returns.items():
                                scores.append(float(episodes.returns[name][index]))
                if not playing:
                    break
    return Evaluation(returns, lengths, capped)
