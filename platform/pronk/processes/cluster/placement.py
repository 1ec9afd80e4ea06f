"""Reserve a job's CPUs and GPUs as one placement group, so that it gets all of them or a clear refusal."""

import dataclasses
import logging
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from pronk.config.sections import CollectionSettings
from pronk.errors import Refused
from pronk.processes.cluster.start import is_embedded
from pronk.system.process import MOST_ON_A_CORE

log = logging.getLogger("pronk")

QUIET_SECONDS = 5  # how long to wait for room before warning of the wait
RELEASE_SECONDS = 3.0
EMBEDDED_CPU_SHARE = 1 / MOST_ON_A_CORE
# A sweep that has reserved a job's room sets this to the number of learners that the room holds.
SLOT_VARIABLE = "PRONK_SLOT_LEARNERS"
# A learner takes this much of a GPU that it shares with workers. It is over half, since NCCL allows one learner a GPU.
SHARING_LEARNER = 0.51


class GpuShares(NamedTuple):
    """The part of a GPU that each learner reserves, and each worker."""

    learner: float = 0
    worker: float = 0


def gpu_shares(learners: int, workers: int, cuda: bool, workers_use_gpu: bool) -> GpuShares:
    """Give each process that uses a GPU one of its own if there are enough, and otherwise let them share."""
    gpus = gpus_within_reach() if workers and workers_use_gpu else 0
    if not gpus:
        return GpuShares(int(cuda))
    if gpus >= learners * cuda + workers:
        return GpuShares(int(cuda), 1)
    learner = SHARING_LEARNER * cuda
    return GpuShares(learner, math.floor(1e4 * (1 - learner) / math.ceil(workers / gpus)) / 1e4)  # Ray's precision


@dataclass(frozen=True)
class Placement:
    """Where one learner's actors go. Learner 0 is the launching process, so it has no actor."""

    group: PlacementGroup | None  # None if the job has no actors
    cpu: float
    gpus: GpuShares
    learners: int
    workers: int  # on Ray, for each learner
    first_learner: int  # the bundle of learner 1
    first_worker: int
    rank: int = 0

    def of(self, rank: int) -> "Placement":
        return dataclasses.replace(self, rank=rank)

    def for_learner(self) -> dict[str, Any]:
        return self._options(self.first_learner + self.rank - 1) | {"num_gpus": self.gpus.learner}

    def for_worker(self, worker: int) -> dict[str, Any]:
        return self._options(self.first_worker + self.rank * self.workers + worker) | {"num_gpus": self.gpus.worker}

    def name_worker(self, worker: int) -> str:
        return f"Worker {worker}" + (f" of learner {self.rank}" if self.learners > 1 else "")

    def _options(self, bundle: int) -> dict[str, Any]:
        return {
            "num_cpus": self.cpu,
            "scheduling_strategy": PlacementGroupSchedulingStrategy(self.group, bundle),
        }


def beside_launcher() -> dict[str, Any]:
    """Options for an actor that should live and die with this process's node."""
    node = ray.get_runtime_context().get_node_id()
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


@ray.remote(num_cpus=0, num_gpus=1)
class _GpuClaim:
    """Holds a GPU on the launcher's node for learner 0, so that Ray gives it to no other learner."""

    def gpu(self) -> str:
        return str(ray.get_gpu_ids()[0])


def bundles_for(learners: int, workers: int, gpu: float, cpu: float, worker_gpu: float = 0) -> list[dict[str, float]]:
    """Return the bundles of the learners after the first, and then those of all learners' workers."""
    shares = [gpu] * (learners - 1) + [worker_gpu] * workers
    return [{"CPU": cpu} | ({"GPU": float(share)} if share else {}) for share in shares]


def gpus_within_reach() -> int:
    return int(ray.cluster_resources().get("GPU", 0))


def _must_claim_gpu() -> bool:
    """Return whether learner 0 must claim a GPU: its node has one, and Ray has not given this process one already."""
    context = ray.get_runtime_context()
    node = next(node for node in ray.nodes() if node["NodeID"] == context.get_node_id())
    return bool(node["Resources"].get("GPU")) and not (context.get_actor_id() and ray.get_gpu_ids())


