"""NumPy arrays as strided memory: making them, views of them, and loops over their items."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pronk.envs.compiled.kinds import (
    ITEM,
    WHOLE,
    WORD,
    Array,
    Const,
    Number,
    Site,
    Tuple,
    Union,
    Unsupported,
    Value,
    known,
    layout_of,
    members,
    number,
    unpack,
)
from pronk.envs.compiled.translation import memory, numbers
from pronk.envs.compiled.translation.translator import Translator
from pronk.envs.compiled.translation.writer import geometry_of

MOST_ITEMS = str(2**27)


class View(NamedTuple):
    """An array while translating: its memory, offset, shape and strides, as LLVM operands."""

    dtype: np.dtype
    site: Site
    memory: str
    offset: str
    shape: Sequence[str]
    strides: Sequence[str]

    def as_value(self) -> Value:
        geometry = [self.offset, *self.shape, *self.strides]
        fixed = [None if one[0] == "%" else int(one) for one in geometry]
        return Value(Array(self.dtype, fixed, self.site), (self.memory, *(one for one in geometry if one[0] == "%")))


def view_of(array: Value) -> View:
    kind = array.kind
    if not isinstance(kind, Array):
        raise Unsupported()
    offset, *rest = geometry_of(array)
    return View(kind.dtype, kind.site, array.slots[0], offset, rest[: kind.ndim], rest[kind.ndim :])


def _item_type(dtype: np.dtype) -> str:
    if dtype.kind in "SU":
        return WHOLE
    return {4: "float", 8: "double"}[dtype.itemsize] if number(dtype).is_float else f"i{8 * dtype.itemsize}"


def zeros(t: Translator, shape: Sequence[str], dtype: np.dtype, key: Any = None) -> View:
    strides = []
    size = "1"
    for side in reversed(shape):
        strides.append(size)
        t.guard(t.compare("ult", side, MOST_ITEMS))
        size = t.arithmetic("mul", size, side)
        t.guard(size == side or t.compare("ult", size, MOST_ITEMS))
    per_word = 1 if _item_type(dtype) == WHOLE else WORD // dtype.itemsize
    words = t.emit(f"udiv i64 {size}, {per_word}") if size[0] == "%" else str(int(size) // per_word)
    site = t.facts.allocation_site(t.here((dtype, key)), np.ndarray)
    block = memory.allocate(t, t.arithmetic("add", words, "1"), layout_of(()), site)
    return View(dtype, site, block, "0", shape, strides[::-1])


def _address(t: Translator, view: View, offset: str) -> str:
    return t.emit(f"getelementptr inbounds {_item_type(view.dtype)}, ptr {view.memory}, i64 {offset}")


def load_item(t: Translator, view: View, offset: str) -> Value:
    item = _item_type(view.dtype)
    held = t.emit(f"load {item}, ptr {_address(t, view, offset)}, {memory.NUMBERS}")
    if view.dtype.kind in "SU":
        texts = view.site.root.fields.get(ITEM) or t.trap()
        return Value(Union(members(texts)), (held,))
    kind = number(view.dtype)
    if item != kind.slots[0]:
        widening = {"f": "fpext", "i": "sext"}.get(view.dtype.kind, "zext")
        held = t.emit(f"{widening} {item} {held} to {kind.slots[0]}")
    return Value(kind, (numbers.fit_to_width(t, held, kind) if view.dtype == np.uint64 else held,))


def store_item(t: Translator, view: View, offset: str, value: Value, wraps: bool = False) -> None:
    item = _item_type(view.dtype)
    memory.note_change(t, view.site, view.memory, ITEM)
    if view.dtype.kind in "SU":
        for text in members(value.kind):
            if not (isinstance(text, Const) and np.array(text.value, view.dtype).item() == text.value):
                raise Unsupported()
            t.facts.widen(view.site, ITEM, text)
        held = t.slots_as(value, Union(members(value.kind)))[0]
    else:
        kind = number(view.dtype)
        held = t.split(value, lambda one: numbers.convert(t, one, kind, wraps)).slots[0]
        if item != kind.slots[0]:
            held = t.emit(f"{'fptrunc' if kind.is_float else 'trunc'} {kind.slots[0]} {held} to {item}")
    address = _address(t, view, offset)
    t.block.lines.append(f"store {item} {held}, ptr {address}, {memory.NUMBERS}")


def each_item(t: Translator, views: Sequence[View], body: Callable[..., Any], key: Any = None) -> None:
    """Go through views of one shape in C's order. The body is given an offset for each."""

    def along(axis: int, offsets: list[str], index: str | None = None) -> None:
        if index:
            steps = (t.arithmetic("mul", index, view.strides[axis - 1]) for view in views)
            offsets = [t.arithmetic("add", offset, step) for offset, step in zip(offsets, steps, strict=True)]
        if axis == len(views[0].shape):
            body(*offsets)
        elif views[0].shape[axis] == "1":
            along(axis + 1, offsets)
        else:
            t.counted_loop(
                t.here((axis, key)), lambda: views[0].shape[axis], functools.partial(along, axis + 1, offsets)
            )

    along(0, [view.offset for view in views])


def common_shape(t: Translator, views: Sequence[View]) -> list[str]:
    shape = ["1"] * max(len(view.shape) for view in views)
    for view in views:
        for axis, side in enumerate(view.shape, len(shape) - len(view.shape)):
            is_known = side[0] != "%" and side != "1"
            shape[axis] = side if is_known else t.select(t.compare("eq", shape[axis], "1"), side, shape[axis])
    return shape


