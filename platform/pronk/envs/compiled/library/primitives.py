"""The few functions that the rest of the library is built from. Each writes LLVM, and cannot be called in Python."""

import collections
import functools
import math
import operator
from typing import Any

import numpy as np

from pronk.envs.compiled import kinds
from pronk.envs.compiled.facts import Facts
from pronk.envs.compiled.kinds import (
    FLOAT,
    INT,
    MOST,
    NONE,
    POINTER,
    REAL,
    WHOLE,
    Array,
    Const,
    Number,
    Unsupported,
    Value,
    const,
    known,
    pack,
    unpack,
)
from pronk.envs.compiled.registry import (
    PURE,
    REPLACEMENTS,
    SCALAR_FORMS,
    Primitive,
    is_library,
    primitive,
    replaces,
    whole_primitive,
)
from pronk.envs.compiled.translation import arrays, attributes, calls, iteration, memory, numbers, operators
from pronk.envs.compiled.translation.translator import Translator
from pronk.envs.compiled.translation.writer import whole

Item = Any  # the type of a parameter that may be given a union whole, since the function never tests its type
MOST_KEYS = 256
MOST_CASES = 8  # names of a dict that one lookup may branch between
# This maps the names of functions in `math` and in NumPy to their names in C's library.
C_FUNCTIONS = {
    **{name: name for name in ("sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "exp2", "expm1", "log2")},
    **{name: name for name in ("log10", "log1p", "cbrt", "fabs", "copysign", "fmod", "erf", "erfc", "rint")},
    **{name: name.replace("arc", "a") for name in ("arcsin", "arccos", "arctan", "arctan2", "arcsinh", "arccosh")},
    **{name: name for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh", "pow", "log", "hypot")},
    **{"arctanh": "atanh", "gamma": "tgamma", "remainder": "remainder"},
}


@whole_primitive
def refuse(t: Translator, why: Value | None = None) -> None:
    raise Unsupported(known(why) if why else "")


@whole_primitive
def root(t: Translator) -> Value:
    return t.root


@whole_primitive
def is_known(t: Translator, value: Value) -> Value:
    return const(kinds.is_const(value.kind))


@primitive
def is_unrolled(t: Translator, rows: Value) -> Value:
    return const(iteration.is_unrolled(t, rows))


@primitive
def is_users_generator(t: Translator, rows: Value) -> Value:
    """Say whether a generator may run the user's code, directly, through another generator or by calling a function."""

    def runs_users_code(value: Value) -> bool:
        if not operators.is_generator(value):
            return any(map(runs_users_code, unpack(value))) if operators.is_tuple(value) else False
        function, _, *arguments = unpack(value)
        own, node = calls.resolve(t, function)
        return not is_library(own) or node.name in ("map_", "filter_") or any(map(runs_users_code, arguments))

    return const(runs_users_code(rows))


@replaces(range)
@whole_primitive
def range_(t: Translator, *bounds: Value) -> Value:
    given = [whole(numbers.index_of(t, one)) for one in bounds]
    return pack([const(0), *given, const(1)] if len(given) == 1 else [*given, const(1)][:3], range)


@replaces(slice)
@whole_primitive
def slice_(t: Translator, *bounds: Value) -> Value:
    return pack([NONE, *bounds, NONE] if len(bounds) == 1 else [*bounds, NONE][:3], slice)


@primitive
def is_number(t: Translator, value: Value) -> Value:
    return const(numbers.as_number(value) is not None)


@whole_primitive
def deferred(t: Translator, function: Value, *arguments: Value) -> Value:
    return kinds.deferred(known(function), arguments)


@replaces(isinstance)
@whole_primitive
def is_instance(t: Translator, value: Value, classes: Value) -> Value:
    wanted = known(classes)

    def exact(one: Value) -> Value:
        if operators.is_text(one):
            return const(issubclass(str, wanted))
        if not isinstance(one.kind, Number):
            return const(issubclass(kinds.python_class(one.kind), wanted))
        answers = {isinstance(example, wanted) for example in numbers.examples(one)}
        return const(answers.pop()) if len(answers) == 1 else t.split(one, exact, by_weakness=True)

    plain = [one for one in kinds.members(value.kind) if isinstance(one, Const)]
    answers = {isinstance(one.value, wanted) for one in plain}
    return (
        const(answers.pop())
        if len(answers) == 1 and len(plain) == len(kinds.members(value.kind))
        else t.split(value, exact)
    )


@whole_primitive
def is_same_object(t: Translator, *values: Value) -> Value:
    """Say whether two values are one list or object. Numbers and texts are never that."""
    if not all(any(isinstance(kind, kinds.Site) for kind in kinds.members(one.kind)) for one in values):
        return const(False)
    return t.split_all(
        values,
        lambda *each: (
            operators.is_same(t, *each) if all(isinstance(one.kind, kinds.Site) for one in each) else const(False)
        ),
    )


@replaces(type)
@primitive
def type_of(t: Translator, value: Value) -> Value:
    return t.split(value, lambda one: const(kinds.python_class(one.kind)), by_weakness=True)


@replaces(callable)
@primitive
def is_callable(t: Translator, value: Value) -> Value:
    return const(
        any("__call__" in vars(base) for base in kinds.python_class(value.kind).__mro__)
        or hasattr(getattr(value.kind, "value", None), "frame")
    )


@replaces(getattr)
@whole_primitive
def get_attribute(t: Translator, owner: Value, name: Value, default: Value | None = None) -> Value:
    return t.split(
        name, lambda one: attributes.get_attribute(t, owner, known(one), (lambda: default) if default else None)
    )


@replaces(hasattr)
@primitive
def has_attribute(t: Translator, owner: Value, name: Value) -> Value:
    found = attributes.get_attribute(t, owner, known(name), lambda: kinds.UNSET)
    return operators.negation(t, _is_unset(t, found))


@replaces(setattr)
@whole_primitive
def set_attribute(t: Translator, owner: Value, name: Value, value: Value) -> None:
    t.split(name, lambda one: attributes.set_attribute(t, owner, known(one), value))


def _is_unset(t: Translator, value: Value) -> Value:
    return t.split(value, lambda one: const(one.kind.key == kinds.UNSET.kind.key))


@whole_primitive
def has_field(t: Translator, owner: Value, name: Value) -> Value:
    return operators.negation(t, _is_unset(t, memory.get_field(t, owner, known(name))))


@whole_primitive
def field(t: Translator, owner: Value, name: Value) -> Value:
    """Read a field under any constant, and not only under a text."""
    return memory.if_set(t, memory.get_field(t, owner, known(name)))


@whole_primitive
def set_field(t: Translator, owner: Value, name: Value, value: Value = kinds.UNSET) -> None:
    memory.set_field(t, owner, known(name), value)


@primitive
def field_names(t: Translator, owner: Value, prefix: Value) -> Value:
    """List every `name` for which the object may have the field `(prefix, name)`."""
    return const(_names_under(t.facts, memory.site_of(owner), known(prefix)))


def _names_under(facts: Facts, site: kinds.Site, prefix: str) -> tuple[Any, ...]:
    if site.is_hashed:
        return ()
    every = dict.fromkeys([*(name for sample in site.samples for name in vars(sample)), *site.fields])
    names = [name for name in every if isinstance(name, tuple) and name[0] == prefix]
    if len(names) > MOST_KEYS:
        raise Unsupported(f"goes through a dict that has over {MOST_KEYS} texts as keys")
    return tuple(name[1] for name in names if facts.field(site, name).key != kinds.UNSET.kind.key)


@primitive
def attribute_names(t: Translator, owner: Value) -> Value:
    """List every attribute that an object of the user's may have of its own."""
    site = memory.site_of(owner)
    every = [*(name for sample in site.samples for name in vars(sample)), *site.fields]
    return const(tuple(name for name in dict.fromkeys(every) if isinstance(name, str)))


@whole_primitive
def is_hashed(t: Translator, owner: Value, key: Value = NONE) -> Value:
    """Say whether a dict keeps all its entries in one table. It does once it is given a key that can be many names."""
    site = memory.site_of(owner)
    used = [name for name, kind in site.fields.items() if kind.key != kinds.UNSET.kind.key]
    used += [name for sample in site.samples[:1] for name in vars(sample)]
    is_mixed = "table" in used and any(isinstance(name, tuple) and name[0] == kinds.KEY for name in used)
    if is_mixed or sum(isinstance(one, Const) for one in kinds.members(key.kind)) > MOST_CASES:
        t.facts.hash_keys(site)
    return const(site.is_hashed)


@primitive
def address_of(t: Translator, value: Value) -> Value:
    """Return a number that tells a list, an object or an array from any other that exists."""
    address = t.emit(f"ptrtoint ptr {value.slots[0]} to i64")
    return whole(
        t.arithmetic("add", address, arrays.view_of(value).offset) if isinstance(value.kind, Array) else address
    )


@whole_primitive
def may_change(t: Translator, owner: Value, name: Value) -> Value:
    """Say whether a field is ever set other than just after its object has been made."""
    return const(known(name) in memory.site_of(owner).changes)


@primitive
def may_be_written(t: Translator, array: Value) -> Value:
    return const(bool(arrays.view_of(array).site.root.changes))


@primitive
def with_writes_tracked(t: Translator, array: Value) -> Value:
    """Return a new array in such a way that any later write to it is noted."""
    view = arrays.view_of(array)
    return view._replace(memory=t.emit(f"getelementptr i8, ptr {view.memory}, i64 0")).as_value()


@whole_primitive
def note_change(t: Translator, owner: Value, name: Value) -> None:
    memory.note_change(t, memory.site_of(owner), "", known(name))


@whole_primitive
def users_file(t: Translator) -> Value:
    """Name the file of the innermost code that is not the library's."""
    return const(t.place.users[0] if t.place.users else "")


@primitive
def new_object(t: Translator, cls: Value) -> Value:
    return memory.new_object(t, known(cls))


@primitive
def new_row(t: Translator, cls: Value, most: Value = NONE) -> Value:
    """Make an empty list, deque, or tuple whose length is not fixed."""
    return memory.new_list(t, [], known(cls), "-1" if most.kind.key == NONE.kind.key else numbers.index_of(t, most))


@whole_primitive
def push(t: Translator, row: Value, item: Value) -> None:
    memory.append(t, row, item)


@primitive
def shift(t: Translator, row: Value, *indices: Value) -> None:
    """Move some items of a row. The arguments are the target index, the source index and the count."""
    memory.shift(t, row, *(numbers.index_of(t, one) for one in indices))


@primitive
def shorten(t: Translator, row: Value, count: Value) -> None:
    memory.set_length(t, row, numbers.index_of(t, count))


@primitive
def most_items(t: Translator, row: Value) -> Value:
    return whole(memory.read(t, row.slots[0], MOST)) if kinds.python_class(row.kind) is collections.deque else const(-1)


@primitive
def slice_bounds(t: Translator, cut: Value, size: Value) -> Value:
    """Return the first index, the step and the count of a slice."""
    return pack([whole(one) for one in arrays.slice_bounds(t, cut, numbers.index_of(t, size))])


@primitive
def cast(t: Translator, value: Value, to: Value, wraps: Value = NONE) -> Value:
    """Convert a number to Python's `bool`, `int` or `float`, or to a dtype of NumPy's."""
    target = known(to)
    kind = kinds.number(np.int64 if target is int else target, isinstance(target, type))
    return numbers.convert(t, value, kind, bool(known(wraps)))


@primitive
def dtype_of(t: Translator, value: Value) -> Value:
    return const(value.kind.dtype if isinstance(value.kind, Array) else numbers.number_of(value).dtype)


@primitive
def example_of(t: Translator, value: Value) -> Value:
    """Return a constant that promotes as a number or an array's items do."""
    if isinstance(value.kind, Array):
        return const(value.kind.dtype)
    return t.split(value, lambda one: const(numbers.examples(one)[0]), by_weakness=True)


@primitive
def c_function(t: Translator, name: Value, *values: Value) -> Value:
    return Value(
        FLOAT, (numbers.call_math(t, known(name), *(numbers.convert(t, one, FLOAT).slots[0] for one in values)),)
    )


@primitive
def foreign(t: Translator, name: Value, returns: Value, *values: Value) -> Value:
    """Call one of NumPy's functions in C. An array is passed as the address of its first item."""
    arguments = []
    for value in values:
        if isinstance(value.kind, Array):
            arguments.append((POINTER, value.slots[0]))
        else:
            arguments.append((numbers.number_of(value).slots[0], numbers.operand(value)))
    slot = known(returns)
    result = t.call(slot, f"numpy.{known(name)}", *arguments, attributes="nounwind")
    if slot == "float":
        return Value(FLOAT, (t.emit(f"fpext float {result} to double"),))
    return Value(FLOAT if slot == REAL else INT, (result,)) if slot in (REAL, WHOLE) else NONE


@primitive
def zeros(t: Translator, shape: Value, dtype: Value) -> Value:
    return arrays.zeros(t, [numbers.index_of(t, side) for side in unpack(shape)], np.dtype(known(dtype))).as_value()


@primitive
def copied(t: Translator, array: Value, dtype: Value) -> Value:
    return arrays.copied(t, arrays.view_of(array), np.dtype(known(dtype))).as_value()


@primitive
def shape_of(t: Translator, array: Value) -> Value:
    return pack([whole(side) for side in arrays.view_of(array).shape])


@primitive
def strides_of(t: Translator, array: Value) -> Value:
    return pack([whole(stride) for stride in arrays.view_of(array).strides])


@primitive
def restrided(t: Translator, array: Value, shape: Value, strides: Value) -> Value:
    sides, steps = ([numbers.index_of(t, one) for one in unpack(row)] for row in (shape, strides))
    return arrays.view_of(array)._replace(shape=sides, strides=steps).as_value()


@primitive
def broadcast(t: Translator, *values: Value) -> Value:
    views = [arrays.view_of(one) for one in values]
    shape = arrays.common_shape(t, views)
    return pack([arrays.broadcast_view(t, view, shape).as_value() for view in views])


@whole_primitive
def fill_with(t: Translator, target: Value, function: Value, *sources: Value) -> None:
    """Set each item of an array, in C's order, to what a function makes of those of arrays of the same shape."""

    def exact(*each: Value) -> None:
        out = arrays.view_of(each[0])
        views = [arrays.broadcast_view(t, arrays.view_of(one), out.shape) for one in each[1:]]

        def body(to: str, *offsets: str) -> None:
            items = [arrays.load_item(t, view, at) for view, at in zip(views, offsets, strict=True)]
            arrays.store_item(t, out, to, calls.call(t, function, items))

        arrays.each_item(t, [out, *views], body)

    t.split_all([target, *sources], exact)


@primitive
def yield_items(t: Translator, array: Value) -> None:
    """Yield each item of an array, in C's order."""
    view = arrays.view_of(array)
    on_yield = t.frame.on_yield
    assert on_yield
    arrays.each_item(t, [view], lambda at: on_yield(arrays.load_item(t, view, at)))


def _checked_math(name: str, t: Translator, *values: Value) -> Value:
    """Call a function of C's, and trap on NaN or inf, which C gives where `math` raises an error."""
    if len(values) != 1 + (name in ("atan2", "pow", "copysign", "fmod", "hypot", "remainder")):
        raise Unsupported()
    reals = [one if numbers.as_number(one) else calls.call_library(t, float, one) for one in values]
    result = c_function.write(t, const(name), *reals)
    numbers.guard_finite(t, result.slots[0])
    return result


def _register_operators() -> None:
    for name, c_name in C_FUNCTIONS.items():
        if hasattr(math, name):
            REPLACEMENTS[getattr(math, name)] = primitive(functools.partial(_checked_math, c_name))
        if isinstance(getattr(np, name, None), np.ufunc) and name not in ("pow", "remainder"):
            SCALAR_FORMS[getattr(np, name)] = primitive(
                lambda t, *values, c_name=c_name: c_function.write(t, const(c_name), *values)
            )
    for operation, ufunc in operators.UFUNCS.items():
        write: Any = operators.unary if ufunc.nin == 1 else operators.binary
        REPLACEMENTS[operation] = whole_primitive(
            lambda t, *values, write=write, operation=operation: write(t, operation, *values)
        )
    REPLACEMENTS[abs] = REPLACEMENTS[operator.abs]
    REPLACEMENTS[len] = whole_primitive(operators.length)
    REPLACEMENTS[bool] = whole_primitive(lambda t, value=NONE: numbers.as_bool(t, operators.truth(t, value)))


def register_ufuncs() -> None:
    """Let each ufunc that has a scalar form be called."""

    def write(ufunc: np.ufunc, t: Translator, *values: Value) -> Value:
        return operators.ufunc(t, ufunc, values) if len(values) == ufunc.nin else refuse.write(t)

    for ufunc in (*SCALAR_FORMS, *operators.OPERATORS):
        REPLACEMENTS[ufunc] = Primitive(functools.partial(write, ufunc), splits=True)
        PURE.add(ufunc)


_register_operators()
