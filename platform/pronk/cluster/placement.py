"""Reserve a job's CPUs and GPUs as one placement group, so that it gets all of them or a clear refusal."""

import dataclasses
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from pronk.cluster.start import is_embedded
from pronk.config.sections import CollectionSettings
from pronk.errors import Refused

RELEASE_SECONDS = 3.0
EMBEDDED_CPU_SHARE = 1 / 8  # on the user's own machine, up to eight processes may share a core


@dataclass(frozen=True)
class Placement:
    """Where one learner's actors go. Learner 0 is the launching process, so it has no actor."""

    group: PlacementGroup | None  # None if the job has no actors
    cpu: float
    gpu: int
    learners: int
    workers: int  # on Ray, for each learner
    rank: int = 0

    def of(self, rank: int) -> "Placement":
        return dataclasses.replace(self, rank=rank)

    def for_learner(self) -> dict[str, Any]:
        return self._options(self.learners * self.workers + self.rank - 1) | {"num_gpus": self.gpu}

    def for_worker(self, worker: int) -> dict[str, Any]:
        return self._options(self.rank * self.workers + worker)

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


@contextmanager
def reserve(
    learners: int, collection: CollectionSettings, cuda: bool, seconds: float
) -> Iterator[tuple[Placement, int | None]]:
    """Yields the placement, and the index of learner 0's GPU if there are several learners on CUDA."""
    embedded, workers = is_embedded(), collection.workers if collection.on_ray else 0
    job = f"learners.count={learners} with collection.workers={collection.workers}"
    cpu = EMBEDDED_CPU_SHARE if embedded else 1.0
    bundles: list[dict[str, float]] = [{"CPU": cpu}] * (learners * workers)
    bundles += [{"CPU": cpu} | ({"GPU": 1} if cuda else {})] * (learners - 1)
    claims = cuda and learners > 1
    wanted = {"CPU": cpu * len(bundles), "GPU": learners * claims}
    if embedded and any(amount > ray.cluster_resources().get(kind, 0) for kind, amount in wanted.items()):
        raise _too_small(job, wanted, "This machine is too small")  # it will not grow, so do not wait
    claim = _GpuClaim.options(**beside_launcher()).remote() if claims else None
    group = None
    try:
        asked = [claim.gpu.remote()] if claim else []
        placed = not asked or bool(ray.wait(asked, timeout=seconds)[0])
        if placed and bundles:
            group = ray.util.placement_group(bundles, strategy="SPREAD")
            placed = any(group.wait(min(1, seconds)) for _ in range(max(1, round(seconds))))
        if not placed:
            raise _too_small(job, wanted, f"The cluster had no room within ray.wait_seconds={seconds:g}")
        yield (
            Placement(group, cpu, int(cuda), learners, workers),
            (_index_of(ray.get(asked[0])) if asked else None),
        )
    finally:
        if claim:
            ray.kill(claim)
        if group:
            # A scheduler's SIGTERM may have ended Ray's own processes too, and this call then waits a minute.
            removing = threading.Thread(target=_remove, args=(group,), name="pronk-release", daemon=True)
            removing.start()
            removing.join(RELEASE_SECONDS)


def _remove(group: PlacementGroup) -> None:
    with suppress(RayError):
        ray.util.remove_placement_group(group)


def _index_of(gpu: str) -> int:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return visible.index(gpu) if gpu in visible else int(gpu)


def _too_small(job: str, wanted: dict[str, float], reason: str) -> Refused:
    total, free = ray.cluster_resources(), ray.available_resources()
    amounts = [
        f"{amount:g} {kind}s requested, {free.get(kind, 0):g} available of {total.get(kind, 0):g}"
        for kind, amount in wanted.items()
        if amount
    ]
    return Refused(f"{reason} for {job}: {'; '.join(amounts)}. Lower either, or use a larger cluster.")


def original_error(error: RayTaskError) -> BaseException:
    """What an actor's method raised, with the actor's traceback as a note."""
    cause: BaseException = error.cause
    cause.add_note(f"Raised in a Ray actor: {error}")
    return cause
