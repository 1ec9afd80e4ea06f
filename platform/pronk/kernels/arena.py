"""Step the copies of a compiled env, and free the memory that they no longer use.

Each copy has an arena: a row of words, of which the first two are the addresses of its free memory and of its end.
Blocks follow, beginning with the root. The word before a block has its size, the stride with which its layout
repeats, and how many words of each stride are pointers.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from pronk.kernels.jit import kernel, part

WORD = 8  # bytes
TOP, END, ROOT = range(3)
FULL = -1  # the status of a step for which its arena is too small


@intrinsic
def _call(_: Any, function: Any, argument: Any) -> Any:
    def write(context: Any, builder: ir.IRBuilder, signature: Any, words: Any) -> ir.Value:
        word = ir.IntType(64)
        return builder.call(builder.inttoptr(words[0], ir.FunctionType(word, [word]).as_pointer()), [words[1]])

    return numba.int64(numba.int64, numba.int64), write


@part
def _evacuate(words: np.ndarray, header: int, spare: np.ndarray, top: int) -> int:
    """Copy a block, leave its new place in its old header, and return the new top."""
    size = 1 + (words[header] & 0xFFFFFFFF)
    for at in range(size):
        spare[np.uint64(top + at)] = words[np.uint64(header + at)]
    words[header] = -1 - top
    return top + size


@kernel
def collect(words: np.ndarray, base: Any, spare: np.ndarray, arena: np.ndarray) -> int:
    """Fill an arena with the blocks that the root reaches, by Cheney's method, and return how many words they take.

    The pointers in `words` count from the address `base`. It may be the arena itself.
    """
    used = (words[TOP] - base) // WORD
    new_base = np.int64(arena.ctypes.data)
    old_top = (arena[TOP] - new_base) // WORD if arena[TOP] else 0
    top = _evacuate(words, ROOT, spare, ROOT)
    scan = ROOT
    while scan < top:
        header = spare[scan]
        end = scan + 1 + (header & 0xFFFFFFFF)
        pointers = header >> 48
        start = scan + 1
        while pointers and start < end:
            for at in range(start, start + pointers):
                block = (spare[at] - base) >> 3
                if ROOT < block < used:
                    if words[block - 1] >= 0:
                        top = _evacuate(words, block - 1, spare, top)
                    spare[at] = new_base - WORD * words[block - 1]
            start += (header >> 32) & 0xFFFF
        scan = end
    for at in range(np.uint64(ROOT), np.uint64(top)):
        arena[at] = spare[at]
    for at in range(np.uint64(top), np.uint64(max(top, old_top))):
        arena[at] = 0
    arena[TOP] = new_base + WORD * top
    arena[END] = new_base + WORD * len(arena)
    return top


@kernel
def advance(function: int, arenas: np.ndarray, spare: np.ndarray, first: int, last: int) -> tuple[int, int]:
    """Step some copies in order. Return the first that fails and its status, or `last` and 0."""
    size = arenas.shape[1]
    for index in range(first, last):
        base = np.int64(arenas.ctypes.data) + WORD * size * index
        is_half_full = 2 * (arenas[np.uint64(index), TOP] - base) > WORD * size
        if is_half_full and 4 * collect(arenas[index], base, spare, arenas[index]) > size:
            return index, FULL
        status = _call(function, base)
        if status != 0:
            return index, status
    return last, 0
