"""The one interface behind which a sweep's jobs run, wherever that is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

from pronk.runs.signals import Signals
from pronk.store.result import Result
from pronk.sweeps.executors.task import Task

Ended = Iterator[tuple[Task, Result]]


class Executor(ABC):
    """Runs at most `most` jobs at once. A subclass finds room for jobs, starts them, and hands back their results."""

    is_apart = True  # whether jobs run outside this process, so that one's crash is not the sweep's

    def __init__(self, most: int, signals: Signals) -> None:
        self.most = most
        self.signals = signals

    def run(self, next_task: Callable[[], Task | None], count: int) -> Ended:
        """Run up to `count` tasks, and yield each as it ends.

        A task is asked for only once there is room for it, so that a search can learn from the jobs that have ended.
        After a signal no more are started, and those that run are told to save and stop.
        """
        while True:
            if self.signals.received:
                count = 0
                self.stop(self.signals.received)
            room = self.find_room(min(count, self.most - self.unfinished))
            tasks: list[Task] = []
            while len(tasks) < room and not self.signals.received and (task := next_task()):
                tasks.append(task)
            count = count - room if len(tasks) == room else 0
            self.start(tasks)
            if not (count or self.unfinished):
                return
            yield from self.collect()

    def describe(self) -> str:
        """Say in a few words how many jobs run at once, and where."""
        return f"{self.most} at a time"

    def find_room(self, wanted: int) -> int:
        """Ask for room for that many more jobs, and return how many of them can start now."""
        return wanted

    @property
    @abstractmethod
    def unfinished(self) -> int:
        """The number of jobs that have been started and not yet collected."""

    @abstractmethod
    def start(self, tasks: Sequence[Task]) -> None:
        """Start the tasks, in the room that was last found."""

    @abstractmethod
    def collect(self) -> Ended:
        """Wait for a moment, and yield the jobs that have ended."""

    @abstractmethod
    def stop(self, number: int) -> None:
        """Tell every job to save and stop, because of that signal. It may be called more than once."""

    @abstractmethod
    def close(self) -> None:
        """Give back all the room that the executor holds."""
