"""What every kind of env has in common: many copies, stepped together, as columns."""

import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from pronk.config.sections import EnvSettings
from pronk.envs import checks
from pronk.envs.central import Source
from pronk.envs.info_sums import InfoSums
from pronk.envs.masks import MaskSource, flat, holder
from pronk.envs.spaces import Spaces, describe
from pronk.system.seeds import derive

SUCCESS = "is_success"
LIFE_LOST = "pronk.life_lost"  # In a step's info, it stops bootstrapping though the episode goes on.
LAST_UNSEEN = "pronk.last_unseen"  # In a last step's info, it marks the observation as a stand-in.


class Step(NamedTuple):
    """What one policy's columns saw. The arrays may be overwritten by the next step."""

    obs: dict[str, np.ndarray]  # [B, ...] by part
    rewards: Any  # [B], or one value for all
    terminated: Any
    truncated: Any
    active: np.ndarray  # [B], whether the column's next action counts
    unseen: np.ndarray | None = None  # [B], whether an episode has ended and `obs` only stands in for its last
    extras: Mapping[str, np.ndarray] = types.MappingProxyType({})  # [B], by key of `env.sums`


@dataclass(frozen=True)
class ReadingSettings:
    """How an env's copies are read."""

    settings: EnvSettings
    mapping: dict[str, str] = field(default_factory=dict)  # from patterns of agents to policies
    mask: MaskSource = field(default_factory=MaskSource)
    central: Source | None = None  # what a central critic sees

    @property
    def only_policy(self) -> str:
        return next(iter(self.mapping.values()), "default")


def env_seed(seed: int, index: int) -> int:
    """Derive the seed of one env. It has 31 bits, which is all that some simulators take."""
    return derive(seed, index) >> 33


def keep_int(old: Any, value: float) -> float:
    """Return a curriculum's value for an attribute. One that is an int stays one while the value is whole."""
    return int(value) if isinstance(old, int) and float(value).is_integer() else value


def set_attributes(copies: Sequence[Any], values: Mapping[str, float]) -> None:
    """Set a curriculum's values on each env."""
    for name, value in values.items():
        for owner in (holder(copy, name) for copy in copies):
            setattr(owner, name, keep_int(getattr(owner, name), value))


class Envs:
    """Copies of an env, stepped together. One that has ended resets on its next step, and ignores that action.

    Columns are grouped by policy. Within a policy they run env by env, each env's agents together.
    """

    turn_based = False
    fallback: str | None = None  # why envs that were to run compiled are running in Python
    uses_global_random = False  # whether they are known to draw from `np.random` or `random`
    device: Any = "cpu"  # where its observations are, as torch names it

    def __init__(self, copies: Sequence[Any], reading: ReadingSettings) -> None:
        self.copies = copies
        self.count = len(copies)
        self.label = reading.settings.label
        self.spaces: dict[str, Spaces] = {}
        self.limits: dict[str, dict[str, checks.Limit]] = {}
        self.last_infos: dict[int, dict[str, float]] = {}  # The reader clears these infos of ended episodes, by env.
        self.sums = InfoSums(reading.settings, self.count)
        self._settings = reading.settings
        self._mask = reading.mask
        self._read_mask = [reading.mask.reader(copy) for copy in copies] if reading.mask.apart else []
        self.last_keys = frozenset([SUCCESS, *reading.settings.info])
        self._attributes: dict[str, float] = {}

    def reset(self, seed: int) -> dict[str, Step]:
        raise NotImplementedError

    def step(self, actions: dict[str, Any]) -> dict[str, Step]:
        """Step every copy. `actions` are by policy, as `Actions.to_env` gives them."""
        raise NotImplementedError

    def columns_of(self, policy: str) -> int:
        return self.count * len(self._seats_of(policy))

    def _seats_of(self, policy: str) -> list[int]:
        """List the places of a policy's agents among those of one env."""
        return [0]

    def with_extras(self, steps: dict[str, Step]) -> dict[str, Step]:
        """Add to each policy's step what its infos had under the keys of `env.sums`."""
        if not self.sums.kept:
            return steps
        each = {
            policy: self.sums.latest[..., self._seats_of(policy)].reshape(len(self.sums.kept), -1) for policy in steps
        }
        self.sums.latest.fill(0)
        return {
            name: one._replace(extras=dict(zip(self.sums.kept, each[name], strict=True))) for name, one in steps.items()
        }

    def render(self) -> Any:
        """Return the first env's picture."""
        return self.copies[0].render()

    def to_python(self) -> None:
        """Bring the copies' Python objects up to date, if their state has been kept elsewhere."""

    def set_attributes(self, values: Mapping[str, float]) -> None:
        """Set those of the values that have changed on every copy."""
        set_attributes(self.copies, self._newly_changed(values))

    def _newly_changed(self, values: Mapping[str, float]) -> dict[str, float]:
        changed = {name: value for name, value in values.items() if self._attributes.get(name) != value}
        self._attributes |= changed
        return changed

    def _describe(self, observations: gym.Space, actions: gym.Space, owner: str) -> Spaces:
        return describe(observations, actions, owner, self._mask.key, self._mask.apart)

    def _add_policy(self, policy: str, observations: gym.Space, actions: gym.Space, owner: str) -> None:
        self.spaces[policy] = self._describe(observations, actions, owner)
        self.limits[policy] = checks.limits_of(observations, self.spaces[policy], self._settings.strict)

    def _keep_info(self, env: int, *infos: Mapping[str, Any] | None) -> None:
        """Keep an ended episode's info. With several agents, a key's value is the mean over those that have it."""
        if self.sums.keys:
            self.last_infos.setdefault(env, {}).update(self.sums.take(env))
        for key in self.last_keys:
            given = [info[key] for info in infos if info and info.get(key) is not None]
            if values := [checks.as_number(one, f"info ({key})", self.label) for one in given]:
                self.last_infos.setdefault(env, {})[key] = sum(values) / len(values)


class Observations:
    """A buffer for each part of one policy's observation, filled column by column."""

    def __init__(self, spaces: Spaces, columns: int, label: str) -> None:
        self.arrays = {part.name: np.zeros((columns, *part.shape), part.dtype) for part in spaces.parts}
        self._spaces = spaces
        self._label = label
        self._parts = [(part, self.arrays[part.name]) for part in spaces.parts if not (part.apart or part.is_central)]
        self._mask = next((part for part in spaces.parts if part.apart), None)

    def write(self, column: int, observation: Any) -> None:
        for part, array in self._parts:
            value = checks.picked(part, observation, self._label)
            usual = type(value) is int and part.kind == "choice" and not part.shape
            array[column] = value if usual else checks.conformed(part, value, self._label)

    def write_mask(self, column: int, mask: Any) -> None:
        """Write a mask that comes apart from the observation. None allows every action."""
        if part := self._mask:
            legal = True if mask is None else checks.conformed(part, flat(mask, self._spaces), self._label)
            self.arrays[part.name][column] = legal
