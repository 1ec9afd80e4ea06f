"""Arithmetic on single numbers. The type of each result is found by trying the operation in Python, on examples."""

import enum
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pronk.envs.compiled.facts import widened
from pronk.envs.compiled.kinds import (
    BOOL,
    FLOAT,
    INT,
    REAL,
    WHOLE,
    Const,
    Number,
    Unsupported,
    Value,
    const,
    kind_of_number,
    number,
)
from pronk.envs.compiled.translation.translator import Translator
from pronk.envs.compiled.translation.writer import Condition, literal

COMPARISONS = {  # LLVM's predicates for whole numbers and for floats
    operator.eq: ("eq", "oeq"),
    operator.ne: ("ne", "une"),
    operator.lt: ("slt", "olt"),
    operator.le: ("sle", "ole"),
    operator.gt: ("sgt", "ogt"),
    operator.ge: ("sge", "oge"),
}
FLOAT_INSTRUCTIONS = {operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul", operator.truediv: "fdiv"}
WHOLE_INSTRUCTIONS = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
BIT_INSTRUCTIONS = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}
INTRINSICS = frozenset(
    ["sqrt", "sin", "cos", "exp", "log", "pow", "fabs", "floor", "ceil", "trunc", "rint", "copysign"]
)
EXACT = float(2**53)  # A float holds every whole number up to this one.


def as_number(value: Value) -> Value | None:
    """Return a number as it is, a member of an IntEnum as its int, and anything else as None."""
    kind = value.kind
    if isinstance(kind, Const) and isinstance(kind.value, enum.Enum) and isinstance(kind.value, int):
        return const(int(kind.value))
    return value if isinstance(kind, Number) or (isinstance(kind, Const) and kind.is_number) else None


def number_of(value: Value) -> Number:
    kind = widened((as_number(value) or value).kind)
    if not isinstance(kind, Number):
        raise Unsupported()
    return kind


def operand(value: Value) -> str:
    return literal(value.kind.value, number_of(value)) if isinstance(value.kind, Const) else value.slots[0]


def examples(value: Value) -> list[Any]:
    """Return a number of each Python type that the value can have."""
    kind = number_of(value)
    return [kind.python_type(weak)(1) for weak in ((False, True) if kind.weak is None else (kind.weak,))]


def as_bool(t: Translator, condition: Condition, kind: Number = BOOL) -> Value:
    if isinstance(condition, bool):
        return const(kind.python_type(kind.weak)(condition))
    return Value(kind, (t.emit(f"zext i1 {condition} to i64"),))


def is_nonzero(t: Translator, value: Value) -> Condition:
    if number_of(value).is_float:
        return t.emit(f"fcmp une double {operand(value)}, 0.0")
    return t.compare("ne", operand(value), "0")


def index_of(t: Translator, value: Value) -> str:
    """Return the operand of a whole number, and trap for a float or None, as Python would raise an error."""

    def checked(one: Value) -> Value:
        if not as_number(one) or number_of(one).is_float:
            t.trap()
        return Value(INT, (operand(one),))

    return t.split(value, checked).slots[0]


def call_math(t: Translator, name: str, *operands: str) -> str:
    function = f"llvm.{name}.f64" if name in INTRINSICS else name
    return t.call(REAL, function, *((REAL, one) for one in operands), attributes="nounwind willreturn memory(none)")


def _is_below(t: Translator, real: str, limit: float) -> str:
    return t.emit(f"fcmp olt double {call_math(t, 'fabs', real)}, {literal(limit, FLOAT)}")


def guard_finite(t: Translator, real: str) -> None:
    t.guard(_is_below(t, real, math.inf))


def fit_to_width(t: Translator, held: str, kind: Number) -> str:
    """Round a float, or wrap a whole number, to the width of its type."""
    bits = 8 * kind.dtype.itemsize
    if kind.dtype == np.uint64:  # It is held as a signed one, so its upper half traps.
        t.guard(t.compare("sle", "0", held))
    if bits == 64 or kind.dtype.kind == "b":
        return held
    if kind.is_float:
        return t.emit(f"fpext float {t.emit(f'fptrunc double {held} to float')} to double")
    narrow = t.emit(f"trunc i64 {held} to i{bits}")
    return t.emit(f"{'sext' if kind.dtype.kind == 'i' else 'zext'} i{bits} {narrow} to i64")


