"""The matrix product, for operands that are small enough to stay in the cache.

A tile of the result stays in vector registers, and each of its sums is taken in order, whatever the shapes and the
threads. BLAS promises no such order, cannot start from a bias, and was a quarter slower on layers of 256 units.
Numba cannot express such a tile, so it is written in LLVM's portable vector types.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from pronk.internals.numba import cgutils, cpu_features
from pronk.kernels.jit import part

_AVX512 = "+avx512f" in cpu_features()
LANES, WIDE_ROWS, WIDE_VECTORS = (16, 4, 4) if _AVX512 else (8, 6, 2)  # what the registers hold
NARROW_ROWS = 8
DEPTH = 128  # terms of each sum at a time, so that the right operand's panel stays in the cache
BLOCK = 144  # rows at a time, so that they stay in the cache while the right operand's panels go by
BYTES = 4
ENTRY_BYTES = 8  # the size of an entry in a table of offsets

_WORD = ir.IntType(64)
_LANE = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Vectors:
    """A writer of vector instructions. With a `width`, loads and stores touch only that many lanes."""

    def __init__(self, builder: ir.IRBuilder, width: ir.Value | None) -> None:
        self._builder = builder
        self._mask = None
        if width is not None:
            lanes = ir.Constant(ir.VectorType(_LANE, LANES), list(range(LANES)))
            self._mask = builder.icmp_signed("<", lanes, self._spread(builder.trunc(width, _LANE)))

    def _spread(self, number: ir.Value) -> ir.Value:
        empty = ir.Constant(ir.VectorType(number.type, LANES), None)
        first = self._builder.insert_element(empty, number, _LANE(0))
        return self._builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_LANE, LANES), None))

    def _call(self, name: str, returns: ir.Type, *arguments: ir.Value) -> ir.Value:
        kind = ir.FunctionType(returns, [argument.type for argument in arguments])
        return self._builder.call(cgutils.get_or_insert_function(self._builder.module, kind, name), arguments)

    def at(self, address: ir.Value, *terms: tuple[ir.Value, ir.Value]) -> ir.Value:
        """Return a pointer that is the sum of `index * stride` floats past an address."""
        pointer = self._builder.inttoptr(address, ir.FloatType().as_pointer())
        for index, stride in terms:
            pointer = self._builder.gep(pointer, [self._builder.mul(index, stride)])
        return pointer

    def broadcast(self, pointer: ir.Value) -> ir.Value:
        return self._spread(self._builder.load(pointer))

    def load(self, pointer: ir.Value) -> ir.Value:
        pointer = self._builder.bitcast(pointer, _VECTOR.as_pointer())
        if self._mask is None:
            return self._builder.load(pointer, align=BYTES)
        return self._call(f"llvm.masked.load.v{LANES}f32.p0", _VECTOR, pointer, _LANE(BYTES), self._mask, _VECTOR(None))

    def store(self, value: ir.Value, pointer: ir.Value) -> None:
        pointer = self._builder.bitcast(pointer, _VECTOR.as_pointer())
        if self._mask is None:
            self._builder.store(value, pointer, align=BYTES)
        else:
            self._call(f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), value, pointer, _LANE(BYTES), self._mask)

    def multiply_add(self, left: ir.Value, right: ir.Value, total: ir.Value) -> None:
        summed = self._call(f"llvm.fmuladd.v{LANES}f32", _VECTOR, left, right, self._builder.load(total))
        self._builder.store(summed, total)


def _tile(height: int, vectors: int, masked: bool, tabled: bool = False) -> Any:
    """Make the intrinsic that computes a tile of up to `height` rows. Missing rows repeat the last, to no effect."""

    def write(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        words = cgutils.unpack_tuple(builder, arguments[0])
        rows, width, depth, out, stride, left, left_row, left_step, right, right_row, start, start_row = words

        def offset(number: ir.Value, unit: ir.Value) -> tuple[ir.Value, ir.Value]:
            if not tabled:
                return number, unit
            return builder.load(builder.gep(builder.inttoptr(unit, _WORD.as_pointer()), [number])), _WORD(1)

        emit = _Vectors(builder, width if masked else None)
        last = builder.sub(rows, _WORD(1))
        index = [builder.select(builder.icmp_signed("<", _WORD(i), last), _WORD(i), last) for i in range(height)]
        across = [(_WORD(j), _WORD(LANES)) for j in range(vectors)]
        totals = [[cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in across] for _ in index]
        cells = [
            (i, j, total) for i, row in zip(index, totals, strict=True) for j, total in zip(across, row, strict=True)
        ]
        with builder.if_then(builder.icmp_signed("!=", start, _WORD(0))):
            for i, j, total in cells:
                builder.store(emit.load(emit.at(start, (i, start_row), j)), total)
        downs = [offset(i, left_row) for i in index]
        with cgutils.for_range(builder, depth) as loop:
            rights = [emit.load(emit.at(right, (loop.index, right_row), j)) for j in across]
            along = offset(loop.index, left_step)
            for down, row in zip(downs, totals, strict=True):
                factor = emit.broadcast(emit.at(left, down, along))
                for vector, total in zip(rights, row, strict=True):
                    emit.multiply_add(factor, vector, total)
        for i, j, total in cells:
            emit.store(builder.load(total), emit.at(out, (i, stride), j))

    return intrinsic(lambda _, arguments: (numba.void(numba.types.UniTuple(numba.int64, 12)), write))


_wide = _tile(WIDE_ROWS, WIDE_VECTORS, masked=False)
_narrow = _tile(NARROW_ROWS, 1, masked=True)
_half = _tile(NARROW_ROWS, 2, masked=False)
_half_by_tables = _tile(NARROW_ROWS, 2, masked=False, tabled=True)
_wide_by_tables = _tile(WIDE_ROWS, WIDE_VECTORS, masked=False, tabled=True)
_narrow_by_tables = _tile(NARROW_ROWS, 1, masked=True, tabled=True)


@part
def _block(
    shape: tuple[int, int, int],
    out: tuple[int, int],
    left: tuple[int, int, int],
    right: tuple[int, int],
    start: tuple[int, int],
    tabled: int,
) -> None:
    rows, columns, depth = shape
    result, stride = out
    corner, down, along = left
    first, first_stride = start
    for k in range(0, depth, DEPTH):
        j = 0
        while j < columns:
            wide = columns - j >= WIDE_VECTORS * LANES
            half = WIDE_VECTORS > 2 and not wide and columns - j >= 2 * LANES
            for i in range(0, rows, WIDE_ROWS if wide else NARROW_ROWS):
                tile = (
                    rows - i, columns - j, min(DEPTH, depth - k), result + BYTES * (i * stride + j), stride,
                    corner if tabled else corner + BYTES * (i * down + k * along),
                    down + ENTRY_BYTES * i * tabled, along + ENTRY_BYTES * k * tabled,
                    right[0] + BYTES * (k * right[1] + j), right[1],
                    first + BYTES * (i * first_stride + j) if first else 0, first_stride,
                )  # fmt: skip
                if tabled and wide:
                    _wide_by_tables(tile)
                elif tabled and half:
                    _half_by_tables(tile)
                elif tabled:
                    _narrow_by_tables(tile)
                elif wide:
                    _wide(tile)
                elif half:
                    _half(tile)
                else:
                    _narrow(tile)
            j += LANES * (WIDE_VECTORS if wide else 1 + half)
        first = result
        first_stride = stride


@part
def product(
    shape: tuple[int, int, int],
    out: tuple[int, int],
    left: tuple[int, int, int],
    right: tuple[int, int],
    start: tuple[int, int],
    tabled: int,
) -> None:
    """Compute `out = start + left @ right`, by the addresses of float32 arrays. `shape` is rows, columns and depth.

    Each operand is an address and its stride between rows, in floats. A `start` of 0 is zeros. `left` also has its
    stride along a row. If it is `tabled`, its two strides are instead the addresses of a table of offsets each.
    """
    corner, down, along = left
    for i in range(0, shape[0], BLOCK):
        own = (corner, down + ENTRY_BYTES * i, along) if tabled else (corner + BYTES * i * down, down, along)
        first = (start[0] + BYTES * i * start[1] if start[0] else 0, start[1])
        part_shape = (min(BLOCK, shape[0] - i), shape[1], shape[2])
        _block(part_shape, (out[0] + BYTES * i * out[1], out[1]), own, right, first, tabled)
