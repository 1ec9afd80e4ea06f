"""How kernels are compiled and cached.

No kernel allocates, so none counts references, and threads that share arrays do not contend for them. The compiler
may fuse a product with a sum, but may not assume that numbers are finite: a NaN must reach the loss.
"""

import hashlib
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event

from pronk.internals import numba as internals
from pronk.kernels.cache import Entries
from pronk.system.process import QUIET_VARIABLE
from pronk.system.streams import ForgivingStream

T = TypeVar("T", bound=Callable[..., Any])

# This cast keeps Numba from compiling a function for one int's literal value.
Int: Callable[[Any], int] = np.int64  # type: ignore[assignment]

OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False, "no_cfunc_wrapper": True}
# Numba's cache notices a change to a kernel's own file, but not to the files that it calls into.
SOURCES = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))).hexdigest()[:12]


def kernel(function: T) -> T:
    """Compile a function that Python calls.

    It releases the GIL, and is cached beside its source or else in the user's cache folder.
    """
    function.__qualname__ += f"_{SOURCES}"
    compiled = numba.njit(nogil=True, **OPTIONS)(function)
    with suppress(RuntimeError):  # Neither folder can be written.
        internals.cache_in(compiled, Entries)
    return compiled


def callable_kernel(function: T) -> T:
    """Compile a kernel of one integer, which machine code can call at the address that `address_of` gives."""
    internals.allow_c_calls(compiled := kernel(function))
    return compiled


def address_of(function: Any) -> int:
    function.compile((numba.int64,))
    return internals.c_address(function)


def compiled_form(function: Any, *example: Any) -> Callable[..., Any]:
    """Return a kernel's form for arguments of the example's types. It is quicker, since it does not check them."""
    return function.compile(tuple(map(numba.typeof, example)))


def part(function: T) -> T:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **OPTIONS)(function)


def inlined(function: T) -> T:
    """Compile a function that is inlined into kernels, since they call it for each row or each number."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **OPTIONS)(function)


class _Announcer(event.Listener):
    """A listener that says once that kernels are being compiled."""

    said = False

    def on_start(self, started: event.Event) -> None:
        dispatcher = started.data["dispatcher"]
        if self.said or QUIET_VARIABLE in os.environ or not dispatcher.py_func.__module__.startswith(__package__):
            return
        self.said = True
        print(
            "Compiling pronk's kernels for this CPU. It is done once, in under a minute.",
            file=ForgivingStream(sys.stderr),
        )
        if dispatcher.stats.cache_path is None:
            logging.getLogger("pronk").warning(
                "No cache folder can be written, so every run will compile. Set NUMBA_CACHE_DIR to one that can."
            )

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Announcer())
