"""The form of a recorded step: statements that read and write buffers. It knows neither torch nor any algorithm."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

SIZES = {"bool": 1, "uint8": 1, "int8": 1, "int16": 2, "int32": 4, "int64": 8, "float32": 4, "float64": 8}
SIZES |= {"bfloat16": 2, "float16": 2}  # Loops only convert the first, and only torch's kernels take the second.


class Constant:
    """The base of classes whose instances never change, so that no guard needs to look inside them."""


@dataclass(eq=False)
class Buffer:
    """A block of memory that statements read and write."""

    nbytes: int
    address: int | None = None  # set for memory that is not the tape's own, such as the weights
    kept: bool = False  # whether it is filled or read between steps, and so must stay as it is laid out

    @property
    def is_temporary(self) -> bool:
        return self.address is None and not self.kept


class View(NamedTuple):
    """A tensor's place in a buffer. The offset and the strides count elements."""

    buffer: Buffer
    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def dense(dtype: str, shape: Sequence[int], kept: bool = False) -> "View":
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return View(Buffer(SIZES[dtype] * math.prod(shape), kept=kept), dtype, 0, tuple(shape), strides)

    def load(self, shape: Sequence[int] | None = None) -> "Expr":
        """Return the expression that reads this view, broadcast over a loop of that shape."""
        own = tuple(stride * (size > 1) for size, stride in zip(self.shape, self.strides, strict=True))
        missing = 0 if shape is None else len(shape) - len(own)
        return Expr("load", self.dtype, place=Place(self.buffer, self.offset, (0,) * missing + own))

    def cut(self, axis: int, start: int, size: int, step: int = 1) -> "View":
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        strides = (*self.strides[:axis], self.strides[axis] * step, *self.strides[axis + 1 :])
        return self._replace(offset=self.offset + start * self.strides[axis], shape=shape, strides=strides)

    def with_axis(self, axis: int) -> "View":
        shape = (*self.shape[:axis], 1, *self.shape[axis:])
        return self._replace(shape=shape, strides=(*self.strides[:axis], 0, *self.strides[axis:]))


class Place(NamedTuple):
    """An element for each turn of a loop: `offset` plus each counter times its stride."""

    buffer: Buffer | None  # None if the number itself is wanted
    offset: int
    strides: tuple[int, ...]


def _operator(name: str, flipped: bool = False) -> Callable[["Expr", Any], "Expr"]:
    return lambda self, other: apply(name, other, self) if flipped else apply(name, self, other)


@dataclass(eq=False, slots=True)
class Expr:
    """A number for each turn of a loop. A `load` with an argument is that many elements past its place."""

    op: str
    dtype: str
    args: tuple["Expr", ...] = ()
    place: Any = None
    value: Any = None

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__ = _operator("sub")
    __rsub__ = _operator("sub", flipped=True)
    __truediv__ = _operator("div")
    __rtruediv__ = _operator("div", flipped=True)
    __lt__ = _operator("lt")
    __le__ = _operator("le")
    __gt__ = _operator("lt", flipped=True)
    __ge__ = _operator("le", flipped=True)
    __and__ = _operator("and")
    __or__ = _operator("or")

    def __neg__(self) -> "Expr":
        return self * -1

    def __invert__(self) -> "Expr":
        return apply("eq", self, 0)

    def to(self, dtype: str) -> "Expr":
        return self if dtype == self.dtype else Expr("cast", dtype, (self,))

    def nodes(self, seen: dict["Expr", None] | None = None) -> dict["Expr", None]:
        """Collect the expression's nodes, each once and after its arguments."""
        seen = {} if seen is None else seen
        if self not in seen:
            for argument in self.args:
                argument.nodes(seen)
            seen[self] = None
        return seen

    def rewritten(self, change: Callable[["Expr"], "Expr"], done: dict["Expr", "Expr"]) -> "Expr":
        """Return the expression with `change` applied to each node that has a place."""
        if self not in done:
            args = tuple([argument.rewritten(change, done) for argument in self.args])
            node = self if args == self.args else Expr(self.op, self.dtype, args, self.place, self.value)
            done[self] = change(node) if node.place else node
        return done[self]

    def moved(self, offset: int, strides: Sequence[int]) -> "Expr":
        return Expr(self.op, self.dtype, self.args, Place(self.place.buffer, offset, tuple(strides)))


