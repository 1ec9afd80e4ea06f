"""Preemption (DD-PPO, Wijmans et al. 2020): once enough workers have finished a turn, the rest stop early."""

import asyncio
import math
from collections import Counter
from typing import Any

import ray

from pronk.collection.runner import Runner
from pronk.rollout import Rollout, Snapshot


@ray.remote(num_cpus=0, max_concurrency=100_000)
class FinishCounter:
    """A Ray actor that counts the workers that have finished each turn."""

    def __init__(self, needed: int) -> None:
        self._needed = needed
        self._finished: Counter[int] = Counter()
        self._decided = -1  # the latest turn that enough workers have finished
        self._changed = asyncio.Condition()

    async def finish(self, turn: int) -> None:
        if turn > self._decided:
            self._finished[turn] += 1
            if self._finished[turn] >= self._needed:
                del self._finished[turn]
                self._decided = turn
                async with self._changed:
                    self._changed.notify_all()

    async def decided(self, turn: int) -> None:
        async with self._changed:
            await self._changed.wait_for(lambda: self._decided >= turn)


class Preemption:
    """A way to end rollouts early, which all the workers of all the learners share."""

    def __init__(self, fraction: float, workers: int, options: dict[str, Any]) -> None:
        self._counter = FinishCounter.options(**options).remote(math.ceil(fraction * workers - 1e-9))
        ray.get(self._counter.decided.remote(-1))

    def run(self, runner: Runner, snapshot: Snapshot, turn: int) -> Rollout:
        rollout = runner.rollout(snapshot, preempted=self._counter.decided.remote(turn).future().done)
        self._counter.finish.remote(turn)
        return rollout

    def close(self) -> None:
        ray.kill(self._counter)
