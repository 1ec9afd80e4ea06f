"""Calls back into Python, for the pure numerical functions that the library has no form of, such as `np.cov`.

The type of the result is found by trying the function on examples. A result of another type is a trap.
"""

import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pronk.envs.compiled.kinds import (
    ITEM,
    POINTER,
    WHOLE,
    Array,
    Const,
    Kind,
    Number,
    Site,
    Tuple,
    Union,
    Unsupported,
    Value,
    as_word,
    build,
    const,
    is_deferred,
    kind_of_number,
    known,
    layout_of,
    number,
    pack,
    unpack,
)  # fmt: skip
from pronk.envs.compiled.registry import SEQUENCES, replaces, whole_primitive
from pronk.envs.compiled.translation import arrays, memory, numbers
from pronk.envs.compiled.translation.calls import call_library
from pronk.envs.compiled.translation.translator import Translator, short_path

SIDES = (4, 3, 2, 1)  # the lengths that are tried for an axis or a list whose length is not fixed
WHOLES = (1, 2, 0)  # the values that are tried for a whole number


class Callout(NamedTuple):
    """One place at which compiled code calls a function in Python."""

    function: Callable[..., Any]
    given: Kind  # a tuple of the arguments, and a tuple of (keyword, value) pairs
    form: Any  # the result's type, as `_form_of` gives it
    name: str  # the user's line, and the function that it calls

    def run(self, given: Any) -> tuple[list[int], Any]:
        """Return the words of the result, and what must be kept until compiled code has read them."""
        result = _call(self.function, given)
        if _form_of(result) != self.form:
            raise Unsupported()
        leaves = [np.asarray(one, order="C") if isinstance(one, np.ndarray) else one for one in _leaves(result)]
        words = [
            [one.ctypes.data, *one.shape] if isinstance(one, np.ndarray) else [as_word(one, kind_of_number(one))]
            for one in leaves
        ]
        return [word for own in words for word in own], leaves


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, SEQUENCES):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _call(function: Callable[..., Any], given: Any) -> Any:
    """Call a function on copies of the env's values, and fail if it changes one or returns a view of one."""
    inputs = [one for one in _leaves(given) if isinstance(one, np.ndarray) and one.flags.writeable]
    for one in inputs:
        one.flags.writeable = False
    try:
        result = function(*given[0], **dict(given[1]))
    finally:
        for one in inputs:
            one.flags.writeable = True
    for made, one in itertools.product(_leaves(result), _leaves(given)):
        if isinstance(made, np.ndarray) and isinstance(one, np.ndarray) and np.may_share_memory(made, one):
            raise Unsupported()
    return result


def _form_of(result: Any) -> Any:
    """Return the form of a result: a number's kind, an array's dtype and ndim, or a tuple's class and forms."""
    if isinstance(result, tuple):
        return type(result), [_form_of(item) for item in result]
    if type(result) is np.ndarray:
        return number(result.dtype).dtype, result.ndim
    return kind_of_number(result) if Const(result).is_number else _refuse()


def _refuse() -> Any:
    raise Unsupported()


def _example(kind: Kind, side: int, whole: int, rng: np.random.Generator) -> Any:
    if isinstance(kind, Const):
        return kind.value if not callable(kind.value) or isinstance(kind.value, type) else _refuse()
    if isinstance(kind, Number):
        return kind.python_type(kind.weak)(rng.uniform(0.1, 0.9) if kind.is_float else whole)
    if isinstance(kind, Union):
        examples = [_example(one, side, whole, rng) for one in kind.members]
        return next((one for one in examples if isinstance(one, float)), examples[-1])
    if isinstance(kind, Tuple) and issubclass(kind.cls, tuple | list) and not is_deferred(kind):
        return build(kind.cls, [_example(item, side, whole, rng) for item in kind.items])
    if isinstance(kind, Site) and kind.cls in SEQUENCES:
        return kind.cls(
            _example(kind.root.fields[ITEM], side, whole, rng) for _ in range(side * (ITEM in kind.root.fields))
        )
    if not isinstance(kind, Array) or kind.is_text:
        return _refuse()
    values = rng.uniform(0.1, 0.9, [side if one is None else one for one in kind.fixed[1 : 1 + kind.ndim]])
    if values.ndim == 2 and len(values) == len(values.T):  # Many functions need a positive definite matrix.
        values = values @ values.T + np.eye(len(values))
    return (values if kind.dtype.kind == "f" else np.full(values.shape, whole)).astype(kind.dtype)


def _probe_form(function: Callable[..., Any], given: Kind) -> Any:
    """Find the form of a function's result, by calling the function on examples of its arguments."""
    for side, whole in itertools.product(SIDES, WHOLES):
        example = _example(given, side, whole, np.random.default_rng(0))
        try:
            with warnings.catch_warnings(action="ignore"):
                result = _call(function, example)
        except Unsupported:
            raise
        except Exception:  # These examples do not suit the function, but others may.
            continue
        return _form_of(result)
    raise Unsupported()


@replaces("call_out")
@whole_primitive
def call_out(t: Translator, function: Value, arguments: Value, keywords: Value = const(())) -> Value:  # noqa: B008
    def exact(*each: Value) -> Value:
        given = pack([pack(each), keywords])
        if any(
            isinstance(one.kind, Site) and one.kind.cls in SEQUENCES and ITEM not in one.kind.root.fields
            for one in each
        ):
            t.trap()
        form = _probe_form(known(function), given.kind)
        t.callouts.append(
            Callout(known(function), given.kind, form, f"{short_path(t.where())} calls {known(function).__name__}")
        )
        block = memory.allocate(t, str(max(1, len(given.slots), _count_of_words(form))), layout_of(()))
        for at, (slot, operand) in enumerate(zip(given.kind.slots, given.slots, strict=True)):
            memory.write(t, block, at, operand, slot)
        callback = t.emit(f"inttoptr i64 {numbers.operand(call_library(t, 'callback'))} to ptr")
        status = t.emit(f"call i64 {callback}({WHOLE} {len(t.callouts) - 1}, {POINTER} %arena, {POINTER} {block})")
        t.guard(t.compare("eq", status, "0"))
        return _read(t, form, block, itertools.count())

    return t.split_all(unpack(arguments), exact, by_weakness=True)


def _count_of_words(form: Any) -> int:
    if isinstance(form, Number):
        return 1
    return sum(map(_count_of_words, form[1])) if isinstance(form[0], type) else 1 + form[1]


def _read(t: Translator, form: Any, block: str, places: Iterator[int]) -> Value:
    if isinstance(form, Number):
        return Value(form, (memory.read(t, block, next(places), form.slots[0]),))
    if isinstance(form[0], type):
        return pack([_read(t, item, block, places) for item in form[1]], form[0])
    dtype, ndim = form
    place = next(places)
    data = memory.read(t, block, place, POINTER)
    out = arrays.zeros(t, [memory.read(t, block, next(places)) for _ in range(ndim)], dtype, place)
    source = out._replace(memory=data)
    arrays.each_item(t, [out], lambda at: arrays.store_item(t, out, at, arrays.load_item(t, source, at)), place)
    return out.as_value()
