"""Objects in processes on this machine, without Ray, which takes longer to start than a short job takes to train.

`servers.py` provides the processes, and `hosting.py` is the other end.
"""

import itertools
import logging
import os
import pickle
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from pronk.processes.remote import Died
from pronk.processes.servers import DEFAULT_VARIABLES, SERVERS, Provider
from pronk.system import platforms
from pronk.text.redaction import remembered

T = TypeVar("T")


class Child:
    """A `Remote` on this machine: an object in a process, or on a server's thread, that a `Provider` gives."""

    def __init__(self, provider: Provider, variables: Mapping[str, str], kind: Any, *args: Any) -> None:
        """Create `kind(*args)` there. A new process gets this one's folder, path and environment, plus `variables`."""
        self._connection = provider.connect()
        self._futures: dict[int, Future[Any]] = {}
        self._numbers = itertools.count()
        self._lock = threading.RLock()
        self._group: int | None = None  # the child's process group, while it lives
        self._ended = False
        threading.Thread(target=self._listen, name="pronk-replies", daemon=True).start()
        self._send(
            (str(Path.cwd()), sys.path, DEFAULT_VARIABLES | dict(os.environ) | dict(variables), remembered(), SERVERS)
        )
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
                platforms.kill_group(self._group)
            if not self._ended:
                self._connection.hang_up()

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
        self._connection.send(pickle.dumps(message))

    def _listen(self) -> None:
        if first := self._connection.receive():
            self._group = pickle.loads(first)
        while message := self._connection.receive():
            number, content = pickle.loads(message)
            if number is None:
                logging.getLogger("pronk").log(*content)
            else:
                _resolve(self._futures.pop(number), content)
        with self._lock:
            self._ended = True
            self._group = None
        self._connection.close()
        for future in self._futures.values():
            future.set_exception(Died("Its process has died."))


class _Caller:
    def call(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)


def call_in(name: str, function: Callable[..., T], *args: Any) -> T:
    """Call a function in the named server, which has its libraries loaded, or here if that is absent or dead."""
    if name in SERVERS:
        child = Child(SERVERS[name], {}, _Caller)
        try:
            with suppress(Died):
                return child.call("call", function, *args).result()
        finally:
            child.kill()
    return function(*args)


def _resolve(future: Future[Any], reply: bytes) -> None:
    try:
        result, error = pickle.loads(reply)
    except Exception as unread:  # The reply may hold an error whose class cannot be imported here.
        error = unread
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
