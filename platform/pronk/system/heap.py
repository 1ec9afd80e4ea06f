"""Tune Python's garbage collector and glibc's allocator, whose defaults cost a run time and memory."""

import gc
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pronk.system.platforms import GLIBC

M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
MB = 1 << 20
_claimed = threading.Event()


def claim() -> None:
    """Say that this process is pronk's own. Neither tuning can be undone, so a user's process gets none."""
    _claimed.set()


def is_claimed() -> bool:
    return _claimed.is_set()


def begin_start_up() -> None:
    """Claim the process and, until `end_start_up`, exempt whatever outlives the young collections.

    That is a million objects of torch, Ray and MLflow, which take seconds to scan as they load and again at exit.
    """
    claim()
    gc.callbacks.append(_exempt)


def end_start_up() -> None:
    if _exempt in gc.callbacks:
        gc.callbacks.remove(_exempt)


def _exempt(phase: str, info: dict[str, int]) -> None:
    if phase == "stop" and info["generation"]:
        gc.freeze()


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stop glibc from giving freed large tensors back to the system. Faulting them in is a fifth of a CNN's update."""
    if GLIBC is None or not _claimed.is_set():
        yield
        return
    if not GLIBC.mallopt(M_MMAP_THRESHOLD, 512 * MB):
        GLIBC.mallopt(M_MMAP_THRESHOLD, 32 * MB)  # the most that glibc before 2.35 takes
    GLIBC.mallopt(M_TRIM_THRESHOLD, 2047 * MB)
    try:
        yield
    finally:
        # The limits cannot be read. These are where glibc's own tuning settles once it has seen large blocks.
        GLIBC.mallopt(M_MMAP_THRESHOLD, 32 * MB)
        GLIBC.mallopt(M_TRIM_THRESHOLD, 64 * MB)
        trim()


def trim() -> None:
    """Give the heap's free pages back to the system."""
    if GLIBC:
        GLIBC.malloc_trim(0)


class Trimmer:
    """Trims the heap, when called and at most once in `seconds`.

    glibc leaves slivers beside torch's aligned blocks. Small, lasting objects settle in them, and the holes between
    are too short for the next such block. Untrimmed, a worker with a CNN grows by megabytes a second.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._due = time.monotonic() + seconds

    def __call__(self) -> None:
        if time.monotonic() >= self._due:
            trim()
            self._due = time.monotonic() + self._seconds
