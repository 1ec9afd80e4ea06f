"""How each kind of expression is translated."""

import ast
import builtins
import functools
import inspect
import math
import operator
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pronk.envs.compiled.kinds import (
    BOOL,
    NONE,
    UNSET,
    Const,
    Number,
    Site,
    Tuple,
    Unsupported,
    Value,
    const,
    deferred,
    is_const,
    known,
    members,
    pack,
    sites_under,
    unpack,
)
from pronk.envs.compiled.registry import Keywords, is_foreign, is_library
from pronk.envs.compiled.translation import iteration, memory, numbers, operators, source
from pronk.envs.compiled.translation.attributes import assume, get_attribute
from pronk.envs.compiled.translation.calls import call, call_library, folded, resolve
from pronk.envs.compiled.translation.translator import Closure, Frame, Translator, rule
from pronk.envs.compiled.translation.writer import Condition

MOST_TEXTS = 32
OPERATIONS: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor, ast.LShift: operator.lshift,
    ast.RShift: operator.rshift, ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}  # fmt: skip


def owner_of(frame: Frame | None, name: str) -> Frame | None:
    """Return the innermost frame that has a variable, or None."""
    while frame and name not in frame.scope.names:
        frame = frame.parent
    return frame


def outermost(frame: Frame) -> Frame:
    return outermost(frame.parent) if frame.parent else frame


def mangled(t: Translator, name: str) -> str:
    """Return an attribute's name as Python stores it, which for `self.__name` includes the class's."""
    if not name.startswith("__") or name.endswith("__"):
        return name
    owners = t.frame.function.__code__.co_qualname.split(".")[:-1]
    return f"_{owners[-1].lstrip('_')}{name}" if owners and owners[-1] != "<locals>" else name


@rule(ast.Constant)
def _constant(t: Translator, node: ast.Constant) -> Value:
    if isinstance(node.value, complex):
        raise Unsupported("uses a complex number")
    return const(node.value)


@rule(ast.Name)
def _name(t: Translator, node: ast.Name) -> Value:
    return variable(t, node.id)


@functools.cache
def _global_of_library(module: str, name: str) -> Value:
    return const(vars(sys.modules[module])[name] if name in vars(sys.modules[module]) else getattr(builtins, name))


def variable(t: Translator, name: str) -> Value:
    if frame := owner_of(t.frame, name):
        return memory.if_set(t, t.variables.get((frame.number, name), UNSET))
    frame = outermost(t.frame)
    function = frame.function
    if frame.is_library and name not in function.__code__.co_freevars:
        return _global_of_library(function.__module__, name)
    if name in function.__code__.co_freevars:
        if frame.holder:
            return memory.if_set(t, memory.get_field(t, frame.holder, ("cell", name)))
        cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
        return assume(t, cell, "cell_contents", cell.cell_contents)
    if name in function.__globals__:
        return assume(t, function.__globals__, name, function.__globals__[name])
    return memory.lift(t, getattr(builtins, name)) if hasattr(builtins, name) else t.trap()


def set_variable(t: Translator, name: str, value: Value) -> None:
    if not (frame := owner_of(t.frame, name)):
        raise Unsupported(f"changes {name}, which is a global or belongs to an outer function")
    t.variables[frame.number, name] = value


@rule(ast.NamedExpr)
def _named(t: Translator, node: ast.NamedExpr) -> Value:
    value = t.translate(node.value)
    set_variable(t, node.target.id, value)
    return value


@rule(ast.Attribute)
def _attribute(t: Translator, node: ast.Attribute) -> Value:
    return get_attribute(t, t.translate(node.value), mangled(t, node.attr))


def only_read(t: Translator, node: ast.expr, is_deep: bool = False) -> Value:
    """Translate an expression whose value is only looked at. A list that is written out there needs no memory."""
    if not isinstance(node, ast.List | ast.Tuple):
        return t.translate(node)
    cls = list if isinstance(node, ast.List) else tuple
    return _display(t, node.elts, cls, lambda one: only_read(t, one, True) if is_deep else t.translate(one))


