"""The writer of one LLVM function, which keeps the Python variables in step with its branches and loops.

The function takes one copy's arena. Whatever would raise an error in Python, or cannot be done in machine words, is a
*trap*: the function returns the trap's number, and that step is taken again in Python.
"""

import functools
import struct
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

from pronk.envs.compiled.facts import Facts, widened
from pronk.envs.compiled.kinds import (
    INT,
    NONE,
    POINTER,
    REAL,
    UNSET,
    WHOLE,
    Array,
    Const,
    Kind,
    Number,
    Tuple,
    Union,
    Unsupported,
    Value,
    const,
    unpack,
)

ZEROS = {WHOLE: "0", REAL: "0.0", POINTER: "null"}
MOST_LINES = 60_000
TOO_MUCH = "is in too much code to compile"
MOST_TRIES = 12  # attempts at a loop whose variables keep widening
Condition = bool | str  # known while translating, or an `i1`
Variables = dict[tuple[int, str], Value]  # by frame and name


class Unreachable(Exception):
    """The signal that no code follows on this path, which has jumped or trapped."""


@dataclass(eq=False)
class Block:
    name: str
    lines: list[str] = field(default_factory=list)
    is_dropped: bool = False


@dataclass
class Label:
    """A place that is jumped to, with a value, before it is written."""

    edges: list[tuple[Block, Variables, Value]] = field(default_factory=list)


def literal(value: Any, kind: Number) -> str:
    return f"0x{struct.pack('>d', value).hex()}" if kind.is_float else str(int(value))


def whole(operand: str) -> Value:
    """Return an `i64` operand as an int, which is a constant if the operand is a literal."""
    return Value(INT, (operand,)) if operand[0] == "%" else const(int(operand))


