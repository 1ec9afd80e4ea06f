"""Gymnasium-Robotics' goal interface: what an env would have paid for another goal."""

from typing import Any

import numpy as np

from pronk.envs.checks import layers
from pronk.envs.spaces import Spaces
from pronk.errors import Refused

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"
METHOD = "compute_reward"


class Goals:
    def __init__(self, env: Any, spaces: Spaces, label: str) -> None:
        parts = {part.name: part for part in spaces.inputs}
        owner = next((layer for layer in layers(env) if callable(getattr(layer, METHOD, None))), None)
        lacks = [f"the observation key {name}" for name in (ACHIEVED, DESIRED) if name not in parts]
        if lacks := lacks + [f"the method {METHOD}"] * (owner is None):
            raise Refused(
                f"pipeline.hindsight needs a goal env, and {label} lacks {' and '.join(lacks)}. Give it a Dict "
                f"observation with {ACHIEVED} and {DESIRED}, and {METHOD}(achieved_goal, desired_goal, info)."
            )
        if len({(parts[name].shape, parts[name].dtype) for name in (ACHIEVED, DESIRED)}) > 1:
            raise Refused(f"pipeline.hindsight needs {label}'s {ACHIEVED} and {DESIRED} to have one shape and type.")
        self._compute = getattr(owner, METHOD)
        space = getattr(env, "single_observation_space", env.observation_space)
        self._types = {name: space[name].dtype for name in (ACHIEVED, DESIRED)}
        self._takes_batches: bool | None = None

    def one_by_one(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        pairs = zip(achieved.astype(self._types[ACHIEVED]), desired.astype(self._types[DESIRED]), strict=True)
        return np.array([np.asarray(self._compute(*pair, {})).item() for pair in pairs], np.float32)

    def _at_once(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        infos = np.full(len(achieved), {})
        given = self._compute(achieved.astype(self._types[ACHIEVED]), desired.astype(self._types[DESIRED]), infos)
        return np.asarray(given, np.float32).reshape(len(achieved))

    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """`[N]`, from goals `[N, ...]`. The method should take batches, but not every env's does."""
        if not len(achieved):
            return np.zeros(0, np.float32)
        if self._takes_batches is None:
            self._takes_batches = self._agrees(
                np.concatenate([achieved, achieved]), np.concatenate([achieved, desired])
            )
        return (self._at_once if self._takes_batches else self.one_by_one)(achieved, desired)

    def _agrees(self, achieved: np.ndarray, desired: np.ndarray) -> bool:
        try:
            return np.allclose(self._at_once(achieved, desired), self.one_by_one(achieved, desired))
        except Exception:  # the env's own, which may be of any kind
            return False
