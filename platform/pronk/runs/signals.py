"""SIGINT, SIGTERM, SIGHUP and SIGBREAK ask a run to save and stop. A second SIGINT ends the process at once."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pronk.system import platforms


class Killed(BaseException):
    """A signal came while there was nothing to save."""


class Signals:
    """Handles the signals that end a run, for as long as it is entered."""

    def __init__(self) -> None:
        self.received: int | None = None
        self.on_first: list[Callable[[], None]] = []  # These run inside the handler, so they only set flags.
        self.on_second: list[Callable[[], None]] = []
        self._raising = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "Signals":
        self.install()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def install(self) -> None:
        """Install the handlers. Call it again after `ray.init`, whose native code takes SIGTERM for itself."""
        if threading.current_thread() is threading.main_thread():
            for number in platforms.ENDING:
                if number != platforms.HANG_UP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP.
                    self._previous.setdefault(number, signal.signal(number, self.receive))

    def receive(self, number: int, _frame: object = None) -> None:
        if self.received is None:
            self.received = number
            for callback in self.on_first:
                callback()
            if self._raising and threading.current_thread() is threading.main_thread() and self._previous:
                raise Killed
        elif number == signal.SIGINT:
            try:
                for callback in self.on_second:
                    callback()
            finally:
                os._exit(128 + number)

    @contextmanager
    def calling(self, callback: Callable[[], None]) -> Iterator[None]:
        self.on_first.append(callback)
        try:
            if self.received:
                callback()
            yield
        finally:
            self.on_first.remove(callback)

    @contextmanager
    def raising(self) -> Iterator[None]:
        """Raise `Killed` if a signal comes inside the block, which suits a long wait that may be abandoned."""
        self._raising = True
        try:
            if self.received:
                raise Killed
            yield
        finally:
            self._raising = False
