"""What the executors for this machine and for Ray share: each job is a call to an object in another process."""

import os
import queue
import sys
from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from pronk.processes.remote import Remote
from pronk.processes.shipping import CodeArchive
from pronk.runs.signals import Signals
from pronk.store.result import Result
from pronk.sweeps.executors.base import Ended, Executor
from pronk.sweeps.executors.task import Task
from pronk.system import heap, platforms
from pronk.system.plugins import is_library

POLL_SECONDS = 0.1  # between checks of the slots that wait for room
ABANDON_SECONDS = 1.0

Slot = TypeVar("Slot")


class JobRunner:
    """Runs job after job in its process, which is a child of the sweep's or a Ray actor."""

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
        """Return whether another job would run here as in a new process. The user's modules may keep any state."""
        return self._finished and all(is_library(sys.modules[name]) for name in sys.modules.keys() - self._modules)

    def signal(self, number: int) -> None:
        """Pass a signal on to the job, unless it has had one: a second SIGINT would end it unsaved."""
        if self._signals.received is None:
            if self._is_child:
                platforms.signal_self(number)
            else:
                self._signals.receive(number)

    def give_up(self) -> None:
        for callback in self._signals.on_second:
            callback()


class HostedExecutor(Executor, Generic[Slot]):
    """Runs each job in a `JobRunner`, which lives in a slot: room for any one of the sweep's jobs."""

    def __init__(self, most: int, signals: Signals) -> None:
        super().__init__(most, signals)
        self._free: list[Slot] = []
        self._running: dict[Future[Result], tuple[Task, Slot, Remote]] = {}
        self._ended: queue.SimpleQueue[Future[Result]] = queue.SimpleQueue()
        self._told: set[Future[Result]] = set()  # the jobs that have been told of a signal
        signals.on_second.append(self._abandon)

    @abstractmethod
    def new_slots(self, wanted: int, idle: bool) -> list[Slot]:
        """Keep that many slots waiting for room, and return those that have found it since the last call.

        While the executor is `idle`, no job of its own will free any room, so the wait must have an end.
        """

    @abstractmethod
    def runner(self, slot: Slot) -> Remote:
        """Return a `JobRunner` for the slot's next job."""

    @abstractmethod
    def give_back(self, *slots: Slot) -> None:
        """End the slots' runners, and free their room."""

    @property
    def unfinished(self) -> int:
        return len(self._running)

    def find_room(self, wanted: int) -> int:
        self._free += self.new_slots(max(0, wanted - len(self._free)), not (self._running or self._free))
        return min(wanted, len(self._free))

    def start(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            runner = self.runner(self._free[0])
            future = runner.call("run", CodeArchive.pack(task), self.most == 1)
            self._running[future] = (task, self._free.pop(0), runner)
            future.add_done_callback(self._ended.put)
        while self._free:
            self.give_back(self._free.pop())

    def collect(self) -> Ended:
        try:
            future = self._ended.get(timeout=POLL_SECONDS)
        except queue.Empty:
            return
        task, slot, _ = self._running.pop(future)
        if future.exception() is None:
            self._free.append(slot)
            yield task, future.result()
        else:
            self.give_back(slot)
            yield task, task.fail("The job's process died.", "lost")

    def stop(self, number: int) -> None:
        for future in self._running.keys() - self._told:
            self._told.add(future)
            self._running[future][2].interrupt("signal", number)

    def _abandon(self) -> None:
        wait([runner.interrupt("give_up") for *_, runner in self._running.values()], ABANDON_SECONDS)

    def close(self) -> None:
        self.signals.on_second.remove(self._abandon)
        self.give_back(*self._free, *(slot for _, slot, _ in self._running.values()))
