"""A sweep's jobs, one after another in the sweep's own process."""

from collections.abc import Sequence

from pronk.runs.signals import Signals
from pronk.sweeps.executors.base import Ended, Executor
from pronk.sweeps.executors.task import Task


class InProcessExecutor(Executor):
    """Runs each job as its result is collected. The job shares this process's signals, and so stops by itself."""

    is_apart = False

    def __init__(self, signals: Signals) -> None:
        super().__init__(1, signals)
        self._waiting: list[Task] = []

    @property
    def unfinished(self) -> int:
        return len(self._waiting)

    def start(self, tasks: Sequence[Task]) -> None:
        self._waiting += tasks

    def collect(self) -> Ended:
        task = self._waiting.pop()
        yield task, task.run(self.signals, shown=True)

    def stop(self, number: int) -> None:
        self.close()

    def close(self) -> None:
        self._waiting.clear()
