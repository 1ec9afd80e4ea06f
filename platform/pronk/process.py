"""The process that pronk runs in, which may be a user's: its cores, and its global state."""

import os
import random
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

CORES_VARIABLE = "PRONK_JOB_CORES"  # set for a job that shares its machine with others of a sweep
QUIET_VARIABLE = "PRONK_COMPILE_QUIETLY"  # set in a worker, whose learner says what is being compiled
MOST_ON_A_CORE = 8  # of a job's processes, on the user's own machine


def own_python_path() -> str:
    """Another process must find this pronk even when it runs from a checkout that is not installed."""
    root = Path(__file__).resolve().parents[1]
    paths = [str(root)] * (root.name == "platform") + [os.environ.get("PYTHONPATH", "")]
    return os.pathsep.join(filter(None, paths))


def cores() -> int:
    """The cores that this process may use, within its affinity and any container's quota."""
    import joblib

    return int(os.environ.get(CORES_VARIABLE) or joblib.cpu_count())


@contextmanager
def patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def variables(**values: str) -> Iterator[None]:
    """Environment variables, for the processes that are started meanwhile."""
    with ExitStack() as stack:
        for name, value in values.items():
            stack.callback(_set_variable, name, os.environ.get(name))
            os.environ[name] = value
        yield


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


@contextmanager
def random_states_kept() -> Iterator[None]:
    """Of `random`, of NumPy and, if it is loaded, of torch."""
    import numpy as np

    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            started = torch.cuda.is_initialized()
            stack.enter_context(torch.random.fork_rng(range(torch.cuda.device_count() if started else 0)))
        yield


class _Guest:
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


as_found = _Guest()


def _restore_variables(before: dict[str, str]) -> None:
    for name in {*os.environ, *before}:
        if os.environ.get(name) != before.get(name):
            _set_variable(name, before.get(name))


def _restore_path(before: list[str]) -> None:
    sys.path[:] = before


def _restore_handlers(before: dict[Any, Any]) -> None:
    if threading.current_thread() is threading.main_thread():
        for number, handler in before.items():
            if handler is not None and signal.getsignal(number) != handler:
                signal.signal(number, handler)


class Forgiving:
    """A stream whose reader may go away, as `| head` or a closed terminal does. That stops only the printing."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self.broken = stream is None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def isatty(self) -> bool:
        return not self.broken and self._stream is not None and self._stream.isatty()

    def write(self, text: str) -> int:
        self._try("write", text)
        return len(text)

    def flush(self) -> None:
        self._try("flush")

    def _try(self, method: str, *arguments: str) -> None:
        if not self.broken:
            try:
                getattr(self._stream, method)(*arguments)
            except UnicodeEncodeError:  # such as a pipe on Windows
                self._try(method, arguments[0].encode("ascii", "backslashreplace").decode())
            except OSError:
                self.broken = True


@contextmanager
def forgiving_output() -> Iterator[None]:
    """For a process of pronk's own."""
    streams = {name: Forgiving(getattr(sys, name)) for name in ("stdout", "stderr")}
    with patched(sys, "stdout", streams["stdout"]), patched(sys, "stderr", streams["stderr"]):
        try:
            yield
        finally:
            for descriptor, stream in enumerate(streams.values(), 1):
                stream.flush()
                if stream.broken:  # or Python's own last flush would fail
                    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
