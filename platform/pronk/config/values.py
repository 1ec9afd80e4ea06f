"""Turn plain YAML values into typed dataclasses, collecting every problem on the way.

pydantic is no shorter here. It takes `true` for a number and refuses `2e6` or `LSTM`, so every scalar type would need a
validator, in users' settings too, and every message rewriting to name the override that mends it.
"""

import bisect
import dataclasses
import functools
import math
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pronk.errors import suggest

T = TypeVar("T")


@dataclass(frozen=True)
class Range:
    """Bounds on a number, or on each value of a schedule."""

    low: float
    high: float = 1e15
    above: bool = False  # whether `low` itself is excluded

    def __contains__(self, value: float) -> bool:
        return (value > self.low if self.above else value >= self.low) and value <= self.high

    def describe(self, value: float) -> str:
        if value > self.high:
            return f"at most {self.high:g}"
        return f"{'above' if self.above else 'at least'} {self.low:g}"


class Only:
    """A mark on a key that takes effect under only some of its group's options."""

    def __init__(self, *options: str) -> None:
        self.options = options


@dataclass(frozen=True)
class Schedule:
    """A value over env steps: linear between its points, and flat outside them."""

    points: tuple[tuple[int, float], ...]

    def __call__(self, env_steps: int) -> float:
        after = bisect.bisect_right(self.points, env_steps, key=lambda point: point[0])
        if after in (0, len(self.points)):
            return self.points[max(after - 1, 0)][1]
        (x0, y0), (x1, y1) = self.points[after - 1 : after + 1]
        return y0 + (y1 - y0) * (env_steps - x0) / (x1 - x0)

    @property
    def peak(self) -> float:
        return max(value for _, value in self.points)


Count = Annotated[int, Range(1)]
Whole = Annotated[int, Range(0)]
Positive = Annotated[float, Range(0, math.inf, above=True)]
NonNegative = Annotated[float, Range(0, math.inf)]
Seconds = Annotated[float, Range(0, 1e9, above=True)]
Fraction = Annotated[float, Range(0, 1)]


class _Wrong(Exception):
    """A value of the wrong kind. The arguments are what it should have been, and any advice."""


def parse(cls: type[T], raw: Any, key: str, problems: list[str]) -> T:
    """Build the dataclass `cls` from a mapping. The result means nothing once `problems` has grown."""
    if not isinstance(raw, Mapping):
        problems.append(f"{key} is a group of keys, not {_show(raw)}. Set {key}.KEY=VALUE.")
        return typing.cast(T, None)
    hints = _hints(typing.cast(Any, cls))
    prefix = f"{key}." if key else ""
    before = len(problems)
    values = {}
    for name, value in raw.items():
        if name not in hints:
            owner = f" of {key}={raw['name']}" if key and "name" in raw else ""
            problems.append(f"{prefix}{name} is not a key{owner}.{suggest(str(name), hints, prefix)}")
        elif not _applies(hints[name], raw.get("name")):
            options = " or ".join(f"{key}={option}" for option in _only(hints[name]))
            problems.append(f"{prefix}{name} has no effect under {key}={raw.get('name')}. Remove it, or use {options}.")
        else:
            values[name] = _parse_value(hints[name], value, prefix + name, problems)
    for field in dataclasses.fields(typing.cast(Any, cls)):
        if field.name in hints and field.name not in raw and _is_needed(field, hints[field.name], raw.get("name")):
            problems.append(f"{prefix}{field.name} is missing. Set {prefix}{field.name}=VALUE.")
    return cls(**values) if len(problems) == before else typing.cast(T, None)


