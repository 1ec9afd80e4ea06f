"""Take the steps of a rollout in one call: a compiled agent acts, a compiled env steps, and both are written down."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from pronk.internals.numba import cgutils
from pronk.kernels.arena import advance
from pronk.kernels.jit import Int, inlined, kernel
from pronk.kernels.player import copy_bytes, run_lines
from pronk.system.platforms import READ_CLOCK

# Bytes are moved at these stages. Step `t` moves from `source + t * source_stride` to `target + t * target_stride`.
BEFORE_ACTING, AFTER_ACTING, AFTER_STEPPING, FAILURE = range(4)
STAGE, TARGET, TARGET_STRIDE, SOURCE, SOURCE_STRIDE, SIZE = range(6)


@intrinsic
def _nanoseconds(_: Any) -> Any:
    def write(context: Any, builder: ir.IRBuilder, *_: Any) -> ir.Value:
        word = ir.IntType(64)
        pair = ir.ArrayType(word, 2)
        time = cgutils.alloca_once_value(builder, pair([0, 0]))
        kind = ir.FunctionType(ir.IntType(32), [time.type, ir.IntType(32)])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, READ_CLOCK), [time, ir.IntType(32)(1)])
        seconds, rest = cgutils.unpack_tuple(builder, builder.load(time), 2)
        return builder.add(builder.mul(seconds, word(10**9)), rest)

    return numba.int64(), write


@inlined
def _move(moves: np.ndarray, stage: int, t: int) -> None:
    for at in range(len(moves)):
        if moves[at, STAGE] == stage:
            target = moves[at, TARGET] + t * moves[at, TARGET_STRIDE]
            copy_bytes(target, moves[at, SOURCE] + t * moves[at, SOURCE_STRIDE], moves[at, SIZE])


@kernel
def roll_out(
    lines: int,
    moves: np.ndarray,
    failures: np.ndarray,
    faults: np.ndarray,
    active: np.ndarray,
    starts: np.ndarray,
    function: int,
    arenas: np.ndarray,
    spare: np.ndarray,
    first: int,
    last: int,
) -> tuple[int, int, int, int]:
    """Return the step that it stopped in, the copy that trapped and its status or else 0, and the envs' nanoseconds.

    It stops before stepping the envs if the agent's step has failed, or has a fault in a row that counts.
    """
    spent = 0
    for t in range(first, last):
        _move(moves, BEFORE_ACTING, t)
        run_lines(lines)
        _move(moves, FAILURE, t)
        is_wrong = False
        for at in range(len(failures)):
            is_wrong |= failures[at]
        for column in range(len(faults)):
            is_wrong |= (faults[column] != 0) & active[t, column]
        if is_wrong:
            return t, 0, 0, spent
        _move(moves, AFTER_ACTING, t)
        began = _nanoseconds()
        index, status = advance(function, arenas, spare, Int(0), len(arenas))
        spent += max(0, _nanoseconds() - began)
        if status:
            return t, index, status, spent
        _move(moves, AFTER_STEPPING, t)
        for column in range(len(faults)):
            starts[t + 1, column] = active[t + 1, column] > active[t, column]
    return last, 0, 0, spent
