"""Threads that help a kernel along."""

import functools
import queue
import threading
from collections.abc import Callable
from typing import Any

from pronk.kernels.board import MOST_TASKS, OVER, POSTED, Crew, make_board


class Helpers:
    def __init__(self, count: int) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self._threads = [
            threading.Thread(target=self._serve, name=f"pronk-helper-{index}", daemon=True)
            for index in range(min(count, MOST_TASKS - 1))
        ]
        for thread in self._threads:
            thread.start()

    def run(self, work: Callable[[Crew], None], most: int) -> None:
        """Lead `work` with at most so many threads in all. It does not wait for those that have not begun."""
        board, members = make_board(), min(most, 1 + len(self._threads))
        try:
            for member in range(1, members):
                self._jobs.put(functools.partial(work, Crew(board, member, members)))
            work(Crew(board, 0, members))
        finally:
            board[POSTED] = OVER

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()

    def close(self) -> None:
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()
