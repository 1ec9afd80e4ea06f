"""Messages between two processes on one machine. A call through Ray costs as much as a small rollout."""

import hmac
import multiprocessing.connection
import secrets
import selectors
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from pronk.system import platforms

TOKEN_BYTES = 32
TOKEN_SECONDS = 5.0  # the longest that a silent stranger can hold up an offer
POLL_SECONDS = 0.1


class Invitation(NamedTuple):
    """What the other end needs in order to join a connection."""

    family: int
    address: str | tuple[str, int]
    token: bytes  # Any user of the machine can reach a port, and messages are unpickled.


class Connection:
    """One end of a socket that carries whole messages."""

    def __init__(self, connected: socket.socket) -> None:
        connected.settimeout(None)  # The user's code may have set a default timeout.
        connected.set_inheritable(False)
        if connected.family == socket.AF_INET:
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connected
        self._messages = multiprocessing.connection.Connection(connected.dup().detach())
        self._sending = threading.RLock()
        # `send` never blocks on a message of up to this many bytes.
        self.buffer_bytes = connected.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) // 4
        self._selector = platforms.Selector()
        self._selector.register(connected, selectors.EVENT_READ)

    @staticmethod
    def offer(
        invite: Callable[[Invitation], object], may_come: Callable[[], bool] = lambda: False
    ) -> "Connection | None":
        """Listen for the other end, which `invite` must get to call `join`.

        Return None if it has not joined by the time that `invite` has returned and `may_come` is false.
        """
        with ExitStack() as stack:
            listener = stack.enter_context(_listener(stack))
            listener.settimeout(POLL_SECONDS)
            invite(invitation := Invitation(listener.family, listener.getsockname(), secrets.token_bytes(TOKEN_BYTES)))
            while True:
                is_last_poll = not may_come()
                with suppress(TimeoutError):
                    caller = listener.accept()[0]
                    if _has_token(caller, invitation.token):
                        return Connection(caller)
                    caller.close()
                    continue
                if is_last_poll:
                    return None

    @staticmethod
    def join(invitation: Invitation) -> "Connection | None":
        own = socket.socket(invitation.family)
        with suppress(OSError):
            own.connect(invitation.address)
            own.sendall(invitation.token)
            return Connection(own)
        own.close()
        return None

    def send(self, message: bytes) -> None:
        """Send a message, from any thread. If the other end has gone, the next `receive` says so."""
        with self._sending, suppress(OSError):
            self._messages.send_bytes(message)

    def poll(self, seconds: float) -> bool:
        """Wait at most that long for a message to begin, and return whether one has."""
        return bool(self._selector.select(seconds - 0.001))  # The selector may round up to a whole millisecond.

    def receive(self) -> bytes | None:
        """Return the next message, or None once either end has hung up."""
        with suppress(OSError, EOFError):
            return self._messages.recv_bytes()
        return None

    def hang_up(self) -> None:
        """End a `receive` at both ends, from any thread, even if a forked child has a copy of the socket."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        with self._sending:
            self._messages.close()
        self._socket.close()


def _listener(stack: ExitStack) -> socket.socket:
    """Listen on a Unix socket, which is faster, or on loopback if there is none or its path would be too long."""
    if platforms.UNIX_SOCKETS is not None:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="pronk-"))
        with suppress(OSError):
            return socket.create_server(str(Path(folder, "line")), family=platforms.UNIX_SOCKETS)
    return socket.create_server(("127.0.0.1", 0))


def _has_token(caller: socket.socket, token: bytes) -> bool:
    caller.settimeout(TOKEN_SECONDS)
    with suppress(OSError):
        return hmac.compare_digest(caller.recv(len(token)), token)
    return False
