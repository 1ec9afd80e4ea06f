"""The learner: take a batch, apply each loss, publish when due. Several learners are copies of this."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pronk.collection.collector import Collector
from pronk.config.schema import Config
from pronk.errors import NotFinite
from pronk.heap import Trimmer
from pronk.learners.optimizer import StepSettings
from pronk.learners.progress import Note, Progress
from pronk.learners.single import Single
from pronk.learners.team import Team
from pronk.ledger import Ledger
from pronk.pipeline.assemble import Pipeline
from pronk.rollout import Batch, Columns, Snapshot


@dataclass
class Offer:
    """What a learner tells the others before an update. Only learner 0 asks to save or to change the config."""

    stop: bool
    save: bool
    config: Config | None
    sums: dict[str, np.ndarray]


@dataclass
class Learner:
    config: Config
    team: Team
    scheme: Single
    collector: Collector
    pipeline: Pipeline
    ledger: Ledger
    progress: Progress
    version: int = 0
    whole: bool = True  # False during an update, when the state must not be saved
    stopping: bool = False
    new_config: Config | None = None  # takes effect on every learner at the next update
    save: Callable[[dict[str, Any]], None] | None = None  # is given the state before the next update
    trim: Trimmer = field(default_factory=lambda: Trimmer(seconds=60))  # seldom: its pages are faulted in again

    def stop(self) -> None:
        """End the job after the current update. Safe in a signal handler."""
        self.stopping = True
        self.collector.interrupt()

    def step(self) -> Batch | None:
        """Make one update and return its batch, or None if the job is over."""
        if self.progress.env_steps >= self.config.total_steps:
            return None
        with self.ledger.timing("wait"):
            batch = None if self.stopping else next(self.pipeline.batches, None)
        with self.ledger.timing("update"):
            if not self._agree(batch) or batch is None:
                return None
            self.whole = False
            for name, columns in self.team.lessons(batch):
                self._learn(name, columns, batch)
                batch.learned.append(name)
            self._account(batch)
            self.whole = True
            self.trim()
        return batch

    def _agree(self, batch: Batch | None) -> bool:
        """Settle with the other learners whether this update happens, and under what settings and statistics."""
        sums = self.team.measure(batch) if batch and batch.fresh else {}
        offers = self.scheme.exchange("offer", Offer(batch is None, bool(self.save), self.new_config, sums))
        if any(offer.stop for offer in offers):
            return False
        if any(offer.save for offer in offers):
            state, save, self.save = self.state_dict(), self.save, None
            if save:
                save(state)
        for offer in offers:
            if offer.config:
                self.config, self.new_config = offer.config, None
                self.team.configure(offer.config)
            for name, added in offer.sums.items():
                self.team.members[name].sums += added
        return True

    def _learn(self, name: str, columns: Columns[Tensor], batch: Batch) -> None:
        member = self.team.members[name]
        algorithm = member.algorithm
        member.weights = None
        records: list[dict[str, Tensor]] = []
        for loss in algorithm.losses(columns):
            algo, lr = algorithm.settings, algorithm.learning_rate(loss.optimizer)
            step = StepSettings(loss.optimizer, lr, algo.adam_beta1, algo.adam_beta2, algo.adam_eps, algo.max_grad_norm)
            norm = self.scheme.apply(name, loss, step)
            prefix = "" if loss.optimizer == "main" else f"{loss.optimizer}_"
            records.append(
                {
                    "steps": loss.steps,
                    **loss.metrics,
                    f"{prefix}total": loss.value,
                    f"{prefix}grad_norm": norm,
                }
            )
            if loss.errors is not None:
                batch.errors[name] = loss.errors[: batch.columns[name].valid.shape[1]]
        self._record(name, records)
        if batch.fresh:  # only now, so that an on-policy batch is learned under the statistics that acted
            member.refresh_normalizer()

    @torch.no_grad()
    def _record(self, name: str, records: list[dict[str, Tensor]]) -> None:
        """Bring an update's metrics to the host in one go: the update's only wait for the device."""
        tensors = [tensor for record in records for tensor in record.values()]
        values = iter(torch.stack(tensors).tolist() if tensors else ())
        units = {"value_mean": self.team.members[name].return_scale}
        for record in records:
            numbers = {key: next(values) for key in record}
            steps = numbers.pop("steps")
            for key, value in numbers.items():
                if not math.isfinite(value):
                    raise NotFinite(
                        f"loss/{key} of policy {name} became {value} in update {self.progress.updates + 1}. "
                        "Lower algo.lr, or look for huge rewards or observations."
                    )
                self.progress.means.add(f"policy/{name}/loss/{key}", value * units.get(key, 1), steps)

    def _account(self, batch: Batch) -> None:
        kept = batch.kept
        self.ledger.settle(kept, "trained")
        self.ledger.add("replayed", 0 if batch.fresh else batch.steps)
        for receipt in kept:
            for name, steps in receipt.agent_steps.items():
                self.ledger.add(f"agent_steps/{name}", steps)
        lags = [self.version - receipt.version for receipt in kept]
        note = Note(self.scheme.rank, self.ledger.counts(), [receipt.episodes for receipt in kept], lags)
        notes = self.scheme.exchange("note", note)
        for note in notes:
            self.progress.add(note)
        self.progress.updates += 1 if self.scheme.in_step else len(notes)
        self.team.advance(self.progress.env_steps)
        self.version += batch.fresh
        due = batch.fresh and self.version % self.config.pipeline.broadcast_interval == 0
        if due and self.progress.env_steps < self.config.total_steps:
            self.publish()

    def publish(self) -> None:
        self.collector.publish(Snapshot(self.version, self.team.weights()))
        self.ledger.add("broadcasts", self.scheme.rank == 0)

    def finish(self) -> dict[str, Any]:
        """Stop the pipeline, close the accounts with the other learners, and return the final state."""
        self.pipeline.close()
        self.scheme.finish()
        for note in self.scheme.exchange("note", Note(self.scheme.rank, self.ledger.counts())):
            self.progress.add(note)
        for member in self.team.members.values():
            member.weights = None
        return self.state_dict()

    def state_dict(self) -> dict[str, Any]:
        """Learners that run in step must all call this together."""
        members = self.team.members
        own = {
            "algorithms": {name: member.algorithm.state_dict() for name, member in members.items()},
            "torch_rng": torch.get_rng_state(),
        }
        return {
            "env_steps": self.progress.env_steps,
            "policies": self.team.policies_state(),
            "optimizers": {name: self.scheme.moments(name) for name in members},
            "progress": self.progress.state_dict(),
            "learners": self.scheme.gather(own),
        }
