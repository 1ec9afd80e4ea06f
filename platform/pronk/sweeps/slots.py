"""Room on Ray for a sweep's jobs. A slot is a placement group that holds any one of them, with all its actors.

Ray places each slot wherever there is room, and an autoscaler sees those that wait.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from pronk.cluster.placement import EMBEDDED_CPU_SHARE, SLOT_VARIABLE, bundles_for, release
from pronk.cluster.start import is_embedded
from pronk.config.schema import Config
from pronk.process import CORES_VARIABLE
from pronk.store.folder import Folder
from pronk.sweeps.task import job_cores, learner_cores

log = logging.getLogger("pronk")


@dataclass(eq=False)
class Slot:
    group: PlacementGroup
    node: ray.ObjectRef | None = None  # the answer of `_look`, until it has come
    actor: ActorHandle | None = None


@ray.remote(num_cpus=0)
def _look(path: str) -> tuple[str, str, bool]:
    return ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address(), Path(path, "run.json").exists()


class Slots:
    def __init__(self, sweep: Folder, configs: Sequence[Config], gpu: float) -> None:
        self._path = str(sweep.path)
        self.seconds = configs[0].ray.wait_seconds
        self._embedded = is_embedded()
        cpu = EMBEDDED_CPU_SHARE if self._embedded else 1.0
        learners = max(config.learners.count for config in configs)
        workers = max(
            config.learners.count * config.collection.workers * config.collection.on_ray for config in configs
        )
        self._own = {"CPU": cpu if self._embedded else max(map(learner_cores, configs))} | ({"GPU": gpu} if gpu else {})
        self._bundles = [self._own, *bundles_for(learners, workers, bool(gpu), cpu)]
        self.wanted = {kind: math.fsum(one.get(kind, 0) for one in self._bundles) for kind in ("CPU", "GPU")}
        self.variables = {CORES_VARIABLE: str(max(map(job_cores, configs))), SLOT_VARIABLE: str(learners)}
        if not gpu:  # a job that has reserved no GPU must not find one
            self.variables["CUDA_VISIBLE_DEVICES"] = ""
        self._blind: set[str] = set()  # the nodes that cannot see the sweep's folder
        self._all: list[Slot] = []
        self._waiting: list[Slot] = []

    def __len__(self) -> int:
        return len(self._all)

    def options(self, slot: Slot) -> dict[str, Any]:
        """For the job's own process."""
        strategy = PlacementGroupSchedulingStrategy(slot.group, 0)
        return {"num_cpus": self._own["CPU"], "num_gpus": self._own.get("GPU", 0), "scheduling_strategy": strategy}

    def ask_for(self, count: int) -> None:
        """Have that many slots waiting for room."""
        while len(self._waiting) > max(0, count):
            self.give_back(self._waiting[-1])
        while len(self._waiting) < count:
            selector = {"ray.io/node-id": f"!in({','.join(self._blind)})"} if self._blind else {}
            selectors = [selector, *[{}] * (len(self._bundles) - 1)] if selector else None
            slot = Slot(ray.util.placement_group(self._bundles, "PACK", bundle_label_selector=selectors))
            look = _look.options(scheduling_strategy=PlacementGroupSchedulingStrategy(slot.group, 0))
            slot.node = slot.group.ready() if self._embedded else look.remote(self._path)
            self._all.append(slot)
            self._waiting.append(slot)

    def placed(self) -> list[Slot]:
        """Those that have been given room since the last call."""
        asked = {slot.node: slot for slot in self._waiting}
        slots = []
        for answer in ray.wait(list(asked), num_returns=len(asked), timeout=0)[0] if asked else ():
            self._waiting.remove(slot := asked[answer])
            if self._embedded or self._sees_folder(answer):
                slots.append(slot)
            else:
                self.give_back(slot)
        return slots

    def _sees_folder(self, answer: ray.ObjectRef) -> bool:
        try:
            node, address, sees = ray.get(answer)
        except RayError:  # the node has gone
            return False
        if not sees and node not in self._blind:
            self._blind.add(node)
            log.warning("Node %s cannot see %s, so it runs workers but no jobs.", address, self._path)
        return sees

    def give_back(self, *slots: Slot) -> None:
        for slot in slots:
            self._all.remove(slot)
            if slot in self._waiting:
                self._waiting.remove(slot)
            if slot.actor:
                ray.kill(slot.actor)
        release([slot.group for slot in slots])

    def close(self) -> None:
        self.give_back(*self._all)
