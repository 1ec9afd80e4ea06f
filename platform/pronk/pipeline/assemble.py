"""Put a pipeline's stages together."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from pronk.collection.collector import Collector
from pronk.collection.local import CLOSE_SECONDS
from pronk.config.schema import Config
from pronk.errors import PronkError
from pronk.ledger import Ledger
from pronk.pipeline.circular import circular
from pronk.pipeline.loader import Loader, grouped
from pronk.pipeline.replay import replay
from pronk.pipeline.stale import DropStale
from pronk.pipeline.threaded import Threaded
from pronk.rollout import Batch, Rollout
from pronk.targets import Target, bind, target_name


class Pipeline:
    """`batches` is what the learner iterates over. It ends only once the collector is interrupted."""

    def __init__(
        self,
        config: Config,
        collector: Collector,
        ledger: Ledger,
        device: torch.device,
        seed: int,
        env_steps: Callable[[], int],
    ) -> None:
        settings = config.pipeline
        self._collector, self._ledger = collector, ledger
        self.queues: dict[str, Threaded[Any]] = {}
        loader, groups = Loader(device, ledger), grouped(collector, config.rollouts_per_batch)
        loaded = map(loader, groups) if settings.name == "direct" else self._start_threads(config, groups, loader)
        batches: Iterator[Batch] = map(loader.hand_over, loaded)
        if settings.max_lag is not None:
            batches = filter(None, map(DropStale(settings.max_lag, ledger), batches))
        rng = np.random.default_rng(seed)
        if settings.name == "circular":
            batches = circular(batches, settings.buffer_batches, settings.uses, rng)
        elif settings.name == "replay":
            in_step = config.learners.name in ("allreduce", "ps_sync")
            ready = self.queues["learner"].ready if config.collection.free_running and not in_step else None
            length = config.collection.rollout_length
            batches = replay(batches, ready, settings, (length, config.batch_size // length), env_steps, rng)
        for stage in settings.stages:
            batches = _users_stage(stage, batches)
        self.batches = batches

    def _start_threads(self, config: Config, groups: Iterator[list[Rollout]], loader: Loader) -> Iterator[Batch]:
        settings, drops = config.pipeline, config.pipeline.on_full == "drop_oldest"
        self.queues["loader"] = Threaded(
            groups,
            lambda group: group,
            name="collector",
            size=settings.loader_queue_size,
            drop=(lambda group: self._ledger.settle((r.receipt for r in group), "dropped")) if drops else None,
        )
        self.queues["learner"] = Threaded(
            self.queues["loader"],
            loader,
            name="loader",
            size=settings.learner_queue_size,
            threads=settings.loader_threads,
            drop=(lambda batch: self._ledger.settle(batch.receipts, "dropped")) if drops else None,
        )
        return self.queues["learner"]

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
