"""Python's operators, truth, lengths and subscripts, on values of every kind. NumPy's ufuncs are operators too."""

import enum
import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pronk.envs.compiled.kinds import (
    NONE,
    READS_DEFERRED,
    Array,
    Const,
    Kind,
    Number,
    Site,
    Tuple,
    Union,
    Unsupported,
    Value,
    const,
    deferred,
    is_const,
    is_deferred,
    known,
    members,
    number,
    pack,
    python_class,
    unpack,
)
from pronk.envs.compiled.registry import SCALAR_FORMS, SEQUENCES, is_library
from pronk.envs.compiled.translation import arrays, memory, numbers
from pronk.envs.compiled.translation.calls import call, call_library, call_special, folded, special_method
from pronk.envs.compiled.translation.translator import Translator
from pronk.envs.compiled.translation.writer import Condition, whole

UFUNCS: dict[Any, np.ufunc] = {
    operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply, operator.truediv: np.true_divide,
    operator.floordiv: np.floor_divide, operator.mod: np.remainder, operator.pow: np.power, operator.neg: np.negative,
    operator.pos: np.positive, operator.abs: np.absolute, operator.invert: np.invert, operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor, operator.lshift: np.left_shift,
    operator.rshift: np.right_shift, operator.eq: np.equal, operator.ne: np.not_equal, operator.lt: np.less,
    operator.le: np.less_equal, operator.gt: np.greater, operator.ge: np.greater_equal,
}  # fmt: skip
OPERATORS = {ufunc: operation for operation, ufunc in UFUNCS.items()}
MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def is_row(value: Value) -> bool:
    return isinstance(value.kind, Site) and value.kind.cls in SEQUENCES


def is_generator(value: Value) -> bool:
    return isinstance(value.kind, Tuple) and value.kind.cls is types.GeneratorType


def is_view(value: Value) -> bool:
    """Say whether a generator stands for a dict's keys, values or items, which can be gone through many times."""
    function = getattr(unpack(value)[0].kind, "value", None)
    return (
        is_generator(value)
        and is_library(function)
        and getattr(function, "__name__", "") in ("keys", "values", "items")
    )


def is_dict(value: Value) -> bool:
    return isinstance(value.kind, Site) and issubclass(python_class(value.kind), dict)


def is_tuple(value: Value) -> bool:
    """Say whether a value is a tuple of fixed length, or a list that is written out where it is only read."""
    return isinstance(value.kind, Tuple) and issubclass(value.kind.cls, tuple | list)


def _is_name(kind: Kind) -> bool:
    """Say whether a constant equals itself alone."""
    return isinstance(kind, Const) and (
        type(kind.value) in (str, bytes, type(None))
        or (isinstance(kind.value, enum.Enum) and not isinstance(kind.value, int | str | float))
    )


def _refuse_deferred(*values: Value) -> None:
    if any(is_deferred(value.kind) for value in values):
        raise Unsupported(READS_DEFERRED)


def truth(t: Translator, value: Value) -> Condition:
    kind = value.kind
    _refuse_deferred(value)
    if isinstance(kind, Union):
        return truth(t, t.split(value, lambda one: numbers.as_bool(t, truth(t, one))))
    if isinstance(kind, Const):
        return bool(kind.value)
    if is_generator(value):
        return truth(t, length(t, value))
    if isinstance(kind, Number):
        return numbers.is_nonzero(t, value)
    if method := special_method(value, "__bool__"):
        return truth(t, call(t, method, []))
    if is_row(value) or is_tuple(value) or special_method(value, "__len__"):
        return truth(t, length(t, value))
    return True


def negation(t: Translator, value: Value) -> Value:
    holds = truth(t, value)
    return numbers.as_bool(t, not holds if isinstance(holds, bool) else t.emit(f"xor i1 {holds}, true"))


def length(t: Translator, value: Value) -> Value:
    _refuse_deferred(value)
    if isinstance(value.kind, Union):
        return t.split(value, lambda one: length(t, one))
    if is_generator(value) and is_view(value):
        return length(t, unpack(value)[2])
    if is_row(value):
        return whole(memory.length(t, value))
    if is_tuple(value):
        return const(len(unpack(value)))
    if isinstance(value.kind, Array):
        return whole(arrays.view_of(value).shape[0]) if value.kind.ndim else t.trap()
    if isinstance(value.kind, Tuple) and value.kind.cls is range:
        return whole(arrays.range_length(t, *(numbers.index_of(t, one) for one in unpack(value))))
    return folded(t, len, [value]) or call_special(t, value, "__len__")


def _tag(t: Translator, value: Value) -> str:
    return value.slots[0] if isinstance(value.kind, Union) else str(t.facts.tag(value.kind))


