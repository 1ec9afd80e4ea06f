"""Parts that the benchmarks slow down on purpose."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym


class SlowEnv(gym.Wrapper):
    """Every step sleeps. In the first process to step, it sleeps `factor` times longer."""

    def __init__(self, env: gym.Env, seconds: float, factor: float, marker: str) -> None:
        super().__init__(env)
        self._seconds = seconds
        self._factor = factor
        self._marker = Path(marker)
        self._delay: float | None = None

    def step(self, action: Any) -> Any:
        if self._delay is None:
            with suppress(FileExistsError):
                self._marker.symlink_to(str(os.getpid()))
            self._delay = self._seconds * (self._factor if self._marker.readlink().name == str(os.getpid()) else 1)
        time.sleep(self._delay)
        return self.env.step(action)


class Sleepy(gym.Wrapper):
    def step(self, action: Any) -> Any:
        time.sleep(0.002)
        return self.env.step(action)


def slow_learner(batches: Iterator[Any], seconds: float) -> Iterator[Any]:
    for batch in batches:
        time.sleep(seconds)
        yield batch
