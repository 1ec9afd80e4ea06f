"""A socket between a learner and a worker on its own node. A call through Ray costs as much as a small rollout."""

import multiprocessing.connection
import os
import select
import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path


class Connection:
    def __init__(self, connected: socket.socket) -> None:
        connected.settimeout(None)  # whatever default the user's code has set
        self._socket = connected
        self._messages = multiprocessing.connection.Connection(os.dup(connected.fileno()))
        self.room = connected.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) // 4  # bytes that `send` never waits with
        self._poll = select.poll()
        self._poll.register(connected, select.POLLIN)

    @staticmethod
    def offer(invite: Callable[[str], bool]) -> "Connection | None":
        """`invite` has the other end call `join`, and says whether it did. Only this user can reach the path."""
        with tempfile.TemporaryDirectory(prefix="pronk-") as folder, socket.socket(socket.AF_UNIX) as listener:
            try:
                listener.bind(path := str(Path(folder, "line")))
            except OSError:  # the path is too long for a socket
                return None
            listener.listen()
            return Connection(listener.accept()[0]) if invite(path) else None

    @staticmethod
    def join(path: str) -> "Connection | None":
        own = socket.socket(socket.AF_UNIX)
        if own.connect_ex(path) == 0:
            return Connection(own)
        own.close()
        return None

    def send(self, message: bytes) -> None:
        """If the other end has gone, the next `receive` says so."""
        with suppress(OSError):
            self._messages.send_bytes(message)

    def has_news(self, seconds: float) -> bool:
        """Wait for a message to begin, for at most that many whole milliseconds."""
        return bool(self._poll.poll(int(seconds * 1000)))

    def receive(self) -> bytes | None:
        """None once either end has hung up."""
        with suppress(OSError, EOFError):
            return self._messages.recv_bytes()
        return None

    def hang_up(self) -> None:
        """From any thread. It ends a `receive` at both ends, even if a forked child has a copy of the socket."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        self._messages.close()
        self._socket.close()
