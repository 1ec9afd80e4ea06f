"""Python's built-in functions, `math`, and the methods of numbers and texts."""

import collections
import enum
import math
import numbers
import operator
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from pronk.envs.compiled.library.primitives import (
    Item,
    c_function,
    cast,
    deferred,
    is_known,
    is_number,
    is_same_object,
    is_unrolled,
    is_users_generator,
    new_row,
    push,
    refuse,
    shift,
)
from pronk.envs.compiled.registry import PURE, methods_of, replaces, static

COMPENSATES = sys.version_info >= (3, 12)  # whether `sum` keeps the rounding errors of floats
SETS: Any = (set, frozenset)
NOTHING: Any = ...  # the default of an argument for which None is a value

PURE.update(
    [abs, bool, chr, divmod, float, format, int, issubclass, len, max, min, ord, pow, range, repr, round, slice, str]
)
PURE.update(one for one in vars(math).values() if callable(one))
PURE.update(one for kind in (str, bytes) for name, one in vars(kind).items() if callable(one) and name[0] != "_")


@replaces("in_any_order")
def in_any_order(rows: Any) -> Any:
    """Return what to go through where the order cannot matter."""
    return rows.table.keys if isinstance(rows, SETS) else rows


@replaces(int)
def int_(value: Any = 0) -> Any:
    if isinstance(value, np.ndarray):
        assert value.ndim == 0
        return int_(value.item())
    assert value is not None
    return cast(value, int)


@replaces(float)
def float_(value: Any = 0.0) -> Any:
    if isinstance(value, np.ndarray):
        assert value.ndim == 0
        return float_(value.item())
    assert value is not None
    return cast(value, float)


@replaces(str)
def str_(value: Item = "") -> Any:
    return f"{value!s}"


@replaces(str.format)
def format_(template: str, *values: Item) -> Any:
    return deferred(str.format, template, *values)


@replaces(repr)
def repr_(value: Item) -> Any:
    return f"{value!r}"


@replaces(operator.index)
def index_(value: Any) -> Any:
    assert isinstance(value, numbers.Integral)
    return int(value)


@replaces("member_with_value")
def member_with_value(members: tuple[enum.Enum, ...], value: Item) -> Any:
    for member in members:
        if member is value or member.value == value:
            return member
    raise ValueError


@replaces(round)
def round_(value: Any, digits: Any = None) -> Any:
    if not isinstance(value, (float, np.floating)):
        assert digits is None or digits >= 0
        return int(value) if digits is None or isinstance(value, bool) else value
    if digits is None:
        return int(c_function("rint", value))
    if isinstance(value, np.floating):
        return np.round(value, digits)
    # Python rounds the exact value, so a product that has landed on a half needs its rounding error.
    scale = 10.0**digits
    scaled = value * scale
    assert 0 <= digits < 16 and abs(scaled) < 1e15
    error = c_function("fma", value, scale, -scaled)
    if error and abs(scaled - c_function("trunc", scaled)) == 0.5:
        scaled += math.copysign(0.25, error)
    return c_function("rint", scaled) / scale


@replaces(divmod)
def divmod_(left: Item, right: Item) -> Any:
    return left // right, left % right


@replaces(pow)
def pow_(base: Item, exponent: Item) -> Any:
    return base**exponent


def _extreme(is_better: Any, values: Any, key: Any, default: Item) -> Any:
    if len(values) > 1 and key is None:
        best = values[0]
        for value in values[1:]:
            if is_better(value, best):
                best = value
        return best
    rows = values if len(values) > 1 else values[0]
    is_first = True
    best = best_key = None
    for value in in_any_order(rows) if key is None else rows:
        own_key = value if key is None else key(value)
        if is_first or is_better(own_key, best_key):
            best = value
            best_key = own_key
        is_first = False
    if is_first:
        assert default is not NOTHING
        return default
    return not_none(best)


def not_none(value: Any) -> Any:
    assert value is not None
    return value


@replaces(min)
def min_(*values: Item, key: Any = None, default: Item = NOTHING) -> Any:
    return _extreme(operator.lt, values, key, default)


