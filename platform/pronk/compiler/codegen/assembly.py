"""Write a loop as the text of an LLVM function, with its sizes and strides as constants.

Its buffers and its coefficients are arguments, so loops that differ only in those are compiled once.
"""

import math
import struct
from collections.abc import Callable, Sequence

import numpy as np

from pronk.compiler.codegen.functions import FUNCTIONS, from_bfloat16, to_bfloat16
from pronk.compiler.program import SIZES, Buffer, Expr, Loop, apply, constant, where
from pronk.kernels.machine_code import NAME

TYPES = {"bool": "i1", "float32": "float", "float64": "double"}
INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "rint": "rint", "fma": "fmuladd"}
OF_BOOLS = {"add": "or", "mul": "and", "sub": "xor"}
TILE = 8


def _type(dtype: str) -> str:
    return TYPES.get(dtype) or f"i{8 * SIZES[dtype]}"


def _stored_type(dtype: str) -> str:
    return "i8" if dtype == "bool" else _type(dtype)


def _literal(value: float, dtype: str) -> str:
    if dtype.startswith("float"):
        with np.errstate(over="ignore"):
            return "0x" + struct.pack(">d", np.dtype(dtype).type(value)).hex()
    return str(int(bool(value))) if dtype == "bool" else str(int(value))


def _identity(combine: str, dtype: str) -> Expr:
    if combine == "add" or dtype == "bool":
        return constant(combine == "min", dtype)
    low, high = (-math.inf, math.inf) if dtype.startswith("float") else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return constant(high if combine == "min" else low, dtype)


