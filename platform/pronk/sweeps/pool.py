"""Where a sweep's jobs run: in turn in a user's own process, in forks on this machine, on Ray, or under Slurm."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Protocol

from pronk import heap
from pronk.cluster.start import address_of, connect, is_on_cluster, uses_ray
from pronk.config.schema import Config
from pronk.process import cores
from pronk.runs.signals import Signals
from pronk.store.folder import Folder
from pronk.store.result import Result
from pronk.sweeps import forks
from pronk.sweeps.launcher import Launcher
from pronk.sweeps.parallel import SideBySide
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


def _has_cluster(configs: Sequence[Config]) -> bool:
    return address_of(configs[0].ray) is not None or is_on_cluster()


def _most_here(configs: Sequence[Config], most: int) -> int:
    if any(config.report.prometheus_port for config in configs):
        return 1  # they would all want the one port
    return max(1, min(most, cores() // max(map(job_cores, configs))))


@contextmanager
def warming_up(configs: Sequence[Config], most: int) -> Iterator[None]:
    """Start the processes that the jobs will need, so that those import their libraries while this one does."""
    with ExitStack() as stack:
        if not (_has_cluster(configs) or any(config.needs_ray for config in configs)) and (
            heap.is_claimed() or _most_here(configs, most) > 1
        ):
            stack.enter_context(forks.warm(configs))
        yield


def open_pool(
    sweep: Folder, configs: Sequence[Config], most: int, signals: Signals, apart: bool, launcher: Launcher | None
) -> Pool:
    """At most `most` jobs at once. `apart` keeps even a lone job out of this process."""
    if launcher:
        from pronk.sweeps.submitted import Submitted

        return Submitted(launcher, sweep, configs, most if launcher.is_slurm else _most_here(configs, most), signals)
    if _has_cluster(configs) and not any(config.report.prometheus_port for config in configs):
        return _on_cluster(sweep, configs, most, signals, apart)
    most, gpu = forks.call(_share_gpus, configs, _most_here(configs, most))
    on_ray = any(map(uses_ray, configs))
    if most == 1 and not apart and (on_ray or not heap.is_claimed()):
        return InTurn(signals)
    if on_ray or (gpu and most > 1):
        return _on_ray(sweep, configs, gpu, most, f"{most} at a time", signals)
    return SideBySide(forks.Forks(configs, most > 1), most, f"{most} at a time", signals)


def _share_gpus(configs: Sequence[Config], most: int) -> tuple[int, float]:
    """How many jobs this machine's GPUs hold at once, and the share of one that each job's own process takes."""
    import torch

    from pronk.sweeps import gpus as sharing

    learners = max(config.learners.count for config in configs)
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    needed = sharing.largest_need(configs, auto=gpus >= learners) if gpus else 0
    gpu = float(needed > 0)
    if gpu and learners == 1 and most > 1:
        on_each = min(math.ceil(most / gpus), sharing.jobs_that_fit(needed))
        gpu = math.floor(100 / on_each) / 100
        most = min(most, on_each * gpus)
    elif gpu:
        most = max(1, min(most, gpus // learners))
    return most, gpu


def _on_cluster(sweep: Folder, configs: Sequence[Config], most: int, signals: Signals, apart: bool) -> Pool:
    """Only Ray can say what room there is, and more may come."""
    connect(configs[0].ray)
    signals.install()
    import torch

    from pronk.cluster.placement import gpus_within_reach
    from pronk.sweeps.gpus import largest_need

    learners = max(config.learners.count for config in configs)
    gpu = float(largest_need(configs, auto=gpus_within_reach() >= learners) > 0)
    if most == 1 and not apart and (not gpu or torch.cuda.is_available()):
        return InTurn(signals)
    return _on_ray(sweep, configs, gpu, most, f"up to {most} at a time, as the cluster has room", signals)


def _on_ray(sweep: Folder, configs: Sequence[Config], gpu: float, most: int, width: str, signals: Signals) -> Pool:
    connect(configs[0].ray)
    signals.install()
    from pronk.sweeps.slots import RaySlots

    return SideBySide(RaySlots(sweep, configs, gpu), most, width, signals)
