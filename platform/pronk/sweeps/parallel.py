"""A sweep's jobs as Ray actors. An actor serves job after job, so that it imports torch and MLflow once."""

import logging
import os
import queue
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import ray
import torch
from ray.actor import ActorHandle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pronk import heap
from pronk.cluster.shipping import CodeArchive
from pronk.cluster.start import is_embedded
from pronk.config.schema import Config
from pronk.process import CORES_VARIABLE
from pronk.runs.signals import Signals
from pronk.store.folder import Folder, Result
from pronk.sweeps.task import Task, job_cores, learner_cores

log = logging.getLogger("pronk")


@ray.remote(concurrency_groups={"control": 1})
class JobRunner:
    def __init__(self, cores: int, variables: dict[str, str]) -> None:
        heap.begin_start_up()
        os.environ.update(variables | {CORES_VARIABLE: str(cores)})
        self._signals = Signals()

    def run(self, task: CodeArchive) -> Result:
        return task.open().run(self._signals, shown=False)

    @ray.method(concurrency_group="control")
    def signal(self, number: int) -> None:
        if self._signals.received is None:  # it may be told again, and a second SIGINT would end it unsaved
            self._signals.receive(number)


@ray.remote(num_cpus=0)
def _sees(path: str) -> bool:
    return Path(path, "run.json").exists()


def _on(node: str) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


class SideBySide:
    def __init__(self, sweep: Folder, configs: Sequence[Config], most: int, signals: Signals) -> None:
        self._signals, self._cores = signals, max(map(job_cores, configs))
        cuda = torch.cuda.is_available() and any(config.device != "cpu" for config in configs)
        learners = max(config.learners.count for config in configs)
        # A job reserves its workers and other learners itself. On an embedded Ray they take next to nothing.
        own = max(map(learner_cores, configs))
        self._resources = {"num_cpus": 0 if is_embedded() else own, "num_gpus": int(cuda and learners == 1)}
        self._free: list[tuple[str, ActorHandle | None]] = []  # a node, and its actor once there is one
        room = int(ray.available_resources().get("CPU", 0)) // self._cores
        for node in (node for node in ray.nodes() if node["Alive"]):
            if not ray.get(_sees.options(**_on(node["NodeID"])).remote(str(sweep.path))):
                log.warning(
                    "Node %s cannot see %s, so it runs workers but no jobs.",
                    node["NodeManagerAddress"],
                    sweep.path,
                )
                continue
            slots = int(node["Resources"].get("CPU", 0)) // self._cores
            self._free += [(node["NodeID"], None)] * (
                min(slots, int(node["Resources"].get("GPU", 0)) // learners) if cuda else slots
            )
        del self._free[min(most, room) :]
        self.width = len(self._free)
        self._running: dict[Future[Result], tuple[Task, str, ActorHandle]] = {}
        self._ended: queue.SimpleQueue[Future[Result] | None] = queue.SimpleQueue()  # None is a signal

    def has_room(self) -> bool:
        return bool(self._free)

    def submit(self, task: Task) -> None:
        node, actor = self._free.pop()
        if actor is None:
            variables = {name: value for name, value in os.environ.items() if name.startswith("MLFLOW_")}
            actor = JobRunner.options(**self._resources, **_on(node)).remote(self._cores, variables)
        future = actor.run.remote(CodeArchive.pack(task)).future()
        self._running[future] = (task, node, actor)
        future.add_done_callback(self._ended.put)

    def wait(self) -> tuple[Task, Result] | None:
        if not self._running:
            return None
        with self._signals.calling(lambda: self._ended.put(None)):
            while (future := self._ended.get()) is None:
                for _, _, actor in self._running.values():
                    actor.signal.remote(self._signals.received)
        task, node, actor = self._running.pop(future)
        if future.exception() is None:
            self._free.append((node, actor))
            return task, future.result()
        ray.kill(actor)
        alive = {one["NodeID"] for one in ray.nodes() if one["Alive"]}
        if node in alive or not (self._free or self._running):
            self._free.append((node if node in alive else ray.get_runtime_context().get_node_id(), None))
        result = task.fail("The job's process died.")
        if task.config.tracking.enabled:
            from pronk.tracking.mirror import upload

            upload(task.folder, task.config.tracking.uri)  # or its MLflow run would stay RUNNING
        return task, result

    def close(self) -> None:
        for actor in filter(None, [one[-1] for one in (*self._free, *self._running.values())]):
            ray.kill(actor)
