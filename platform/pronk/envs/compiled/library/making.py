"""Making NumPy arrays, and giving them other shapes."""

import collections
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from pronk.envs.compiled.library.builtin import indices
from pronk.envs.compiled.library.primitives import (
    Item,
    broadcast,
    cast,
    copied,
    dtype_of,
    example_of,
    fill_with,
    is_number,
    is_unrolled,
    may_be_written,
    refuse,
    restrided,
    strides_of,
    with_writes_tracked,
    zeros,
)
from pronk.envs.compiled.registry import PURE, methods_of, replaces, static

ROWS = (list, tuple, range, collections.deque)
FLOAT = np.dtype(np.float64)
INT = np.dtype(np.int64)
BOOL = np.dtype(np.bool_)

PURE.update([np.dtype, np.finfo, np.iinfo, np.promote_types, np.result_type, np.can_cast, np.issubdtype])
PURE.update(one for one in np.sctypeDict.values() if issubclass(one, np.number | np.bool_))


@static
def dtype_of_text(text: Any) -> np.dtype:
    return np.array(text).dtype


def dtype_in(value: Any) -> Any:
    """Return the dtype that NumPy would give an array of a value."""
    if isinstance(value, (str, bytes)):
        return dtype_of_text(value)
    if not isinstance(value, ROWS):
        return dtype_of(value if is_number(value) else as_array(value))
    if len(value) == 0:
        return FLOAT
    dtype = dtype_in(value[0])
    for item in value:
        dtype = np.promote_types(dtype, dtype_in(item))
    return dtype


@replaces(np.shape)
def shape_in(value: Any) -> Any:
    if not isinstance(value, ROWS):
        return () if is_number(value) or isinstance(value, (str, bytes)) else as_array(value).shape
    return (0,) if len(value) == 0 else _prefixed(len(value), shape_in(value[0]))


def _prefixed(side: int, shape: Any) -> Any:
    return side, *shape


def _put(out: np.ndarray, index: int, item: Any) -> None:
    if isinstance(item, ROWS):
        assert out.ndim > 1 and len(item) == out.shape[1]
        _fill(out[index], item)
    else:
        assert shape_in(item) == out.shape[1:]
        out[index] = item


def _fill(out: np.ndarray, rows: Any) -> None:
    for index, item in enumerate(rows):
        _put(out, index, item)


def _from_rows(rows: Any, shape: Any, dtype: Any) -> Any:
    out = zeros(shape, dtype)
    _fill(out, rows)
    return out


@replaces(np.asarray, np.asanyarray)
def as_array(a: Any, dtype: Any = None) -> Any:
    if isinstance(a, np.ndarray):
        return a if dtype is None or a.dtype == np.dtype(dtype) else copied(a, dtype)
    if isinstance(a, ROWS):
        return _from_rows(a, shape_in(a), dtype_in(a) if dtype is None else dtype)
    if is_number(a) or isinstance(a, (str, bytes)):
        return full((), a, dtype)
    return (
        as_array(a.__array__(), dtype)
        if hasattr(a, "__array__")
        else refuse("makes an array of things that are not numbers")
    )


@replaces(np.array)
def array(object: Any, dtype: Any = None, *, copy: Any = True) -> Any:
    if isinstance(object, ROWS) or is_number(object) or not copy:
        return as_array(object, dtype)
    return copied(as_array(object), as_array(object).dtype if dtype is None else dtype)


@replaces(np.copy)
def copy(a: Any) -> Any:
    return array(a)


