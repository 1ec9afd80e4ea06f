"""Room on Ray for a sweep's jobs. A slot is a placement group that holds any one of them, with all its actors.

Ray places each slot wherever there is room, and an autoscaler sees those that wait. Its actor serves job after job, so
that it imports torch and MLflow once.
"""

import logging
import math
import os
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import ray
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from pronk.config.schema import Config
from pronk.processes.cluster import placement
from pronk.processes.cluster.actors import Actor
from pronk.processes.cluster.placement import EMBEDDED_CPU_SHARE, QUIET_SECONDS, SLOT_VARIABLE, bundles_for, gpu_shares
from pronk.processes.cluster.start import is_embedded, uses_ray
from pronk.runs.signals import Signals
from pronk.store.folder import Folder
from pronk.sweeps.executors.hosted import HostedExecutor, JobRunner
from pronk.sweeps.executors.task import job_cores, learner_cores
from pronk.system.process import CORES_VARIABLE
from pronk.tracking.mlflow import mlflow_store

log = logging.getLogger("pronk")

MOST_WAITING = 64  # slots that wait for room at once


@dataclass(eq=False)
class Slot:
    group: PlacementGroup
    node: ray.ObjectRef | None = None  # the answer of `_inspect_node`, until it has come
    actor: Actor | None = None


@ray.remote(num_cpus=0)
def _inspect_node(path: str) -> tuple[str, str, str, bool]:
    """Return this node's id, address and host name, and whether it can see the sweep's folder."""
    node = ray.get_runtime_context().get_node_id()
    return node, ray.util.get_node_ip_address(), socket.gethostname(), Path(path, "run.json").exists()


class RayExecutor(HostedExecutor[Slot]):
    """Runs jobs in Ray actors. `gpu` is the share of a GPU that each job's own process takes."""

    def __init__(self, sweep: Folder, configs: Sequence[Config], gpu: float, most: int, signals: Signals) -> None:
        super().__init__(most, signals)
        self._path = str(sweep.path)
        self._seconds = configs[0].ray.wait_seconds
        self._embedded = is_embedded()
        cpu = EMBEDDED_CPU_SHARE if self._embedded else 1.0
        learners = max(config.learners.count for config in configs)
        workers = max(
            config.learners.count * config.collection.workers * config.collection.on_ray for config in configs
        )
        self._own = {"CPU": cpu if self._embedded else max(map(learner_cores, configs))} | ({"GPU": gpu} if gpu else {})
        batched = gpu == 1 and any(config.env.batched and uses_ray(config) for config in configs)
        shares = gpu_shares(learners, workers, bool(gpu), batched)
        self._own |= {"GPU": shares.learner} if shares.worker else {}
        self._bundles = [self._own, *bundles_for(learners, workers, shares.learner, cpu, shares.worker)]
        self._wanted = {kind: math.fsum(one.get(kind, 0) for one in self._bundles) for kind in ("CPU", "GPU")}
        self._variables = {CORES_VARIABLE: str(max(map(job_cores, configs))), SLOT_VARIABLE: str(learners)}
        if not gpu:  # A job that has reserved no GPU must not find one.
            self._variables["CUDA_VISIBLE_DEVICES"] = ""
        self._unfit_nodes: set[str] = set()  # the nodes that cannot run jobs
        self._is_tracked_here = mlflow_store.is_for_one_machine(configs[0].tracking, sweep)
        self._waiting: list[Slot] = []
        self._idle_since: float | None = None
        self._has_warned = False

    def describe(self) -> str:
        return super().describe() if self._embedded else f"up to {self.most} at a time, as the cluster has room"

    def runner(self, slot: Slot) -> Actor:
        if slot.actor is None:
            where = PlacementGroupSchedulingStrategy(slot.group, 0)
            options = {"num_cpus": self._own["CPU"], "num_gpus": self._own.get("GPU", 0), "scheduling_strategy": where}
            variables = {name: value for name, value in os.environ.items() if name.startswith("MLFLOW_")}
            slot.actor = Actor(options, JobRunner, variables | self._variables, False)
        return slot.actor

    def _check_wait(self, idle: bool) -> None:
        """Warn of a long wait for room while no job runs, and refuse the sweep after `ray.wait_seconds` of it."""
        self._idle_since = (self._idle_since or time.monotonic()) if idle else None
        waited = time.monotonic() - (self._idle_since or time.monotonic())
        if idle and waited > self._seconds:
            reason = f"The cluster had no room within ray.wait_seconds={self._seconds:g}"
            raise placement.too_small("one job of the sweep", self._wanted, reason)
        if waited > QUIET_SECONDS and not self._has_warned:
            self._has_warned = True
            wanted = placement.amounts(self._wanted)
            log.warning("Waiting up to ray.wait_seconds=%g for room: %s.", self._seconds, wanted)

    def new_slots(self, wanted: int, idle: bool) -> list[Slot]:
        self._check_wait(idle and wanted > 0)
        self._ask_for(min(wanted, MOST_WAITING))
        return self._placed()

    def _ask_for(self, count: int) -> None:
        while len(self._waiting) > count:
            self.give_back(self._waiting[-1])
        while len(self._waiting) < count:
            selector = {"ray.io/node-id": f"!in({','.join(self._unfit_nodes)})"} if self._unfit_nodes else {}
            selectors = [selector, *[{}] * (len(self._bundles) - 1)] if selector else None
            slot = Slot(ray.util.placement_group(self._bundles, "PACK", bundle_label_selector=selectors))
            inspection = _inspect_node.options(scheduling_strategy=PlacementGroupSchedulingStrategy(slot.group, 0))
            slot.node = slot.group.ready() if self._embedded else inspection.remote(self._path)
            self._waiting.append(slot)

    def _placed(self) -> list[Slot]:
        asked = {slot.node: slot for slot in self._waiting}
        slots = []
        for answer in ray.wait(list(asked), num_returns=len(asked), timeout=0)[0] if asked else ():
            self._waiting.remove(slot := asked[answer])
            if self._embedded or self._can_run_jobs(answer):
                slots.append(slot)
            else:
                self.give_back(slot)
        return slots

    def _can_run_jobs(self, answer: ray.ObjectRef) -> bool:
        try:
            node, address, host, sees = ray.get(answer)
        except RayError:  # The node has gone.
            return False
        is_ours = host == socket.gethostname() or node == ray.get_runtime_context().get_node_id()
        if sees and (is_ours or not self._is_tracked_here):
            return True
        if node not in self._unfit_nodes and not sees:
            log.warning("Node %s cannot see %s, so it runs workers but no jobs.", address, self._path)
        elif node not in self._unfit_nodes:
            log.warning("Node %s runs workers but no jobs. %s", address, mlflow_store.ONE_MACHINE)
        self._unfit_nodes.add(node)
        return False

    def give_back(self, *slots: Slot) -> None:
        for slot in slots:
            if slot in self._waiting:
                self._waiting.remove(slot)
            if slot.actor:
                slot.actor.kill()
        placement.release([slot.group for slot in slots])

    def close(self) -> None:
        self.give_back(*self._waiting)
        super().close()