def _display(t: Translator, nodes: Sequence[ast.expr], cls: type, translate: Callable[[ast.expr], Value]) -> Value:
    """Return the items that are written out as a `Tuple`, or as a row if a `*` hides their number."""
    items: list[Value] = []
    row = None
    for index, node in enumerate(nodes):
        path = t.path
        t.path = t.step_into(index)
        value = t.translate(node.value) if isinstance(node, ast.Starred) else pack([translate(node)])
        if row is None and (more := iteration.spread(t, value)) is not None:
            items += more
        else:
            row = row or memory.new_list(t, items, cls)
            iteration.iterate(t, value, lambda item, row=row: memory.append(t, row, item))  # type: ignore[misc]
        t.path = path
    return row or pack(items, cls)


@rule(ast.Tuple)
def _tuple(t: Translator, node: ast.Tuple) -> Value:
    if any(isinstance(one, ast.Starred) for one in node.elts):
        return _display(t, node.elts, tuple, t.translate)
    return pack([t.translate(one) for one in node.elts])


@rule(ast.List)
def _list(t: Translator, node: ast.List) -> Value:
    items = _display(t, node.elts, list, t.translate)
    return items if isinstance(items.kind, Site) else memory.new_list(t, unpack(items))


@rule(ast.Set)
def _set(t: Translator, node: ast.Set) -> Value:
    return call_library(t, set, _display(t, node.elts, tuple, t.translate))


@rule(ast.Dict)
def _dict(t: Translator, node: ast.Dict) -> Value:
    made = call_library(t, "empty_dict")
    path = t.path
    for index, (key, value) in enumerate(zip(node.keys, node.values, strict=True)):
        t.path = t.step_into(index)
        if key is None:
            call(t, get_attribute(t, made, "update"), [t.translate(value)])
        else:
            operators.set_subscript(t, made, t.translate(key), t.translate(value))
        t.path = path
    return made


@rule(ast.Slice)
def _slice(t: Translator, node: ast.Slice) -> Value:
    return pack([t.translate(one) if one else NONE for one in (node.lower, node.upper, node.step)], slice)


@rule(ast.Subscript)
def _subscript(t: Translator, node: ast.Subscript) -> Value:
    return operators.subscript(t, only_read(t, node.value), only_read(t, node.slice, is_deep=True))


@rule(ast.BinOp)
def _binary(t: Translator, node: ast.BinOp) -> Value:
    left = only_read(t, node.left)
    right = only_read(t, node.right)
    if isinstance(node.op, ast.Mod) and isinstance(getattr(left.kind, "value", None), str) and not is_const(right.kind):
        return deferred(operator.mod, [left, right])
    return operators.binary(t, OPERATIONS[type(node.op)], left, right)


