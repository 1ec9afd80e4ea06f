"""Put a pipeline's stages together."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from pronk.collection.collector import Collector
from pronk.collection.ledger import Ledger
from pronk.collection.workers.local import CLOSE_SECONDS
from pronk.config.algo_base import ReplaySpec
from pronk.config.sections import PipelineSettings
from pronk.data.batch import Batch
from pronk.data.circular import circular
from pronk.data.loader import Loader, grouped
from pronk.data.stale import DropStale
from pronk.data.threaded import Threaded
from pronk.errors import PronkError
from pronk.rollout import Rollout
from pronk.system.plugins import Target, bind, target_name

if TYPE_CHECKING:
    from pronk.data.replay.buffer import ReplayBuffer


class Pipeline:
    """The stages from the collector to the learner. `batches` ends only once the collector is interrupted."""

    def __init__(
        self,
        settings: PipelineSettings,
        rollouts: int,
        collector: Collector,
        ledger: Ledger,
        device: torch.device,
        seed: int,
        mix_as_ready: bool,
        replay: "ReplayBuffer | None",
        spec_of: Callable[[str], ReplaySpec | None],
    ) -> None:
        """`rollouts` is the number in a batch. Without `mix_as_ready`, timing never changes what is replayed."""
        self._collector = collector
        self._ledger = ledger
        self.replay = replay
        self.queues: dict[str, Threaded[Any]] = {}
        loader = Loader(device, ledger)
        groups = grouped(collector, rollouts)
        loaded = map(loader, groups) if settings.name == "direct" else self._start_threads(settings, groups, loader)
        batches: Iterator[Batch] = map(loader.hand_over, loaded)
        if settings.max_lag is not None:
            batches = filter(None, map(DropStale(settings.max_lag, ledger), batches))
        if settings.name == "circular":
            batches = circular(batches, settings.buffer_batches, settings.uses, np.random.default_rng(seed))
        elif replay and settings.name == "replay":
            from pronk.data.replay.sequences import replay_sequences

            batches = replay_sequences(batches, replay, self.queues["learner"].ready if mix_as_ready else None)
        elif replay:
            from pronk.data.replay.transitions import replay_transitions

            batches = replay_transitions(batches, replay, spec_of)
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
        return map(self._make_room, self.queues["learner"])

    def _make_room(self, batch: Batch) -> Batch:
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
    """Run a user's stage. Raise an error if it holds a fresh batch back, which would deadlock sync collection."""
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
