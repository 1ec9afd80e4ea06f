"""Where a sweep's jobs run: in turn in this process, or side by side on Ray."""

from collections.abc import Sequence
from typing import Protocol

from pronk.cluster.start import address_of, connect
from pronk.config.schema import Config
from pronk.process import cores
from pronk.runs.signals import Signals
from pronk.store.folder import Folder, Result
from pronk.sweeps.task import Task, job_cores


class Pool(Protocol):
    width: int

    def has_room(self) -> bool: ...

    def submit(self, task: Task) -> None: ...

    def wait(self) -> tuple[Task, Result] | None:
        """The next job to end, or None if none is running."""

    def close(self) -> None: ...


class InTurn:
    width = 1

    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self._task: Task | None = None

    def has_room(self) -> bool:
        return self._task is None

    def submit(self, task: Task) -> None:
        self._task = task

    def wait(self) -> tuple[Task, Result] | None:
        task, self._task = self._task, None
        return (task, task.run(self._signals, shown=True)) if task else None

    def close(self) -> None:
        pass


def may_run_side_by_side(configs: Sequence[Config], most: int) -> bool:
    """On a cluster, only Ray can say whether there is room."""
    import torch

    on_cluster = address_of(configs[0].ray) is not None
    width = min(most, cores() // max(map(job_cores, configs)))
    if torch.cuda.is_available() and any(config.device != "cpu" for config in configs):
        width = min(width, torch.cuda.device_count() // max(config.learners.count for config in configs))
    shares_port = any(config.report.prometheus_port for config in configs)
    return most > 1 and not shares_port and (width > 1 or on_cluster)


def open_pool(sweep: Folder, configs: Sequence[Config], most: int, signals: Signals) -> Pool:
    """As many jobs at once as there are cores for the largest of them."""
    if not may_run_side_by_side(configs, most):
        return InTurn(signals)
    connect(configs[0].ray)
    signals.install()
    from pronk.sweeps.parallel import SideBySide

    pool = SideBySide(sweep, configs, most, signals)
    return pool if pool.width > 1 else InTurn(signals)
