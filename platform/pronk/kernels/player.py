"""Play recorded steps, one after another, with no Python between them.

A step is a graph of tasks, and each thread has a lane of them. Before it runs a task, a thread runs whatever that needs
and nobody has begun. So a helper that comes late, or never, costs nothing.

Everything is passed by its address. `backends/compiled/tape.py` lays the tables out, in 64-bit words.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from pronk.internals.numba import cgutils
from pronk.kernels.jit import callable_kernel, inlined, kernel, part
from pronk.kernels.matrix import product
from pronk.system import YIELD_CORE

WORD = 8  # bytes
# A tape. LANES has an address for each thread, of a list of tasks that ends in 0. One more list has a task that needs
# all the others.
THREADS, LANES, INPUTS, COLUMNS, FEED, FEED_BYTES, RESULTS, RESULT_BYTES = range(8)
# A task, which has a cache line to itself. LINES and NEEDS are lists that end in 0.
CLAIMED, DONE, LINES, NEEDS = range(4)
OVER = -1  # posted when there are no more steps
PATIENCE = 2000  # looks, after which a waiting thread offers its core to others

_I64 = ir.IntType(64)


def _at(builder: ir.IRBuilder, address: ir.Value, index: ir.Value) -> ir.Value:
    return builder.gep(builder.inttoptr(address, _I64.as_pointer()), [index])


@intrinsic
def _word(_: Any, address: Any, index: Any) -> Any:
    def write(context: Any, builder: ir.IRBuilder, signature: Any, words: Any) -> ir.Value:
        return builder.load_atomic(_at(builder, *words), "acquire", WORD)

    return numba.int64(numba.int64, numba.int64), write


@intrinsic
def _set(_: Any, address: Any, index: Any, value: Any) -> Any:
    def write(context: Any, builder: ir.IRBuilder, signature: Any, words: Any) -> None:
        builder.store_atomic(words[2], _at(builder, *words[:2]), "release", WORD)

    return numba.void(numba.int64, numba.int64, numba.int64), write


@intrinsic
def _exchange(_: Any, address: Any, expected: Any, value: Any) -> Any:
    """Whether the word was as expected, and so now has the value."""

    def write(context: Any, builder: ir.IRBuilder, signature: Any, words: Any) -> ir.Value:
        pointer = _at(builder, words[0], _I64(0))
        return builder.extract_value(builder.cmpxchg(pointer, words[1], words[2], "acq_rel", "acquire"), 1)

    return numba.boolean(numba.int64, numba.int64, numba.int64), write


@intrinsic
def _call(_: Any, function: Any, argument: Any) -> Any:
    def write(context: Any, builder: ir.IRBuilder, signature: Any, words: Any) -> None:
        builder.call(builder.inttoptr(words[0], ir.FunctionType(ir.VoidType(), [_I64]).as_pointer()), [words[1]])

    return numba.void(numba.int64, numba.int64), write


@intrinsic
def _copy(_: Any, target: Any, source: Any, size: Any) -> Any:
    def write(context: Any, builder: ir.IRBuilder, signature: Any, words: Any) -> None:
        cgutils.raw_memcpy(builder, *(builder.inttoptr(one, cgutils.voidptr_t) for one in words[:2]), words[2], 1)

    return numba.void(numba.int64, numba.int64, numba.int64), write


@intrinsic
def _yield_core(_: Any) -> Any:
    def write(context: Any, builder: ir.IRBuilder, *_: Any) -> None:
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, YIELD_CORE), [])

    return numba.void(), write


@inlined
def _pause(looks: int) -> int:
    if looks < PATIENCE:
        return looks + 1
    _yield_core()
    return 0


@callable_kernel
def multiply(words: int) -> None:
    """A line of a task, like a compiled loop."""
    product(
        (_word(words, 0), _word(words, 1), _word(words, 2)),
        (_word(words, 3), _word(words, 4)),
        (_word(words, 5), _word(words, 6), _word(words, 7)),
        (_word(words, 8), _word(words, 9)),
        (_word(words, 10), _word(words, 11)),
        _word(words, 12),
    )


@inlined
def _first_unclaimed(task: int, stamp: int) -> tuple[int, bool]:
    """Of the task's needs, or else 0; and whether they are all done."""
    needs = _word(task, NEEDS)
    ready = True
    while _word(needs, 0) != 0:
        needed = _word(needs, 0)
        if _word(needed, DONE) < stamp:
            if _word(needed, CLAIMED) < stamp:
                return needed, False
            ready = False
        needs += WORD
    return 0, ready


@inlined
def _run(task: int, stamp: int) -> None:
    line = _word(task, LINES)
    while _word(line, 0) != 0:
        _call(_word(line, 0), _word(line, 1))
        line += 2 * WORD
    _set(task, DONE, stamp)


@part
def _follow(lane: int, stamp: int) -> None:
    """`stamp` grows from step to step. A thread that is still in an earlier step finds all its tasks claimed."""
    looks = 0
    task = _word(lane, 0)
    while task != 0:
        claimed = _word(task, CLAIMED)
        if claimed >= stamp:
            lane += WORD * (task == _word(lane, 0))
            task = _word(lane, 0)
            continue
        needed, ready = _first_unclaimed(task, stamp)
        if needed:
            task = needed
        elif not ready:
            looks = _pause(looks)
        elif _exchange(task, claimed, stamp):
            _run(task, stamp)


@inlined
def _pick(target: int, source: int, chosen: int, count: int, size: int) -> None:
    for column in range(count):
        _copy(target + column * size, source + _word(chosen, column) * size, size)


@part
def _gather(tape: int, tensors: np.ndarray, chosen: int) -> None:
    """Copy the `chosen` columns of each tensor, or all of them, to the tape's inputs."""
    count = _word(tape, COLUMNS)
    for index in range(len(tensors)):
        source, length, row_stride, size = tensors[index]
        target = _word(_word(tape, INPUTS), index)
        for _ in range(length if target else 0):
            if not chosen:
                _copy(target, source, count * size)
            elif size == 1:  # each size that is known here becomes one move
                _pick(target, source, chosen, count, 1)
            elif size == 4:
                _pick(target, source, chosen, count, 4)
            elif size == 8:
                _pick(target, source, chosen, count, 8)
            else:
                _pick(target, source, chosen, count, size)
            source += row_stride
            target += count * size


@kernel
def play(steps: np.ndarray, tensors: np.ndarray, first_stamp: int, board: np.ndarray, member: int) -> None:
    """Each of `steps` has a tape, its columns, its feed and a place for its results. Member 0 leads the others."""
    posted = np.int64(board.ctypes.data)
    if member:
        seen = 0
        looks = 0
        while seen != OVER:
            now = _word(posted, 0)
            if now == seen:
                looks = _pause(looks)
                continue
            seen = now
            if now != OVER and member < _word(steps[now - 1, 0], THREADS):
                _follow(_word(_word(steps[now - 1, 0], LANES), member), first_stamp + now)
        return
    for index in range(len(steps)):
        tape, chosen, feed, results = steps[index]
        stamp = first_stamp + index + 1
        _gather(tape, tensors, chosen)
        _copy(_word(tape, FEED), feed, _word(tape, FEED_BYTES))
        _set(posted, 0, index + 1)
        _follow(_word(_word(tape, LANES), 0), stamp)
        _follow(_word(_word(tape, LANES), _word(tape, THREADS)), stamp)
        _copy(results, _word(tape, RESULTS), _word(tape, RESULT_BYTES))
    _set(posted, 0, OVER)