def broadcast_view(t: Translator, view: View, shape: Sequence[str]) -> View:
    """Broadcast a view to a shape, or trap."""
    extra = len(view.shape) - len(shape)
    for side in view.shape[: max(0, extra)]:
        t.guard(t.compare("eq", side, "1"))
    sides = [*["1"] * -extra, *view.shape[max(0, extra) :]]
    strides = [*["0"] * -extra, *view.strides[max(0, extra) :]]
    for axis, (side, wanted) in enumerate(zip(sides, shape, strict=True)):
        if side != wanted:
            is_single = t.compare("eq", side, "1")
            t.guard(t.compare("eq", t.select(is_single, wanted, side), wanted))
            strides[axis] = t.select(is_single, "0", strides[axis])
    return view._replace(shape=shape, strides=strides)


def copied(t: Translator, view: View, dtype: np.dtype) -> View:
    out = zeros(t, view.shape, dtype, "copy")
    each_item(t, [out, view], lambda to, at: store_item(t, out, to, load_item(t, view, at), wraps=True), "copy")
    return out


def assign(t: Translator, target: View, value: Value) -> None:
    """Fill a view with a single value, or from an array."""
    if not isinstance(value.kind, Array):
        each_item(t, [target], lambda to: store_item(t, target, to, value))
        return
    source = view_of(value)
    if source.site.root is target.site.root:  # The source and the target may overlap.
        source = copied(t, source, source.dtype)
    source = broadcast_view(t, source, target.shape)
    each_item(t, [target, source], lambda to, at: store_item(t, target, to, load_item(t, source, at), wraps=True))


def checked_index(t: Translator, index: Value, size: str) -> str:
    """Return an index from 0, or trap if it is out of range."""
    at = numbers.index_of(t, index)
    if at[0] in "%-":
        at = t.select(t.compare("slt", at, "0"), t.arithmetic("add", at, size), at)
    t.guard(t.compare("ult", at, size))
    return at


def range_length(t: Translator, start: str, stop: str, step: str) -> str:
    """Return the length of a range."""
    t.guard(t.compare("ne", step, "0"))
    if all(one[0] != "%" for one in (start, stop, step)):
        return str(len(range(int(start), int(stop), int(step))))
    is_down = t.compare("slt", step, "0")
    span = t.select(is_down, t.arithmetic("sub", start, stop), t.arithmetic("sub", stop, start))
    stride = t.select(is_down, t.arithmetic("sub", "0", step), step)
    if stride != "1":
        span = t.emit(f"sdiv i64 {t.arithmetic('add', span, t.arithmetic('sub', stride, '1'))}, {stride}")
    return t.select(t.compare("slt", span, "0"), "0", span)


def slice_bounds(t: Translator, cut: Value, size: str) -> tuple[str, str, str]:
    """Return the first index, the step and the count of a slice of so many items."""
    start, stop, given = unpack(cut)
    step = "1" if _is_none(given) else numbers.index_of(t, given)
    is_down = t.compare("slt", step, "0")
    low = t.select(is_down, "-1", "0")
    high = t.arithmetic("add", size, low)

    def clamped(bound: Value, default: str) -> Value:
        if _is_none(bound):
            return Value(number(int), (default,))
        at = numbers.index_of(t, bound)
        at = t.select(t.compare("slt", at, "0"), t.arithmetic("add", at, size), at)
        at = t.select(t.compare("slt", at, low), low, at)
        return Value(number(int), (at if at == "0" == low else t.select(t.compare("slt", high, at), high, at),))

    first = t.split(start, lambda one: clamped(one, t.select(is_down, high, low))).slots[0]
    end = t.split(stop, lambda one: clamped(one, t.select(is_down, low, high))).slots[0]
    return first, step, range_length(t, first, end, step)


def _is_none(value: Value) -> bool:
    return isinstance(value.kind, Const) and value.kind.value is None


def is_slice(value: Value) -> bool:
    return isinstance(value.kind, Tuple) and value.kind.cls is slice


def is_basic(key: Value) -> bool:
    """Say whether one part of an index gives a view."""
    if numbers.as_number(key):
        return numbers.number_of(key).dtype.kind != "b"
    return is_slice(key) or (isinstance(key.kind, Const) and known(key) in (None, ...))


def indexed(t: Translator, view: View, keys: Sequence[Value]) -> View:
    """Return the view that an index of whole numbers, slices, None and `...` selects."""
    is_ellipsis = [isinstance(key.kind, Const) and key.kind.value is ... for key in keys]
    spare = len(view.shape) - sum(not _is_none(key) for key in keys) + sum(is_ellipsis)
    t.guard(spare >= 0 and sum(is_ellipsis) < 2)
    offset = view.offset
    axes = list(zip(view.shape, view.strides, strict=True))
    kept = []
    for key, skips in zip(keys, is_ellipsis, strict=True):
        if skips:
            kept += [axes.pop(0) for _ in range(spare)]
        elif _is_none(key):
            kept.append(("1", "0"))
        else:
            size, stride = axes.pop(0)
            if is_slice(key):
                first, step, count = slice_bounds(t, key, size)
                kept.append((count, t.arithmetic("mul", stride, step)))
            else:
                first = checked_index(t, key, size)
            offset = t.arithmetic("add", offset, t.arithmetic("mul", first, stride))
    kept += axes
    return view._replace(offset=offset, shape=[size for size, _ in kept], strides=[stride for _, stride in kept])


def dtype_in_ufunc(value: Value) -> Any:
    """Return what NumPy takes a value for when it chooses the types of a result."""
    kind = value.kind
    if isinstance(kind, Array):
        return kind.dtype
    if isinstance(kind, Const) and not kind.is_number and numbers.as_number(value):
        return np.asarray(kind.value).dtype
    own: Number = numbers.number_of(value)
    return own.python_type(True) if own.weak and own.dtype.kind != "b" else own.dtype