@replaces(max)
def max_(*values: Item, key: Any = None, default: Item = NOTHING) -> Any:
    return _extreme(operator.gt, values, key, default)


@replaces(sum)
def sum_(rows: Any, start: Item = 0) -> Any:
    total = start
    error = 0.0
    for value in in_any_order(rows):
        after = total + value
        if COMPENSATES and type(value) is float and type(total) is float:
            error += (total - after) + value if abs(total) >= abs(value) else (value - after) + total
        total = after
    return total + error if COMPENSATES and type(total) is float and math.isfinite(error) else total


@replaces(math.prod)
def product(rows: Any, start: Item = 1) -> Any:
    for value in rows:
        start = start * value
    return start


@replaces(any)
def any_(rows: Any) -> bool:
    for value in in_any_order(rows):  # noqa: SIM110
        if value:
            return True
    return False


@replaces(all)
def all_(rows: Any) -> bool:
    for value in in_any_order(rows):  # noqa: SIM110
        if not value:
            return False
    return True


@replaces("is_among")
def is_among(rows: Any, item: Item) -> bool:
    if isinstance(rows, range) and is_number(item) and is_known(rows.step) and rows.step == 1:
        return bool(rows.start <= item < rows.stop and item == int(item))
    for value in rows:  # noqa: SIM110
        if is_equal(value, item):
            return True
    return False


def is_equal(left: Item, right: Item) -> bool:
    """Compare as containers do, for which anything is equal to itself."""
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        refuse("looks for an array among arrays")
    return is_same_object(left, right) or bool(left == right)


@replaces(enumerate)
def enumerate_(rows: Item, start: int = 0) -> Iterator[Any]:
    for value in rows:
        yield start, value
        start += 1


def as_indexable(rows: Item) -> Any:
    """Return rows that can be indexed. Refuse a user's generator, which could do things between its items."""
    if isinstance(rows, (list, tuple, str, np.ndarray, range, collections.deque)):
        return rows
    return refuse("zips a generator that is not its first argument") if is_users_generator(rows) else list(rows)


@replaces(zip)
def zip_(*every: Item, strict: bool = False) -> Iterator[Any]:
    others = tuple(as_indexable(rows) for rows in every[1:])
    count = 0
    for value in every[0]:
        for rows in others:
            if count >= len(rows):
                assert not strict
                return
        yield value, *(rows[count] for rows in others)
        count += 1
    for rows in others:
        assert not strict or len(rows) == count


@replaces("zip_all")
def zip_all(rows: Any) -> Iterator[Any]:
    """Stand in for `zip(*rows)` where the number of rows is not fixed."""
    every = [as_indexable(row) for row in rows]
    for index in range(min((len(row) for row in every), default=0)):
        yield tuple(row[index] for row in every)


@replaces(reversed)
def begin_reversed(rows: Any) -> Any:
    return reversed_(rows, len(rows) - 1) if not isinstance(rows, (dict, set, frozenset)) else refuse()


def reversed_(rows: Any, index: int) -> Iterator[Any]:
    if is_unrolled(rows) and isinstance(rows, tuple):
        yield from rows[::-1]
    else:
        while 0 <= index < len(rows):
            yield rows[index]
            index -= 1


@replaces(map)
def map_(function: Any, *every: Item) -> Iterator[Any]:
    for values in zip(*every):  # noqa: B905
        yield function(*values)


@replaces(filter)
def filter_(function: Any, rows: Any) -> Iterator[Any]:
    for value in rows:
        if value if function is None else function(value):
            yield value


@replaces(iter)
def iter_(rows: Any) -> Iterator[Any]:
    yield from rows


@replaces(next)
def next_(rows: Any, default: Item = NOTHING) -> Any:
    assert isinstance(rows, types.GeneratorType)
    for value in rows:
        return value
    assert default is not NOTHING
    return default


