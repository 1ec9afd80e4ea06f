"""Each episode's sum of the numbers that `env.info` names, such as a cost that every step reports."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

SUM = "/sum"  # ends the key under which a sum goes with the values of an episode's last step


class InfoSums:
    """It holds the sums of the episodes that are under way. One is NaN until some step has given its key."""

    def __init__(self, keys: Sequence[str], envs: int, agents: int = 1) -> None:
        self.keys = tuple(keys)
        self.arrays = {key: np.full((envs, agents), np.nan) for key in keys}

    def add(self, env: int, info: Mapping[str, Any] | None, agent: int = 0) -> None:
        """Add one env's step."""
        for key, sums in self.arrays.items():
            if info and info.get(key) is not None:
                with suppress(TypeError, ValueError):  # a placeholder may stand there until the last step
                    before = sums[env, agent]
                    sums[env, agent] = float(np.asarray(info[key]).item()) + (0 if np.isnan(before) else before)

    def add_all(self, infos: Mapping[str, Any], stepped: np.ndarray) -> None:
        """Add a vector env's step, for the envs that `stepped` and did not reset."""
        for key in self.arrays.keys() & infos.keys():
            with suppress(TypeError, ValueError):
                values = np.asarray(infos[key], float).reshape(len(stepped))
                given = stepped & infos.get(f"_{key}", True) & ~np.isnan(values)
                sums = self.arrays[key][:, 0]
                sums[given] = np.where(np.isnan(sums), 0, sums)[given] + values[given]

    def take(self, env: int) -> dict[str, float]:
        """Return one env's sums, each as the mean over the agents that gave it, and begin them again."""
        taken = {}
        for key, sums in self.arrays.items():
            if (given := sums[env][~np.isnan(sums[env])]).size:
                taken[key + SUM] = float(given.mean())
                sums[env] = np.nan
        return taken

    def clear(self) -> None:
        for sums in self.arrays.values():
            sums.fill(np.nan)
