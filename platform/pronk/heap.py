"""Tune Python's garbage collector and glibc's allocator, whose defaults cost a run time."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MB = 1 << 20


def begin_start_up() -> None:
    """Until `end_start_up`, exempt whatever outlives the young collections. Only for a process of pronk's own.

    That is a million objects of torch, Ray and MLflow, which take seconds to scan as they load and again at exit.
    """
    gc.callbacks.append(_exempt)


def end_start_up() -> None:
    if _exempt in gc.callbacks:
        gc.callbacks.remove(_exempt)


def _exempt(phase: str, info: dict[str, int]) -> None:
    if phase == "stop" and info["generation"]:
        gc.freeze()


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """glibc otherwise hands each large tensor back to the system, and faulting it in is a fifth of a CNN's update."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, 512 * MB)
    libc.mallopt(M_TRIM_THRESHOLD, 2047 * MB)
    try:
        yield
    finally:
        # The limits cannot be read. These are where glibc's own tuning settles once it has seen large blocks.
        libc.mallopt(M_MMAP_THRESHOLD, 32 * MB)
        libc.mallopt(M_TRIM_THRESHOLD, 64 * MB)
        libc.malloc_trim(0)
