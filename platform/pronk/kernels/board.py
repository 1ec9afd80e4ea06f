"""Sharing a kernel's work among threads, in rounds too short for locks.

One thread leads: it posts a round of tasks, does all that it can claim, and waits for the rest. The others claim what
they can. So a helper that comes late or never costs nothing. What a task computes does not depend on who does it.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from pronk.kernels.jit import inlined

MOST_TASKS = 16
LINE = 8  # words in a cache line. Each counter has its own
POSTED, DONE, CLAIMS = 0, LINE, 2 * LINE
OVER = -1  # posted when there are no more rounds
PATIENCE = 2000  # looks, after which a waiting thread offers its core to others


class Crew(NamedTuple):
    board: np.ndarray
    member: int  # 0 leads
    members: int


def make_board() -> np.ndarray:
    """One for each call, so that a helper that is late for one cannot join the next."""
    return np.zeros(CLAIMS + MOST_TASKS * LINE, np.int64)


def _word(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    return builder.gep(context.make_array(signature.args[0])(context, builder, arguments[0]).data, [arguments[1]])


@intrinsic
def _read(_: Any, board: Any, index: Any) -> Any:
    return numba.int64(board, numba.int64), lambda *call: call[1].load_atomic(_word(*call), "acquire", 8)


def _atomic(operation: str) -> Any:
    """`(board, index, value)`, which returns what the word was before."""

    def write(*call: Any) -> ir.Value:
        return call[1].atomic_rmw(operation, _word(*call), call[3][2], "acq_rel")

    return intrinsic(lambda _, board, index, value: (numba.int64(board, numba.int64, numba.int64), write))


_add, _raise_to, _swap = map(_atomic, ("add", "max", "xchg"))


@intrinsic
def _yield_core(_: Any) -> Any:
    def write(context: Any, builder: ir.IRBuilder, *_: Any) -> None:
        builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.IntType(32), []), "sched_yield"), []
        )

    return numba.void(), write


@inlined
def _pause(looks: int) -> int:
    if looks < PATIENCE:
        return looks + 1
    _yield_core()
    return 0


@inlined
def post(board: np.ndarray, kind: int, tasks: int) -> int:
    """Returns the round: one word, which grows from round to round, and has its kind and its number of tasks."""
    posted = ((board[POSTED] >> 16) + 1 << 16) + (kind << 8) + tasks
    _swap(board, DONE, 0)
    _swap(board, POSTED, posted)
    return posted


@inlined
def kind_of(posted: int) -> int:
    return posted >> 8 & 255


@inlined
def tasks_of(posted: int) -> int:
    return posted & 255


@inlined
def claim(board: np.ndarray, posted: int, task: int) -> bool:
    """It fails for a round that has ended, since every task of that one has been claimed."""
    return _read(board, CLAIMS + task * LINE) < posted and _raise_to(board, CLAIMS + task * LINE, posted) < posted


@inlined
def complete(board: np.ndarray) -> None:
    _add(board, DONE, 1)


@inlined
def wait_until_done(board: np.ndarray, posted: int) -> None:
    looks = 0
    while _read(board, DONE) < tasks_of(posted):
        looks = _pause(looks)


@inlined
def next_round(board: np.ndarray, last: int) -> int:
    looks = 0
    while _read(board, POSTED) == last:
        looks = _pause(looks)
    return _read(board, POSTED)