def is_same(t: Translator, left: Value, right: Value) -> Value:
    may_be_anything = any(is_deferred(kind) for one in (left, right) for kind in members(one.kind))
    if not may_be_anything and any(all(map(_is_name, members(one.kind))) for one in (left, right)):
        shared = {one.key for one in members(left.kind)} & {one.key for one in members(right.kind)}
        return numbers.as_bool(t, bool(shared) and t.compare("eq", _tag(t, left), _tag(t, right)))

    def exact(one: Value, other: Value) -> Value:
        if (is_text(one) or is_text(other)) and NONE.kind.key in (one.kind.key, other.kind.key):
            return const(False)
        if isinstance(one.kind, Site) and isinstance(other.kind, Site):
            return numbers.as_bool(t, t.emit(f"icmp eq ptr {one.slots[0]}, {other.slots[0]}"))
        if python_class(one.kind) is not python_class(other.kind):
            return const(False)
        if python_class(one.kind) is bool:
            return binary(t, operator.eq, one, other)
        if numbers.as_number(one) is one or not isinstance(one.kind, Const):
            raise Unsupported("compares two numbers, tuples or arrays with `is`")
        return const(one.kind.key == other.kind.key)

    return t.split_all([left, right], exact, by_weakness=True)


def unary(t: Translator, operation: Any, value: Value) -> Value:
    def exact(one: Value) -> Value:
        if isinstance(one.kind, Array):
            return ufunc(t, UFUNCS[operation], [one])
        if isinstance(one.kind, Number):
            return numbers.apply(t, operation, one)
        return folded(t, operation, [one]) or call_special(t, one, f"__{operation.__name__}__")

    return t.split(value, exact)


def binary(t: Translator, operation: Any, left: Value, right: Value) -> Value:
    if operation in (operator.eq, operator.ne) and all(
        _is_name(one) for value in (left, right) for one in members(value.kind)
    ):
        same = is_same(t, left, right)
        return same if operation is operator.eq else negation(t, same)
    return t.split_all([left, right], functools.partial(_binary, t, operation))


def _binary(t: Translator, operation: Any, left: Value, right: Value) -> Value:
    name = operation.__name__.strip("_")
    if (
        operation is operator.add
        and any(is_deferred(one.kind) for one in (left, right))
        and is_text(left)
        and is_text(right)
    ):
        return deferred(str.format, [const("{}{}"), left, right])
    _refuse_deferred(left, right)
    if is_generator(left) or is_generator(right):
        raise Unsupported()
    if not isinstance(left.kind, Tuple) and (result := folded(t, operation, [left, right])):
        return result
    own = [numbers.as_number(one) for one in (left, right)]
    if own[0] and own[1] and operation in UFUNCS:
        return numbers.apply(t, operation, own[0], own[1])
    has_array = any(isinstance(one.kind, Array) for one in (left, right))
    if has_array and not any(isinstance(one.kind, Site) and not is_row(one) for one in (left, right)):
        return (
            ufunc(t, UFUNCS[operation], [left, right])
            if operation in UFUNCS
            else call_library(t, np.matmul, left, right)
        )
    is_numpys = any(one and numbers.number_of(one).weak is not True for one in own)
    if is_numpys and operation is not operator.mul and any(is_row(one) or is_tuple(one) for one in (left, right)):
        return t.split_all([left, right], functools.partial(_with_sequence, t, operation), by_weakness=True)
    reflected = MIRRORED.get(name, f"r{name}")
    tries = [(left, right, name), (right, left, reflected)]
    classes = [python_class(one.kind) for one in (left, right)]
    if classes[0] is not classes[1] and issubclass(classes[1], classes[0]) and isinstance(right.kind, Site):
        methods = [getattr(one, f"__{reflected}__", None) for one in classes]
        tries = tries[::-1] if name in MIRRORED or methods[0] is not methods[1] else tries
    return _by_methods(t, operation, left, right, tries)


def _by_methods(
    t: Translator, operation: Any, left: Value, right: Value, tries: list[tuple[Value, Value, str]]
) -> Value:
    def onwards() -> Value:
        return _by_methods(t, operation, left, right, tries[1:])

    if tries:
        owner, other, method = tries[0]
        if not (bound := special_method(owner, f"__{method}__")):
            return onwards()
        result = call(t, bound, [other])
        if all(one.key != Const(NotImplemented).key for one in members(result.kind)):
            return result
        return t.split(result, lambda one: onwards() if one.kind.key == Const(NotImplemented).key else one)
    if operation is operator.ne:
        return negation(t, _binary(t, operator.eq, left, right))
    if operation is operator.eq:
        both_objects = isinstance(left.kind, Site) and isinstance(right.kind, Site)
        if (
            any(python_class(one.kind).__eq__ is not object.__eq__ for one in (left, right))
            and left.kind.key == right.kind.key
        ):
            raise Unsupported()
        return is_same(t, left, right) if both_objects else const(False)
    if any(isinstance(one.kind, Const) and one.kind.value is None for one in (left, right)):
        t.trap()
    raise Unsupported()


