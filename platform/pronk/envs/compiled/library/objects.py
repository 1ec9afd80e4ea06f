"""Copying, dataclasses, functions with cells, logging, and what envs use of Gymnasium."""

import collections
import copy
import dataclasses
import functools
import logging
import operator
import time
import types
import warnings
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from pronk.envs.compiled.library.primitives import (
    Item,
    address_of,
    attribute_names,
    field,
    has_field,
    is_known,
    is_number,
    is_unrolled,
    new_object,
    refuse,
    root,
    set_field,
    users_file,
)
from pronk.envs.compiled.library.streams import unrepeatable
from pronk.envs.compiled.registry import PURE, StandIn, is_foreign, methods_of, replaces, stands_in_for, static
from pronk.envs.compiled.translation.source import defaults_of
from pronk.internals.gymnasium import OWN_GENERATOR


@stands_in_for("builtins.function")
class Function(StandIn):
    """A function that an env's constructor has defined, with the values that it refers to."""

    stands_for = types.FunctionType

    def __init__(self, function: types.FunctionType) -> None:
        self.function = function
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        vars(self).update({("cell", name): cell.cell_contents for name, cell in cells})
        vars(self).update({("default", name): value for name, value in defaults_of(function).items()})

    def restore(self) -> Any:
        function = self.function
        held: dict[Any, Any] = vars(self)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            cell.cell_contents = held["cell", name]
        defaults = {name: held["default", name] for name in defaults_of(function)}
        function.__kwdefaults__ = {name: defaults.pop(name) for name in function.__kwdefaults__ or ()} or None
        function.__defaults__ = tuple(reversed(defaults.values())) or None
        return function


class Getter(StandIn):
    """The stand-in for an `itemgetter` or an `attrgetter`."""

    maker: Any
    names: tuple[Any, ...]

    def restore(self) -> Any:
        return self.maker(*self.names)

    def __call__(self, owner: Item) -> Any:
        values = tuple(
            getattr(owner, name) if self.maker is operator.attrgetter else owner[name] for name in self.names
        )
        return values[0] if len(values) == 1 else values


def _getter(maker: Any, names: Any) -> Any:
    result = new_object(Getter)
    result.maker = maker
    result.names = names
    return result


replaces(operator.itemgetter)(lambda *names: _getter(operator.itemgetter, names))
replaces(operator.attrgetter)(lambda *names: _getter(operator.attrgetter, names))


@stands_in_for("functools.partial")
class Partial(StandIn):
    stands_for = functools.partial

    def __init__(self, original: Any) -> None:
        self.function = original.func
        self.arguments = original.args
        self.pairs = tuple(original.keywords.items())

    def restore(self) -> Any:
        return functools.partial(self.function, *self.arguments, **dict(self.pairs))

    def __call__(self, *arguments: Item) -> Any:
        return self.function(*self.arguments, *arguments, **dict(self.pairs))


@static
def field_names(cls: Any, flag: str) -> tuple[str, ...]:
    return tuple(one.name for one in dataclasses.fields(cls) if getattr(one, flag))


@static
def compared_names(cls: type, relation: str) -> tuple[str, ...]:
    return field_names(next(base for base in cls.__mro__ if relation in vars(base)), "compare")


def _compared(relation: str) -> Any:
    def compare(self: Any, other: Any) -> Any:
        if type(other) is not type(self):
            return NotImplemented
        ours, theirs = (
            tuple(getattr(one, name) for name in compared_names(type(self), relation)) for one in (self, other)
        )
        return getattr(ours, relation)(theirs)

    return compare


for _relation in ("__eq__", "__lt__", "__le__", "__gt__", "__ge__"):
    replaces(f"dataclass.{_relation}")(_compared(_relation))


@replaces(dataclasses.replace)
def replace(value: Any, **changes: Any) -> Any:
    for name, _ in changes:  # type: ignore[str-unpack]
        assert name in field_names(type(value), "init")
    given = {name: changes.get(name, getattr(value, name)) for name in field_names(type(value), "init")}
    return type(value)(**given)


@replaces(dataclasses.astuple)
def as_tuple(value: Any) -> Any:
    return tuple(_plain(getattr(value, name)) for name in field_names(type(value), "name"))


@replaces(dataclasses.asdict)
def as_dict(value: Any) -> Any:
    return {name: _plain(getattr(value, name)) for name in field_names(type(value), "name")}


def _plain(value: Any) -> Any:
    return value if _cannot_change(value) else refuse()


def _cannot_change(value: Any) -> bool:
    if isinstance(value, tuple) and is_unrolled(value):
        return all(_cannot_change(item) for item in value)
    return is_number(value) or is_known(value)