@replaces(sorted)
def sorted_(rows: Any, key: Any = None, reverse: bool = False) -> list[Any]:
    """Sort by putting each item in its place by bisection, which keeps equal items in order."""
    result = new_row(list)
    keys = result if key is None else new_row(list)
    for value in list(in_any_order(rows) if key is None else rows):
        own = value if key is None else key(value)
        low = 0
        high = len(result)
        while low < high:
            middle = (low + high) >> 1
            if keys[middle] < own if reverse else own < keys[middle]:
                high = middle
            else:
                low = middle + 1
        insert(result, low, value)
        if key is not None:
            insert(keys, low, own)
    return result


def insert(row: Any, index: int, value: Item) -> None:
    push(row, value)
    shift(row, index + 1, index, len(row) - 1 - index)
    row[index] = value


@replaces("unrolled")
def unrolled(rows: Iterable[Any]) -> tuple[Any, ...]:
    result: tuple[Any, ...] = ()
    for value in rows:
        result = (*result, value)
    return result


@replaces("around_star")
def around_star(rows: Any, before: int, after: int) -> tuple[Any, ...]:
    items = rows if is_unrolled(rows) and isinstance(rows, tuple) else list(rows)
    assert len(items) >= before + after
    first = tuple(items[at] for at in indices(before))
    return *first, list(items[before : len(items) - after]), *(items[at - after] for at in indices(after))


@static
def indices(count: int) -> tuple[int, ...]:
    return tuple(range(count))


@replaces(math.floor)
def floor(value: Any) -> int:
    return int(c_function("floor", value)) if isinstance(value, (float, np.floating)) else int(value)


@replaces(math.ceil)
def ceil(value: Any) -> int:
    return int(c_function("ceil", value)) if isinstance(value, (float, np.floating)) else int(value)


replaces(math.trunc)(int_)


@replaces(math.log)
def log(value: Item, base: Any = None) -> float:
    assert value > 0
    return c_function("log", float(value)) if base is None else c_function("log", float(value)) / log(base)


@replaces(math.hypot)
def hypot(*sides: Item) -> float:
    if len(sides) == 2:
        return c_function("hypot", float(sides[0]), float(sides[1]))
    return math.sqrt(sum(float(side) * float(side) for side in sides))


@replaces(math.dist)
def distance(start: Any, end: Any) -> float:
    assert len(start) == len(end)
    if len(start) == 2:
        return hypot(float(start[0]) - float(end[0]), float(start[1]) - float(end[1]))
    return math.sqrt(sum((float(one) - float(other)) ** 2 for one, other in zip(start, end, strict=True)))


@replaces(math.radians)
def radians(angle: Item) -> float:
    return float(angle) * (math.pi / 180)


@replaces(math.degrees)
def degrees(angle: Item) -> float:
    return float(angle) * (180 / math.pi)


@replaces(math.isnan)
def is_nan(value: Item) -> bool:
    return float(value) != float(value)


@replaces(math.isinf)
def is_infinite(value: Item) -> bool:
    return abs(float(value)) == math.inf


@replaces(math.isfinite)
def is_finite(value: Item) -> bool:
    return abs(float(value)) < math.inf


@replaces(math.isclose)
def is_close(a: Item, b: Item, rel_tol: Item = 1e-9, abs_tol: Item = 0.0) -> bool:
    gap = abs(float(a) - float(b))
    return bool(a == b or (gap < math.inf and gap <= max(rel_tol * max(abs(float(a)), abs(float(b))), abs_tol)))


@replaces(math.gcd)
def common_divisor(a: int, b: int) -> int:
    a = abs(operator.index(a))
    b = abs(operator.index(b))
    while b:
        a, b = b, a % b
    return a


@methods_of(float)
class Float:
    def is_integer(self: Any) -> bool:
        return bool(math.isfinite(self) and c_function("floor", self) == self)


@methods_of(range)
class Range:
    def __getitem__(self: Any, index: Any) -> Any:
        assert -len(self) <= index < len(self)
        return self.start + self.step * int(index + len(self) if index < 0 else index)

    def __bool__(self: Any) -> bool:
        return len(self) > 0


@methods_of(str, bytes)
class Text:
    def __iter__(self: Any) -> Iterator[Any]:
        for index in range(len(self)):
            yield self[index]