def convert(t: Translator, value: Value, kind: Number, wraps: bool = False) -> Value:
    """Cast a number. One that does not fit traps, unless it is whole and `wraps`."""
    source = number_of(value)
    held = operand(value)
    if source.dtype == kind.dtype:
        return Value(kind, (held,))
    if kind.dtype.kind == "b":
        return Value(kind, (operand(as_bool(t, is_nonzero(t, value))),))
    if kind.is_float:
        if not source.is_float:
            held = t.emit(f"sitofp i64 {held} to double") if held[0] == "%" else literal(int(held), FLOAT)
        return Value(kind, (fit_to_width(t, held, kind),))
    if source.is_float:
        t.guard(_is_below(t, held, float(2**63)))
        held = t.emit(f"fptosi double {held} to i64")
    narrow = held if np.can_cast(source.dtype, kind.dtype) else fit_to_width(t, held, kind)
    if source.is_float or not wraps:
        t.guard(t.compare("eq", narrow, held))
    return Value(kind, (narrow,))


def apply(t: Translator, operation: Callable[..., Any], *values: Value) -> Value:
    """Write one of Python's operators on one or two numbers."""
    given = list(itertools.product(*map(examples, values)))
    try:
        results = [kind_of_number(operation(*example)) for example in given]
    except TypeError:
        results = []
    common = {np.result_type(*example) for example in given}
    is_doubtful = len({one.dtype for one in results}) != 1 or len(common) > 1 or np.dtype(bool) in common
    if len(given) > 1 and is_doubtful and not (operation in COMPARISONS and len(common) == 1):
        return t.split_all(values, lambda *each: apply(t, operation, *each), by_weakness=True)
    if not results:
        t.trap()
    weakness = {one.weak for one in results}
    kind = number(results[0].dtype, weakness.pop() if len(weakness) == 1 else None)
    flags = [one.slots[1] for one in values if len(one.slots) == 2]
    weak = str(int(kind.weak)) if kind.weak is not None else flags[0]
    if kind.weak is None and len(flags) == 2:
        weak = t.emit(f"and i64 {flags[0]}, {flags[1]}")
    if operation in COMPARISONS:
        held = _compare(t, operation, values, number(common.pop()))
    elif operation is operator.pow and kind.weak is not False and not kind.is_float and operand(values[1])[0] in "%-":
        return _power_of_ints(t, values, kind, weak)
    else:
        operands = [convert(t, one, kind).slots[0] for one in values]
        held = fit_to_width(t, (_on_floats if kind.is_float else _on_ints)(t, operation, operands, kind, weak), kind)
    return Value(kind, (held, weak)[: len(kind.slots)])


def _compare(t: Translator, operation: Any, values: tuple[Value, ...], common: Number) -> str:
    for_ints, for_floats = COMPARISONS[operation]
    if common.is_float:
        for one in (one for one in values if number_of(one).weak is not False and number_of(one).dtype == np.int64):
            # Python compares an int with a float exactly, so an int that a float cannot hold traps.
            t.guard(t.compare("ult", t.arithmetic("add", operand(one), str(2**53)), str(2**54)))
        left, right = (convert(t, one, common).slots[0] for one in values)
        return as_bool(t, t.emit(f"fcmp {for_floats} double {left}, {right}")).slots[0]
    return as_bool(t, t.emit(f"icmp {for_ints} i64 {operand(values[0])}, {operand(values[1])}")).slots[0]


def _guard_if_weak(t: Translator, weak: str, condition: Callable[[], Condition]) -> None:
    """Guard a condition only for Python's numbers, which raise an error or grow where NumPy's give inf or wrap."""
    if weak != "0" and (holds := condition()) is not True:
        t.guard(holds if weak == "1" else t.select(holds, "true", str(t.compare("eq", weak, "0")), "i1"))


def _on_floats(t: Translator, operation: Any, operands: list[str], kind: Number, weak: str) -> str:
    left, right = operands[0], operands[-1]
    if len(operands) == 1:
        return {
            operator.neg: lambda: t.emit(f"fneg double {left}"),
            operator.abs: lambda: call_math(t, "fabs", left),
        }.get(operation, lambda: left)()
    if operation in (operator.truediv, operator.floordiv, operator.mod):
        is_safe = t.emit(f"fcmp une double {right}, 0.0")
        _guard_if_weak(t, weak if operation is operator.truediv else "1", lambda: is_safe)
    if operation in FLOAT_INSTRUCTIONS:
        return t.emit(f"{FLOAT_INSTRUCTIONS[operation]} double {left}, {right}")
    if operation is operator.pow:
        result = call_math(t, "pow", left, right)
        _guard_if_weak(t, weak, lambda: _is_below(t, result, math.inf))
        return result
    rest = t.emit(f"frem double {left}, {right}")
    is_inexact = t.emit(f"fcmp une double {rest}, 0.0")
    signs_differ = t.emit(f"xor i1 {t.emit(f'fcmp olt double {rest}, 0.0')}, {t.emit(f'fcmp olt double {right}, 0.0')}")
    is_past = t.emit(f"and i1 {is_inexact}, {signs_differ}")
    if operation is operator.mod:
        return t.select(is_past, t.emit(f"fadd double {rest}, {right}"), call_math(t, "copysign", rest, right), REAL)
    quotient = t.emit(f"fdiv double {t.emit(f'fsub double {left}, {rest}')}, {right}")
    floor = call_math(t, "rint", t.emit(f"fsub double {quotient}, {t.select(is_past, '1.0', '0.0', REAL)}"))
    return call_math(t, "copysign", floor, t.emit(f"fdiv double {left}, {right}"))


