"""Where a `Child` gets its process.

A server imports its libraries once. For each object that it is asked for, it forks a new process, through
multiprocessing's fork server, or starts a thread. A system that cannot fork has no servers, and spawns each process.
"""

import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from pronk.errors import PronkError
from pronk.processes.connection import Connection
from pronk.system import platforms
from pronk.system.process import own_python_path

SERVERS: dict[str, "Server"] = {}  # The servers are kept by name. A child has those of the process that asked for it.
DEFAULT_VARIABLES = {"OMP_NUM_THREADS": "1"}  # A Ray actor has this too. It also leaves no threads for a fork to lose.
LONGEST_FOLDER = 80  # bytes. A server's socket lies 22 further down, and a socket's path may have 107.
MOST_WAITING = 1024  # callers that can queue while a server is still importing


class Provider(Protocol):
    def connect(self) -> Connection:
        """Connect to a new host, which waits to be told what object to make."""


def _start(module: str, name: str, **options: Any) -> subprocess.Popen[bytes]:
    """Start a module outside this process's group, so that a signal leaves time to save. `ps` shows the `name`."""
    variables = DEFAULT_VARIABLES | dict(os.environ) | {"PYTHONPATH": own_python_path()}
    return platforms.start_apart([sys.executable, "-P", "-m", module, name], variables, **options)


def _send(process: subprocess.Popen[bytes], message: object) -> None:
    assert process.stdin
    process.stdin.write(pickle.dumps(message))


def _release(process: subprocess.Popen[bytes]) -> None:
    """Close a process's standard input, and reap the process in the background once it ends."""
    assert process.stdin
    process.stdin.close()
    threading.Thread(target=process.wait, name="reaper", daemon=True).start()


@dataclass
class Spawner:
    """A `Provider` that starts a new Python process for each object, on a system that cannot fork."""

    name: str

    def connect(self) -> Connection:
        process = _start("pronk.processes.hosting", self.name)
        connection = Connection.offer(lambda invitation: _send(process, invitation), lambda: process.poll() is None)
        _release(process)
        if connection is None:
            raise PronkError(f"A process for the {self.name} ended as it started, with status {process.returncode}.")
        return connection


@dataclass
class Server:
    """A handle on a server, which can be pickled and sent to a child."""

    address: str  # of a Unix socket, in a folder that only this user can enter
    forks: bool
    process: subprocess.Popen[bytes] | None = None  # None unless this process has started it

    @staticmethod
    def start(name: str, forks: bool, modules: Sequence[str]) -> "Server":
        """Start a server. It ends with all its forks when its standard input closes, however this process ends."""
        is_too_long = len(os.fsencode(tempfile.gettempdir())) > LONGEST_FOLDER
        address = str(Path(tempfile.mkdtemp(prefix="pronk-", dir="/tmp" if is_too_long else None), "server"))
        with socket.socket(platforms.UNIX_SOCKETS or -1) as listener:
            listener.setblocking(True)  # The user's code may have set a default timeout.
            listener.bind(address)
            listener.listen(MOST_WAITING)
            process = _start("pronk.processes.serving", name, pass_fds=[listener.fileno()])
            _send(process, (listener.fileno(), forks, modules))
        SERVERS[name] = Server(address, forks, process)
        return SERVERS[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return Server, (self.address, self.forks)

    def connect(self) -> Connection:
        """Connect to a new fork or thread. If the server has died, the connection ends at once."""
        if not self.forks:
            with socket.socket(platforms.UNIX_SOCKETS or -1) as direct, suppress(OSError):
                direct.connect(self.address)
                return Connection(direct.dup())
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):
            if self.forks:
                self._fork(theirs)
        return Connection(ours)

    def _fork(self, theirs: socket.socket) -> None:
        from pronk.internals.multiprocessing import request_fork, wait_for_exit

        def end_its_group(status: BinaryIO) -> None:
            with suppress(EOFError, OSError):
                platforms.kill_group(wait_for_exit(status))

        status = request_fork(self.address, "pronk.processes.hosting:host_in_fork", theirs)
        threading.Thread(target=end_its_group, args=(status,), name="reaper", daemon=True).start()

    @property
    def has_died(self) -> bool:
        return self.process is not None and self.process.poll() is not None

    def close(self) -> None:
        assert self.process
        _release(self.process)


@contextmanager
def serving(name: str, forks: bool, modules: Sequence[str]) -> Iterator[None]:
    """Run a server for the length of the block, unless there is one already or the system cannot fork."""
    if name in SERVERS or not platforms.FORKS:
        yield
        return
    Server.start(name, forks, modules)
    try:
        yield
    finally:
        SERVERS.pop(name).close()


def processes(name: str, modules: Sequence[str]) -> Provider:
    """Return the fork server of that name. It is started if there is none, or if it has died."""
    if not platforms.FORKS:
        return Spawner(name)
    if name in SERVERS and SERVERS[name].has_died:
        SERVERS.pop(name).close()
    elif name in SERVERS and not Path(SERVERS[name].address).exists():
        # A cleaner of temporary files has removed its socket. It is kept under another name, for its forks' sake.
        unreachable = SERVERS.pop(name)
        SERVERS[unreachable.address] = unreachable
    return SERVERS.get(name) or Server.start(name, True, modules)