@static
def is_copied_plainly(cls: type) -> bool:
    ways = {"__copy__", "__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__slots__"}
    return not is_foreign(cls) and not any(ways & vars(base).keys() for base in cls.__mro__ if not is_foreign(base))


def _copy_of_object(value: Any, copy_part: Any) -> Any:
    result = new_object(type(value)) if is_copied_plainly(type(value)) else refuse()
    for name in attribute_names(value):
        if has_field(value, name):
            set_field(result, name, copy_part(field(value, name)))
    return result


@replaces(copy.copy)
def shallow_copy(value: Any) -> Any:
    if _cannot_change(value):
        return value
    if isinstance(value, (np.ndarray, list, dict, set, collections.deque)):
        return value.copy()
    return _copy_of_object(value, lambda part: part)


@replaces(copy.deepcopy)
def deep_copy(value: Any) -> Any:
    return _deep_copy(value, [])


def _deep_copy(value: Any, seen: list[int]) -> Any:
    """Copy a value deeply. If any part is shared, trap, since Python's copy keeps that sharing."""
    if _cannot_change(value):
        return value
    if isinstance(value, tuple):
        return tuple(_deep_copy(item, seen) for item in value) if type(value) is tuple else refuse()
    assert address_of(value) not in seen
    seen.append(address_of(value))
    if isinstance(value, list):
        return [_deep_copy(item, seen) for item in value]
    if type(value) is dict:
        return {_plain(key): _deep_copy(item, seen) for key, item in value.items()}
    if isinstance(value, (np.ndarray, set)):
        return value.copy()
    return _copy_of_object(value, lambda part: _deep_copy(part, seen))


@replaces(warnings.warn, gym.logger.warn)
def warn(*arguments: Item, **keywords: Item) -> None:
    """Trap, so that Python takes the step and gives the warning."""
    raise Warning


PURE.add(logging.getLogger)


@static
def is_enabled(logger: logging.Logger, level: int) -> bool:
    return logger.isEnabledFor(level)


@methods_of(logging.Logger)
class Logger:
    def debug(self: Any, *arguments: Item) -> None:
        if is_enabled(self, logging.DEBUG):
            refuse("writes to a log")

    def info(self: Any, *arguments: Item) -> None:
        if is_enabled(self, logging.INFO):
            refuse("writes to a log")

    warning = error = warn


@replaces(gym.Env.np_random.fget, gym.Space.np_random.fget)  # type: ignore[attr-defined]
def np_random(self: Any) -> Any:
    if (own := getattr(self, OWN_GENERATOR)) is None:
        unrepeatable()
        return root().spare_generator
    return own


@replaces(gym.spaces.Discrete.contains)
def discrete_contains(self: Any, x: Any) -> bool:
    is_whole = isinstance(x, (int, np.integer)) or (isinstance(x, np.ndarray) and x.ndim == 0 and x.dtype.kind in "iu")
    return is_whole and bool(self.start <= x < self.start + self.n)


@replaces(gym.spaces.Box.contains)
def box_contains(self: Any, x: Any) -> bool:
    assert isinstance(x, np.ndarray)
    return (
        np.can_cast(x.dtype, self.dtype) and x.shape == self.shape and bool(np.all((self.low <= x) & (x <= self.high)))
    )


@replaces(gym.spaces.MultiBinary.contains)
def multi_binary_contains(self: Any, x: Any) -> bool:
    assert isinstance(x, np.ndarray)
    return x.shape == self.shape and bool(np.all((x == 0) | (x == 1)))


@replaces(gym.spaces.Dict.contains)
def dict_contains(self: Any, x: Any) -> bool:
    assert isinstance(x, dict) and len(x) == len(self.spaces)
    return all(key in x and space.contains(x[key]) for key, space in self.spaces.items())


@replaces(gym.spaces.MultiDiscrete.contains)
def multi_discrete_contains(self: Any, x: Any) -> bool:
    assert isinstance(x, np.ndarray) and x.dtype == self.dtype
    return x.shape == self.shape and bool(np.all((self.start <= x) & (x - self.start < self.nvec)))


@static
def is_gymnasiums(file: str) -> bool:
    return Path(file).is_relative_to(Path(gym.__file__).parent)


@replaces(time.perf_counter)
def perf_counter() -> float:
    """Return the time at which the step began, which will do for `RecordEpisodeStatistics` to time episodes."""
    if not is_gymnasiums(users_file()):
        refuse("reads the clock")
    unrepeatable()
    return root().buffers.clock.item()
