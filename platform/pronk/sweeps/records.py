"""What a comparison knows of one run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from pronk.config.schema import with_defaults
from pronk.config.values import flatten
from pronk.redaction import redacted
from pronk.store.folder import Folder
from pronk.store.metrics import Row, read_rows, settled
from pronk.store.result import Result

RETURN = "episode/return_mean"


@dataclass(eq=False)
class Record:
    folder: Folder
    manifest: dict[str, Any]
    params: dict[str, Any]
    result: Result | None
    outcome: str

    @staticmethod
    def read(folder: Folder) -> "Record":
        params = flatten(redacted(with_defaults(folder.read_config())))
        return Record(folder, folder.manifest, params, folder.read_result(), folder.outcome())

    @cached_property
    def rows(self) -> list[Row]:
        return [row for _, row in read_rows(self.folder.path)]

    @property
    def env(self) -> str:
        return str(self.params["env.factory"] or self.params["env.id"])

    @property
    def seed(self) -> int:
        return self.params["seed"]

    @property
    def threshold(self) -> float | None:
        """The return at which its env counts as solved."""
        registered = gym.registry.get(self.env.rpartition(":")[2])
        return self.manifest.get("reward_threshold", registered and registered.reward_threshold)

    @property
    def final_return(self) -> float | None:
        """Only a finished run has one."""
        return self.result.final_return if self.result and self.outcome == "finished" else None

    def curve(self, x: str, y: str = RETURN) -> np.ndarray:
        """`[2, N]`. What the episodes show counts once they are a fair sample."""
        rows = settled(self.rows) if y.startswith("episode/") else self.rows
        return np.array([(row[x], row[y]) for row in rows if x in row and y in row]).reshape(-1, 2).T

    def reaches(self, target: float, x: str) -> float:
        """`x` at the first report whose training return is at the target; infinite if none is."""
        xs, returns = self.curve(x)
        return float(min(xs[returns >= target], default=np.inf))

    @property
    def lag(self) -> float:
        lags = self.curve("env_steps", "pipeline/lag_mean")[1]
        return float(lags.mean()) if lags.size else np.nan
