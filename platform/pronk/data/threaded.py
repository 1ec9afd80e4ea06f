"""A stage that runs ahead of its consumer, on threads of its own."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Threaded(Generic[T]):
    """Yields `work(item)` for each item of `source`, in order, keeping at most `size` ready.

    When it is full it waits, or passes the oldest item to `drop`. An error in any thread goes ahead of
    the items that are ready, so a slow consumer hears of it at once.
    """

    def __init__(
        self,
        source: Iterator[Any],
        work: Callable[[Any], T],
        *,
        name: str,
        size: int,
        threads: int = 1,
        drop: Callable[[T], None] | None = None,
    ) -> None:
        self._source = source
        self._work = work
        self._size = size
        self._drop = drop
        self._ready: deque[T] = deque()
        self._changed = threading.Condition(threading.Lock())
        self._reading = threading.Lock()
        self._tickets = itertools.count()
        self._turn = 0
        self._running = threads
        self._closed = False
        self._error: BaseException | None = None
        self._threads = [
            threading.Thread(target=self._run, name=f"pronk-{name}-{index}", daemon=True) for index in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    def __len__(self) -> int:
        return len(self._ready)

    def __iter__(self) -> "Threaded[T]":
        return self

    def __next__(self) -> T:
        with self._changed:
            self._changed.wait_for(self.ready)
            if self._error is not None:
                raise self._error
            if self._closed or not self._ready:
                raise StopIteration
            self._changed.notify_all()
            return self._ready.popleft()

    def ready(self) -> bool:
        """Return whether `next` would come back at once."""
        return bool(self._ready) or self._closed or not self._running

    def close(self) -> None:
        """Release all who wait here. A thread that waits in the source comes back when the source ends."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def join(self, seconds: float) -> None:
        for thread in self._threads:
            thread.join(seconds)
        self._ready.clear()

    def _run(self) -> None:
        try:
            while self._advance():
                pass
        except BaseException as error:  # The consumer re-raises it.
            with self._changed:
                if not self._closed:
                    self._error = error
                    self._closed = True
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def _advance(self) -> bool:
        with self._reading:
            try:
                item = next(self._source)
            except StopIteration:
                return False
            ticket = next(self._tickets)
        done = self._work(item)
        with self._changed:
            self._changed.wait_for(lambda: self._closed or (self._turn == ticket and self._has_room()))
            if self._closed:
                return False
            if self._drop and len(self._ready) == self._size:
                self._drop(self._ready.popleft())
            self._ready.append(done)
            self._turn += 1
            self._changed.notify_all()
        return True

    def _has_room(self) -> bool:
        return self._drop is not None or len(self._ready) < self._size
