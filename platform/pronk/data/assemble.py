"""Put a pipeline's stages together."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from pronk.collection.collector import Collector
from pronk.collection.local import CLOSE_SECONDS
from pronk.config.sections import PipelineSettings
from pronk.data.batch import Batch
from pronk.data.circular import circular
from pronk.data.loader import Loader, grouped
from pronk.data.replay import SequenceReplay
from pronk.data.stale import DropStale
from pronk.data.threaded import Threaded
from pronk.errors import PronkError
from pronk.ledger import Ledger
from pronk.plugins import Target, bind, target_name
from pronk.rollout import Rollout

if TYPE_CHECKING:
    from pronk.data.transitions import TransitionReplay


class BatchShape(NamedTuple):
    steps: int
    envs: int
    rollouts: int


class Pipeline:
    """`batches` is what the learner iterates over. It ends only once the collector is interrupted."""

    def __init__(
        self,
        settings: PipelineSettings,
        shape: BatchShape,
        collector: Collector,
        ledger: Ledger,
        device: torch.device,
        seed: int,
        env_steps: Callable[[], int],
        mix_as_ready: bool,
        transitions: "TransitionReplay | None" = None,
        stored_replay: dict[str, Any] | None = None,
    ) -> None:
        """Without `mix_as_ready`, fresh and replayed batches take turns in an order that no timing can change."""
        self._collector = collector
        self._ledger = ledger
        self.transitions = transitions
        self.replay: SequenceReplay | TransitionReplay | None = transitions
        self.queues: dict[str, Threaded[Any]] = {}
        loader = Loader(device, ledger)
        groups = grouped(collector, shape.rollouts)
        loaded = map(loader, groups) if settings.name == "direct" else self._start_threads(settings, groups, loader)
        batches: Iterator[Batch] = map(loader.hand_over, loaded)
        if settings.max_lag is not None:
            batches = filter(None, map(DropStale(settings.max_lag, ledger), batches))
        rng = np.random.default_rng(seed)
        if settings.name == "circular":
            batches = circular(batches, settings.buffer_batches, settings.uses, rng)
        elif settings.name == "replay":
            ready = self.queues["learner"].ready if mix_as_ready else None
            self.replay = SequenceReplay(settings, (shape.steps, shape.envs), env_steps, rng, device, stored_replay)
            batches = self.replay(batches, ready)
        elif transitions:
            batches = transitions(batches)
        for stage in settings.stages:
            batches = _users_stage(stage, batches)
        self.batches = batches

    def _start_threads(
        self, settings: PipelineSettings, groups: Iterator[list[Rollout]], loader: Loader
    ) -> Iterator[Batch]:
        drops = settings.on_full == "drop_oldest"
        if not drops:
            places = (settings.loader_queue_size, settings.loader_threads, settings.learner_queue_size)
            self._collector.limit_lead(spare_batches=sum(count - 1 for count in places))
        self.queues["loader"] = Threaded(
            groups,
            lambda group: group,
            name="collector",
            size=settings.loader_queue_size,
            drop=(lambda group: self._ledger.settle((r.info for r in group), "dropped")) if drops else None,
        )
        self.queues["learner"] = Threaded(
            self.queues["loader"],
            loader,
            name="loader",
            size=settings.learner_queue_size,
            threads=settings.loader_threads,
            drop=(lambda batch: self._ledger.settle(batch.infos, "dropped")) if drops else None,
        )
        return map(self._taken, self.queues["learner"])

    def _taken(self, batch: Batch) -> Batch:
        self._collector.make_room()
        return batch

    def close(self) -> None:
        self._collector.interrupt()
        for queue in self.queues.values():
            queue.close()
        for queue in self.queues.values():
            queue.join(CLOSE_SECONDS)
        self.batches = iter(())


def _users_stage(stage: Target, source: Iterator[Batch]) -> Iterator[Batch]:
    """A stage that kept a fresh batch back would deadlock sync collection, so that is an error."""
    held = 0

    def watched() -> Iterator[Batch]:
        nonlocal held
        for batch in source:
            held += batch.fresh
            yield batch
            if held:
                raise PronkError(f"{target_name(stage)} must yield each fresh batch before it takes the next.")

    for batch in bind(stage, "pipeline.stages")(watched()):
        held -= batch.fresh
        yield batch
