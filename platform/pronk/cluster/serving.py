"""The process behind a `children.Server`, and what it does for each object."""

import gc
import logging
import multiprocessing.connection
import os
import pickle
import pkgutil
import queue
import random
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cloudpickle

from pronk import heap
from pronk.cluster.children import SERVERS, Server
from pronk.errors import user_frames
from pronk.process import forgiving_output
from pronk.redaction import remember_all

REAP_SECONDS = 0.2
ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Link:
    """To the process that has asked for an object."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._messages = multiprocessing.connection.Connection(descriptor)
        self._lock = threading.RLock()

    def send(self, message: Any) -> None:
        with self._lock, suppress(OSError):
            self._messages.send(message)

    def receive(self) -> Any:
        """None once it has hung up."""
        with suppress(OSError, EOFError):
            return self._messages.recv()
        return None

    def answer(self, hosted: Any, number: int, method: str, args: bytes) -> None:
        """The arguments are unpickled only now, since that may import the user's code."""
        try:
            reply = cloudpickle.dumps((getattr(hosted, method)(*pickle.loads(args)), None))
        except Exception as error:  # the caller raises it
            reply = _pickled(error)
        sys.stdout.flush()
        self.send((number, reply))

    def close(self) -> None:
        with self._lock:
            self._messages.close()


def _pickled(error: Exception) -> bytes:
    """Not every error can be made again from its arguments."""
    note = f"Raised in another process:\n{''.join(traceback.format_exception(error))}"
    try:
        copy = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
        vars(copy)["user_frames"] = user_frames(error)
    copy.add_note(note)
    return cloudpickle.dumps((None, copy))


class _Forward(logging.Handler):
    """Hands warnings to the newest caller, which shows them as its own."""

    def __init__(self) -> None:
        super().__init__()
        self.links: list[_Link] = []

    def emit(self, record: logging.LogRecord) -> None:
        for link in self.links[-1:]:
            link.send((None, (record.levelno, record.getMessage())))


def _host_on_thread(link: _Link, forward: _Forward) -> None:
    link.send(None)
    forward.links.append(link)
    try:
        if (settings := link.receive()) and (recipe := link.receive()):
            os.environ.update(settings[2])
            remember_all(settings[3])
            hosted = recipe[0](*recipe[1])
            while request := link.receive():
                link.answer(hosted, request[0], *request[2:])
            getattr(hosted, "abandon", lambda: None)()  # a fork's object would end with its process
    finally:
        forward.links.remove(link)
        link.close()


def _host_in_fork(link: _Link) -> None:
    link.send(os.getpid())
    if not (settings := link.receive()):
        return
    folder, sys.path[:], variables, secrets = settings
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    remember_all(secrets)
    random.seed()
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed()
    if not (recipe := link.receive()):
        return
    hosted = recipe[0](*recipe[1])
    calls: queue.SimpleQueue[tuple[int, str, Any]] = queue.SimpleQueue()

    def listen() -> None:
        while request := link.receive():
            number, at_once, method, args = request
            if at_once:
                link.answer(hosted, number, method, args)
            else:
                calls.put((number, method, args))
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=listen, name="pronk-calls", daemon=True).start()
    while True:
        link.answer(hosted, *calls.get())


def _fork(host: Callable[[], None]) -> int:
    """Each has a process group, so that what its envs start ends with it."""
    if child := os.fork():
        with suppress(OSError):
            os.setpgid(child, child)
        return child
    try:
        os.setpgid(0, 0)
        for number in ENDING:
            signal.signal(number, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        with forgiving_output():
            host()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _end_groups(children: set[int], only_dead: bool) -> None:
    for child in list(children):
        if not only_dead or os.waitpid(child, os.WNOHANG)[0]:
            children.discard(child)
            with suppress(OSError):
                os.killpg(child, signal.SIGKILL)


def _end_with_launcher(children: set[int]) -> None:
    os.read(0, 1)
    _end_groups(children, only_dead=False)
    os._exit(0)


def main() -> None:
    for number in ENDING:  # a scheduler may send one to every process, and the run is still to be saved and closed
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
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    log = logging.getLogger("pronk")
    log.handlers = [forward := _Forward()]
    log.propagate = False
    for name in modules:
        found = pkgutil.resolve_name(name)
        if callable(found):
            found()
    gc.freeze()  # or each fork's collector would copy the pages that it looks at
    heap.end_start_up()

    def host(link: _Link) -> None:
        requests.close()
        forward.links.append(link)
        _host_in_fork(link)

    while True:
        if multiprocessing.connection.wait([requests], REAP_SECONDS):
            link = _Link(socket.recv_fds(requests, 16, 1)[1][0])
            if forks:
                children.add(_fork(lambda link=link: host(link)))  # type: ignore[misc]
                link.close()
            else:
                threading.Thread(target=_host_on_thread, args=(link, forward), daemon=True).start()
        _end_groups(children, only_dead=True)


if __name__ == "__main__":
    main()
