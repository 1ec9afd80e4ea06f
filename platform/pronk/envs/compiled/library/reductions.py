"""NumPy's functions of whole arrays or of one axis: sums, extremes, sorting and linear algebra."""

import math
from typing import Any

import numpy as np

from pronk.envs.compiled.callouts import call_out
from pronk.envs.compiled.kinds import Unsupported
from pronk.envs.compiled.library.builtin import indices
from pronk.envs.compiled.library.making import BOOL, FLOAT, INT, as_array, move_axis, positions, ravel, scalar_if_single
from pronk.envs.compiled.library.primitives import Item, cast, is_known, is_number, refuse, zeros
from pronk.envs.compiled.registry import replaces, static

BLOCK = 128  # items, past which NumPy halves a sum
LANES = 8  # partial sums that NumPy keeps


@static
def dtype_of_sum(dtype: np.dtype) -> np.dtype:
    return np.zeros(1, dtype).sum().dtype


@static
def dtype_of_mean(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.kind == "f" else FLOAT


def items_of(a: Any) -> Any:
    """Return a value as an array. Trap on a Series with NaN, which pandas leaves out of a sum and NumPy does not."""
    if hasattr(a, "iloc"):
        assert not np.isnan(as_array(a)).any() if a.ndim == 1 else refuse()
    return as_array(a)


def along(function: Any, a: np.ndarray, axis: Any, dtype: Any, keepdims: bool = False) -> Any:
    """Apply a function from an array to a number, to the whole array or to each line along an axis."""
    if axis is None or (a.ndim == 1 and is_number(axis)):
        assert axis is None or axis in (0, -1)
        result = cast(function(a), dtype, True)
        return np.full(tuple(1 for _ in a.shape), result) if keepdims else result
    if isinstance(axis, tuple):
        if keepdims:
            refuse()
        lines = a
        for one in sorted_axes(axis, a.ndim):
            lines = move_axis(lines, one, -1)
        kept = a.ndim - len(axis)
    else:
        lines = move_axis(a, axis, -1)
        kept = a.ndim - 1
    out = zeros(lines.shape[:kept], dtype)
    for place in positions(out.shape):
        out[place] = function(lines[place])
    return np.expand_dims(out, axis) if keepdims else scalar_if_single(out)


@static
def sorted_axes(axes: tuple[int, ...], ndim: int) -> tuple[int, ...]:
    return tuple(sorted((range(ndim)[axis] for axis in axes), reverse=True))


def _total(a: np.ndarray) -> Any:
    """Sum an array. Up to BLOCK floats are added in NumPy's order, and longer sums differ only by rounding."""
    total = cast(0, dtype_of_sum(a.dtype))
    if a.dtype.kind != "f":
        for item in a.flat:
            total += item
        return total
    line = a if a.ndim == 1 else ravel(a)
    if is_known(len(line)) and len(line) <= BLOCK:
        return _total_of_block(line)
    wide = 0.0
    for start in range(0, len(line), BLOCK):
        wide += float(_total_of_block(line[start : start + BLOCK]))
    return cast(wide, a.dtype)


def _total_of_block(line: np.ndarray) -> Any:
    total = cast(0, line.dtype)
    whole = len(line) - len(line) % LANES
    if whole:
        lanes = zeros((LANES,), line.dtype)
        for index in range(whole):
            lanes[index & (LANES - 1)] += line[index]
        total += ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) + ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]))
    for item in line[whole:]:
        total += item
    return total


