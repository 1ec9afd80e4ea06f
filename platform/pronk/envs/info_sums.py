"""The numbers in each step's `info` that `env.sums` and `env.info` name, such as a cost, and each episode's sums."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pronk.config.sections import EnvSettings
from pronk.errors import EnvFault

SUM = "/sum"  # It ends the key under which a sum is kept among the values of an episode's last step.


class InfoSums:
    """The sums of the episodes that are under way. A sum is NaN until some step has given its key."""

    def __init__(self, settings: EnvSettings, envs: int, agents: int = 1) -> None:
        self.keys = settings.summed
        self.kept = settings.sums  # These come first. Their values in the newest step are kept too, with 0 for none.
        self.totals = np.full((len(self.keys), envs, agents), np.nan)
        self.latest = np.zeros((len(self.kept), envs, agents), np.float32)
        self.arrays = dict(zip(self.keys, self.totals, strict=True))
        self._label = settings.label

    def add(self, env: int, info: Mapping[str, Any] | None, agent: int = 0) -> None:
        """Add one env's step."""
        for at, (key, sums) in enumerate(self.arrays.items()):
            if info and info.get(key) is not None and (value := self._numbers(key, info[key], ())) is not None:
                sums[env, agent] = value + (0 if np.isnan(sums[env, agent]) else sums[env, agent])
                self.latest[at : at + 1, env, agent] = value

    def add_all(self, infos: Mapping[str, Any], stepped: np.ndarray) -> None:
        """Add a vector env's step, for the envs that `stepped` and did not reset."""
        for at, (key, sums) in enumerate(self.arrays.items()):
            if key in infos and (values := self._numbers(key, infos[key], stepped.shape)) is not None:
                given = stepped & infos.get(f"_{key}", True) & ~np.isnan(values)
                sums[given, 0] = np.where(np.isnan(sums[:, 0]), 0, sums[:, 0])[given] + values[given]
                self.latest[at : at + 1, given, 0] = values[given]

    def _numbers(self, key: str, value: Any, shape: tuple[int, ...]) -> np.ndarray | None:
        """Return a value as floats, or None for a placeholder, which `env.info` allows until the last step."""
        try:
            return np.asarray(value, float).reshape(shape)
        except (TypeError, ValueError):
            if key in self.kept:
                raise EnvFault(
                    f"env.sums names {key}, but {self._label} gave {value!r} there, not one number."
                ) from None
            return None

    def take(self, env: int) -> dict[str, float]:
        """Return one env's sums, each as the mean over the agents that gave it, and begin them again."""
        taken = {}
        for key, sums in self.arrays.items():
            if (given := sums[env][~np.isnan(sums[env])]).size:
                taken[key + SUM] = float(given.mean())
                sums[env] = np.nan
        return taken

    def clear(self) -> None:
        self.totals.fill(np.nan)
