"""Play recorded steps, one after another, with no Python between them.

A step is a graph of tasks, and each thread has a lane of them. Before it runs a task, a thread runs whatever that needs
and nobody has begun. So a helper that comes late, or never, costs nothing.

Everything is passed by its address. `compiler/play/tape.py` lays the tables out, in 64-bit words.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from pronk.internals.numba import cgutils
from pronk.kernels.jit import callable_kernel, inlined, kernel, part
from pronk.kernels.matrix import product
from pronk.system.platforms import YIELD_CORE

WORD = 8  # bytes
# These are the words of a tape. LANES has an address for each thread, of a list of tasks that ends in 0. One more
# list has a task that needs all the others.
THREADS, LANES, INPUTS, COLUMNS, FEED, FEED_BYTES, RESULTS, RESULT_BYTES = range(8)
# These are the words of a task, which has a cache line to itself. LINES and NEEDS are lists that end in 0.
CLAIMED, DONE, LINES, NEEDS = range(4)
OVER = -1  # The leader posts this when there are no more steps.
PATIENCE = 2000  # After this many looks, a waiting thread offers its core to others.

_I64 = ir.IntType(64)


def _at(builder: ir.IRBuilder, address: ir.Value, index: ir.Value) -> ir.Value:
    return builder.gep(builder.inttoptr(address, _I64.as_pointer()), [index])


@intrinsic
def word_at(_: Any, address: Any, index: Any) -> Any:
    def write(context: Any, builder: ir.IRBuilder, signature: Any, words: Any) -> ir.Value:
        return builder.load_atomic(_at(builder, *words), "acquire", WORD)

    return numba.int64(numba.int64, numba.int64), write


@intrinsic
def _set(_: Any, address: Any, index: Any, value: Any) -> Any:
    def write(context: Any, builder: ir.IRBuilder, signature: Any, words: Any) -> None:
        builder.store_atomic(words[2], _at(builder, *words[:2]), "release", WORD)

    return numba.void(numba.int64, numba.int64, numba.int64), write


@intrinsic
def _compare_and_swap(_: Any, address: Any, expected: Any, value: Any) -> Any:
    """Set a word atomically if it is as expected, and return whether it was."""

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
def copy_bytes(_: Any, target: Any, source: Any, size: Any) -> Any:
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
    """Compute the matrix product whose arguments are at that address. A task calls this as it does a compiled loop."""
    product(
        (word_at(words, 0), word_at(words, 1), word_at(words, 2)),
        (word_at(words, 3), word_at(words, 4)),
        (word_at(words, 5), word_at(words, 6), word_at(words, 7)),
        (word_at(words, 8), word_at(words, 9)),
        (word_at(words, 10), word_at(words, 11)),
        word_at(words, 12),
    )


@inlined
def _first_unclaimed(task: int, stamp: int) -> tuple[int, bool]:
    """Return the first of a task's needs that is unclaimed, or else 0, and whether they are all done."""
    needs = word_at(task, NEEDS)
    ready = True
    while word_at(needs, 0) != 0:
        needed = word_at(needs, 0)
        if word_at(needed, DONE) < stamp:
            if word_at(needed, CLAIMED) < stamp:
                return needed, False
            ready = False
        needs += WORD
    return 0, ready


@inlined
def run_lines(line: int) -> None:
    """Call each function of a list that ends in 0, with the argument that follows it."""
    while word_at(line, 0) != 0:
        _call(word_at(line, 0), word_at(line, 1))
        line += 2 * WORD


@callable_kernel
def repeat(words: int) -> None:
    """Run a list of lines some number of times. The words are that number and the list's address."""
    for _ in range(word_at(words, 0)):
        run_lines(word_at(words, 1))


@inlined
def _run(task: int, stamp: int) -> None:
    run_lines(word_at(task, LINES))
    _set(task, DONE, stamp)


@part
def _run_lane(lane: int, stamp: int) -> None:
    """Run a lane's tasks, and any of their needs that nobody has claimed.

    `stamp` grows from step to step, so a thread that is still in an earlier step finds all its tasks claimed.
    """
    looks = 0
    task = word_at(lane, 0)
    while task != 0:
        claimed = word_at(task, CLAIMED)
        if claimed >= stamp:
            lane += WORD * (task == word_at(lane, 0))
            task = word_at(lane, 0)
            continue
        needed, ready = _first_unclaimed(task, stamp)
        if needed:
            task = needed
        elif not ready:
            looks = _pause(looks)
        elif _compare_and_swap(task, claimed, stamp):
            _run(task, stamp)


@inlined
def _pick(target: int, source: int, chosen: int, count: int, size: int) -> None:
    for column in range(count):
        copy_bytes(target + column * size, source + word_at(chosen, column) * size, size)


@part
def _gather(tape: int, tensors: np.ndarray, chosen: int) -> None:
    """Copy the `chosen` columns of each tensor, or all of them, to the tape's inputs."""
    count = word_at(tape, COLUMNS)
    for index in range(len(tensors)):
        source, length, row_stride, size = tensors[index]
        target = word_at(word_at(tape, INPUTS), index)
        for _ in range(length if target else 0):
            if not chosen:
                copy_bytes(target, source, count * size)
            elif size == 1:  # A size that is a constant here compiles to one move.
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
    """Play the steps, each a tape, its columns, its feed and a place for its results. Member 0 leads the others."""
    posted = np.int64(board.ctypes.data)
    if member:
        seen = 0
        looks = 0
        while seen != OVER:
            now = word_at(posted, 0)
            if now == seen:
                looks = _pause(looks)
                continue
            seen = now
            if now != OVER and member < word_at(steps[now - 1, 0], THREADS):
                _run_lane(word_at(word_at(steps[now - 1, 0], LANES), member), first_stamp + now)
        return
    for index in range(len(steps)):
        tape, chosen, feed, results = steps[index]
        stamp = first_stamp + index + 1
        _gather(tape, tensors, chosen)
        copy_bytes(word_at(tape, FEED), feed, word_at(tape, FEED_BYTES))
        _set(posted, 0, index + 1)
        _run_lane(word_at(word_at(tape, LANES), 0), stamp)
        _run_lane(word_at(word_at(tape, LANES), word_at(tape, THREADS)), stamp)
        copy_bytes(results, word_at(tape, RESULTS), word_at(tape, RESULT_BYTES))
    _set(posted, 0, OVER)