@replaces(np.sum)
def sum_(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    a = as_array(items_of(a), dtype)
    return along(_total, a, axis, dtype_of_sum(a.dtype) if dtype is None else a.dtype, keepdims)


@replaces(np.prod)
def product(a: Any, axis: Any = None) -> Any:
    a = items_of(a)
    return along(
        lambda line: math.prod(line.flat, start=cast(1, dtype_of_sum(a.dtype))), a, axis, dtype_of_sum(a.dtype)
    )


@replaces(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    a = as_array(items_of(a), dtype) if np.dtype(dtype).kind == "f" else refuse()
    return along(lambda line: _total(line) / line.size, a, axis, dtype_of_mean(a.dtype), keepdims)


@replaces(np.average)
def average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return mean(as_array(a), axis)
    weights = as_array(weights, np.promote_types(dtype_of_mean(as_array(a).dtype), as_array(weights).dtype))
    assert weights.sum() != 0 and (axis is not None or weights.shape == np.shape(a))
    return along(
        lambda line: (line * weights).sum() / weights.sum(),
        as_array(a),
        axis,
        np.promote_types(dtype_of_mean(as_array(a).dtype), weights.dtype),
    )


@replaces(np.var)
def variance(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    a = items_of(a)
    return along(
        lambda line: _total(np.square(line - mean(line))) / max(0, line.size - ddof),
        a,
        axis,
        dtype_of_mean(a.dtype),
        keepdims,
    )


@replaces(np.std)
def deviation(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(variance(a, axis, ddof=ddof, keepdims=keepdims))


def _extreme(a: np.ndarray, choose: Any) -> Any:
    best = a[tuple(0 for _ in a.shape)]
    for item in a.flat:
        best = choose(best, item)
    return best


@replaces(np.max, np.amax)
def max_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = items_of(a)
    return along(lambda line: _extreme(line, np.maximum), a, axis, a.dtype, keepdims)


@replaces(np.min, np.amin)
def min_(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = items_of(a)
    return along(lambda line: _extreme(line, np.minimum), a, axis, a.dtype, keepdims)


@replaces(np.ptp)
def peak_to_peak(a: Any, axis: Any = None) -> Any:
    return max_(a, axis) - min_(a, axis)


def _place_of_extreme(a: np.ndarray, is_greatest: bool) -> int:
    best = a[tuple(0 for _ in a.shape)]
    place = 0
    for index, item in enumerate(a.flat):
        if item != item or (is_greatest and a.dtype == BOOL and item):
            return index
        if item > best if is_greatest else item < best:
            best = item
            place = index
    return place


@replaces(np.argmax)
def argmax(a: Any, axis: Any = None) -> Any:
    return along(lambda line: _place_of_extreme(line, True), items_of(a), axis, INT)


@replaces(np.argmin)
def argmin(a: Any, axis: Any = None) -> Any:
    return along(lambda line: _place_of_extreme(line, False), items_of(a), axis, INT)


@replaces(np.any)
def any_(a: Any, axis: Any = None) -> Any:
    return along(lambda line: any(line.flat), as_array(a), axis, BOOL)


@replaces(np.all)
def all_(a: Any, axis: Any = None) -> Any:
    return along(lambda line: all(line.flat), as_array(a), axis, BOOL)


@replaces(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None) -> Any:
    counts = along(_nonzeros, as_array(a), axis, INT)
    return int(counts) if axis is None and COUNTS_ARE_INTS else counts


COUNTS_ARE_INTS = type(np.count_nonzero(np.zeros(1))) is int


def _nonzeros(a: np.ndarray) -> Any:
    count = np.int64(0)
    for item in a.flat:
        count += bool(item)
    return count


@replaces(np.argwhere)
def argwhere(a: Any) -> Any:
    a = as_array(a)
    out = zeros((_nonzeros(a), a.ndim), INT)
    count = 0
    for place in positions(a.shape):
        if a[place]:
            for axis in indices(a.ndim):
                out[count, axis] = place[axis]
            count += 1
    return out


@replaces(np.nonzero)
def nonzero(a: Any) -> Any:
    places = argwhere(a)
    return tuple(places[:, axis] for axis in indices(np.ndim(a)))


@replaces(np.flatnonzero)
def flat_nonzero(a: Any) -> Any:
    return argwhere(ravel(a))[:, 0]


def _running(ufunc: Any, a: Any, axis: Any) -> Any:
    a = items_of(a)
    out = np.array(ravel(a) if axis is None else a, dtype_of_sum(a.dtype))
    lines = move_axis(out, axis or 0, 0)
    for index in range(1, len(lines)):
        lines[index] = ufunc(lines[index - 1], lines[index])
    return out


@replaces(np.cumsum)
def cumulative_sum(a: Any, axis: Any = None) -> Any:
    return _running(np.add, a, axis)


@replaces(np.cumprod)
def cumulative_product(a: Any, axis: Any = None) -> Any:
    return _running(np.multiply, a, axis)


@replaces(np.diff)
def differences(a: Any, *, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    lines = move_axis(as_array(a), axis, 0)
    if prepend is not None:
        lines = np.append(prepend, lines) if lines.ndim == 1 else refuse()
    if append is not None:
        lines = np.append(lines, append) if lines.ndim == 1 else refuse()
    return move_axis(lines[1:] != lines[:-1] if lines.dtype == BOOL else lines[1:] - lines[:-1], 0, axis)


@replaces(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Item = 1.0) -> Any:
    y = as_array(y)
    return ((dx if x is None else differences(x)) * (y[1:] + y[:-1]) / 2.0).sum() if y.ndim == 1 else refuse()


@replaces(np.bincount)
def bin_count(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    x = as_array(x)
    assert weights is None or len(weights) == len(x)
    out = zeros((max(minlength, x.max() + 1 if len(x) else 0),), INT if weights is None else FLOAT)
    for index, item in enumerate(x):
        assert item >= 0
        out[item] += 1 if weights is None else weights[index]
    return out


@replaces(np.sort)
def sort(a: Any, axis: int = -1) -> Any:
    out = np.array(a)
    assert not np.isnan(out).any()
    lines = move_axis(out, axis, -1)
    for place in positions(lines.shape[:-1]):
        lines[place] = np.array(sorted(lines[place]), out.dtype)
    return out


@replaces(np.argsort)
def argsort(a: Any, *, kind: Any = None) -> Any:
    """Return the sorting indices. Ask NumPy if items are equal, since its default order for them depends on the CPU."""
    a = as_array(a)
    order = np.array(sorted(range(len(a)), key=lambda index: a[index]), INT) if a.ndim == 1 else refuse()
    for index in range(1, len(a)):
        if not a[order[index - 1]] < a[order[index]]:
            return call_out(np.argsort, (a, -1, kind))
    return order


@replaces(np.unique)
def unique(ar: Any, *, return_counts: bool = False) -> Any:
    ordered = sort(ravel(ar))
    starts = np.array([at for at in range(len(ordered)) if at == 0 or ordered[at] != ordered[at - 1]], INT)
    return (ordered[starts], np.diff(np.append(starts, len(ordered)))) if return_counts else ordered[starts]


def _quantile(line: np.ndarray, share: Any) -> Any:
    assert 0 <= share <= 1
    ordered = sort(ravel(line))
    place = (len(ordered) - 1) * share
    low = ordered[int(place)]
    high = ordered[min(int(place) + 1, len(ordered) - 1)]
    beyond = place - int(place)
    return low + (high - low) * beyond if beyond < 0.5 else high - (high - low) * (1 - beyond)


@replaces(np.quantile)
def quantile(a: Any, q: Any, axis: Any = None) -> Any:
    a = as_array(a)
    if not is_number(q):
        return np.array([quantile(a, share, axis) for share in q], FLOAT)
    if isinstance(q, (int, np.integer)):
        refuse()
    return along(lambda line: _quantile(line, float(q)), a, axis, dtype_of_mean(a.dtype))


@replaces(np.percentile)
def percentile(a: Any, q: Any, axis: Any = None) -> Any:
    return quantile(a, q / 100 if is_number(q) else as_array(q) / 100, axis)


@replaces(np.median)
def median(a: Any, axis: Any = None) -> Any:
    a = as_array(a)
    return along(
        lambda line: mean(sort(ravel(line))[(line.size - 1) // 2 : line.size // 2 + 1]), a, axis, dtype_of_mean(a.dtype)
    )


def _inner(a: np.ndarray, b: np.ndarray) -> Any:
    assert len(a) == len(b)
    dtype = np.promote_types(a.dtype, b.dtype)
    total = cast(0, FLOAT if dtype.kind == "f" else dtype)
    for index in range(len(a)):
        total += a[index] * b[index]
    return cast(total, dtype)


@replaces(np.matmul)
def matrix_product(a: Any, b: Any) -> Any:
    a = as_array(a)
    b = as_array(b)
    if b.ndim > 2:
        refuse()
    if a.ndim == b.ndim == 1:
        return _inner(a, b)
    out = zeros((*a.shape[:-1], *b.shape[1:]), np.promote_types(a.dtype, b.dtype))
    for place in positions(out.shape):
        out[place] = _inner(a[place], b) if b.ndim == 1 else _inner(a[place[:-1]], b[:, place[-1]])
    return out


@replaces(np.dot)
def dot(a: Any, b: Any) -> Any:
    return as_array(a) * as_array(b) if np.ndim(a) == 0 or np.ndim(b) == 0 else matrix_product(a, b)


@static
def plan_of_sum(subscripts: str) -> tuple[Any, ...]:
    """Number the letters of `einsum`, with those of its result first.

    Return each operand's letters, the operand and the axis where each letter first is, and how many the result has.
    """
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow or "." in inputs:
        raise Unsupported()
    letters = list(dict.fromkeys(output + inputs.replace(",", "")))
    axes = tuple(tuple(map(letters.index, one)) for one in inputs.split(","))
    first = (
        next((at, one.index(index)) for at, one in enumerate(axes) if index in one) for index in range(len(letters))
    )
    return axes, tuple(first), len(output)


@replaces(np.einsum)
def einsum(subscripts: str, *operands: Any) -> Any:
    axes, first, kept = plan_of_sum(subscripts)
    arrays = tuple(as_array(one) for one in operands)
    sides = tuple(arrays[operand].shape[axis] for operand, axis in first)
    for array, own in zip(arrays, axes, strict=True):
        assert array.shape == tuple(sides[letter] for letter in own)
    out = zeros(sides[:kept], np.result_type(*(one.dtype for one in arrays)) if len(arrays) > 1 else refuse())
    for place in positions(sides):
        term = cast(1, out.dtype)
        for array, own in zip(arrays, axes, strict=True):
            term *= array[tuple(place[letter] for letter in own)]
        out[place[:kept]] += term
    return scalar_if_single(out)


@replaces(np.outer)
def outer(a: Any, b: Any) -> Any:
    return ravel(a)[:, None] * ravel(b)


@replaces(np.cross)
def cross(a: Any, b: Any) -> Any:
    a = as_array(a)
    b = as_array(b)
    if is_known(a.shape[-1]) and a.shape[-1] == 2:
        refuse()
    assert a.shape[-1] == b.shape[-1] == 3
    return np.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], -1)


@replaces(np.trace)
def trace(a: Any) -> Any:
    return np.diagonal(a).sum()


@replaces(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a = as_array(a)
    v = as_array(v)
    out = zeros((len(a) + len(v) - 1,), np.promote_types(a.dtype, v.dtype))
    for index in range(len(v)):
        out[index : index + len(a)] += a * v[index]
    shorter = min(len(a), len(v))
    assert shorter and mode in ("full", "same", "valid")
    cut = 0 if mode == "full" else shorter - 1 if mode == "valid" else (shorter - 1) // 2
    return out[cut : cut + max(len(a), len(v))] if mode == "same" else out[cut : len(out) - cut]


@replaces(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = as_array(x)
    x = as_array(x, dtype_of_mean(x.dtype))
    if ord is not None and (x.ndim > 1 and not is_number(axis)):
        refuse()
    if ord is None or ord == 2:
        return np.sqrt(along(lambda line: _inner(ravel(line), ravel(line)), x, axis, x.dtype, keepdims))
    if is_known(ord) and ord not in (1, math.inf):
        refuse()
    assert ord in (1, math.inf)
    return sum_(abs(x), axis, keepdims=keepdims) if ord == 1 else max_(abs(x), axis, keepdims=keepdims)


@replaces(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    """Solve by Gaussian elimination, with the largest pivot of each column."""
    left = np.array(a, FLOAT)
    right = np.array(b, FLOAT)
    assert left.shape == (len(right), len(right))
    largest = abs(left).max()
    for row in range(len(left)):
        pivot = row + argmax(abs(left[row:, row]))
        assert abs(left[pivot, row]) > 1e-12 * largest  # NumPy decides whether it is singular.
        for side in (left, right):
            kept = side[row].copy()
            side[row] = side[pivot]
            side[pivot] = kept
        for below in range(row + 1, len(left)):
            factor = left[below, row] / left[row, row]
            left[below] -= factor * left[row]
            right[below] -= factor * right[row]
    for row in range(len(left) - 1, -1, -1):
        right[row] = (right[row] - left[row, row + 1 :] @ right[row + 1 :]) / left[row, row]
    return as_array(right, np.promote_types(dtype_of_mean(as_array(a).dtype), dtype_of_mean(as_array(b).dtype)))


@replaces(np.linalg.inv)
def inverse(a: Any) -> Any:
    return solve(a, np.eye(len(a), dtype=as_array(a).dtype))


@replaces(np.unravel_index)
def unravel_index(index: Any, shape: Any) -> Any:
    flat = cast(index, INT) if is_number(index) else as_array(index, INT)
    assert np.all(flat >= 0) and np.all(flat < math.prod(shape))
    return tuple(flat // math.prod(shape[axis + 1 :]) % shape[axis] for axis in indices(len(shape)))


@replaces(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any) -> Any:
    flat = np.int64(0)
    for side, index in zip(dims, multi_index, strict=True):
        assert np.all(index >= 0) and np.all(index < side)
        flat = flat * side + index
    return flat