class Function:
    """The LLVM function for one loop."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._lines = ["entry:"]
        self._names: dict[Expr, str] = {}
        self._block = "entry"
        self._counters: dict[int, str] = {}
        self._starts: dict[Buffer, int] = {}
        self._recorded = set(loop.nodes)
        self.coefficients: list[float] = []
        self.declarations: set[str] = set()
        for load in (*loop.targets, *loop.loads):
            self._starts.setdefault(load.place.buffer, load.place.offset * SIZES[load.dtype])
        self._write()

    @property
    def arguments(self) -> list[tuple[Buffer, int]]:
        """List each buffer, with the offset in bytes of the pointer that the function is given."""
        return list(self._starts.items())

    @property
    def text(self) -> str:
        """Return the function's text. It takes a pointer to the addresses of its `arguments` and `coefficients`."""
        count = range(len(self._starts) + 1)
        passed = ", ".join(f"ptr %p{index}" for index in count)
        head = [f"define internal void {NAME}.body({passed.replace('ptr', 'ptr noalias')}) alwaysinline nounwind {{"]
        tail = ["ret void", "}", f"define void {NAME}(ptr %all) nounwind {{"]
        for index in count:
            tail += [f"%a{index} = getelementptr ptr, ptr %all, i64 {index}", f"%p{index} = load ptr, ptr %a{index}"]
        return "\n".join([*head, *self._lines, *tail, f"call void {NAME}.body({passed})", "ret void", "}"])

    def _write(self) -> None:
        loop = self._loop
        axes = list(range(len(loop.shape)))
        if not (loop.combine and loop.reduces):
            self._nest(axes, self._store_all)
            return
        (target,) = loop.targets
        (value,) = loop.values
        nothing = _identity(loop.combine, target.dtype)
        kept = [axis for axis in axes if target.place.strides[axis]]
        if kept != axes[: len(kept)]:
            self._nest(kept, lambda: self._store(target, nothing))
            self._nest(axes, self._store_all)
            return
        self._lines.append(f"%total = alloca {_type(target.dtype)}")
        total = Expr("total", target.dtype)

        def keep(number: Expr) -> None:
            self._lines.append(f"store {_type(total.dtype)} {self._value(number)}, ptr %total")

        def reduce() -> None:
            keep(nothing)
            self._nest(axes[len(kept) :], lambda: keep(self._joined(total, value)))
            self._store(target, total)

        self._nest(kept, reduce)

    def _joined(self, before: Expr, value: Expr) -> Expr:
        is_sum = self._loop.combine == "add" and self._loop.reduces and value.dtype.startswith("float")
        return apply("sum" if is_sum else str(self._loop.combine), before, value)

    def _store_all(self) -> None:
        loop = self._loop
        values = [
            self._joined(*pair) if loop.combine else pair[1] for pair in zip(loop.targets, loop.values, strict=True)
        ]
        values = [self._stored_whole(*pair) for pair in zip(loop.targets, values, strict=True)]
        for value in values:
            self._value(value)
        for target, value in zip(loop.targets, values, strict=True):
            self._store(target, value)

    def _stored_whole(self, target: Expr, value: Expr) -> Expr:
        """Add 0 to a selection that is stored in place, so that every number is stored.

        LLVM would store only the numbers that change, through a mask, which is five times slower on some CPUs.
        """
        in_place = any(load.place == target.place for load in self._loop.loads)
        return value + 0 if in_place and value.op in ("select", "max", "min") and value.dtype == "float32" else value

    def _nest(self, axes: Sequence[int], body: Callable[[], None]) -> None:
        if not axes:
            self._names = {}
            body()
            self._names = {}
            return
        name = f"turn{len(self._lines)}"
        self._counters[axes[0]] = f"%{name}.i"
        self._lines += [f"br label %{name}", f"{name}:"]
        self._lines.append(f"%{name}.i = phi i64 [0, %{self._block}], [%{name}.next, %{name}.end]")
        self._block = name
        self._nest(axes[1:], body)
        self._lines += [f"br label %{name}.end", f"{name}.end:", f"%{name}.next = add nuw nsw i64 %{name}.i, 1"]
        self._lines.append(f"%{name}.over = icmp eq i64 %{name}.next, {self._loop.shape[axes[0]]}")
        self._lines += [f"br i1 %{name}.over, label %{name}.after, label %{name}", f"{name}.after:"]
        self._block = f"{name}.after"

    def _emit(self, instruction: str) -> str:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def _index(self, offset: int, strides: Sequence[int]) -> str:
        index = str(offset)
        for axis, stride in enumerate(strides):
            if stride:
                term = self._emit(f"mul nsw i64 {self._counters[axis]}, {stride}")
                index = self._emit(f"add nsw i64 {term}, {index}")
        return index

    def _pointer(self, load: Expr) -> str:
        buffer, offset, strides = load.place
        index = self._index(offset - self._starts[buffer] // SIZES[load.dtype], strides)
        for further in load.args:
            index = self._emit(f"add nsw i64 {self._value(further)}, {index}")
        argument = list(self._starts).index(buffer)
        return self._emit(f"getelementptr inbounds {_stored_type(load.dtype)}, ptr %p{argument}, i64 {index}")

    def _store(self, target: Expr, value: Expr) -> None:
        name = self._value(value)
        if target.dtype == "bool":
            name = self._emit(f"zext i1 {name} to i8")
        pointer = self._pointer(target)
        self._lines.append(f"store {_stored_type(target.dtype)} {name}, ptr {pointer}")

    def _value(self, node: Expr) -> str:
        if node not in self._names:
            self._names[node] = self._emit_node(node)
        return self._names[node]

    def _emit_node(self, node: Expr) -> str:
        op = node.op
        kind = _type(node.dtype)
        if (
            op == "constant"
            and node in self._recorded
            and node.dtype.startswith("float")
            and node.value not in (0, 1, -1)
        ):
            pointer = self._emit(f"getelementptr double, ptr %p{len(self._starts)}, i64 {len(self.coefficients)}")
            self.coefficients.append(node.value)
            loaded = self._emit(f"load double, ptr {pointer}")
            return loaded if node.dtype == "float64" else self._emit(f"fptrunc double {loaded} to float")
        if op == "constant":
            return _literal(node.value, node.dtype)
        if op == "counter":
            return self._index(node.place.offset, node.place.strides)
        if op == "total":
            return self._emit(f"load {kind}, ptr %total")
        if op == "load":
            loaded = self._emit(f"load {_stored_type(node.dtype)}, ptr {self._pointer(node)}")
            return self._emit(f"icmp ne i8 {loaded}, 0") if node.dtype == "bool" else loaded
        if (simpler := _decomposed(node)) is not None:
            return self._value(simpler)
        names = [self._value(argument) for argument in node.args]
        given = node.args[-1].dtype
        typed = ", ".join(f"{_type(one.dtype)} {name}" for one, name in zip(node.args, names, strict=True))
        pair = f"{_type(given)} {', '.join(names)}"
        is_float = given.startswith("float")
        if op == "select":
            return self._emit(f"select {typed}")
        if op in ("cast", "bits"):
            return self._emit(f"{'bitcast' if op == 'bits' else _conversion(given, node.dtype)} {typed} to {kind}")
        if op in ("lt", "le", "eq"):
            sign = "" if op == "eq" else "u" if given in ("bool", "uint8") else "s"
            return self._emit(f"fcmp o{op} {pair}" if is_float else f"icmp {sign}{op} {pair}")
        if not is_float:
            return self._emit(f"{OF_BOOLS.get(op, op) if given == 'bool' else op} {pair}")
        if op in ("add", "sub", "mul", "div", "sum"):
            # Each is rounded as torch rounds it. A product that was fused with a sum would not cancel its stored self.
            return self._emit(f"fadd reassoc nsz {pair}" if op == "sum" else f"f{op} {pair}")
        bits = 8 * SIZES[given]
        function = f"@llvm.{INTRINSICS[op]}.f{bits}" if op in INTRINSICS else f"@{op}{'f' * (bits == 32)}"
        self.declarations.add(f"declare {kind} {function}({', '.join([kind] * len(names))}) nounwind memory(none)")
        return self._emit(f"call {kind} {function}({typed})")


class TransposeFunction(Function):
    """The function that transposes a matrix one square tile at a time. LLVM would move each number by itself."""

    @staticmethod
    def suits(loop: Loop) -> bool:
        target = loop.targets[0]
        value = loop.values[0]
        is_copy = value.op == "load" and value.dtype == "float32" and not (value.args or target.args or loop.combine)
        if not is_copy or len(loop.targets) > 1 or len(loop.shape) != 2 or any(size % TILE for size in loop.shape):
            return False
        return (1, 1) in zip(target.place.strides, value.place.strides[::-1], strict=True)

    def _write(self) -> None:
        (target,) = self._loop.targets
        (source,) = self._loop.values
        self._loop = Loop(tuple(size // TILE for size in self._loop.shape), [target], [source])
        vector = f"<{TILE} x float>"

        along = target.place.strides.index(1)  # the axis of the target's rows, and so the source's columns

        def pointers(load: Expr, down: int) -> list[str]:
            offset = load.place.offset
            strides = load.place.strides
            rows = (load.moved(offset + row * strides[down], [TILE * one for one in strides]) for row in range(TILE))
            return [self._pointer(row) for row in rows]

        def turn() -> None:
            rows = [self._emit(f"load {vector}, ptr {pointer}, align 4") for pointer in pointers(source, along)]
            for bit in (4, 2, 1):  # Each pass swaps that bit of a number's row with the same bit of its lane.
                rows = [self._emit(_shuffle(rows, row, bit)) for row in range(TILE)]
            for row, pointer in zip(rows, pointers(target, 1 - along), strict=True):
                self._lines.append(f"store {vector} {row}, ptr {pointer}, align 4")

        self._nest([1 - along, along], turn)


def _shuffle(rows: Sequence[str], row: int, bit: int) -> str:
    lanes = ", ".join(f"i32 {(lane & ~bit | row & bit) + TILE * bool(lane & bit)}" for lane in range(TILE))
    pair = ", ".join(f"<{TILE} x float> {rows[one]}" for one in (row & ~bit, row | bit))
    return f"shufflevector {pair}, <{TILE} x i32> <{lanes}>"


def function_of(loop: Loop) -> Function:
    return (TransposeFunction if TransposeFunction.suits(loop) else Function)(loop)


def _decomposed(node: Expr) -> Expr | None:
    """Rewrite a node in more basic operations, or return None if it is basic already."""
    first = node.args[0]
    last = node.args[-1]
    if node.op in FUNCTIONS and node.dtype == "float32":
        return FUNCTIONS[node.op](first)
    if node.op == "cast" and "bfloat16" in (first.dtype, node.dtype):
        return to_bfloat16(first.to("float32")) if node.dtype == "bfloat16" else from_bfloat16(first).to(node.dtype)
    if node.op == "cast" and node.dtype == "bool":
        return ~apply("eq", first, 0)
    if node.op == "abs" and not node.dtype.startswith("float"):
        return where(first < 0, -first, first)
    if node.op not in ("max", "min"):
        return None
    yields = first < last if node.op == "max" else last < first
    if last.op == "constant" and not math.isnan(last.value):
        return where(yields, last, first)
    return where(yields | ~apply("eq", last, last), last, first)  # A NaN on either side is kept.


def _conversion(source: str, target: str) -> str:
    sign = "u" if "uint8" in (source, target) or source == "bool" else "s"
    grows = source == "bool" or SIZES[target] > SIZES[source]
    if source.startswith("float"):
        return ("fpext" if grows else "fptrunc") if target.startswith("float") else f"fpto{sign}i"
    if target.startswith("float"):
        return f"{sign}itofp"
    if grows:
        return "zext" if source in ("bool", "uint8") else "sext"
    return "trunc" if SIZES[target] < SIZES[source] else "bitcast"