@contextmanager
def reserve(
    learners: int, collection: CollectionSettings, cuda: bool, seconds: float, env_on_gpu: bool = False
) -> Iterator[tuple[Placement, int | None]]:
    """Reserve the job's room, and yield its placement and the index of the GPU claimed for learner 0, if any."""
    embedded = is_embedded()
    workers = collection.workers if collection.on_ray else 0
    cpu = EMBEDDED_CPU_SHARE if embedded else 1.0
    if slot := int(os.environ.get(SLOT_VARIABLE, 0)):  # The slot's first bundle is this process's.
        own: Any = ray.util.get_current_placement_group()
        later = [bundle.get("GPU", 0) for bundle in own.bundle_specs[1:]]
        shares = GpuShares(cuda * max(later[: slot - 1], default=0), max(later[slot - 1 :], default=0))
        yield Placement(own, cpu, shares, learners, workers, 1, slot), None
        return
    job = f"learners.count={learners} with collection.workers={collection.workers}"
    shares = gpu_shares(learners, learners * workers, cuda, env_on_gpu)
    bundles = bundles_for(learners, learners * workers, shares.learner, cpu, shares.worker)
    claims = cuda and _must_claim_gpu()
    wanted = {"CPU": cpu * len(bundles), "GPU": learners if cuda and (claims or learners > 1) else 0}
    if shares.worker and learners * cuda <= gpus_within_reach():
        wanted["GPU"] = round(shares.learner * claims + sum(bundle.get("GPU", 0) for bundle in bundles), 4)
    if embedded and any(amount > ray.cluster_resources().get(kind, 0) for kind, amount in wanted.items()):
        # An embedded Ray will not grow, so there is no use in waiting.
        raise too_small(job, wanted, "This machine is too small")
    claim = _GpuClaim.options(num_gpus=shares.learner, **beside_launcher()).remote() if claims else None
    group = None
    try:
        asked = [claim.gpu.remote()] if claim else []
        placed = _wait(lambda: not asked or bool(ray.wait(asked, timeout=min(1, seconds))[0]), seconds, wanted)
        if placed and bundles:
            group = ray.util.placement_group(bundles, strategy="SPREAD")
            placed = _wait(lambda: group.wait(min(1, seconds)), seconds, wanted)
        if not placed:
            raise too_small(job, wanted, f"The cluster had no room within ray.wait_seconds={seconds:g}")
        gpu = _index_of(ray.get(asked[0])) if asked else None
        yield Placement(group, cpu, shares, learners, workers, 0, learners - 1), gpu
    finally:
        if claim:
            ray.kill(claim)
        release([group] if group else [])


def _wait(ready: Callable[[], bool], seconds: float, wanted: dict[str, float]) -> bool:
    """Poll `ready`, which itself waits for a second, and return whether it came true within `seconds`."""
    for waited in range(max(1, round(seconds))):
        if ready():
            return True
        if waited == QUIET_SECONDS:
            log.warning("Waiting up to ray.wait_seconds=%g for room: %s.", seconds, amounts(wanted))
    return False


def release(groups: Sequence[PlacementGroup]) -> None:
    """Remove placement groups without waiting long. If a scheduler's SIGTERM has ended Ray, that takes a minute."""

    def remove() -> None:
        with suppress(RayError):
            for group in groups:
                ray.util.remove_placement_group(group)

    removing = threading.Thread(target=remove, name="pronk-release", daemon=True)
    removing.start()
    removing.join(RELEASE_SECONDS)


def _index_of(gpu: str) -> int:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return visible.index(gpu) if gpu in visible else int(gpu)


def amounts(wanted: dict[str, float]) -> str:
    total = ray.cluster_resources()
    free = ray.available_resources()
    return "; ".join(
        f"{amount:g} {kind}s requested, {free.get(kind, 0):g} available of {total.get(kind, 0):g}"
        for kind, amount in wanted.items()
        if amount
    )


def too_small(job: str, wanted: dict[str, float], reason: str) -> Refused:
    on_cpu = ", set device=cpu" * bool(wanted.get("GPU"))
    return Refused(f"{reason} for {job}: {amounts(wanted)}. Ask for fewer{on_cpu}, or use a larger cluster.")


def original_error(error: RayTaskError) -> BaseException:
    """Return what an actor's method raised, with the actor's traceback as a note."""
    cause: BaseException = error.cause
    cause.add_note(f"Raised in a Ray actor: {error}")
    return cause
