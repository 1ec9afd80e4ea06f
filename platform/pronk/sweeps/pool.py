"""Where a sweep's jobs run: in turn in this process, or side by side on Ray."""

import dataclasses
import logging
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from hydra.core.override_parser.types import Override

from pronk.cluster.start import address_of, connect, cores
from pronk.config.schema import Config
from pronk.runs.callback import Callback
from pronk.runs.folder import Folder, Result, redact, write_text
from pronk.runs.signals import Signals

log = logging.getLogger("pronk")


@dataclass
class Task:
    folder: Folder
    config: Config
    overrides: list[Override]
    callback: Callback | None = None

    def run(self, signals: Signals, shown: bool) -> Result:
        """A job's failure is its result, and no error of the sweep's."""
        from pronk.runs.run import resume

        before = self.folder.read_result()
        try:
            return resume(self.folder, self.overrides, signals, self.callback, shown, in_sweep=True)
        except Exception as error:
            if (result := self.folder.read_result()) and result != before:
                return result
            write_text(self.folder.path / "error.txt", redact(traceback.format_exc()))
            return self.fail(str(error))

    def fail(self, reason: str) -> Result:
        """For a job that could not record its own failure."""
        result = dataclasses.replace(
            self.folder.read_result() or Result(self.folder.path), status="failed", error=reason
        )
        self.folder.write_result(result)
        return result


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


def learner_cores(config: Config) -> int:
    """The cores that a job's own process keeps busy."""
    threads = config.collection.workers if config.collection.name == "local_async" else 0
    return (config.engine.threads or 1) + threads


def job_cores(config: Config) -> int:
    return config.learners.count * (learner_cores(config) + config.collection.workers * config.collection.on_ray)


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
