"""Where a `Child` gets its process.

A server imports its libraries once. For each object that it is asked for, it forks a new process, or starts a thread.
A system that cannot fork has no servers, and spawns each process afresh.
"""

import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Protocol

from pronk import system
from pronk.cluster.connection import Connection, Invitation
from pronk.errors import PronkError
from pronk.process import own_python_path

SERVERS: dict[str, "Server"] = {}  # by name. A fork has the one that it came from, and any started before
USUAL = {"OMP_NUM_THREADS": "1"}  # as in a Ray actor. It also leaves no threads for a fork to lose


class Provider(Protocol):
    def connect(self) -> Connection:
        """To a host that waits to be told what object to make."""


def _start(module: str, name: str, **options: Any) -> subprocess.Popen[bytes]:
    """Apart, so that a signal to this process's group leaves time to save. `name` is for `ps` to show."""
    variables = USUAL | dict(os.environ) | {"PYTHONPATH": own_python_path()}
    return system.start_apart([sys.executable, "-P", "-m", module, name], variables, **options)


def _tell(process: subprocess.Popen[bytes], message: object) -> None:
    assert process.stdin
    process.stdin.write(pickle.dumps(message))


def _let_go(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin
    process.stdin.close()
    threading.Thread(target=process.wait, name="reaper", daemon=True).start()


@dataclass
class Spawner:
    name: str

    def connect(self) -> Connection:
        process = _start("pronk.cluster.hosting", self.name)

        def invite(invitation: Invitation) -> None:
            _tell(process, invitation)

        connection = Connection.offer(invite, may_come=lambda: process.poll() is None)
        _let_go(process)
        if connection is None:
            raise PronkError(f"A process for the {self.name} ended as it started, with status {process.returncode}.")
        return connection


@dataclass
class Server:
    requests: socket.socket
    process: subprocess.Popen[bytes] | None = None  # if this process has started it

    @staticmethod
    def start(name: str, forks: bool, modules: Sequence[str]) -> "Server":
        """It ends, with all that it has forked, when its standard input closes, however this process ends."""
        ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        known = {other: server.requests.fileno() for other, server in SERVERS.items()} | {name: ours.fileno()}
        with theirs:
            process = _start("pronk.cluster.forking", name, pass_fds=[theirs.fileno(), *known.values()])
            _tell(process, (theirs.fileno(), known, forks, modules))
        SERVERS[name] = Server(ours, process)
        return SERVERS[name]

    def connect(self) -> Connection:
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):  # if the server has died, the connection ends at once
            system.send_socket(self.requests, theirs)
        return Connection(ours)

    @property
    def has_died(self) -> bool:
        return self.process is not None and self.process.poll() is not None

    def close(self) -> None:
        assert self.process
        self.requests.close()
        _let_go(self.process)  # it may still be importing


@contextmanager
def serving(name: str, forks: bool, modules: Sequence[str]) -> Iterator[None]:
    """A server that lasts for the block, unless there is one already or can be none."""
    if name in SERVERS or not system.FORKS:
        yield
        return
    Server.start(name, forks, modules)
    try:
        yield
    finally:
        SERVERS.pop(name).close()


def processes(name: str, modules: Sequence[str]) -> Provider:
    """The forking server of that name, which is started if there is none or it has died."""
    if not system.FORKS:
        return Spawner(name)
    if name in SERVERS and SERVERS[name].has_died:
        SERVERS.pop(name).close()
    return SERVERS.get(name) or Server.start(name, True, modules)