def is_text(value: Value) -> bool:
    if is_deferred(value.kind):
        return known(unpack(value)[0]) is str.format
    return isinstance(value.kind, Const) and isinstance(value.kind.value, str)


def _with_sequence(t: Translator, operation: Any, left: Value, right: Value) -> Value:
    """Apply an operator to a number and a list or tuple, which a number of NumPy's takes for an array."""
    if any(numbers.as_number(one) and not numbers.number_of(one).weak for one in (left, right)):
        return ufunc(t, UFUNCS[operation], [left, right])
    return _binary(t, operation, left, right)


def in_place(t: Translator, operation: Any, left: Value, right: Value) -> Value:
    def exact(owner: Value) -> Value:
        if isinstance(owner.kind, Array):
            t.split(binary(t, operation, owner, right), lambda result: _store_result(t, owner, result))
            return owner
        if method := special_method(owner, f"__i{operation.__name__.strip('_')}__"):
            return call(t, method, [right])
        return binary(t, operation, owner, right)

    return t.split(left, exact)


def _store_result(t: Translator, target: Value, result: Value) -> None:
    view = arrays.view_of(target)
    t.guard(bool(np.can_cast(arrays.dtype_in_ufunc(result), view.dtype, "same_kind")))
    t.guard(getattr(result.kind, "ndim", 0) == len(view.shape))
    arrays.assign(t, view, result)


def ufunc(t: Translator, function: np.ufunc, values: Sequence[Value]) -> Value:
    if any(
        not (isinstance(one.kind, Array | Union) or numbers.as_number(one)) or getattr(one.kind, "is_text", False)
        for one in values
    ):
        return call_library(t, "ufunc_of_others", const(function), pack(values))
    if any(isinstance(one.kind, Union) for one in values):
        return t.split_all(values, lambda *each: ufunc(t, function, each))
    either = [at for at, one in enumerate(values) if getattr(one.kind, "weak", False) is None]
    try:
        given = [arrays.dtype_in_ufunc(one) for one in values]
        dtypes = function.resolve_dtypes((*given, None))
        for at in either:
            given[at] = type(numbers.examples(values[at])[1]) if given[at].kind != "b" else given[at]
        is_settled = dtypes == function.resolve_dtypes((*given, None))
    except TypeError:
        t.trap()
    if not is_settled:
        return t.split_all(values, lambda *each: ufunc(t, function, each), by_weakness=True)
    *inputs, output = map(number, dtypes)
    if OPERATORS.get(function) in numbers.COMPARISONS and not inputs[0].is_float:
        inputs = [number(np.int64)] * 2  # A number of Python's need not fit the array's type.
    is_square = function is np.power and isinstance(values[1].kind, Const) and values[1].kind.value == 2

    def one_item(items: Sequence[Value]) -> Value:
        cast = [numbers.convert(t, item, kind) for item, kind in zip(items, inputs, strict=True)]
        if is_square:
            return numbers.apply(t, operator.mul, cast[0], cast[0])
        result = (
            numbers.apply(t, OPERATORS[function], *cast)
            if function in OPERATORS
            else call(t, const(SCALAR_FORMS[function]), cast)
        )
        return t.split(result, lambda one: numbers.convert(t, one, output, wraps=True))

    views = {at: arrays.view_of(one) for at, one in enumerate(values) if isinstance(one.kind, Array)}
    if not any(view.shape for view in views.values()):
        return one_item(
            [arrays.load_item(t, views[at], views[at].offset) if at in views else one for at, one in enumerate(values)]
        )
    shape = arrays.common_shape(t, list(views.values()))
    views = {at: arrays.broadcast_view(t, view, shape) for at, view in views.items()}
    out = arrays.zeros(t, shape, output.dtype)

    def body(target: str, *offsets: str) -> None:
        items = {
            at: arrays.load_item(t, view, offset) for (at, view), offset in zip(views.items(), offsets, strict=True)
        }
        arrays.store_item(t, out, target, one_item([items.get(at, one) for at, one in enumerate(values)]))

    arrays.each_item(t, [out, *views.values()], body)
    return out.as_value()