class Writer:
    """The blocks of one LLVM function, and the values of the Python variables at the point being written."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.block = Block("start")
        self.blocks = [self.block]
        self.variables: Variables = {}
        self.users_frames: set[int] = set()  # Other frames never read a variable that only some paths have set.
        self.declarations: dict[str, str] = {}
        self.traps: dict[str, int] = {}  # from a line of the user's to its number, from 1
        self.loops_entered = 0
        self.path = 0  # the number of the chain of calls and cases that has led here
        self.place: Any = None  # The translator's place is put back after each branch.
        self._count = 0

    def where(self) -> str:
        """Name the user's line that is being translated."""
        raise NotImplementedError

    def name(self) -> str:
        self._count += 1
        if self._count > MOST_LINES:
            raise Unsupported(TOO_MUCH)
        return f"%v{self._count}"

    def emit(self, instruction: str) -> str:
        name = self.name()
        self.block.lines.append(f"{name} = {instruction}")
        return name

    def call(self, returns: str, function: str, *arguments: tuple[str, str], attributes: str = "") -> str:
        self.declarations[function] = (
            f"declare {returns} @{function}({', '.join(one for one, _ in arguments)}) {attributes}"
        )
        text = f"call {returns} @{function}({', '.join(map(' '.join, arguments))})"
        if returns != "void":
            return self.emit(text)
        self.block.lines.append(text)
        return ""

    def arithmetic(self, operation: str, left: str, right: str) -> str:
        """Add, subtract or multiply two indices, which cannot overflow."""
        if left[0] != "%" and right[0] != "%":
            return str({"add": int.__add__, "sub": int.__sub__, "mul": int.__mul__}[operation](int(left), int(right)))
        if right == ("1" if operation == "mul" else "0"):
            return left
        return "0" if operation == "mul" and "0" in (left, right) else self.emit(f"{operation} i64 {left}, {right}")

    def compare(self, relation: str, left: str, right: str) -> Condition:
        if left == right or (left[0] != "%" and right[0] != "%"):
            a, b = (0, 0) if left == right else (int(left), int(right))
            return {"eq": a == b, "ne": a != b, "slt": a < b, "sle": a <= b, "ult": 0 <= a < b}[relation]
        return self.emit(f"icmp {relation} i64 {left}, {right}")

    def select(self, condition: Condition, yes: str, no: str, slot: str = WHOLE) -> str:
        if isinstance(condition, bool) or yes == no:
            return yes if condition else no
        return self.emit(f"select i1 {condition}, {slot} {yes}, {slot} {no}")

    def step_into(self, key: Hashable) -> int:
        """Return the number of the present path with one more step."""
        return self.facts.paths.setdefault((self.path, key), len(self.facts.paths) + 1)

    def _new_block(self) -> Block:
        self.blocks.append(Block(self.name()[1:]))
        return self.blocks[-1]

    def _trap_block(self) -> str:
        return f"trap{self.traps.setdefault(self.where(), len(self.traps) + 1)}"

    def trap(self) -> NoReturn:
        self.block.lines.append(f"br label %{self._trap_block()}")
        raise Unreachable

    def guard(self, condition: Condition, otherwise: str | None = None) -> None:
        """Go on if a condition holds. If it does not, trap, or go to the block named `otherwise`."""
        if condition is False:
            self.trap()
        if condition is not True:
            after = self._new_block()
            self.block.lines.append(
                f"br i1 {condition}, label %{after.name}, label %{otherwise or self._trap_block()}, !prof !0"
            )
            self.block = after

    def jump(self, label: Label, value: Value = NONE) -> NoReturn:
        label.edges.append((self.block, self.variables, value))
        raise Unreachable

    def attempt(self, write: Callable[[], Value | None], label: Label, key: Hashable = None) -> None:
        """Write some code, and go to the label with its value if its end can be reached."""
        path = self.path
        place = self.place
        if key is not None:
            self.path = self.step_into(key)
        try:
            value = write() or NONE
            label.edges.append((self.block, self.variables, value))
        except Unreachable:
            pass
        self.path = path
        self.place = place

    def land(self, label: Label) -> Value:
        """Go on where the jumps to a label meet, and return the value that they brought."""
        edges = [edge for edge in label.edges if not edge[0].is_dropped]
        if not edges:
            raise Unreachable
        if len(edges) == 1:
            self.block, self.variables, value = edges[0]
            return value
        self.block = self._new_block()
        blocks, every, values = zip(*edges, strict=True)
        for block in blocks:
            block.lines.append(f"br label %{self.block.name}")
        self.variables = dict(every[0])
        changed = {key: None for other in every[1:] for key, one in other.items() if every[0].get(key) is not one}
        changed |= {key: None for other in every[1:] for key in every[0] if key not in other}
        for key in changed:
            if key[0] in self.users_frames or all(key in one for one in every):
                self.variables[key] = self._meet(blocks, [one.get(key, UNSET) for one in every])
            else:
                self.variables.pop(key, None)
        return self._meet(blocks, values)

    def _meet(self, blocks: Sequence[Block], values: Sequence[Value]) -> Value:
        kind = values[0].kind
        for value in values[1:]:
            kind = self.facts.join(kind, value.kind)
        slots = []
        for slot, operands in zip(
            kind.slots, zip(*(self.slots_as(one, kind) for one in values), strict=True), strict=True
        ):
            slots.append(operands[0] if len(set(operands)) == 1 else self.emit(_phi(slot, operands, blocks)))
        return Value(kind, tuple(slots))

    def slots_as(self, value: Value, kind: Any) -> tuple[str, ...]:
        """Return a value's slots as those of a kind that includes its own."""
        own: Any = value.kind
        if own is kind:
            return value.slots
        if isinstance(kind, Union):
            given = (
                {widened(one.kind).key: one for one in unpack(value)}
                if isinstance(own, Union)
                else {widened(own).key: value}
            )
            slots = [value.slots[0] if isinstance(own, Union) else str(self.facts.tag(widened(own)))]
            for member in kind.members:
                slots += (
                    self.slots_as(given[member.key], member)
                    if member.key in given
                    else map(ZEROS.__getitem__, member.slots)
                )
            return tuple(slots)
        if isinstance(kind, Number):
            weak = widened(own).weak  # type: ignore[attr-defined]
            held = (literal(own.value, kind),) if isinstance(own, Const) else value.slots
            return (*held, str(int(weak))) if kind.weak is None and weak is not None else held
        if isinstance(kind, Tuple):
            return tuple(
                slot for item, wide in zip(unpack(value), kind.items, strict=True) for slot in self.slots_as(item, wide)
            )
        if isinstance(kind, Array):
            return value.slots[0], *(
                one for one, fixed in zip(geometry_of(value), kind.fixed, strict=True) if fixed is None
            )
        return value.slots

    def branch(self, condition: Condition, yes: Callable[[], Any], no: Callable[[], Any] = lambda: None) -> Value:
        if isinstance(condition, bool):
            return (yes() if condition else no()) or NONE
        blocks = [self._new_block(), self._new_block()]
        self.block.lines.append(f"br i1 {condition}, label %{blocks[0].name}, label %{blocks[1].name}")
        return self._each_way(zip(blocks, (yes, no), (None, None), strict=True))

    def switch(self, operand: str, cases: Sequence[tuple[Sequence[int], Callable[[], Any], Hashable]]) -> Value:
        """Write a switch, each of whose cases has its numbers, its code and its key in the path. Other numbers trap."""
        if operand[0] != "%":
            cases = [case for case in cases if int(operand) in case[0]]
        blocks = [self._new_block() for _ in cases]
        targets = (
            f"i64 {one}, label %{block.name}" for case, block in zip(cases, blocks, strict=True) for one in case[0]
        )
        self.block.lines.append(f"switch i64 {operand}, label %{self._trap_block()} [{' '.join(targets)}]")
        return self._each_way((block, write, key) for block, (_, write, key) in zip(blocks, cases, strict=True))

    def _each_way(self, ways: Iterable[tuple[Block, Callable[[], Any], Hashable]]) -> Value:
        before = self.variables
        after = Label()
        for block, write, key in ways:
            self.block = block
            self.variables = dict(before)
            self.attempt(write, after, key)
        return self.land(after)

    def split(self, value: Value, then: Callable[[Value], Any], by_weakness: bool = False) -> Value:
        """Write `then` for each member of a union, and if asked, for a number as Python's and as NumPy's."""
        kind = value.kind
        if isinstance(kind, Union):
            return self._split_union(value, lambda one: self.split(one, then, by_weakness))
        if by_weakness and isinstance(kind, Number) and kind.weak is None:
            ways = [Value(widened(Const(kind.python_type(weak)(1))), value.slots[:1]) for weak in (False, True)]
            return self.switch(value.slots[1], [([at], lambda one=one: then(one), at) for at, one in enumerate(ways)])
        return then(value) or NONE

    def either(
        self, first: Callable[[], Value], second: Callable[[], Value], refusals: list[Unsupported] | None = None
    ) -> Value:
        """Write `first`. If that operation itself is refused, take back its code and write `second`."""
        start = self.block
        lines = start.lines[:]
        count = len(self.blocks)
        variables = dict(self.variables)
        path = self.path
        place = self.place
        try:
            return first()
        except Unsupported as refusal:
            if self.place.users != place.users or refusal.why == TOO_MUCH:
                raise
            refusals = [] if refusals is None else refusals
            refusals.append(refusal)
        for block in self.blocks[count:]:
            block.is_dropped = True
        del self.blocks[count:]
        start.lines = lines
        self.block = start
        self.variables = variables
        self.path = path
        self.place = place
        try:
            return second()
        except Unsupported:
            raise refusals[-1] from None

    def _split_union(self, value: Value, then: Callable[[Value], Value]) -> Value:
        """Write `then` for each member of a union. A member that it refuses traps, since it may never really occur."""
        refusals: list[Unsupported] = []
        accepted: list[Value] = []

        def case(member: Value) -> Value:
            def refused() -> NoReturn:
                accepted.remove(member)
                self.trap()

            accepted.append(member)
            return self.either(lambda: then(member), refused, refusals)

        cases = [([self.facts.tag(one.kind)], functools.partial(case, one), one.kind.key) for one in unpack(value)]
        result = None
        with suppress(Unreachable):
            result = self.switch(value.slots[0], cases)
        if refusals and (result is None or all(one.kind.key == NONE.kind.key for one in accepted)):
            raise refusals[0]
        if result is None:
            raise Unreachable
        return result

    def split_all(self, values: Sequence[Value], then: Callable[..., Any], by_weakness: bool = False) -> Value:
        """Write `then` for each combination of the members of some unions."""
        for at, value in enumerate(values):
            if isinstance(value.kind, Union) or (by_weakness and getattr(value.kind, "weak", False) is None):

                def with_member(member: Value, at: int = at) -> Value:
                    return self.split_all([*values[:at], member, *values[at + 1 :]], then, by_weakness)

                return self.split(value, with_member, by_weakness)
        return then(*values) or NONE

    def loop(self, key: Hashable, body: Callable[[], Any], changing: Iterable[tuple[int, str]] = ()) -> None:
        """Repeat the body, which leaves by a jump. It is written again until the kinds of its variables settle.

        `changing` names variables that are sure to change, which saves one try.
        """
        carried: dict[Any, Kind] = self.facts.loops.setdefault((self.path, key), {})
        entry = self.block
        before = self.variables
        first = len(self.blocks)
        for name in changing:
            carried.setdefault(name, widened(before[name].kind))
        for _ in range(MOST_TRIES):
            self.block = header = self._new_block()
            at_header = dict(before)
            for name, kind in carried.items():
                carried[name] = self.facts.join(kind, before.get(name, UNSET).kind)
                at_header[name] = Value(carried[name], tuple(self.name() for _ in carried[name].slots))
            self.variables = dict(at_header)
            again = Label()
            self.loops_entered += 1
            try:
                self.attempt(body, again)
            finally:
                self.loops_entered -= 1
            if not again.edges or not self._widens(carried, at_header, again.edges[0][1]):
                break
            for block in self.blocks[first:]:
                block.is_dropped = True
            del self.blocks[first:]
        else:
            raise Unsupported("has a loop in which a variable keeps changing its type, as a tuple that grows does")
        blocks, every, _ = zip((entry, before, NONE), *again.edges, strict=True)
        for block in blocks:
            block.lines.append(f"br label %{header.name}")
        for name, kind in carried.items():
            operands = zip(*(self.slots_as(one.get(name, UNSET), kind) for one in every), strict=True)
            for result, slot, given in zip(at_header[name].slots, kind.slots, operands, strict=True):
                header.lines.insert(0, f"{result} = {_phi(slot, given, blocks)}")
        raise Unreachable

    def _widens(self, carried: dict[Any, Kind], at_header: Variables, at_end: Variables) -> bool:
        widens = False
        for name in at_header | at_end:
            value = at_end.get(name, UNSET)
            if value is not at_header.get(name) and (name in at_header or name[0] in self.users_frames):
                kind = self.facts.join(at_header.get(name, UNSET).kind, value.kind)
                widens |= kind is not carried.get(name)
                carried[name] = kind
        return widens

    def counted_loop(self, key: Hashable, end: Callable[[], str], body: Callable[[str], Any]) -> None:
        """Write a loop over the indices from 0 to `end`, which is asked for in each round."""
        counter = (self.step_into(key), "")
        done = Label()

        def one_round() -> None:
            index = self.variables[counter].slots[0]
            self.branch(self.compare("slt", index, end()), lambda: None, lambda: self.jump(done))
            body(index)
            self.variables[counter] = whole(self.arithmetic("add", index, "1"))

        self.variables[counter] = const(0)
        self.attempt(lambda: self.loop(key, one_round, [counter]), done)
        self.land(done)
        del self.variables[counter]


def _phi(slot: str, operands: Sequence[str], blocks: Sequence[Block]) -> str:
    return f"phi {slot} " + ", ".join(f"[{one}, %{block.name}]" for one, block in zip(operands, blocks, strict=True))


def geometry_of(array: Value) -> list[str]:
    """Return an array's offset, shape and strides."""
    assert isinstance(array.kind, Array)
    slots = iter(array.slots[1:])
    return [next(slots) if one is None else str(one) for one in array.kind.fixed]
