"""The process behind a `servers.Server`."""

import gc
import multiprocessing.connection
import os
import pickle
import pkgutil
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pronk import heap, system
from pronk.cluster import hosting
from pronk.cluster.connection import Connection
from pronk.cluster.servers import SERVERS, Server

assert sys.platform != "win32"

REAP_SECONDS = 0.2
# A scheduler may send one of these to every process, and the run is still to be saved and closed.
IGNORED = (*system.ENDING, signal.SIGUSR2)


def _fork(host: Callable[[], None]) -> int:
    """Each has a process group, so that what its envs start ends with it."""
    if child := os.fork():
        with suppress(OSError):
            os.setpgid(child, child)
        return child
    try:
        os.setpgid(0, 0)
        for number in IGNORED:
            signal.signal(number, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        host()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _end_groups(children: set[int], only_dead: bool) -> None:
    for child in list(children):
        if not only_dead or os.waitpid(child, os.WNOHANG)[0]:
            children.discard(child)
            system.kill_group(child)


def _end_with_launcher(children: set[int]) -> None:
    os.read(0, 1)
    _end_groups(children, only_dead=False)
    os._exit(0)


def main() -> None:
    for number in IGNORED:
        signal.signal(number, lambda *_: None)
    warnings.filterwarnings("ignore", ".*multi-threaded, use of fork", DeprecationWarning)  # one, that holds no lock
    heap.begin_start_up()
    descriptor, known, forks, modules = pickle.load(sys.stdin.buffer)
    requests = socket.socket(fileno=descriptor)
    SERVERS.update({name: Server(socket.socket(fileno=one)) for name, one in known.items()})
    for one in (descriptor, *known.values()):
        os.set_inheritable(one, False)
    children: set[int] = set()
    threading.Thread(target=_end_with_launcher, args=(children,), daemon=True).start()
    forward = hosting.take_output()
    for name in modules:
        found = pkgutil.resolve_name(name)
        if callable(found):
            found()
    gc.freeze()  # or each fork's collector would copy the pages that it looks at
    heap.end_start_up()

    def host(caller: socket.socket) -> None:
        requests.close()
        hosting.host_in_process(Connection(caller), forward)

    while True:
        if multiprocessing.connection.wait([requests], REAP_SECONDS):
            caller = socket.socket(fileno=socket.recv_fds(requests, 16, 1)[1][0])
            if forks:
                children.add(_fork(partial(host, caller)))
                caller.close()
            else:
                threading.Thread(target=hosting.host_on_thread, args=(Connection(caller), forward), daemon=True).start()
        _end_groups(children, only_dead=True)


if __name__ == "__main__":
    main()