@replaces(np.fromiter)
def from_iterable(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(iter)
    assert count in (-1, len(items))
    return as_array(items, dtype)


@replaces("as_type")
def as_type(dtype: Any, value: Any) -> Any:
    return cast(value, dtype) if is_number(value) else scalar_if_single(as_array(value, dtype))


def scalar_if_single(a: Any) -> Any:
    return a if a.ndim else a[()]


def as_shape(shape: Any) -> Any:
    if is_number(shape):
        return (shape,)
    return tuple(shape) if is_unrolled(shape) else refuse("makes an array whose number of axes is not fixed")


@replaces(np.zeros, np.empty)
def zeros_(shape: Any, dtype: Any = None) -> Any:
    return zeros(as_shape(shape), dtype) if np.dtype(dtype).kind in "biuf" else refuse()


@replaces(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    out = zeros(as_shape(shape), dtype_in(fill_value) if dtype is None else dtype)
    out[...] = fill_value
    return out


@replaces(np.ones)
def ones(shape: Any, dtype: Any = None) -> Any:
    return full(shape, 1, np.dtype(dtype))


@replaces(np.zeros_like, np.empty_like)
def zeros_like(a: Any, dtype: Any = None) -> Any:
    return zeros_(shape_in(a), dtype_in(a) if dtype is None else dtype)


@replaces(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    return full(shape_in(a), fill_value, dtype_in(a) if dtype is None else dtype)


@replaces(np.ones_like)
def ones_like(a: Any, dtype: Any = None) -> Any:
    return full_like(a, 1, dtype)


@replaces(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    if stop is None:
        return arange(0, start, step, dtype)
    out = zeros(
        (max(0, math.ceil((stop - start) / step)),),
        np.result_type(INT, dtype_of(start), dtype_of(stop), dtype_of(step)) if dtype is None else dtype,
    )
    first = cast(start, out.dtype)
    gap = cast(start + step, out.dtype) - first
    for index in range(len(out)):
        out[index] = first + index * gap
    return out


@replaces(np.linspace)
def linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any = None) -> Any:
    if (
        not (is_number(start) and is_number(stop))
        or isinstance(start + stop, np.float32)
        or (dtype is not None and np.dtype(dtype).kind != "f")
    ):
        refuse()
    assert operator.index(num) >= 0
    out = np.arange(num) * ((float(stop) - float(start)) / max(1, num - 1 if endpoint else num)) + float(start)
    if endpoint and num > 1:
        out[-1] = stop
    return as_array(out, dtype)


@replaces(np.eye)
def eye(N: int, M: Any = None, k: int = 0, dtype: Any = None) -> Any:
    out = zeros((N, N if M is None else M), dtype)
    for row in range(max(0, -k), min(N, out.shape[1] - k)):
        out[row, row + k] = 1
    return out


@replaces(np.identity)
def identity(n: int, dtype: Any = None) -> Any:
    return eye(n, n, 0, dtype)


def diagonal(a: Any) -> Any:
    rows, columns = strides_of(a)
    return restrided(a, (min(a.shape),), (rows + columns,))


@replaces(np.diagonal)
def diagonal_to_read(a: Any) -> Any:
    return diagonal(a) if a.ndim == 2 else refuse()


@replaces(np.diag)
def diag(v: Any) -> Any:
    v = as_array(v)
    if v.ndim == 2:
        return diagonal(v)
    out = zeros((len(v), len(v)), v.dtype)
    diagonal(out)[:] = v
    return out


@replaces(np.fill_diagonal)
def fill_diagonal(a: np.ndarray, val: Any) -> None:
    diagonal(a)[:] = val


def dense_strides(shape: Any) -> Any:
    return () if len(shape) == 0 else (math.prod(shape[1:]), *dense_strides(shape[1:]))


def is_dense(a: np.ndarray) -> bool:
    for side, stride, wanted in zip(a.shape, strides_of(a), dense_strides(a.shape)):  # noqa: B905
        if stride != wanted and side > 1:
            return False
    return True


@replaces(np.ravel)
def ravel(a: Any) -> Any:
    a = as_array(a)
    return restrided(a if is_dense(a) else a.copy(), (a.size,), (1,))


@replaces(np.ascontiguousarray)
def contiguous(a: Any, dtype: Any = None) -> Any:
    a = at_least_1d(as_array(a, dtype))
    return a if is_dense(a) else a.copy()


@replaces(np.reshape)
def reshape(a: Any, shape: Any) -> Any:
    a = as_array(a)
    given = as_shape(shape)
    rest = math.prod(1 if side == -1 else side for side in given)
    sides = tuple(a.size // rest if side == -1 else operator.index(side) for side in given)
    assert math.prod(sides) == a.size and sum(side < 0 for side in given) < 2 and rest >= 0
    if a.ndim == 1:
        return restrided(a, sides, tuple(stride * strides_of(a)[0] for stride in dense_strides(sides)))
    if is_dense(a):
        return restrided(a, sides, dense_strides(sides))
    copy = with_writes_tracked(a.copy())
    assert not may_be_written(copy)  # NumPy may have found a way to make a view.
    return restrided(copy, sides, dense_strides(sides))


@static
def axis_of(axis: int, ndim: int) -> int:
    return range(ndim)[axis]


@replaces(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    a = as_array(a)
    order = indices(a.ndim)[::-1] if axes is None else tuple(axes)
    assert len(order) == a.ndim and sum(1 << axis % a.ndim for axis in order) == (1 << a.ndim) - 1
    return restrided(a, tuple(a.shape[axis] for axis in order), tuple(strides_of(a)[axis] for axis in order))


@static
def moved(ndim: int, source: int, destination: int) -> tuple[int, ...]:
    return np.moveaxis(np.empty(range(ndim)), source, destination).shape


@replaces(np.moveaxis)
def move_axis(a: Any, source: int, destination: int) -> Any:
    return transpose(a, moved(a.ndim, source, destination))


@static
def swapped(ndim: int, one: int, other: int) -> tuple[int, ...]:
    return np.swapaxes(np.empty(range(ndim)), one, other).shape


@replaces(np.swapaxes)
def swap_axes(a: Any, axis1: int, axis2: int) -> Any:
    return transpose(a, swapped(np.ndim(a), axis1, axis2))


@replaces(np.expand_dims)
def expand_dims(a: Any, axis: int) -> Any:
    return move_axis(as_array(a)[None], 0, axis)


@replaces(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Any:
    a = as_array(a)
    if axis is not None:
        assert a.shape[axis] == 1
        return move_axis(a, axis, 0)[0, ...]
    return a[(*(0 if side == 1 else slice(None) for side in a.shape), ...)]


@replaces(np.atleast_1d)
def at_least_1d(a: Any) -> Any:
    a = as_array(a)
    return a if a.ndim else a[None]


@replaces(np.atleast_2d)
def at_least_2d(a: Any) -> Any:
    a = at_least_1d(a)
    return a if a.ndim > 1 else a[None]


@replaces(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Any:
    a = as_array(array)
    stretched = broadcast(a, zeros(as_shape(shape), BOOL))[0]
    assert stretched.shape == as_shape(shape)
    return stretched


@replaces(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    m = as_array(m) if not isinstance(axis, tuple) else refuse()
    return m[
        tuple(slice(None, None, -1 if axis is None or one == axis_of(axis, m.ndim) else 1) for one in indices(m.ndim))
    ]


@replaces(np.flipud)
def flip_rows(m: Any) -> Any:
    return flip(m, 0)


@replaces(np.fliplr)
def flip_columns(m: Any) -> Any:
    return as_array(m)[:, ::-1]


@replaces(np.rot90)
def rotated(m: Any, k: int = 1) -> Any:
    m = as_array(m)
    for _ in range(k % 4):
        m = move_axis(m[:, ::-1], 1, 0)
    return m


def _each_as(convert: Any, arrays: Any) -> Any:
    return tuple(convert(one) for one in arrays) if is_unrolled(arrays) else [convert(one) for one in arrays]


def _joined(parts: Any, first: Any, axis: int, dtype: Any) -> Any:
    total = sum(part.shape[axis] for part in parts)
    out = zeros(
        tuple(total if one == axis_of(axis, first.ndim) else first.shape[one] for one in indices(first.ndim)), dtype
    )
    along = move_axis(out, axis, 0) if axis else out
    start = 0
    for part in parts:
        assert part.ndim == out.ndim and np.can_cast(part.dtype, out.dtype, "same_kind")
        own = move_axis(part, axis, 0) if axis else part
        assert own.shape[1:] == along.shape[1:]
        along[start : start + len(own)] = own
        start += len(own)
    return out


@replaces(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    parts = _each_as(ravel if axis is None else as_array, arrays)
    return _joined(parts, parts[0], axis or 0, dtype_in(parts) if dtype is None else dtype)


@replaces(np.stack)
def stack(arrays: Any, axis: int = 0, out: Any = None, dtype: Any = None) -> Any:
    assert len(arrays)
    stacked = move_axis(array(arrays, dtype), 0, axis)
    return into(out, stacked.copy() if axis else stacked)


@replaces("into")
def into(out: Any, result: Any) -> Any:
    """Return a function's result, in the array that its caller has given as `out`, if any."""
    if out is None:
        return result
    assert out.shape == np.shape(result) and np.can_cast(dtype_of(result), out.dtype, "same_kind")
    out[...] = result
    return out


@methods_of(type(np.r_))
class AlongRows:
    def __getitem__(self, parts: Any) -> Any:
        given = parts if isinstance(parts, tuple) else (parts,)
        dtype = np.result_type(*(example_of(one if is_number(one) else as_array(one)) for one in given))
        return concatenate(tuple(at_least_1d(one) for one in given), 0, dtype=dtype)


@methods_of(type(np.c_))
class AlongColumns:
    def __getitem__(self, parts: Any) -> Any:
        return column_stack(parts)


@methods_of(type(np.mgrid))
class Grid:
    def __getitem__(self, cuts: Any) -> Any:
        rows, columns = (arange(cut.start or 0, cut.stop, cut.step or 1) for cut in cuts)
        return stack(meshgrid(rows, columns, indexing="ij"))


@replaces(np.indices)
def grid_indices(dimensions: Any) -> Any:
    shape = as_shape(dimensions)
    out = zeros((len(shape), *shape), INT)
    for place in positions(shape):
        for axis in indices(len(shape)):
            out[(axis, *place)] = place[axis]
    return out


@replaces(np.hstack)
def hstack(tup: Any, dtype: Any = None) -> Any:
    parts = _each_as(at_least_1d, tup)
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype)


@replaces(np.vstack)
def vstack(tup: Any, dtype: Any = None) -> Any:
    return concatenate(_each_as(at_least_2d, tup), 0, dtype=dtype)


@replaces(np.column_stack)
def column_stack(tup: Any) -> Any:
    return concatenate(_each_as(lambda one: one if np.ndim(one) > 1 else at_least_1d(one)[:, None], tup), 1)


@replaces(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((arr, values), axis)


@replaces(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    along = ravel(arr) if axis is None else move_axis(as_array(arr), axis, 0)
    is_kept = ones(len(along), BOOL)
    is_kept[obj] = False
    return move_axis(along[is_kept], 0, axis or 0)


@replaces(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = as_array(a)
    if isinstance(axis, ROWS):
        for each_axis, each_shift in zip(axis, full(len(axis), shift), strict=True):
            a = roll(a, each_shift, each_axis)
        return a if axis else a.copy()
    out = zeros(a.shape, a.dtype)
    source = ravel(a) if axis is None else a
    target = ravel(out) if axis is None else out
    before = tuple(slice(None) for _ in indices(axis_of(axis or 0, source.ndim)))
    count = source.shape[len(before)]
    cut = shift % max(1, count)
    target[(*before, slice(cut, None))] = source[(*before, slice(count - cut))]
    target[(*before, slice(cut))] = source[(*before, slice(count - cut, None))]
    return out


@replaces(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    along = ravel(a) if axis is None else move_axis(as_array(a), axis, 0)
    counts = full(len(along), repeats)
    assert np.all(counts >= 0)
    return move_axis(along[[index for index in range(len(along)) for _ in range(counts[index])]], 0, axis or 0)


@replaces(np.tile)
def tile(A: Any, reps: Any) -> Any:
    out = array(A)
    counts = as_shape(reps)
    for _ in indices(max(0, len(counts) - out.ndim)):
        out = out[None]
    for axis, count in enumerate(counts, out.ndim - len(counts)):
        out = concatenate([out for _ in range(count)], axis)
    return out


@replaces(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Any:
    a = as_array(array)
    widths = full((a.ndim, 2), pad_width)
    assert widths.min() >= 0 if is_number(constant_values) else refuse()
    out = full(tuple(a.shape[axis] + widths[axis].sum() for axis in indices(a.ndim)), constant_values, a.dtype)
    if mode == "constant":
        out[tuple(slice(widths[axis, 0], widths[axis, 0] + a.shape[axis]) for axis in indices(a.ndim))] = a
        return out
    for place in positions(out.shape):
        inside = tuple(place[axis] - widths[axis, 0] for axis in indices(a.ndim))
        out[place] = a[tuple(_brought_inside(inside[axis], a.shape[axis], mode) for axis in indices(a.ndim))]
    return out


def _brought_inside(index: int, size: int, mode: str) -> Any:
    return index % size if mode == "wrap" else min(max(index, 0), size - 1) if mode == "edge" else refuse()


def _positions(chosen: Item, shape: Item) -> Iterator[Any]:
    if len(shape) == 0:
        yield chosen
    else:
        for index in range(shape[0]):
            yield from _positions((*chosen, index), shape[1:])


@replaces(np.ndindex)
def positions(*shape: Item) -> Iterator[Any]:
    yield from _positions((), shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape)


@replaces(np.ndenumerate)
def with_positions(arr: Any) -> Iterator[Any]:
    for place in positions(arr.shape):
        yield place, arr[place]


@replaces(np.meshgrid)
def meshgrid(x: Any, y: Any, *, indexing: str = "xy") -> Any:
    first, second = broadcast(ravel(x)[:, None], ravel(y)[None])
    return (first.copy(), second.copy()) if indexing == "ij" else (first.T.copy(), second.T.copy())


@replaces(np.ndim)
def ndim(a: Any) -> int:
    return len(shape_in(a))


@replaces(np.size)
def size(a: Any) -> int:
    return math.prod(shape_in(a))


@replaces(np.isscalar)
def is_scalar(element: Any) -> bool:
    return is_number(element) or isinstance(element, (str, bytes))


def mapped(function: Any, dtype: Any, *values: Item) -> Any:
    """Apply a function to each item of some values that broadcast together. Numbers give a number."""
    arrays = broadcast(*(as_array(value) for value in values))
    out = zeros(arrays[0].shape, dtype)
    fill_with(out, function, *arrays)
    return scalar_if_single(out)
