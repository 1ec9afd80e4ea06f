"""A sweep's jobs on this machine, in forks of a process that has only imported pronk's libraries.

A fork serves job after job, until one fails or loads code of the user's own, which might leave something behind.
On a system that cannot fork, a spawned process takes its place.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from pronk.collection.workers.worker import JOBS, PRELOADED
from pronk.config.algorithms import BUILT_IN
from pronk.config.schema import Config
from pronk.processes import children, servers
from pronk.processes.children import Child
from pronk.processes.remote import Died
from pronk.runs.preflight.backend import acts_compiled
from pronk.runs.signals import Signals
from pronk.sweeps.executors.hosted import HostedExecutor, JobRunner
from pronk.sweeps.executors.task import job_cores
from pronk.system import heap
from pronk.system.process import CORES_VARIABLE
from pronk.tracking.mlflow import tracker

T = TypeVar("T")

EVERY_JOB = [__name__, "pronk.engines.native", "pronk.collection.workers.remote", "joblib", *PRELOADED]


def load_compiler() -> None:
    from pronk.agents.actors import tracing  # noqa: F401
    from pronk.backends import compiled  # noqa: F401
    from pronk.compiler.play import graph, player  # noqa: F401
    from pronk.envs.compiled import machine, vector  # noqa: F401
    from pronk.kernels import machine_code

    player.CpuPlayer(1).close()
    machine_code.compiler()


def _modules(configs: Sequence[Config]) -> list[str]:
    algorithms = {f"pronk.algorithms.{config.algo.name}" for config in configs if config.algo.name in BUILT_IN}
    return EVERY_JOB + sorted(algorithms) + [f"{__name__}:load_compiler"] * any(map(acts_compiled, configs))


@contextmanager
def warm(configs: Sequence[Config]) -> Iterator[None]:
    """Run the tracker's and the jobs' servers. The tracker's starts first, so that the jobs can reach it."""
    with tracker.server(configs[0].tracking.enabled), servers.serving(JOBS, True, _modules(configs)):
        yield


def call(function: Callable[..., T], *args: Any) -> T:
    """Call a function that needs torch. On the command line a fork does so, and this process need not import it."""
    return children.call_in(JOBS, function, *args) if heap.is_claimed() else function(*args)


@dataclass(eq=False)
class Slot:
    child: Child | None = None


class LocalExecutor(HostedExecutor[Slot]):
    """Runs jobs in other processes on this machine."""

    def __init__(self, configs: Sequence[Config], most: int, signals: Signals) -> None:
        super().__init__(most, signals)
        self._modules = _modules(configs)
        self._variables = {}
        if most > 1:  # A job that has reserved no GPU must not find one.
            self._variables = {CORES_VARIABLE: str(max(map(job_cores, configs))), "CUDA_VISIBLE_DEVICES": ""}
        self._stack = ExitStack()
        self._stack.enter_context(warm(configs))
        self._stack.enter_context(tracker.closing_for_jobs())

    def new_slots(self, wanted: int, idle: bool) -> list[Slot]:
        return [Slot() for _ in range(wanted)]

    def runner(self, slot: Slot) -> Child:
        if slot.child:
            with suppress(Died):
                if slot.child.call("is_fresh").result():
                    return slot.child
            slot.child.kill()
        slot.child = Child(servers.processes(JOBS, self._modules), self._variables, JobRunner, {}, True)
        return slot.child

    def give_back(self, *slots: Slot) -> None:
        for slot in slots:
            if slot.child:
                slot.child.kill()

    def close(self) -> None:
        super().close()
        self._stack.close()