def dump(value: Any) -> Any:
    """Undo `parse`: return plain values, without the keys that have no effect."""
    if isinstance(value, Schedule):
        return value.points[0][1] if len(value.points) == 1 else [list(point) for point in value.points]
    if dataclasses.is_dataclass(value):
        option = getattr(value, "name", None)
        hints = _hints(typing.cast(Any, type(value)))
        fields = {name: dump(getattr(value, name)) for name in hints if _applies(hints[name], option)}
        return {name: item for name, item in fields.items() if name != "_target_" or item is not None}
    if isinstance(value, Mapping):
        return {name: dump(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [dump(item) for item in value]
    return value


def defaults_of(cls: Any, option: Any) -> dict[str, Any]:
    """Return the values that `parse` gives to keys that are left out, as `dump` would give them."""
    hints = _hints(cls)
    values = {}
    for field in dataclasses.fields(cls):
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if field.name in hints and default is not dataclasses.MISSING and _applies(hints[field.name], option):
            values[field.name] = dump(default)
    return values


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `over` on top of `base`, at every depth."""
    both = {key for key in over if isinstance(over[key], Mapping) and isinstance(base.get(key), Mapping)}
    return {**base, **{key: merged(base[key], value) if key in both else value for key, value in over.items()}}


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested mappings into dotted keys."""
    flat = {}
    for name, value in tree.items():
        if isinstance(value, Mapping) and value:
            flat.update(flatten(value, f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
    return flat


@functools.cache
def _hints(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls, include_extras=True)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls) if field.metadata.get("key", True)}


def _only(hint: Any) -> tuple[str, ...]:
    return next((mark.options for mark in getattr(hint, "__metadata__", ()) if isinstance(mark, Only)), ())


def _applies(hint: Any, option: Any) -> bool:
    return not _only(hint) or str(option).lower() in _only(hint)


def _is_needed(field: dataclasses.Field[Any], hint: Any, option: Any) -> bool:
    """Return whether a key must be given. It may be left out if it has a valid default, or has no effect."""
    if field.default is dataclasses.MISSING:
        return field.default_factory is dataclasses.MISSING
    problems: list[str] = []
    if _only(hint) and _applies(hint, option):
        _parse_value(hint, dump(field.default), field.name, problems)
    return bool(problems)


def _show(value: Any) -> str:
    text = "null" if value is None else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def _parse_value(hint: Any, value: Any, key: str, problems: list[str]) -> Any:
    try:
        return _convert(hint, value, key, problems)
    except _Wrong as wrong:
        expected, *advice = wrong.args
        problems.append(f"{key} must be {expected}, not {_show(value)}.{''.join(advice)}")
        return None


def _convert(hint: Any, value: Any, key: str, problems: list[str]) -> Any:
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if hint is Any:
        return value
    if origin is Annotated:
        return _within(arguments[1:], _convert(arguments[0], value, key, problems))
    if origin in (typing.Union, types.UnionType):
        return _first_that_fits(arguments, value, key, problems)
    if origin is Literal:
        return _choice(arguments, value)
    if (kind := origin or hint) in (tuple, list):
        if not isinstance(value, list | tuple):
            raise _Wrong("a list, written [a,b]")
        is_fixed = len(arguments) > 1 and arguments[-1] is not Ellipsis
        if is_fixed and len(value) != len(arguments):
            raise _Wrong(f"a list of {len(arguments)}")
        hints = arguments if is_fixed else [arguments[0] if arguments else Any] * len(value)
        return kind(_parse_value(hints[i], item, f"{key}[{i}]", problems) for i, item in enumerate(value))
    if kind is dict:
        if not isinstance(value, Mapping):
            raise _Wrong("a mapping, written {key:value}")
        item_hint = arguments[1] if arguments else Any
        return {str(k): _parse_value(item_hint, v, f"{key}.{k}", problems) for k, v in value.items()}
    if hint is Schedule:
        return _schedule(value)
    if dataclasses.is_dataclass(hint):
        return parse(typing.cast(type, hint), value, key, problems)
    return _scalar(hint, value)


def _first_that_fits(options: tuple[Any, ...], value: Any, key: str, problems: list[str]) -> Any:
    """Convert to the first of a union's types that fits. The value's own is first, so `str | int` keeps 3 an int."""
    if value is None and type(None) in options:
        return None
    failures: list[_Wrong] = []
    inner: list[str] = []
    candidates = [one for one in options if one is not type(None)]
    for option in sorted(candidates, key=lambda one: (typing.get_origin(one) or one) is not type(value)):
        found: list[str] = []
        try:
            converted = _convert(option, value, key, found)
        except _Wrong as wrong:
            failures.append(wrong)
            continue
        if not found:
            return converted
        inner = inner or found
    if inner:  # The value has the form of one of the types, so say what is wrong inside it.
        problems.extend(inner)
        return None
    advice = [one for wrong in failures for one in wrong.args[1:]]
    raise _Wrong(", or ".join(wrong.args[0] for wrong in failures), *advice)


def _choice(options: tuple[Any, ...], value: Any) -> Any:
    """Return the `Literal`'s value that matches, as it is declared. Case matters only to tell two of them apart."""
    word = str(value).strip()
    is_number = type(value) in (int, float)
    exact = [one for one in options if str(one) == word or (is_number and type(one) is int and one == value)]
    near = [one for one in options if str(one).lower() == word.lower()]
    if exact or len(near) == 1:
        return min(exact or near, key=lambda one: type(one) is not type(value))
    words = ["null" if one is None else str(one) for one in options]
    raise _Wrong(f"one of {', '.join(words)}", suggest(word, words))


def _within(marks: tuple[Any, ...], value: Any) -> Any:
    numbers = [y for _, y in value.points] if isinstance(value, Schedule) else [value]
    for bounds in (mark for mark in marks if isinstance(mark, Range)):
        for number in numbers:
            if number is not None and number not in bounds:
                raise _Wrong(bounds.describe(number))
    return value


def _scalar(hint: Any, value: Any) -> Any:
    if hint is bool:
        if not isinstance(value, bool):
            raise _Wrong("true or false")
        return value
    if hint is str:
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise _Wrong("text")
        if not str(value).strip() or "\0" in str(value):
            raise _Wrong("text that is not empty")
        return str(value)
    if hint not in (int, float):
        raise TypeError(f"a setting cannot have the type {hint}")
    expected = "a whole number" if hint is int else "a finite number"
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        raise _Wrong(expected) from None
    if not math.isfinite(number) or (hint is int and not number.is_integer()):
        raise _Wrong(expected)
    return hint(value if isinstance(value, int) else number)


def _schedule(value: Any) -> Schedule:
    if not isinstance(value, list | tuple):
        return Schedule(((0, _scalar(float, value)),))
    wrong = _Wrong("a number, or [[env_steps,value],...] with rising env steps")
    try:
        points = tuple((_scalar(int, x), _scalar(float, y)) for x, y in value)
    except (_Wrong, TypeError, ValueError):
        raise wrong from None
    steps = [x for x, _ in points]
    if not steps or steps[0] < 0 or steps != sorted(set(steps)):
        raise wrong
    return Schedule(points if len(points) > 1 else ((0, points[0][1]),))
