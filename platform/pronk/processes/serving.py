"""The program behind a `servers.Server`. It imports its libraries, and then hosts an object for each caller."""

import gc
import os
import pickle
import pkgutil
import shutil
import signal
import socket
import sys
import threading
import traceback
import warnings
from pathlib import Path

from pronk.internals.multiprocessing import serve_forks
from pronk.processes import hosting
from pronk.processes.connection import Connection
from pronk.system import heap, platforms


def _end(folder: Path) -> None:
    """Remove the server's socket, and kill its forks and itself, with all that they have started."""
    import psutil

    shutil.rmtree(folder, ignore_errors=True)
    for child in psutil.Process().children():
        platforms.kill_group(child.pid)
    platforms.kill_group(os.getpid())


def _end_with_launcher(lifeline: int, folder: Path) -> None:
    os.read(lifeline, 1)
    _end(folder)


def _preload(names: list[str]) -> None:
    """Import each module that is named, and call each function."""
    heap.begin_start_up()
    for name in names:
        found = pkgutil.resolve_name(name)
        if callable(found):
            found()
    gc.freeze()  # Otherwise each fork's collector would copy the pages that it looks at.
    heap.end_start_up()


def _serve_threads(listener: socket.socket) -> None:
    forward = hosting.take_output()
    while True:
        caller = Connection(listener.accept()[0])
        threading.Thread(target=hosting.host_on_thread, args=(caller, forward), daemon=True).start()


def main() -> None:
    for number in platforms.SENT_TO_ALL:  # The run must still be saved and closed after one of these.
        signal.signal(number, lambda *_: None)
    # The only other thread waits for the launcher's end, and holds no lock.
    warnings.filterwarnings("ignore", ".*multi-threaded, use of fork", DeprecationWarning)
    descriptor, forks, modules = pickle.load(sys.stdin.buffer)
    listener = socket.socket(fileno=descriptor)
    listener.set_inheritable(False)
    folder = Path(listener.getsockname()).parent
    lifeline = os.dup(0)
    threading.Thread(target=_end_with_launcher, args=(lifeline, folder), daemon=True).start()
    try:
        _preload(modules)
        if forks:
            serve_forks(listener, lifeline)
        else:
            _serve_threads(listener)
    except Exception:
        traceback.print_exc()
    finally:
        _end(folder)


if __name__ == "__main__":
    main()
