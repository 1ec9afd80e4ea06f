"""How each kind of statement is translated."""

import ast
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from pronk.envs.compiled.kinds import NONE, UNSET, Site, Unsupported, Value, const, is_const, known, pack, python_class
from pronk.envs.compiled.translation import iteration, memory, numbers, operators, source
from pronk.envs.compiled.translation.attributes import get_attribute, set_attribute
from pronk.envs.compiled.translation.calls import call_library, call_special
from pronk.envs.compiled.translation.expressions import (
    OPERATIONS,
    closure,
    in_any_order,
    mangled,
    only_read,
    set_variable,
    test,
)
from pronk.envs.compiled.translation.translator import Translator, rule
from pronk.envs.compiled.translation.writer import Condition, Label

# After this many rounds of `while` loops in one step, Python takes the step, so that Ctrl-C can end an endless loop.
MOST_ROUNDS = 200_000_000


def assign(t: Translator, target: ast.expr, value: Value) -> None:
    match target:
        case ast.Name(name):
            set_variable(t, name, value)
        case ast.Attribute(owner, name):
            set_attribute(t, t.translate(owner), mangled(t, name), value)
        case ast.Subscript(owner, key):
            operators.set_subscript(t, t.translate(owner), only_read(t, key, is_deep=True), value)
        case ast.Starred(inner):
            assign(t, inner, value)
        case ast.Tuple(targets) | ast.List(targets):
            star = next((at for at, one in enumerate(targets) if isinstance(one, ast.Starred)), None)
            if star is not None:
                value = call_library(t, "around_star", value, const(star), const(len(targets) - star - 1))
            path = t.path
            for at, (one, item) in enumerate(zip(targets, iteration.take(t, value, len(targets)), strict=True)):
                t.path = t.step_into(at)
                assign(t, one, item)
                t.path = path


@rule(ast.Assign)
def _assign(t: Translator, node: ast.Assign) -> None:
    value = t.translate(node.value)
    for target in node.targets:
        assign(t, target, value)


@rule(ast.AnnAssign)
def _annotated(t: Translator, node: ast.AnnAssign) -> None:
    if node.value:
        assign(t, node.target, t.translate(node.value))


@rule(ast.AugAssign)
def _augmented(t: Translator, node: ast.AugAssign) -> None:
    def updated(old: Value) -> Value:
        return operators.in_place(t, OPERATIONS[type(node.op)], old, only_read(t, node.value))

    match node.target:
        case ast.Name(name):
            set_variable(t, name, updated(t.translate(node.target)))
        case ast.Attribute(holder, name):
            owner = t.translate(holder)
            set_attribute(t, owner, mangled(t, name), updated(get_attribute(t, owner, mangled(t, name))))
        case ast.Subscript(holder, written):
            owner = t.translate(holder)
            key = only_read(t, written, is_deep=True)
            operators.set_subscript(t, owner, key, updated(operators.subscript(t, owner, key)))


@rule(ast.Delete)
def _delete(t: Translator, node: ast.Delete) -> None:
    for target in node.targets:
        match target:
            case ast.Name(name):
                set_variable(t, name, UNSET)
            case ast.Subscript(owner, key):
                t.split_all(
                    [t.translate(owner), t.translate(key)], lambda one, at: call_special(t, one, "__delitem__", at)
                )
            case _:
                raise Unsupported("deletes an attribute")


@rule(ast.Expr)
def _expression(t: Translator, node: ast.Expr) -> None:
    if isinstance(node.value, ast.YieldFrom) and t.frame.on_yield:
        iteration.iterate(t, t.translate(node.value.value), t.frame.on_yield)
    else:
        t.translate(node.value)


@rule(ast.Pass, ast.Global, ast.Nonlocal)
def _nothing(t: Translator, node: ast.stmt) -> None:
    pass


@rule(ast.Return)
def _return(t: Translator, node: ast.Return) -> None:
    t.jump(t.frame.returns, t.translate(node.value) if node.value else NONE)


@rule(ast.Raise)
def _raise(t: Translator, node: ast.Raise) -> None:
    t.trap()


@rule(ast.Assert)
def _assert(t: Translator, node: ast.Assert) -> None:
    if __debug__ or t.frame.is_library:
        t.guard(test(t, node.test))


@rule(ast.If)
def _if(t: Translator, node: ast.If) -> None:
    t.branch(test(t, node.test), lambda: t.run(node.body), lambda: t.run(node.orelse))


@rule(ast.Break, ast.Continue)
def _leave(t: Translator, node: ast.stmt) -> None:
    t.jump(t.frame.loops[-1][isinstance(node, ast.Continue)])


def _one_round(t: Translator, node: ast.For | ast.While, after: Label) -> None:
    next_round = Label()
    loops = t.frame.loops
    loops.append((after, next_round))
    try:
        t.attempt(lambda: t.run(node.body), next_round)
    finally:
        loops.pop()
    t.land(next_round)


