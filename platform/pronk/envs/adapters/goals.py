"""Gymnasium-Robotics' goal interface: what an env would have paid for another goal."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pronk.envs.checks import layers
from pronk.envs.spaces import Spaces
from pronk.errors import PronkError, Refused

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"
METHOD = "compute_reward"
TOLERATED_SHARE = 0.01  # the share of steps that may be paid otherwise, since goals are stored as float32
TOLERATED_STEPS = 20


def differs(again: np.ndarray, paid: np.ndarray) -> np.ndarray:
    """Return which rewards, worked out again, are not those that were paid."""
    return ~np.isclose(again, paid, 1e-3, 1e-4 * np.abs(paid).max(initial=0))


class Goals:
    """The reward function of a goal env, for hindsight."""

    def __init__(
        self, env: Any, spaces: Spaces, label: str, set_attributes: Callable[[Mapping[str, float]], None] | None = None
    ) -> None:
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
        self._label = label
        self._set_attributes = set_attributes
        self.scheduled = False  # whether what a step pays may have changed since it was played
        self._steps = 0
        self._mismatches = 0

    def follow(self, attributes: Mapping[str, float]) -> None:
        """Pay as an env does that has these values of `env.schedule`."""
        if attributes and self._set_attributes:
            self._set_attributes(attributes)
            self.scheduled = True

    def confirm(self, achieved: np.ndarray, desired: np.ndarray, paid: np.ndarray) -> None:
        """Stop the run if the training envs have come to pay otherwise than this copy does."""
        if self.scheduled:  # Workers get the schedule's values a little later.
            return
        self._steps += len(paid)
        self._mismatches += int(differs(self.rewards(achieved, desired), paid).sum())
        if self._mismatches > max(TOLERATED_STEPS, TOLERATED_SHARE * self._steps):
            raise PronkError(
                f"pipeline.hindsight needs {self._label}'s rewards to be those of a new copy's {METHOD}, and "
                f"{self._mismatches:,} steps have been paid otherwise. If the env changes what that method reads, such "
                "as a tolerance, change it with env.schedule instead."
            )

    def one_by_one(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        pairs = zip(achieved.astype(self._types[ACHIEVED]), desired.astype(self._types[DESIRED]), strict=True)
        return np.array([np.asarray(self._compute(*pair, {})).item() for pair in pairs], np.float32)

    def _at_once(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        infos = np.full(len(achieved), {})
        given = self._compute(achieved.astype(self._types[ACHIEVED]), desired.astype(self._types[DESIRED]), infos)
        return np.asarray(given, np.float32).reshape(len(achieved))

    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """Return the rewards `[N]` for goals `[N, ...]`. The env's method should take batches, but not all do."""
        if not len(achieved):
            return np.zeros(0, np.float32)
        if self._takes_batches is None:
            self._takes_batches = self._batch_agrees(
                np.concatenate([achieved, achieved]), np.concatenate([achieved, desired])
            )
        return (self._at_once if self._takes_batches else self.one_by_one)(achieved, desired)

    def _batch_agrees(self, achieved: np.ndarray, desired: np.ndarray) -> bool:
        try:
            return np.allclose(self._at_once(achieved, desired), self.one_by_one(achieved, desired))
        except Exception:  # The env's own error may be of any kind.
            return False
