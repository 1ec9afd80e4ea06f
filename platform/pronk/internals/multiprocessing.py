"""multiprocessing's fork server, used without `multiprocessing.Process`.

The public interface has one server for a whole program, which a user's script may need for itself. It also runs that
script again in each child, and gives a child no way to ask the same server for another.
"""

# Windows lacks these names, and never imports this module.
# mypy: disable-error-code="attr-defined"

import errno
import os
import pickle
import pkgutil
import socket
from dataclasses import dataclass
from multiprocessing import forkserver, reduction, resource_tracker
from typing import BinaryIO


def serve_forks(listener: socket.socket, lifeline: int) -> None:
    """Fork this process for each `request_fork`, until the descriptor `lifeline` reaches its end."""
    receive = reduction.recvfds

    def receive_or_skip(caller: socket.socket, size: int) -> list[int]:
        try:
            return receive(caller, size)
        except (EOFError, ConnectionError) as error:  # The server skips only this error, and would end on any other.
            raise OSError(errno.ECONNABORTED, "The caller has died.") from error

    reduction.recvfds = receive_or_skip  # type: ignore[assignment, unused-ignore]
    forkserver.main(listener.detach(), lifeline, [])


@dataclass
class _Process:
    target: str

    def _bootstrap(self, parent_sentinel: int) -> int:
        # A fork that needs a resource tracker starts its own.
        resource_tracker._resource_tracker._fd = None
        descriptors = forkserver.get_inherited_fds()
        assert descriptors
        pkgutil.resolve_name(self.target)(socket.socket(fileno=descriptors[0]))
        return 1


def request_fork(address: str, target: str, sent: socket.socket) -> BinaryIO:
    """Have a fork of the server call the function `module:name` with `sent`. Return a file for `wait_for_exit`."""
    status, their_status = socket.socketpair()
    recipe, their_recipe = socket.socketpair()
    with status, their_status, recipe, their_recipe, socket.socket(socket.AF_UNIX) as server:
        for one in (status, their_status, their_recipe):  # The user's code may have set a default timeout.
            one.setblocking(True)
        recipe.sendall(pickle.dumps({}) + pickle.dumps(_Process(target)))
        server.connect(address)
        unused = their_recipe  # It stands in for the server's lifeline and for a resource tracker.
        reduction.sendfds(server, [one.fileno() for one in (their_recipe, their_status, unused, unused, sent)])
        return os.fdopen(status.detach(), "rb")


def wait_for_exit(status: BinaryIO) -> int:
    """Wait until a fork has ended, and return its process id. Raise `EOFError` if its server ends first."""
    with status:
        pid = forkserver.read_signed(status.fileno())
        forkserver.read_signed(status.fileno())
    return pid
