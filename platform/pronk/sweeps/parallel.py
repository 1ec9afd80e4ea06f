"""A sweep's jobs as Ray actors. An actor serves job after job, so that it imports torch and MLflow once."""

import logging
import os
import queue
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future

import ray

from pronk import heap
from pronk.cluster.placement import QUIET_SECONDS, amounts, too_small
from pronk.cluster.shipping import CodeArchive
from pronk.runs.signals import Signals
from pronk.store.result import Result
from pronk.sweeps.slots import Slot, Slots
from pronk.sweeps.task import Task

log = logging.getLogger("pronk")

MOST_WAITING = 64  # slots that wait for room at once
LOOK_SECONDS = 0.1  # between looks at them


@ray.remote(concurrency_groups={"control": 1})
class JobRunner:
    def __init__(self, variables: dict[str, str]) -> None:
        heap.begin_start_up()
        os.environ.update(variables)
        self._signals = Signals()

    def run(self, task: CodeArchive) -> Result:
        return task.open().run(self._signals, shown=False)

    @ray.method(concurrency_group="control")
    def signal(self, number: int) -> None:
        if self._signals.received is None:  # it may be told again, and a second SIGINT would end it unsaved
            self._signals.receive(number)


class SideBySide:
    def __init__(self, slots: Slots, most: int, width: str, signals: Signals) -> None:
        self._slots = slots
        self._most = most
        self.width = width
        self._signals = signals
        self._running: dict[Future[Result], tuple[Task, Slot]] = {}
        self._ended: queue.SimpleQueue[Future[Result]] = queue.SimpleQueue()
        self._idle_since: float | None = None
        self._said = False

    def run(self, next_task: Callable[[], Task | None], count: int) -> Iterator[tuple[Task, Result]]:
        free: list[Slot] = []
        while True:
            for slot in [*free, *self._slots.placed()]:
                task = None if self._signals.received or not count else next_task()
                count = count - 1 if task else 0
                if task:
                    self._submit(task, slot)
                else:
                    self._slots.give_back(slot)
            free = []
            count = 0 if self._signals.received else count
            self._slots.ask_for(min(count, self._most - len(self._running), MOST_WAITING))
            if not (count or self._running):
                return
            self._watch_the_wait()
            for _, slot in self._running.values() if self._signals.received else ():
                assert slot.actor
                slot.actor.signal.remote(self._signals.received)
            try:
                future = self._ended.get(timeout=LOOK_SECONDS)
            except queue.Empty:
                continue
            task, slot = self._running.pop(future)
            if future.exception() is None:
                free.append(slot)
                yield task, future.result()
            else:
                self._slots.give_back(slot)
                yield task, task.fail("The job's process died.", "lost")

    def _watch_the_wait(self) -> None:
        """While any job runs, its slot will come free. With none, the wait for room is bounded."""
        self._idle_since = None if self._running else self._idle_since or time.monotonic()
        waited = time.monotonic() - (self._idle_since or time.monotonic())
        seconds = self._slots.seconds
        if self._idle_since and waited > seconds:
            reason = f"The cluster had no room within ray.wait_seconds={seconds:g}"
            raise too_small("one job of the sweep", self._slots.wanted, reason)
        if waited > QUIET_SECONDS and not self._said:
            self._said = True
            log.warning("Waiting up to ray.wait_seconds=%g for room: %s.", seconds, amounts(self._slots.wanted))

    def _submit(self, task: Task, slot: Slot) -> None:
        if slot.actor is None:
            variables = {name: value for name, value in os.environ.items() if name.startswith("MLFLOW_")}
            slot.actor = JobRunner.options(**self._slots.options(slot)).remote(variables | self._slots.variables)
        future = slot.actor.run.remote(CodeArchive.pack(task)).future()
        self._running[future] = (task, slot)
        future.add_done_callback(self._ended.put)

    def close(self) -> None:
        self._slots.close()