def constant(value: Any, dtype: str) -> Expr:
    if isinstance(value, Expr):
        return value.to(dtype)
    return Expr("constant", "float32" if dtype == "bfloat16" else dtype, value=value).to(dtype)


def apply(op: str, *operands: Any) -> Expr:
    """Build the node of an operation. Plain numbers take the type of the first operand that has one."""
    dtype = next(one.dtype for one in operands if isinstance(one, Expr))
    return Expr(op, "bool" if op in ("lt", "le", "eq") else dtype, tuple([constant(one, dtype) for one in operands]))


def where(condition: Expr, chosen: Any, other: Any) -> Expr:
    both = apply("select", chosen, other)
    return Expr("select", both.dtype, (condition.to("bool"), *both.args))


def counter(axis: int, axes: int) -> Expr:
    return Expr("counter", "int64", place=Place(None, 0, tuple(int(one == axis) for one in range(axes))))


class Span(NamedTuple):
    """The range of a buffer's bytes that a statement reads or writes."""

    buffer: Buffer
    start: int  # bytes
    stop: int


def span_of(load: Expr, shape: Sequence[int]) -> Span:
    buffer, offset, strides = load.place
    if load.args:
        return Span(buffer, 0, buffer.nbytes)
    reach = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    start = offset + sum(one for one in reach if one < 0)
    stop = offset + sum(one for one in reach if one > 0) + 1
    return Span(buffer, start * SIZES[load.dtype], stop * SIZES[load.dtype])


@dataclass(eq=False)
class Loop:
    """A loop nest, each turn of which works out all its values, and then stores each at its target.

    With `combine`, a value is joined to what is there. If the loop `reduces`, its target first has nothing in it.
    """

    shape: tuple[int, ...]
    targets: list[Expr]
    values: list[Expr]
    combine: str | None = None  # add, max or min
    reduces: bool = False
    nodes: list[Expr] = field(init=False)  # the nodes that each turn works out

    def __post_init__(self) -> None:
        seen: dict[Expr, None] = {}
        for root in (*self.values, *(index for target in self.targets for index in target.args)):
            root.nodes(seen)
        self.nodes = list(seen)

    @property
    def loads(self) -> list[Expr]:
        return [node for node in self.nodes if node.op == "load"]

    def rewritten(self, change: Callable[[Expr], Expr], shape: Sequence[int] | None = None) -> Any:
        done: dict[Expr, Expr] = {}
        targets, values = ([one.rewritten(change, done) for one in each] for each in (self.targets, self.values))
        return type(self)(tuple(self.shape if shape is None else shape), targets, values, self.combine, self.reduces)

    def reads(self) -> Iterator[Span]:
        joined = self.targets if self.combine and not self.reduces else []
        return (span_of(load, self.shape) for load in (*self.loads, *joined))

    def writes(self) -> Iterator[Span]:
        return (span_of(target, self.shape) for target in self.targets)


class Product(Loop):
    """A matrix product of shape `(rows, columns, depth)`. Its values are its left, its right and any bias.

    The left may be read through the sum of two tables: one by row, and one by depth.
    """


@dataclass(eq=False)
class Call:
    """A call into Python in the middle of a step.

    `bind` is given a tensor for each of `sources` and `changed`. What it returns is called, and gives the `outs`.
    """

    bind: Callable[..., Callable[[], list[Any]]]
    sources: list[View]
    outs: list[View]
    changed: list[View]
    ordered: bool  # whether it has an effect of its own, such as on a generator or another learner

    @property
    def views(self) -> list[View]:
        return [*self.sources, *self.outs, *self.changed]

    def reads(self) -> Iterator[Span]:
        return (span_of(view.load(), view.shape) for view in (*self.sources, *self.changed))

    def writes(self) -> Iterator[Span]:
        return (span_of(view.load(), view.shape) for view in (*self.outs, *self.changed))


@dataclass(eq=False)
class Repeat(Call):
    """Statements that run `count` times, after those that run `once`. It names all that they share with the rest."""

    once: list["Statement"]
    body: list["Statement"]
    count: int


Statement = Loop | Call


def flattened(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Yield the statements, with those inside each repeat in its place."""
    for one in statements:
        yield from flattened([*one.once, *one.body]) if isinstance(one, Repeat) else [one]
