"""Objects in processes on this machine, without Ray, which takes longer to start than a short job takes to train.

A server imports its libraries once. For each object that it is asked for, it forks a new process, or starts a thread.
`serving.py` is the other end.
"""

import itertools
import logging
import multiprocessing.connection
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from pronk.cluster.remote import Died
from pronk.process import own_python_path
from pronk.redaction import remembered

T = TypeVar("T")

SERVERS: dict[str, "Server"] = {}  # by name. A fork has the one that it came from, and any started before
USUAL = {"OMP_NUM_THREADS": "1"}  # as in a Ray actor. It also leaves no threads for a fork to lose


@dataclass
class Server:
    requests: socket.socket
    process: subprocess.Popen[bytes] | None = None  # if this process has started it

    @staticmethod
    def start(name: str, forks: bool, modules: Sequence[str]) -> "Server":
        """It is in a session of its own, so that a signal to this process's group leaves time to save.

        It ends, with all that it has forked, when its standard input closes, however this process ends.
        """
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        known = {other: server.requests.fileno() for other, server in SERVERS.items()} | {name: ours.fileno()}
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "pronk.cluster.serving", name],
                stdin=subprocess.PIPE,
                bufsize=0,
                pass_fds=[theirs.fileno(), *known.values()],
                start_new_session=True,
                env=USUAL | dict(os.environ) | {"PYTHONPATH": own_python_path()},
            )
            assert process.stdin
            process.stdin.write(pickle.dumps((theirs.fileno(), known, forks, modules)))
        SERVERS[name] = Server(ours, process)
        return SERVERS[name]

    @property
    def has_died(self) -> bool:
        return self.process is not None and self.process.poll() is not None

    def close(self) -> None:
        assert self.process and self.process.stdin
        self.requests.close()
        self.process.stdin.close()
        threading.Thread(target=self.process.wait, name="reaper", daemon=True).start()  # it may still be importing


@contextmanager
def serving(name: str, forks: bool, modules: Sequence[str]) -> Iterator[None]:
    """A server that lasts for the block, unless there is one already."""
    if name in SERVERS:
        yield
        return
    Server.start(name, forks, modules)
    try:
        yield
    finally:
        SERVERS.pop(name).close()


def revived(name: str, forks: bool, modules: Sequence[str]) -> Server:
    """The server of that name, which is started if there is none or it has died."""
    if name in SERVERS and SERVERS[name].has_died:
        SERVERS.pop(name).close()
    return SERVERS.get(name) or Server.start(name, forks, modules)


class Child:
    def __init__(self, server: Server, variables: Mapping[str, str], kind: Any, *args: Any) -> None:
        """`kind(*args)`. If it is forked, it has this process's folder, path and environment, and `variables` too."""
        self._socket, theirs = socket.socketpair()
        for end in (self._socket, theirs):
            end.settimeout(None)  # whatever default the user's code has set
        self._messages = multiprocessing.connection.Connection(os.dup(self._socket.fileno()))
        self._futures: dict[int, Future[Any]] = {}
        self._numbers = itertools.count()
        self._lock = threading.RLock()
        self._sending = threading.RLock()
        self._group: int | None = None  # of a forked process, while it lives
        self._ended = False
        with theirs, suppress(OSError):  # if the server has died, so has this
            socket.send_fds(server.requests, [b"new"], [theirs.fileno()])
        threading.Thread(target=self._listen, name="pronk-replies", daemon=True).start()
        self._send((str(Path.cwd()), sys.path, USUAL | dict(os.environ) | dict(variables), remembered()))
        self._send((kind, args))

    def call(self, method: str, *args: Any) -> Future[Any]:
        return self._request(False, method, args)

    def call_and_wait(self, method: str, *args: Any) -> Future[Any]:
        wait([future := self.call(method, *args)])
        return future

    def interrupt(self, method: str, *args: Any) -> Future[Any]:
        return self._request(True, method, args)

    def shares_node(self) -> bool:
        return True

    def kill(self) -> None:
        with self._lock:
            if self._group:
                with suppress(ProcessLookupError):
                    os.killpg(self._group, signal.SIGKILL)
            if not self._ended:
                self._socket.shutdown(socket.SHUT_RDWR)

    def _request(self, at_once: bool, method: str, args: tuple[Any, ...]) -> Future[Any]:
        pickled = cloudpickle.dumps(args)
        future: Future[Any] = Future()
        with self._lock:
            if self._ended:
                future.set_exception(Died("Its process has died."))
                return future
            self._futures[number := next(self._numbers)] = future
        self._send((number, at_once, method, pickled))
        return future

    def _send(self, message: Any) -> None:
        with self._sending, suppress(OSError):  # `_listen` sees that it has died
            self._messages.send(message)

    def _listen(self) -> None:
        with suppress(OSError, EOFError):
            self._group = self._messages.recv()
            while True:
                number, content = self._messages.recv()
                if number is None:
                    logging.getLogger("pronk").log(*content)
                else:
                    _settle(self._futures.pop(number), content)
        with self._lock:
            self._ended = True
            self._group = None
            self._socket.close()
        with self._sending:
            self._messages.close()
        for future in self._futures.values():
            future.set_exception(Died("Its process has died."))


class _Caller:
    def call(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)


def call_in(name: str, function: Callable[..., T], *args: Any) -> T:
    """Through that server, which has the libraries already. If there is none, or it has died, it is called here."""
    if name in SERVERS:
        child = Child(SERVERS[name], {}, _Caller)
        try:
            with suppress(Died):
                return child.call("call", function, *args).result()
        finally:
            child.kill()
    return function(*args)


def _settle(future: Future[Any], reply: bytes) -> None:
    try:
        result, error = pickle.loads(reply)
    except Exception as unread:  # such as an error whose class cannot be imported here
        error = unread
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