def contains(t: Translator, container: Value, item: Value) -> Value:
    def exact(one: Value) -> Value:
        if isinstance(one.kind, Const) and isinstance(one.kind.value, str | bytes):
            return t.split(
                item,
                lambda text: folded(t, operator.contains, [one, text]) or call_special(t, one, "__contains__", text),
            )
        method = special_method(one, "__contains__")
        return numbers.as_bool(
            t, truth(t, call(t, method, [item]) if method else call_library(t, "is_among", one, item))
        )

    return t.split(container, exact)


def _on_array(
    t: Translator, array: Value, key: Value, basic: Callable[[arrays.View, bool], Any], other: Callable[[Value], Any]
) -> Value:
    """Index an array. `basic` is given the view, and whether the index names a single item."""

    def exact(*keys: Value) -> Any:
        if not all(map(arrays.is_basic, keys)):
            return other(pack(keys) if is_many else keys[0])
        view = arrays.indexed(t, arrays.view_of(array), keys)
        return basic(view, not view.shape and all(map(numbers.as_number, keys)))

    is_many = isinstance(key.kind, Tuple) and issubclass(key.kind.cls, tuple)
    if isinstance(key.kind, Site) and key.kind.cls is tuple:  # Its length is known only as the code runs.
        count = len(arrays.view_of(array).shape)
        t.guard(t.compare("eq", memory.length(t, key), str(count)))
        return _on_array(t, array, pack([memory.get_item(t, key, str(at)) for at in range(count)]), basic, other)
    return t.split_all(unpack(key) if is_many else [key], exact)


def subscript(t: Translator, owner: Value, key: Value) -> Value:
    def exact(one: Value) -> Value:
        if is_dict(one):
            return call_special(t, one, "__getitem__", key)
        return t.split(key, functools.partial(_subscript, t, one))

    return t.split(owner, exact)


def _subscript(t: Translator, owner: Value, key: Value) -> Value:
    if isinstance(owner.kind, Array):
        return _on_array(
            t,
            owner,
            key,
            lambda view, is_item: arrays.load_item(t, view, view.offset) if is_item else view.as_value(),
            lambda keys: call_special(t, owner, "__getitem__", keys),
        )
    if isinstance(key.kind, Array) and not key.kind.ndim:
        key = _subscript(t, key, pack([]))
    if is_row(owner) and not arrays.is_slice(key):
        return memory.get_item(t, owner, arrays.checked_index(t, key, memory.length(t, owner)))
    if is_tuple(owner) and arrays.is_slice(key):
        if is_const(key.kind) and python_class(owner.kind) is not list:
            return pack(unpack(owner)[known(key)])
        return call_special(t, owner, "__getitem__", key)
    if is_tuple(owner):
        return pick(t, unpack(owner), key)
    if result := folded(t, operator.getitem, [owner, key]):
        return result
    if isinstance(owner.kind, Const) and isinstance(owner.kind.value, str | bytes) and numbers.as_number(key):
        return pick(t, [const(one) for one in owner.kind.value], key)
    return call_special(t, owner, "__getitem__", key)


def pick(t: Translator, items: Sequence[Value], index: Value) -> Value:
    """Return one of some values, by an index that may be known only as the code runs."""
    at = arrays.checked_index(t, index, str(len(items)))
    if at[0] != "%":
        return items[int(at)]
    alike: dict[Any, list[int]] = {}
    for place, item in enumerate(items):
        alike.setdefault(item.kind.key if isinstance(item.kind, Const) else (place,), []).append(place)
    return t.switch(at, [(places, lambda places=places: items[places[0]], None) for places in alike.values()])


def set_subscript(t: Translator, owner: Value, key: Value, value: Value) -> None:
    def fill(view: arrays.View, is_item: bool, one: Value) -> Value | None:
        if not (isinstance(one.kind, Array | Const | Number)) or (
            isinstance(one.kind, Const) and one.kind.value is None
        ):
            return t.split(call_library(t, np.asarray, one, const(view.dtype)), functools.partial(fill, view, is_item))
        t.guard(not (is_item and isinstance(one.kind, Array) and one.kind.ndim))  # NumPy's versions differ on this.
        arrays.assign(t, view, one)
        return None

    def exact(holder: Value, index: Value) -> None:
        if isinstance(holder.kind, Array):
            _on_array(
                t,
                holder,
                index,
                lambda view, is_item: t.split(value, functools.partial(fill, view, is_item)),
                lambda keys: call_special(t, holder, "__setitem__", keys, value),
            )
        elif is_row(holder) and not arrays.is_slice(index) and python_class(holder.kind) is not tuple:
            memory.put_item(t, holder, arrays.checked_index(t, index, memory.length(t, holder)), value)
        else:
            call_special(t, holder, "__setitem__", index, value)

    t.split(owner, lambda one: exact(one, key) if is_dict(one) else t.split(key, functools.partial(exact, one)))
