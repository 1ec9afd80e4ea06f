"""The methods of NumPy's arrays and numbers, and indexing by arrays."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pronk.envs.compiled.library import elementwise, making, reductions
from pronk.envs.compiled.library.making import BOOL, INT, ROWS, as_array, positions
from pronk.envs.compiled.library.primitives import (
    broadcast,
    cast,
    copied,
    dtype_of,
    is_number,
    refuse,
    shape_of,
    yield_items,
    zeros,
)
from pronk.envs.compiled.registry import methods_of, replaces, static


def _as_indices(key: Any) -> Any:
    """Return one part of an index as a tuple of parts, none of which is a mask or a list."""
    if isinstance(key, ROWS):
        is_mask = len(key) > 0 and making.dtype_in(key) == BOOL
        assert len(key) == 0 or making.dtype_in(key).kind != "f"
        return _as_indices(as_array(key, BOOL if is_mask else INT))
    if isinstance(key, np.ndarray) and key.dtype == BOOL:
        return np.nonzero(key)
    if isinstance(key, np.ndarray):
        assert key.dtype.kind in "iu"
    elif not (isinstance(key, (slice, int, np.integer)) or key is ...) or isinstance(key, bool):
        refuse()
    return (key,)


@static
def plan_of(ndim: int, parts: tuple[str, ...]) -> tuple[Any, ...]:
    """Return which axes the arrays of an index pick from, the order with those first, and where their axes go."""
    widths = [ndim - len(parts) + 1 if part == "..." else 1 for part in parts]
    picked = [sum(widths[:at]) for at, part in enumerate(parts) if part == "array"]
    order = (*picked, *(axis for axis in range(ndim) if axis not in picked))
    places = [at for at, part in enumerate(parts) if part == "array"]
    return order, picked[0] if places[-1] - places[0] == len(places) - 1 else 0


@static
def order_of_result(ndim: int, picked: int, place: int) -> tuple[int, ...]:
    return (*range(picked, picked + place), *range(picked), *range(picked + place, ndim))


def _picked(a: np.ndarray, key: Any) -> Any:
    """Return a view with the picked axes first, an array of indices for each of them, and where their axes go."""
    given = key if isinstance(key, tuple) else (key,)
    parts: Any = ()
    for part in given:
        if isinstance(part, np.ndarray) and part.dtype == BOOL:
            first = a.ndim - part.ndim if any(one is ... for one in parts) else len(parts)
            assert part.shape == a.shape[first : first + part.ndim]
        parts = (*parts, *_as_indices(part))
    return _split(a, parts)


def _split(a: np.ndarray, parts: Any) -> Any:
    order, place = plan_of(
        a.ndim, tuple("..." if one is ... else ":" if isinstance(one, slice) else "array" for one in parts)
    )
    view = a[tuple(one if one is ... or isinstance(one, slice) else slice(None) for one in parts)]
    arrays: Any = ()
    for one in parts:
        if not (one is ... or isinstance(one, slice)):
            arrays = (*arrays, as_array(one))
    return making.transpose(view, order), broadcast(*arrays), place


def _is_whole_mask(a: np.ndarray, key: Any) -> bool:
    return isinstance(key, np.ndarray) and key.dtype == BOOL and key.ndim == a.ndim


class Numeric:
    """What arrays and NumPy's single numbers have in common."""

    sum = reductions.sum_
    prod = reductions.product
    mean = reductions.mean
    std = reductions.deviation
    var = reductions.variance
    max = reductions.max_
    min = reductions.min_
    argmax = reductions.argmax
    argmin = reductions.argmin
    any = reductions.any_
    all = reductions.all_
    round = elementwise.round_
    ravel = making.ravel
    dtype = property(dtype_of)
    ndim = property(making.ndim)
    size = property(making.size)

    def clip(self: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
        return elementwise.clip(self, min, max, out)

    def reshape(self: Any, *shape: Any) -> Any:
        return making.reshape(self, shape[0] if len(shape) == 1 else shape)

    def flatten(self: Any) -> Any:
        return making.restrided(np.array(self), (self.size,), (1,))


@methods_of(np.generic)
class Scalar(Numeric):
    shape = ()

    def item(self: Any) -> Any:
        return cast(self, bool if self.dtype.kind == "b" else float if self.dtype.kind == "f" else int)

    tolist = item

    def astype(self: Any, dtype: Any) -> Any:
        return cast(self, np.dtype(dtype), True)

    def copy(self: Any) -> Any:
        return self

    squeeze = copy


@methods_of(np.ndarray)
class Array(Numeric):
    shape = property(shape_of)
    T = property(making.transpose)
    cumsum = reductions.cumulative_sum
    cumprod = reductions.cumulative_product
    nonzero = reductions.nonzero
    argsort = reductions.argsort
    dot = reductions.dot
    trace = reductions.trace
    squeeze = making.squeeze
    swapaxes = making.swap_axes
    repeat = making.repeat
    diagonal = making.diagonal_to_read
    searchsorted = elementwise.search_sorted

    @property
    def ndim(self: Any) -> int:
        return len(shape_of(self))

    @property
    def size(self: Any) -> int:
        return math.prod(shape_of(self))

    @property
    def flat(self: Any) -> Iterator[Any]:
        yield_items(self)
        return
        yield

    def astype(self: Any, dtype: Any, *, copy: bool = True) -> Any:
        return copied(self, dtype) if copy else as_array(self, dtype)

    def copy(self: Any) -> Any:
        return copied(self, self.dtype)

    def transpose(self: Any, *axes: Any) -> Any:
        return making.transpose(self, None if len(axes) == 0 else axes[0] if len(axes) == 1 else axes)

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def sort(self: Any) -> None:
        self[...] = reductions.sort(self)

    def item(self: Any, index: Any = None) -> Any:
        if index is not None:
            return (self[index] if isinstance(index, tuple) else making.ravel(self)[index]).item()
        assert self.size == 1
        return self[tuple(0 for _ in self.shape)].item()

    def tolist(self: Any) -> Any:
        return [one.tolist() for one in self] if self.ndim else self.item()

    def __bool__(self: Any) -> bool:
        return bool(self.item())

    def __contains__(self: Any, item: Any) -> bool:
        return bool(np.any(self == item))

    def __getitem__(self: Any, key: Any) -> Any:
        if _is_whole_mask(self, key):
            assert key.shape == self.shape
            return np.array([self[place] for place in positions(key.shape) if key[place]], self.dtype)
        view, arrays, place = _picked(self, key)
        out = zeros((*arrays[0].shape, *view.shape[len(arrays) :]), self.dtype)
        for at in positions(arrays[0].shape):
            out[at] = view[tuple(one[at] for one in arrays)]
        return (
            making.transpose(out, order_of_result(out.ndim, arrays[0].ndim, place))
            if place
            else making.scalar_if_single(out)
        )

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        if _is_whole_mask(self, key) and is_number(value):
            assert key.shape == self.shape
            for at in positions(key.shape):
                if key[at]:
                    self[at] = value
            return
        view, arrays, place = _picked(self, key)
        given = zeros((*arrays[0].shape, *view.shape[len(arrays) :]), self.dtype)
        making.transpose(given, order_of_result(given.ndim, arrays[0].ndim, place))[...] = value
        own = tuple(one.copy() for one in arrays)
        for at in positions(own[0].shape):
            view[tuple(one[at] for one in own)] = given[at]


@replaces(np.take)
def take(a: Any, indices: Any, axis: Any = None) -> Any:
    chosen = as_array(indices, INT)
    if axis is None:
        return making.ravel(a)[chosen]
    return as_array(a)[(*(slice(None) for _ in making.indices(making.axis_of(axis, np.ndim(a)))), chosen)]
