"""The one class that steps envs. It runs inline, on a thread or in a Ray actor, and evaluates too."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pronk.collection.recorder import Recorder
from pronk.envs.episodes import EpisodeCounter
from pronk.envs.recipe import Recipe
from pronk.policy.blueprint import Blueprint
from pronk.rollout import Rollout, RolloutInfo, Snapshot
from pronk.seeds import derive


@dataclass(frozen=True)
class RunnerPlan:
    recipe: Recipe
    blueprints: dict[str, Blueprint]
    envs: int
    length: int
    device: str = "cpu"


class Runner:
    def __init__(self, plan: RunnerPlan, seed: int, greedy: bool = False) -> None:
        self._plan, self._stream, self._index = plan, seed, 0
        self._rng = None if greedy else np.random.default_rng(derive(seed, "actions"))
        self.cancelled = False  # set from any thread to end the current rollout at its next step
        self.stepped_at: float | None = None  # `perf_counter` at the last env step, while in a rollout
        self._envs = plan.recipe.make(plan.envs)
        try:
            first, label = self._envs.reset(derive(seed, "envs")), plan.recipe.settings.label
            self._recorders = {name: Recorder(plan.blueprints[name], plan.device, first[name], label) for name in first}
        except BaseException:
            self._envs.close()
            raise
        self.episodes = EpisodeCounter(plan.envs, list(self._recorders))

    def rollout(self, snapshot: Snapshot, preempted: Callable[[], bool] | None = None) -> Rollout:
        """The next rollout. `snapshot` needs only the policies whose weights have changed.

        Once a quarter of the steps are taken, it ends early if `preempted` says so.
        """
        started, begun = time.time(), time.perf_counter()
        for name, weights in snapshot.weights.items():
            self._recorders[name].actor.load(weights)
        for name, recorder in self._recorders.items():
            recorder.begin(self._plan.length, self._rng, snapshot.explorations.get(name))
        taken, env_seconds = self._play(preempted)
        columns = {name: recorder.finish(taken) for name, recorder in self._recorders.items()}

        def by_env(array: np.ndarray) -> np.ndarray:
            return array.reshape(len(array), self._plan.envs, -1)

        live = np.logical_or.reduce(
            [by_env(recorder.active[: taken + 1]).any(-1) for recorder in self._recorders.values()]
        )
        info = RolloutInfo(
            version=snapshot.version,
            env_steps=live[:-1].sum(0),
            agent_steps={name: int(np.count_nonzero(one.valid)) for name, one in columns.items()},
            episodes=self.episodes.add(live, [by_env(one.rewards[:taken]).mean(-1) for one in columns.values()]),
            stream=self._stream,
            index=self._index,
            started=started,
            env_seconds=env_seconds,
            seconds=time.perf_counter() - begun,
        )
        self._index += 1
        return Rollout(columns, info)

    def _play(self, preempted: Callable[[], bool] | None) -> tuple[int, float]:
        """Returns the steps taken, and the seconds spent in the envs."""
        recorders, length, env_seconds = self._recorders, self._plan.length, 0.0
        for t in range(length):
            actions = {name: recorder.act(t) for name, recorder in recorders.items()}
            self.stepped_at = before = time.perf_counter()
            steps = self._envs.step(actions)
            env_seconds += time.perf_counter() - before
            for name, recorder in recorders.items():
                recorder.record(t, steps[name])
            if self.cancelled or (preempted and 4 * (t + 1) >= length and preempted()):
                break
        self.stepped_at = None
        return t + 1, env_seconds

    def close(self) -> None:
        self._envs.close()
