"""Where a sweep's jobs run: in turn in this process, or side by side on Ray."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from pronk.cluster.start import address_of, connect, is_embedded
from pronk.config.schema import Config
from pronk.process import cores
from pronk.runs.signals import Signals
from pronk.store.folder import Folder
from pronk.store.result import Result
from pronk.sweeps.task import Task, job_cores


class Pool(Protocol):
    width: str  # in words

    def run(self, next_task: Callable[[], Task | None], count: int) -> Iterator[tuple[Task, Result]]:
        """Each job as it ends. A task is asked for only once there is room for it, and none after a signal."""

    def close(self) -> None: ...


class InTurn:
    width = "1 at a time"

    def __init__(self, signals: Signals) -> None:
        self._signals = signals

    def run(self, next_task: Callable[[], Task | None], count: int) -> Iterator[tuple[Task, Result]]:
        while not self._signals.received and (task := next_task()):
            yield task, task.run(self._signals, shown=True)

    def close(self) -> None:
        pass


def may_use_ray(configs: Sequence[Config], most: int) -> bool:
    if any(config.report.prometheus_port for config in configs):
        return False  # they would all want the one port
    return address_of(configs[0].ray) is not None or min(most, cores() // max(map(job_cores, configs))) > 1


def open_pool(sweep: Folder, configs: Sequence[Config], most: int, signals: Signals, apart: bool) -> Pool:
    """At most `most` jobs at once. `apart` keeps even a lone job out of this process."""
    if not (apart or may_use_ray(configs, most)):
        return InTurn(signals)
    connect(configs[0].ray)
    signals.install()
    import torch

    from pronk.cluster.placement import gpus_within_reach
    from pronk.sweeps import gpus as sharing
    from pronk.sweeps.parallel import SideBySide
    from pronk.sweeps.slots import Slots

    learners = max(config.learners.count for config in configs)
    gpus = gpus_within_reach() if torch.cuda.is_available() or not is_embedded() else 0  # Ray counts Apple's too
    needed = sharing.largest_need(configs, auto=gpus >= learners)
    gpu = float(needed > 0)  # for a job's own process
    if not is_embedded():  # only Ray can say what room there is, and more may come
        if most == 1 and not apart and (not gpu or torch.cuda.is_available()):
            return InTurn(signals)
        width = f"up to {most} at a time, as the cluster has room"
    else:
        most = min(most, cores() // max(map(job_cores, configs)))
        if gpu and gpus and learners == 1:
            on_each = min(math.ceil(most / gpus), sharing.jobs_that_fit(needed))
            gpu = math.floor(100 / on_each) / 100
            most = min(most, on_each * gpus)
        elif gpu:
            most = min(most, gpus // learners)
        if most < 2 and not apart:
            return InTurn(signals)
        most = max(1, most)
        width = f"{most} at a time"
    return SideBySide(Slots(sweep, configs, gpu), most, width, signals)