def _on_ints(t: Translator, operation: Any, operands: list[str], kind: Number, weak: str) -> str:
    left, right = operands[0], operands[-1]
    if kind.dtype.kind == "b":
        logic = BIT_INSTRUCTIONS | {operator.add: "or", operator.mul: "and"}
        return t.emit(
            f"xor i64 {left}, 1"
            if operation is operator.invert
            else f"{logic.get(operation, 'or')} i64 {left}, {right}"
        )
    if operation is operator.invert:
        return t.emit(f"xor i64 {left}, -1")
    if len(operands) == 1:
        negated = _on_ints(t, operator.sub, ["0", left], kind, weak)
        return {operator.neg: negated, operator.pos: left}.get(operation) or t.select(
            t.compare("slt", left, "0"), negated, left
        )
    if operation in BIT_INSTRUCTIONS:
        return t.emit(f"{BIT_INSTRUCTIONS[operation]} i64 {left}, {right}")
    if operation in WHOLE_INSTRUCTIONS:
        name = WHOLE_INSTRUCTIONS[operation]
        if weak == "0":
            return t.emit(f"{name} i64 {left}, {right}")
        both = t.call("{i64, i1}", f"llvm.s{name}.with.overflow.i64", (WHOLE, left), (WHOLE, right))
        _guard_if_weak(t, weak, lambda: t.emit(f"xor i1 {t.emit(f'extractvalue {{i64, i1}} {both}, 1')}, true"))
        return t.emit(f"extractvalue {{i64, i1}} {both}, 0")
    if operation is operator.pow:
        return _whole_power(t, left, right)
    if operation in (operator.lshift, operator.rshift):
        t.guard(t.compare("ult", right, "64"))
        shifted = t.emit(f"{'shl' if operation is operator.lshift else 'ashr'} i64 {left}, {right}")
        if operation is operator.lshift:
            _guard_if_weak(t, weak, lambda: t.compare("eq", t.emit(f"ashr i64 {shifted}, {right}"), left))
        return shifted
    t.guard(t.compare("ne", right, "0"))
    t.guard(right[0] not in "%-" or t.compare("ne", left, str(-(2**63))))
    rest = t.emit(f"srem i64 {left}, {right}")
    signs_differ = t.compare("slt", t.emit(f"xor i64 {rest}, {right}"), "0")
    is_past = t.emit(f"and i1 {t.compare('ne', rest, '0')}, {signs_differ}")
    if operation is operator.mod:
        return t.emit(f"add i64 {rest}, {t.select(is_past, right, '0')}")
    return t.emit(f"sub i64 {t.emit(f'sdiv i64 {left}, {right}')}, {t.select(is_past, '1', '0')}")


def _whole_power(t: Translator, base: str, exponent: str) -> str:
    t.guard(t.compare("sle", "0", exponent))
    result = call_math(t, "pow", *(convert(t, Value(INT, (one,)), FLOAT).slots[0] for one in (base, exponent)))
    t.guard(_is_below(t, result, EXACT))
    return t.emit(f"fptosi double {result} to i64")


def _power_of_ints(t: Translator, values: tuple[Value, ...], kind: Number, weak: str) -> Value:
    """Raise an int to a power that may be negative, in which case Python gives a float."""
    base, exponent = map(operand, values)

    def fraction() -> Value:
        t.guard(t.compare("eq", weak, "1"))
        return apply(t, operator.pow, convert(t, values[0], FLOAT), convert(t, values[1], FLOAT))

    return t.branch(
        t.compare("slt", exponent, "0"),
        fraction,
        lambda: Value(kind, (_whole_power(t, base, exponent), weak)[: len(kind.slots)]),
    )