@rule(ast.For)
def _for(t: Translator, node: ast.For) -> None:
    after = Label()

    def body(item: Value) -> None:
        assign(t, node.target, item)
        _one_round(t, node, after)

    def whole_loop() -> None:
        rows = only_read(t, node.iter)
        is_set = isinstance(rows.kind, Site) and python_class(rows.kind) is set
        iteration.iterate(t, in_any_order(t, rows) if is_set and source.is_order_free(node) else rows, body)
        t.run(node.orelse)

    t.attempt(whole_loop, after)
    t.land(after)


@rule(ast.While)
def _while(t: Translator, node: ast.While) -> None:
    after = Label()

    def end() -> None:
        t.run(node.orelse)
        t.jump(after)

    def body() -> None:
        if not t.frame.is_library:
            rounds = t.arithmetic("add", t.emit("load i64, ptr %rounds"), "1")
            t.block.lines.append(f"store i64 {rounds}, ptr %rounds")
            t.guard(t.compare("slt", rounds, str(MOST_ROUNDS)))
        t.branch(test(t, node.test), lambda: _one_round(t, node, after), end)

    t.attempt(lambda: t.loop(node, body), after)
    t.land(after)


@rule(ast.Try)
def _try(t: Translator, node: ast.Try) -> None:
    """Translate a `try` without its handlers. An error is a trap, so they only ever run in Python."""
    if node.finalbody:
        raise Unsupported("has a `finally`")
    t.run(node.body + node.orelse)


@rule(ast.With)
def _with(t: Translator, node: ast.With) -> None:
    for item in node.items:
        match item:
            case ast.withitem(ast.Call(function, [], keywords), None) if _is(
                t.translate(function), np.errstate
            ) and all(_is(t.translate(one.value), "ignore") for one in keywords):
                pass
            case _:
                raise Unsupported(f"uses `with {ast.unparse(item.context_expr):.60}`")
    t.run(node.body)


def _is(value: Value, wanted: Any) -> bool:
    return is_const(value.kind) and known(value) == wanted


@rule(ast.FunctionDef)
def _define(t: Translator, node: ast.FunctionDef) -> None:
    if node.decorator_list:
        raise Unsupported("defines a decorated function")
    set_variable(t, node.name, closure(t, node))


@rule(ast.Import, ast.ImportFrom)
def _import(t: Translator, node: ast.Import | ast.ImportFrom) -> None:
    for alias in node.names:
        module = alias.name if isinstance(node, ast.Import) else str(node.module)
        if module not in sys.modules or (isinstance(node, ast.ImportFrom) and node.level):
            raise Unsupported(f"imports {module}")
        if isinstance(node, ast.ImportFrom):
            value = get_attribute(t, const(sys.modules[module]), alias.name)
        else:
            value = const(sys.modules[module if alias.asname else module.partition(".")[0]])
        set_variable(t, alias.asname or alias.name.partition(".")[0], value)


@rule(ast.Match)
def _match(t: Translator, node: ast.Match) -> None:
    subject = t.translate(node.subject)

    def onwards(at: int) -> None:
        if at < len(node.cases):
            case = node.cases[at]
            fits = _both(t, _fits(t, case.pattern, subject), lambda: test(t, case.guard) if case.guard else True)
            t.branch(fits, lambda: t.run(case.body), lambda: onwards(at + 1))

    onwards(0)


def _both(t: Translator, first: Condition, second: Callable[[], Condition]) -> Condition:
    return operators.truth(t, t.branch(first, lambda: numbers.as_bool(t, second()), lambda: const(False)))


def _fits(t: Translator, pattern: ast.pattern | None, value: Value) -> Condition:
    match pattern:
        case None:
            return True
        case ast.MatchValue(wanted):
            return operators.truth(t, operators.binary(t, OPERATIONS[ast.Eq], value, t.translate(wanted)))
        case ast.MatchSingleton(wanted):
            return operators.truth(t, operators.is_same(t, value, memory.lift(t, wanted)))
        case ast.MatchAs(None, name):
            if name:
                set_variable(t, name, value)
            return True
        case ast.MatchOr([first, *rest]):
            others = ast.MatchOr(rest) if len(rest) > 1 else rest[0]
            return operators.truth(
                t,
                t.branch(
                    _fits(t, first, value), lambda: const(True), lambda: numbers.as_bool(t, _fits(t, others, value))
                ),
            )
        case ast.MatchSequence(patterns) if operators.is_tuple(value) and not any(
            isinstance(one, ast.MatchStar) for one in patterns
        ):
            items = iteration.spread(t, value) or []
            if len(items) != len(patterns) or not items:
                return len(items) == len(patterns)
            return _both(
                t, _fits(t, patterns[0], items[0]), lambda: _fits(t, ast.MatchSequence(patterns[1:]), pack(items[1:]))
            )
    raise Unsupported(f"matches the pattern {ast.unparse(pattern):.60}")
