"""Standard streams that outlive their reader, so that a closed pipe or terminal does not stop a run."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from pronk.system.process import patched


class ForgivingStream:
    """A stream whose reader may go away, as `| head` or a closed terminal does. That stops only the printing."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self.broken = stream is None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def isatty(self) -> bool:
        return not self.broken and self._stream is not None and self._stream.isatty()

    def write(self, text: str) -> int:
        self._try("write", text)
        return len(text)

    def flush(self) -> None:
        self._try("flush")

    def _try(self, method: str, *arguments: str) -> None:
        if not self.broken:
            try:
                getattr(self._stream, method)(*arguments)
            except UnicodeEncodeError:  # The stream's encoding may be narrow, as a pipe's is on Windows.
                self._try(method, arguments[0].encode("ascii", "backslashreplace").decode())
            except OSError:
                self.broken = True


@contextmanager
def forgiving_output() -> Iterator[None]:
    """Make stdout and stderr `ForgivingStream` for the length of the block. It is only for a process of pronk's own."""
    streams = {name: ForgivingStream(getattr(sys, name)) for name in ("stdout", "stderr")}
    with patched(sys, "stdout", streams["stdout"]), patched(sys, "stderr", streams["stderr"]):
        try:
            yield
        finally:
            for descriptor, stream in enumerate(streams.values(), 1):
                stream.flush()
                if stream.broken:  # Python's own last flush would otherwise fail.
                    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
