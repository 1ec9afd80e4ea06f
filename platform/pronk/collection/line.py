"""A socket between a learner and a worker on its own node. A call through Ray costs as much as a small rollout."""

import select
import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

HEADER = 8  # bytes, which give a message's length


class Line:
    def __init__(self, connected: socket.socket) -> None:
        connected.settimeout(None)  # whatever default the user's code has set
        self._socket = connected
        self.room = connected.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF) // 4  # bytes that `send` never waits with
        self._poll = select.poll()
        self._poll.register(connected, select.POLLIN)

    @staticmethod
    def offer(invite: Callable[[str], bool]) -> "Line | None":
        """`invite` has the other end call `join`, and says whether it did. Only this user can reach the path."""
        with tempfile.TemporaryDirectory(prefix="pronk-") as folder, socket.socket(socket.AF_UNIX) as listener:
            try:
                listener.bind(path := str(Path(folder, "line")))
            except OSError:  # the path is too long for a socket
                return None
            listener.listen()
            return Line(listener.accept()[0]) if invite(path) else None

    @staticmethod
    def join(path: str) -> "Line | None":
        own = socket.socket(socket.AF_UNIX)
        if own.connect_ex(path) == 0:
            return Line(own)
        own.close()
        return None

    def send(self, message: bytes) -> None:
        """If the other end has gone, the next `receive` says so."""
        with suppress(OSError):
            self._socket.sendall(len(message).to_bytes(HEADER) + message)

    def has_news(self, seconds: float) -> bool:
        """Wait for a message to begin, for at most that many whole milliseconds."""
        return bool(self._poll.poll(int(seconds * 1000)))

    def receive(self) -> bytes | None:
        """None once either end has hung up."""
        header = self._read(HEADER)
        return header and self._read(int.from_bytes(header))

    def _read(self, size: int) -> bytes | None:
        data = b""
        with suppress(OSError):
            while len(data) < size and (more := self._socket.recv(size - len(data), socket.MSG_WAITALL)):
                data += more
        return data if len(data) == size else None

    def hang_up(self) -> None:
        """From any thread. It ends a `receive` at both ends, even if a forked child has a copy of the socket."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        self._socket.close()
