"""NumPy's functions of each item. A ufunc's scalar form is given numbers that already have the ufunc's own types."""

import math
from typing import Any

import numpy as np

from pronk.envs.compiled.library.making import BOOL, FLOAT, INT, as_array, into, mapped, scalar_if_single
from pronk.envs.compiled.library.primitives import Item, c_function, cast, dtype_of, example_of, is_number, refuse
from pronk.envs.compiled.registry import replaces, scalar_form


def _is_float(value: Any) -> bool:
    return isinstance(value, np.floating)


scalar_form(np.minimum)(lambda a, b: a if a <= b or a != a else b)
scalar_form(np.maximum)(lambda a, b: a if a >= b or a != a else b)
scalar_form(np.fmin)(lambda a, b: a if a <= b or b != b else b)
scalar_form(np.fmax)(lambda a, b: a if a >= b or b != b else b)
scalar_form(np.square)(lambda a: a * a)
scalar_form(np.reciprocal)(lambda a: 1 / a if _is_float(a) else refuse())
scalar_form(np.float_power)(lambda a, b: a**b)
scalar_form(np.sign)(lambda a: a if a != a else cast(int(a > 0) - int(a < 0), dtype_of(a)))
scalar_form(np.floor)(lambda a: c_function("floor", a) if _is_float(a) else a)
scalar_form(np.ceil)(lambda a: c_function("ceil", a) if _is_float(a) else a)
scalar_form(np.trunc)(lambda a: c_function("trunc", a) if _is_float(a) else a)
scalar_form(np.logical_and)(lambda a, b: bool(a) & bool(b))
scalar_form(np.logical_or)(lambda a, b: bool(a) | bool(b))
scalar_form(np.logical_xor)(lambda a, b: bool(a) ^ bool(b))
scalar_form(np.logical_not)(lambda a: not a)
scalar_form(np.isnan)(lambda a: a != a)
scalar_form(np.isinf)(lambda a: abs(a) == math.inf)
scalar_form(np.isfinite)(lambda a: abs(a) < math.inf)
scalar_form(np.deg2rad, np.radians)(lambda a: a * (math.pi / 180))
scalar_form(np.rad2deg, np.degrees)(lambda a: a * (180 / math.pi))
scalar_form(np.heaviside)(lambda a, b: a if a != a else b if a == 0 else cast(a > 0, dtype_of(a)))
scalar_form(np.logaddexp)(lambda a, b: a + math.log(2) if a == b else np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))))


@replaces("ufunc_of_others")
def ufunc_of_others(ufunc: Any, values: Any) -> Any:
    """Apply a ufunc to lists, texts or a pandas Series."""
    for value in values:
        if hasattr(value, "through_ufunc"):
            return value.through_ufunc(ufunc, values)
    given = tuple(_as_operand(value) for value in values)
    if not any(isinstance(one, np.ndarray) and one.dtype.kind in "SU" for one in given):
        return ufunc(*given)
    if ufunc is not np.equal and ufunc is not np.not_equal:
        refuse()
    return mapped(lambda a, b: (a == b) == (ufunc is np.equal), BOOL, *given)


def _as_operand(value: Any) -> Any:
    assert value is not None
    return value if is_number(value) else as_array(value)


@replaces(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None) -> Any:
    """Clip as NumPy does: a Python number that is clipped keeps a dtype of its own, as it would not in a ufunc."""
    result = cast(a, dtype_of(a)) if is_number(a) else a
    if isinstance(result, (np.ndarray, np.generic)) and isinstance(a_min, float) and isinstance(a_max, np.ndarray):
        result = result.astype(np.result_type(example_of(result), example_of(a_min), example_of(a_max)))
    if a_min is not None:
        result = np.maximum(result, _within_type(a_min, a))
    return into(out, np.positive(result) if a_max is None else np.minimum(result, _within_type(a_max, a)))


