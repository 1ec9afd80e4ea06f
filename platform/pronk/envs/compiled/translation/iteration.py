"""Going through a value. A tuple is unrolled, and a generator's body is translated around that of the loop."""

import ast
import collections
import enum
from collections.abc import Callable
from typing import Any

from pronk.envs.compiled.kinds import Array, Const, Site, Tuple, Union, Unsupported, Value, const, pack, unpack
from pronk.envs.compiled.registry import is_library
from pronk.envs.compiled.translation import arrays, memory, numbers, operators, source
from pronk.envs.compiled.translation.calls import call_library, call_special, inline, resolve, special_method
from pronk.envs.compiled.translation.translator import Translator
from pronk.envs.compiled.translation.writer import whole


def _is_indexable(value: Value) -> bool:
    return operators.is_text(value) or isinstance(value.kind, Array) or getattr(value.kind, "cls", None) is list


def iterate(t: Translator, rows: Value, body: Callable[[Value], Any]) -> None:
    kind = rows.kind
    if isinstance(kind, Union) and all(map(_is_indexable, unpack(rows))):  # The body is then written only once.
        t.counted_loop(
            t.here(),
            lambda: numbers.operand(operators.length(t, rows)),
            lambda at: body(operators.subscript(t, rows, whole(at))),
        )
    elif isinstance(kind, Union):
        t.split(rows, lambda one: iterate(t, one, body))
    elif isinstance(kind, Const) and isinstance(kind.value, enum.EnumType):
        iterate(t, const(tuple(kind.value)), body)
    elif operators.is_tuple(rows):
        path = t.path
        for index, item in enumerate(unpack(rows)):
            t.path = t.step_into(index)
            body(item)
            t.path = path
    elif isinstance(kind, Tuple) and kind.cls is range:
        start, stop, step = (numbers.index_of(t, one) for one in unpack(rows))
        count = arrays.range_length(t, start, stop, step)
        t.counted_loop(
            t.here(), lambda: count, lambda at: body(whole(t.arithmetic("add", start, t.arithmetic("mul", at, step))))
        )
    elif operators.is_generator(rows):
        _run_generator(t, rows, body)
    elif operators.is_row(rows):
        _go_through_row(t, rows, body)
    elif isinstance(kind, Array):
        count = numbers.operand(operators.length(t, rows))
        t.counted_loop(t.here(), lambda: count, lambda at: body(operators.subscript(t, rows, whole(at))))
    elif not special_method(rows, "__iter__") and special_method(rows, "__getitem__"):
        raise Unsupported()
    else:
        iterate(t, call_special(t, rows, "__iter__"), body)


def _go_through_row(t: Translator, row: Value, body: Callable[[Value], Any]) -> None:
    first_length = memory.length(t, row)

    def length() -> str:
        now = memory.length(t, row)
        if isinstance(row.kind, Site) and row.kind.cls is collections.deque:  # Its length must not change.
            t.guard(t.compare("eq", now, first_length))
        return now

    t.counted_loop(t.here(), length, lambda at: body(memory.get_item(t, row, at)))


def _run_generator(t: Translator, generator: Value, body: Callable[[Value], Any]) -> None:
    function, mark, *arguments = unpack(generator)
    _, node = resolve(t, function)

    if not operators.is_view(generator):  # Python would go on from where it had stopped, so a second use is a trap.
        address = t.emit(f"inttoptr i64 {mark.slots[0]} to ptr")
        t.guard(t.compare("eq", t.emit(f"load i64, ptr {address}"), "0"))
        t.block.lines.append(f"store i64 1, ptr {address}")
    consumer = t.place

    def on_yield(item: Value) -> None:
        producer = t.place
        t.place = consumer._replace(calls=producer.calls)
        body(item)
        t.place = producer

    inline(t, function, dict(zip(source.parameters(node), arguments, strict=True)), on_yield)


def is_unrolled(t: Translator, rows: Value) -> bool:
    """Say whether going through a value makes no loop, and gives a number of items that is known now."""
    if isinstance(rows.kind, Array):
        return bool(rows.kind.ndim) and (rows.kind.fixed[1] or 99) <= 16
    if not operators.is_generator(rows):
        return operators.is_tuple(rows)
    function, _, *arguments = unpack(rows)
    own, node = resolve(t, function)
    if getattr(node, "name", None) == source.COMPREHENSION:
        is_plain = isinstance(node.body[1].body[0], ast.Expr)
    else:
        is_plain = is_library(own) and node.name in ("enumerate_", "reversed_", "zip_")
        arguments = unpack(arguments[0]) if node.name == "zip_" else arguments[:1]
    return is_plain and all(is_unrolled(t, one) and not isinstance(one.kind, Array) for one in arguments)


def spread(t: Translator, rows: Value) -> list[Value] | None:
    """Return the items of a value if their number is known now."""
    if operators.is_tuple(rows):
        return unpack(rows)
    if not is_unrolled(t, rows):
        return None
    if isinstance(rows.kind, Array):
        return [operators.subscript(t, rows, const(at)) for at in range(rows.kind.fixed[1] or 0)]
    items = call_library(t, "unrolled", rows)
    if not operators.is_tuple(items):
        raise Unsupported()
    return unpack(items)


def take(t: Translator, rows: Value, count: int) -> list[Value]:
    """Return the items of a value that must have so many."""

    def exact(one: Value) -> Value:
        if (items := spread(t, one)) is not None:
            return pack(items) if len(items) == count else t.trap()
        row = one if isinstance(one.kind, Array) or operators.is_row(one) else call_library(t, list, one)
        t.guard(t.compare("eq", numbers.operand(operators.length(t, row)), str(count)))
        return pack([operators.subscript(t, row, const(at)) for at in range(count)])

    return unpack(t.split(rows, exact))
