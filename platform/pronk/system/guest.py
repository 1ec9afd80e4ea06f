"""Leave the global state of a user's process as pronk found it."""

import os
import random
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pronk.system.process import set_variable


@contextmanager
def random_states_kept() -> Iterator[None]:
    """Restore the random states of `random`, of NumPy and, if it is loaded, of torch, after the block."""
    import numpy as np

    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            started = torch.cuda.is_initialized()
            stack.enter_context(torch.random.fork_rng(range(torch.cuda.device_count() if started else 0)))
        yield


class _GlobalStateGuard:
    """Puts back the global state that pronk, Ray, MLflow or an env has changed.

    Calls on several threads may overlap, so the first to come takes note and the last to go restores.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._inside += 1
            if self._inside > 1:
                return
            undo = self._undo
            undo.callback(_restore_variables, dict(os.environ))
            undo.callback(_restore_path, list(sys.path))
            undo.callback(setattr, sys, "excepthook", sys.excepthook)
            undo.enter_context(random_states_kept())
            if torch := sys.modules.get("torch"):
                undo.callback(torch.set_num_threads, torch.get_num_threads())
            undo.callback(_restore_handlers, {number: signal.getsignal(number) for number in signal.valid_signals()})

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._undo.close()


global_state_kept = _GlobalStateGuard()


def _restore_variables(before: dict[str, str]) -> None:
    for name in {*os.environ, *before}:
        if os.environ.get(name) != before.get(name):
            set_variable(name, before.get(name))


def _restore_path(before: list[str]) -> None:
    sys.path[:] = before


def _restore_handlers(before: dict[Any, Any]) -> None:
    if threading.current_thread() is threading.main_thread():
        for number, handler in before.items():
            if handler is not None and signal.getsignal(number) != handler:
                signal.signal(number, handler)