def _within_type(bound: Any, a: Any) -> Any:
    if type(bound) is int and isinstance(a, (np.ndarray, np.generic)) and a.dtype.kind in "iu" and a.dtype.itemsize < 8:
        limits = np.iinfo(dtype_of(a))
        return min(max(bound, limits.min), limits.max)
    return bound


@replaces(np.round, np.around)
def round_(a: Any, decimals: int = 0) -> Any:
    a = cast(a, dtype_of(a)) if is_number(a) else as_array(a)
    if dtype_of(a).kind != "f":
        assert decimals >= 0
        return +a
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale


def choose(condition: Any, x: Any, y: Any) -> Any:
    dtype = np.result_type(example_of(x), example_of(y))
    return as_array(
        mapped(lambda holds, yes, no: yes if holds else no, dtype, condition, as_array(x, dtype), as_array(y, dtype))
    )


@replaces(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    return np.nonzero(condition) if x is None and y is None else choose(condition, _as_operand(x), _as_operand(y))


@replaces(np.nan_to_num)
def nan_to_num(x: Any, *, nan: Item = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    a = as_array(x)
    if a.dtype.kind != "f":
        return scalar_if_single(a.copy())
    high = np.finfo(a.dtype).max if posinf is None else posinf
    low = np.finfo(a.dtype).min if neginf is None else neginf
    return mapped(
        lambda one: nan if one != one else high if one == math.inf else low if one == -math.inf else one, a.dtype, a
    )


@replaces(np.isclose)
def is_close(a: Any, b: Any, rtol: Item = 1e-5, atol: Item = 1e-8) -> Any:
    a = _as_operand(a)
    b = _as_operand(b) * 1.0
    return (np.abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | np.equal(a, b)


@replaces(np.allclose)
def all_close(a: Any, b: Any, rtol: Item = 1e-5, atol: Item = 1e-8) -> bool:
    return bool(np.all(is_close(a, b, rtol, atol)))


@replaces(np.array_equal)
def array_equal(a1: Any, a2: Any) -> bool:
    if a1 is None or a2 is None:
        return a1 is None and a2 is None
    return np.shape(a1) == np.shape(a2) and bool(np.all(as_array(a1) == as_array(a2)))


@replaces(np.isin)
def is_in(element: Any, test_elements: Any) -> Any:
    known = as_array(test_elements)
    return as_array(mapped(lambda one: one in known, BOOL, element))


def _place_among(a: np.ndarray, value: Any, is_left: bool) -> int:
    assert value == value
    low = 0
    high = len(a)
    while low < high:
        middle = (low + high) >> 1
        if a[middle] < value if is_left else a[middle] <= value:
            low = middle + 1
        else:
            high = middle
    return low


@replaces(np.searchsorted)
def search_sorted(a: Any, v: Any, side: str = "left") -> Any:
    a = as_array(a)
    return mapped(lambda value: _place_among(a, value, side == "left"), INT, v)


@replaces(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins = as_array(bins)
    assert np.all(bins[:-1] <= bins[1:])
    return mapped(lambda value: _place_among(bins, value, right), INT, x)


@replaces(np.interp)
def interpolate(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    knots = as_array(xp, FLOAT)
    heights = as_array(fp, FLOAT)
    assert len(knots) == len(heights) and knots[0] <= knots[-1]

    def height_at(value: Any) -> Any:
        index = _place_among(knots, value, False) - 1
        if index < 0:
            return heights[0] if left is None else left
        if index == len(knots) - 1:
            return heights[-1] if right is None or value == knots[-1] else right
        if value == knots[index]:
            return heights[index]
        slope = (heights[index + 1] - heights[index]) / (knots[index + 1] - knots[index])
        return slope * (value - knots[index]) + heights[index]

    return mapped(height_at, FLOAT, x)


@replaces(np.polyval)
def polynomial(p: Any, x: Any) -> Any:
    x = scalar_if_single(as_array(x))
    total = scalar_if_single(np.zeros_like(x, np.promote_types(as_array(p).dtype, dtype_of(x))))
    for coefficient in as_array(p):
        total = total * x + coefficient
    return total
