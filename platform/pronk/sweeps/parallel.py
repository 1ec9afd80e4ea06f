"""A sweep's jobs, each in another process than the sweep's."""

import os
import queue
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any, Protocol

from pronk import heap, system
from pronk.cluster.remote import Remote
from pronk.cluster.shipping import CodeArchive
from pronk.plugins import is_library
from pronk.runs.signals import Signals
from pronk.store.result import Result
from pronk.sweeps.task import Task

LOOK_SECONDS = 0.1  # between looks at the slots that wait for room
ABANDON_SECONDS = 1.0


class JobRunner:
    def __init__(self, variables: dict[str, str], is_child: bool) -> None:
        heap.claim()
        os.environ.update(variables)
        self._is_child = is_child
        self._signals = Signals()
        self._modules = set(sys.modules)
        self._finished = True
        if is_child:
            self._signals.install()
        else:
            heap.begin_start_up()

    def run(self, task: CodeArchive, shown: bool) -> Result:
        result = task.open().run(self._signals, shown)
        self._finished = result.status == "finished"
        return result

    def is_fresh(self) -> bool:
        """Whether another job would run here as in a new process. The user's own modules may keep any state."""
        return self._finished and all(is_library(sys.modules[name]) for name in sys.modules.keys() - self._modules)

    def signal(self, number: int) -> None:
        """It may be told again, and a second SIGINT would end it unsaved."""
        if self._signals.received is None:
            if self._is_child:
                system.signal_self(number)
            else:
                self._signals.receive(number)

    def give_up(self) -> None:
        for callback in self._signals.on_second:
            callback()


class Slots(Protocol):
    """A slot is room for any one of the jobs."""

    def ask_for(self, count: int, idle: bool) -> None:
        """Have that many waiting for room. If no job runs, and so none will free any, that wait is bounded."""

    def placed(self) -> list[Any]:
        """Those that have been given room since the last call."""

    def runner(self, slot: Any) -> Remote:
        """A `JobRunner` for the slot's next job."""

    def give_back(self, *slots: Any) -> None: ...

    def close(self) -> None: ...


class SideBySide:
    def __init__(self, slots: Slots, most: int, width: str, signals: Signals) -> None:
        self._slots = slots
        self._most = most
        self.width = width
        self._signals = signals
        self._running: dict[Future[Result], tuple[Task, Any, Remote]] = {}
        self._ended: queue.SimpleQueue[Future[Result]] = queue.SimpleQueue()
        self._told: set[Future[Result]] = set()  # of a signal
        signals.on_second.append(self._abandon)

    def run(self, next_task: Callable[[], Task | None], count: int) -> Iterator[tuple[Task, Result]]:
        free: list[Any] = []
        while True:
            count = 0 if self._signals.received else count
            self._slots.ask_for(min(count, self._most - len(self._running)) - len(free), not (self._running or free))
            for slot in [*free, *self._slots.placed()]:
                task = None if self._signals.received or not count else next_task()
                count = count - 1 if task else 0
                if task:
                    self._submit(task, slot)
                else:
                    self._slots.give_back(slot)
            free = []
            if not (count or self._running):
                self._slots.ask_for(0, False)
                return
            for future in self._running.keys() - self._told if self._signals.received else ():
                self._told.add(future)
                self._running[future][2].interrupt("signal", self._signals.received)
            try:
                future = self._ended.get(timeout=LOOK_SECONDS)
            except queue.Empty:
                continue
            task, slot, _ = self._running.pop(future)
            if future.exception() is None:
                free.append(slot)
                yield task, future.result()
            else:
                self._slots.give_back(slot)
                yield task, task.fail("The job's process died.", "lost")

    def _submit(self, task: Task, slot: Any) -> None:
        runner = self._slots.runner(slot)
        future = runner.call("run", CodeArchive.pack(task), self._most == 1)
        self._running[future] = (task, slot, runner)
        future.add_done_callback(self._ended.put)

    def _abandon(self) -> None:
        wait([runner.interrupt("give_up") for *_, runner in self._running.values()], ABANDON_SECONDS)

    def close(self) -> None:
        self._signals.on_second.remove(self._abandon)
        self._slots.close()
