"""Save and restore what a user's algorithm keeps in its attributes but leaves out of `state_dict`."""

import logging
import random
from collections import deque
from contextlib import suppress
from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pronk.agents.building import make_agent
from pronk.algorithms.bases.algorithm import Algorithm
from pronk.collection.global_random import seed_globals
from pronk.config.algo_base import AlgoSettings
from pronk.errors import is_users
from pronk.store.archive import NotStorable, copied
from pronk.system.guest import random_states_kept
from pronk.text.redaction import redact

log = logging.getLogger("pronk")

BASE_ATTRIBUTES = ("settings", "policy", "generator", "total", "env_steps", "_step_runner")
REBUILDS = 12  # With this many, even the toss of a coin is seen to be random.
SEQUENCES = {"list": list, "tuple": tuple, "deque": deque, "set": set}


class _NotMade(Exception):
    """There is no object to restore a state into."""


class SavedAttributes:
    """Captures and restores the attributes of one algorithm."""

    def __init__(self, algorithm: Algorithm[Any]) -> None:
        """Note the first attributes, and refuse a `state_dict` that a checkpoint could not hold."""
        self._algorithm = algorithm
        self._name = type(algorithm).__name__
        self._unsaved: set[str] = set()
        stated: dict[str, Any] = {}
        with suppress(AttributeError):  # `state_dict` may read what only the first update makes.
            stated = self.stated()
        self._first = self._capture(stated)  # as `__init__` left them

    def stated(self) -> dict[str, Any]:
        return copied(self._algorithm.state_dict(), "cpu", f"{self._name}.state_dict()")

    def capture(self, stated: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the attributes that have changed since `__init__`, and the constants, which have not."""
        now = self._capture(stated)
        constants = {name: one for name, one in now.items() if _same(one, self._first.get(name))}
        return {name: one for name, one in now.items() if name not in constants}, constants

    def restore_constants(self, stored: dict[str, Any]) -> None:
        """Restore the constants that were drawn at random or copied from the policy. The rest follow the settings.

        The first kind are those that come out differently when the algorithm is rebuilt on other seeds and weights.
        """
        differing = {name for name, one in stored.items() if name in self._first and not _same(one, self._first[name])}
        for seed in range(1, 1 + REBUILDS):
            if differing:
                again = SavedAttributes(_rebuilt(self._algorithm, seed))._first
                drawn = {name for name in differing if not _same(again.get(name), self._first[name])}
                self.restore({name: stored[name] for name in drawn})
                differing -= drawn

    def restore(self, stored: dict[str, Any]) -> None:
        for name, one in stored.items():
            where = f"{self._name}.{name}"
            device = self._algorithm.policy.device
            with suppress(_NotMade):
                setattr(self._algorithm, name, _restore(getattr(self._algorithm, name, None), one, device, where))

    def _capture(self, stated: dict[str, Any]) -> dict[str, Any]:
        own = {name: one for name, one in vars(self._algorithm).items() if name not in (*BASE_ATTRIBUTES, *stated)}
        seen = frozenset([id(self._algorithm), id(self._algorithm.policy)])
        captured = {}
        for name in own.keys() - self._unsaved:
            try:
                captured[name] = copied(_capture(own[name], seen), "cpu")
            except NotStorable:
                self._unsaved.add(name)
                log.warning(
                    "%s.%s cannot be saved, and will start afresh on resume. Put it in state_dict.", self._name, name
                )
        return captured


def _rebuilt(algorithm: Algorithm[Any], seed: int) -> Algorithm[Any]:
    with random_states_kept():
        seed_globals(seed)
        torch.manual_seed(seed)
        policy: Any = make_agent(algorithm.policy.blueprint, seed).to(algorithm.policy.device)
        return type(algorithm)(algorithm.settings, policy, seed, lambda tensor: tensor)


def _capture(value: Any, seen: frozenset[int]) -> tuple[str, Any]:
    """Return a value's kind, and contents that a checkpoint can hold. Functions, files and the like have no state."""
    if id(value) in seen or isinstance(value, AlgoSettings | type):
        return "none", None
    seen |= {id(value)}
    if isinstance(value, Enum):
        return "enum", value.value
    if isinstance(value, Tensor):
        return "cpu tensor" if value.is_cpu else "tensor", value
    if isinstance(value, str) and redact(value) != value:  # A secret is never stored.
        return "none", None
    if value is None or isinstance(value, bool | int | float | str | np.ndarray | np.generic):
        plain = type(value).__module__ in ("builtins", "numpy")
        return ("plain", value) if plain else ("none", None)
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return "state", value.state_dict()
    if isinstance(value, np.random.Generator):
        return "numpy generator", value.bit_generator.state
    if isinstance(value, torch.Generator | np.random.RandomState):
        return "generator", value.get_state()
    if isinstance(value, random.Random):
        return "random", value.getstate()
    if isinstance(value, dict):
        return "dict", {key: _capture(one, seen) for key, one in value.items()}
    if kind := next((name for name, kind in SEQUENCES.items() if isinstance(value, kind)), None):
        return kind, [_capture(one, seen) for one in value]
    module = type(value).__module__
    if is_users(module) or module.startswith("pronk") or isinstance(value, SimpleNamespace):
        return "object", {name: _capture(one, seen) for name, one in _attributes(value).items()}
    return "none", None


def _attributes(value: Any) -> dict[str, Any]:
    """Return an object's attributes, including those in slots."""
    state: Any = object.__getstate__(value)
    plain, in_slots = state if isinstance(state, tuple) else (state, None)
    return (plain or {}) | (in_slots or {})


def _restore(value: Any, stored: tuple[str, Any], device: torch.device, where: str) -> Any:
    """Restore a state, in place wherever possible, since an optimiser or a closure may refer to `value`."""
    kind, contents = stored
    if kind in ("none", "plain"):
        return value if kind == "none" else contents
    if kind.endswith("tensor"):
        if isinstance(value, Tensor) and (value.shape, value.dtype) == (contents.shape, contents.dtype):
            value.data.copy_(contents)
            return value
        return contents.to(device) if kind == "tensor" else contents
    if kind == "dict":
        restored = value if isinstance(value, dict) else {}
        restored.update({key: _restore(restored.get(key), one, device, where) for key, one in contents.items()})
        for key in restored.keys() - contents.keys():
            del restored[key]
        return restored
    if kind in SEQUENCES:
        before = [*value, *[None] * len(contents)] if isinstance(value, SEQUENCES[kind]) else [None] * len(contents)
        items = [_restore(old, one, device, where) for old, one in zip(before, contents, strict=False)]
        if hasattr(value, "_make"):  # It is a NamedTuple.
            return value._make(items)
        return deque(items, getattr(value, "maxlen", None)) if kind == "deque" else SEQUENCES[kind](items)
    if value is None:
        log.warning("%s holds an object that __init__ does not make, so it starts afresh. Put it in state_dict.", where)
        raise _NotMade
    if kind == "enum":
        return type(value)(contents)
    if kind == "object":
        for name, one in contents.items():  # This avoids the object's own `__setattr__`, since it may be frozen.
            object.__setattr__(value, name, _restore(getattr(value, name, None), one, device, where))
    elif kind == "numpy generator":
        value.bit_generator.state = contents
    else:
        getattr(value, {"state": "load_state_dict", "generator": "set_state", "random": "setstate"}[kind])(contents)
    return value


def _same(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, Tensor):
        return first.shape == second.shape and torch.equal(first, second)
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_same(one, second[key]) for key, one in first.items())
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return bool(np.array_equal(first, second))