@rule(ast.UnaryOp)
def _unary(t: Translator, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return operators.negation(t, numbers.as_bool(t, test(t, node.operand)))
    return operators.unary(t, OPERATIONS[type(node.op)], t.translate(node.operand))


def test(t: Translator, node: ast.expr) -> Condition:
    """Translate an expression of which only the truth matters."""
    if not isinstance(node, ast.BoolOp):
        return operators.truth(t, t.translate(node))
    return operators.truth(t, _chain(t, node, 0, lambda one: numbers.as_bool(t, test(t, one))))


@rule(ast.BoolOp)
def _and_or(t: Translator, node: ast.BoolOp) -> Value:
    return _chain(t, node, 0, t.translate)


def _chain(t: Translator, node: ast.BoolOp, at: int, translate: Callable[[ast.expr], Value]) -> Value:
    value = translate(node.values[at])
    if at + 1 == len(node.values):
        return value
    holds = operators.truth(t, value)
    if isinstance(node.op, ast.Or):
        return t.branch(holds, lambda: value, lambda: _chain(t, node, at + 1, translate))
    # A false bool is a constant there, so that `x and SWITCH` is known to be false if the switch is off.
    ended = const(False) if value.kind is BOOL else value
    return t.branch(holds, lambda: _chain(t, node, at + 1, translate), lambda: ended)


@rule(ast.Compare)
def _comparison(t: Translator, node: ast.Compare) -> Value:
    def onwards(left: Value, at: int) -> Value:
        relation = node.ops[at]
        written = node.comparators[at]
        is_small_set = isinstance(written, ast.Set) and isinstance(relation, ast.In | ast.NotIn)
        right = _display(t, written.elts, tuple, t.translate) if is_small_set else only_read(t, written)  # type: ignore[attr-defined]
        if isinstance(relation, ast.Is | ast.IsNot):
            result = operators.is_same(t, left, right)
        elif isinstance(relation, ast.In | ast.NotIn):
            result = operators.contains(t, right, left)
        else:
            result = operators.binary(t, OPERATIONS[type(relation)], left, right)
        if isinstance(relation, ast.IsNot | ast.NotIn):
            result = operators.negation(t, result)
        if at + 1 == len(node.ops):
            return result
        return t.branch(operators.truth(t, result), lambda: onwards(right, at + 1), lambda: result)

    return onwards(only_read(t, node.left), 0)


@rule(ast.IfExp)
def _conditional(t: Translator, node: ast.IfExp) -> Value:
    return t.branch(test(t, node.test), lambda: t.translate(node.body), lambda: t.translate(node.orelse))


def closure(t: Translator, node: Any) -> Value:
    made = t.facts.closures.setdefault((t.frame.number, node), Closure(node, t.frame))
    made.frame = t.frame
    return const(made)


@rule(ast.Lambda)
def _lambda(t: Translator, node: ast.Lambda) -> Value:
    """Translate a lambda. One with no free variables becomes a real function, which a defaultdict can keep."""
    function = t.frame.function
    if node not in t.facts.closures:
        code = None if t.frame.is_library or node.args.defaults else source.code_of(node, function.__code__)
        t.facts.closures[node] = code and not code.co_freevars and types.FunctionType(code, function.__globals__)
    return const(t.facts.closures[node]) if t.facts.closures[node] else closure(t, node)


@rule(ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp)
def _comprehension(t: Translator, node: Any, has_order: bool = True) -> Value:
    rows = only_read(t, node.generators[0].iter)
    if (not has_order or isinstance(node, ast.SetComp)) and source.only_reads(node):
        rows = in_any_order(t, rows)
    generator = call(t, closure(t, source.as_generator(node)), [rows])
    container = {ast.ListComp: list, ast.SetComp: set, ast.DictComp: dict}.get(type(node))
    return call_library(t, container, generator) if container else generator


def in_any_order(t: Translator, rows: Value) -> Value:
    return call_library(t, "in_any_order", rows) if isinstance(rows.kind, Site) else rows


@rule(ast.Yield)
def _yield(t: Translator, node: ast.Yield) -> Value:
    assert t.frame.on_yield
    t.frame.on_yield(t.translate(node.value) if node.value else NONE)
    return NONE


@rule(ast.JoinedStr)
def _text(t: Translator, node: ast.JoinedStr) -> Value:
    parts = [t.translate(one) for one in node.values]
    return formatted(t, "{}" * len(parts), parts)


@rule(ast.FormattedValue)
def _formatted(t: Translator, node: ast.FormattedValue) -> Value:
    value = t.translate(node.value)
    style = t.translate(node.format_spec) if node.format_spec else const("")
    if node.conversion < 0 and is_const(style.kind) and known(style):  # Python raises an error for the wrong type.
        t.split(value, lambda one: _check_style(t, one, style))
    conversion = "" if node.conversion < 0 else f"!{chr(node.conversion)}"
    return formatted(t, f"{{0{conversion}:{{1}}}}", [value, style])


def _check_style(t: Translator, value: Value, style: Value) -> None:
    example = const(numbers.examples(value)[0]) if isinstance(value.kind, Number) else value
    if not folded(t, format, [example, style]) and not operators.is_text(value):
        raise Unsupported()


def formatted(t: Translator, template: str, values: Sequence[Value]) -> Value:
    """Format a text, as a constant if its parts can only be a few constants, and else as a deferred value."""
    sites = (site for one in values for site in sites_under(one.kind))
    if not all(is_library(site.cls) or is_foreign(site.cls) for site in sites):
        raise Unsupported("makes a text of an object")
    choices = [members(one.kind) for one in values]
    if math.prod(map(len, choices)) <= MOST_TEXTS and all(is_const(kind) for kinds in choices for kind in kinds):
        return t.split_all(values, lambda *each: folded(t, template.format, each))
    return deferred(str.format, [const(template), *values])


@rule(ast.Call)
def _call(t: Translator, node: ast.Call) -> Value:
    function = t.translate(node.func)
    callee = getattr(function.kind, "value", None)
    if callee is super:
        given = [t.translate(one) for one in node.args] or [variable(t, "__class__"), outermost(t.frame).first_argument]
        return pack(given, super)
    in_numpy = str(getattr(callee, "__module__", None) or type(callee).__module__).startswith("numpy")
    is_method = isinstance(function.kind, Tuple) and function.kind.cls is types.MethodType
    owner = unpack(function)[1].kind if is_method else None
    draws = getattr(getattr(owner, "cls", None), "is_stream", False) and "shuffle" not in ast.unparse(node.func)
    only_reads = (
        in_numpy
        or draws
        or callee in (zip, enumerate)
        or (callee in (min, max, sum, any, all, len, tuple) and len(node.args) == 1)
    )

    def translate(one: ast.expr) -> Value:
        if callee in (any, all, sum, min, max, sorted, set) and isinstance(one, ast.GeneratorExp | ast.ListComp):
            return _comprehension(t, one, has_order=any(keyword.arg == "key" for keyword in node.keywords))
        return only_read(t, one, in_numpy) if only_reads else t.translate(one)

    arguments: list[Value] = []
    for at, one in enumerate(node.args):
        if not isinstance(one, ast.Starred):
            arguments.append(translate(one))
        elif (items := iteration.spread(t, rows := t.translate(one.value))) is not None:
            arguments += items
        elif callee is zip and len(node.args) == 1:
            return call_library(t, "zip_all", rows)
        else:
            others = len(arguments) + len(node.args) - at - 1 + len(node.keywords)
            arguments += iteration.take(t, rows, _count_of_parameters(t, function) - others)
    keywords = {}
    for keyword in node.keywords:
        if keyword.arg:
            keywords[keyword.arg] = translate(keyword.value)
        else:
            named = t.translate(keyword.value)
            pairs = named if getattr(named.kind, "cls", None) is Keywords else call_library(t, "as_keywords", named)
            keywords |= {known(unpack(pair)[0]): unpack(pair)[1] for pair in unpack(pairs)}
    return call(t, function, arguments, keywords)


def _count_of_parameters(t: Translator, function: Value) -> int:
    """Return how many arguments a call must have. A `*` whose length is not yet known is taken to fill them."""
    kind = function.kind
    if isinstance(kind, Tuple) and kind.cls is types.MethodType:
        return _count_of_parameters(t, unpack(function)[0]) - 1
    if isinstance(kind, Const) and isinstance(kind.value, np.ufunc):
        return kind.value.nin
    if isinstance(kind, Const) and isinstance(kind.value, type) and not is_foreign(kind.value):
        return sum(one.default is one.empty for one in inspect.signature(kind.value).parameters.values())
    if not (isinstance(kind, Const) and isinstance(kind.value, types.FunctionType | Closure)):
        raise Unsupported("unpacks a value of changing length with * in a call")
    signature = resolve(t, function)[1].args
    return len(signature.posonlyargs + signature.args) - len(signature.defaults)
