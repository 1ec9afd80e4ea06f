"""Choose the executor for a sweep's jobs, and how many of them run at once."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from pronk.config.schema import Config
from pronk.processes.cluster.start import address_of, connect, is_on_cluster, uses_ray
from pronk.runs.signals import Signals
from pronk.store.folder import Folder
from pronk.sweeps.executors import local
from pronk.sweeps.executors.base import Executor
from pronk.sweeps.executors.in_process import InProcessExecutor
from pronk.sweeps.executors.launcher import Launcher
from pronk.sweeps.executors.task import job_cores
from pronk.system import heap
from pronk.system.process import cores


def _has_cluster(configs: Sequence[Config]) -> bool:
    return address_of(configs[0].ray) is not None or is_on_cluster()


def _most_here(configs: Sequence[Config], most: int) -> int:
    if any(config.report.prometheus_port for config in configs):
        return 1  # The jobs would all want the one port.
    return max(1, min(most, cores() // max(map(job_cores, configs))))


@contextmanager
def warming_up(configs: Sequence[Config], most: int) -> Iterator[None]:
    """Start the processes that the jobs will need, so that those import their libraries while this one does."""
    with ExitStack() as stack:
        if not (_has_cluster(configs) or any(config.needs_ray for config in configs)) and (
            heap.is_claimed() or _most_here(configs, most) > 1
        ):
            stack.enter_context(local.warm(configs))
        yield


def choose_executor(
    sweep: Folder, configs: Sequence[Config], most: int, signals: Signals, apart: bool, launcher: Launcher | None
) -> Executor:
    """Return an executor for at most `most` jobs at once. `apart` keeps even a lone job out of this process."""
    if launcher:
        from pronk.sweeps.executors.slurm import SlurmExecutor

        most = most if launcher.is_slurm else _most_here(configs, most)
        return SlurmExecutor(launcher, sweep, configs, most, signals)
    if _has_cluster(configs) and not any(config.report.prometheus_port for config in configs):
        _join_ray(configs, signals)
        gpu = _gpu_on_cluster(configs)
        needs_ray = True
        can_stay = not gpu or _has_gpu()
    else:
        most, gpu = local.call(_share_gpus, configs, _most_here(configs, most))
        needs_ray = any(map(uses_ray, configs)) or bool(gpu and most > 1)
        can_stay = needs_ray or not heap.is_claimed()
    if most == 1 and can_stay and not apart:
        return InProcessExecutor(signals)
    if not needs_ray:
        return local.LocalExecutor(configs, most, signals)
    _join_ray(configs, signals)
    from pronk.sweeps.executors.cluster import RayExecutor

    return RayExecutor(sweep, configs, gpu, most, signals)


def _join_ray(configs: Sequence[Config], signals: Signals) -> None:
    connect(configs[0].ray)
    signals.install()  # Ray replaces the handlers as it starts.


def _share_gpus(configs: Sequence[Config], most: int) -> tuple[int, float]:
    """Return how many jobs this machine's GPUs hold at once, and the share of one that each job's process takes."""
    import torch

    from pronk.sweeps.executors import gpus as sharing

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


def _gpu_on_cluster(configs: Sequence[Config]) -> float:
    """Return 1 if the jobs take a GPU each on the cluster that this process has joined, and otherwise 0."""
    from pronk.processes.cluster.placement import gpus_within_reach
    from pronk.sweeps.executors.gpus import largest_need

    learners = max(config.learners.count for config in configs)
    return float(largest_need(configs, auto=gpus_within_reach() >= learners) > 0)


def _has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()
