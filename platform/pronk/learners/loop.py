"""The learner: take a batch, apply each loss, publish when due. Several learners are copies of this."""

from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from pronk.collection.collector import Collector
from pronk.collection.ledger import Ledger
from pronk.config.algo_base import AlgoSettings
from pronk.config.sections import PipelineSettings
from pronk.config.values import Schedule
from pronk.data.assemble import Pipeline
from pronk.data.batch import Batch
from pronk.errors import NotFinite
from pronk.interfaces import Backend
from pronk.learners.league import League
from pronk.learners.loss_log import LossLog
from pronk.learners.policies import Measured, PolicySet
from pronk.learners.progress import Progress, ProgressReport
from pronk.learners.schemes.base import Scheme
from pronk.learners.trainer import PolicyTrainer
from pronk.learners.verifier import Verifier
from pronk.rollout import Columns, RolloutInfo
from pronk.store.archive import copied
from pronk.system.heap import Trimmer

ALGORITHM_PARTS = ("algorithms", "attributes", "constants", "parameters", "toggled")  # Each is saved by policy.


@dataclass(frozen=True)
class LiveSettings:
    """What a callback may change while the learners run."""

    algos: dict[str, AlgoSettings]  # by policy
    curriculum: dict[str, Schedule]


@dataclass
class UpdateVote:
    """What a learner tells the others before an update. Only learner 0 asks to save or to change settings."""

    stop: bool
    save: bool
    check: bool  # whether its compiled steps are due to be compared with torch
    settings: LiveSettings | None
    measured: Measured


@dataclass
class Learner:
    """Takes batches from its pipeline, and updates the policies."""

    policies: PolicySet
    backends: dict[str, Backend]  # by policy
    scheme: Scheme
    collector: Collector
    pipeline: Pipeline
    ledger: Ledger
    progress: Progress
    total_steps: int
    pipeline_settings: PipelineSettings
    curriculum: dict[str, Schedule]  # by attribute of the envs
    counts_draws: bool = False  # whether lag counts the updates on replayed transitions, and not fresh batches
    league: League | None = None
    version: int = 0
    is_consistent: bool = True  # It is False during an update, when the state must not be saved.
    stopping: bool = False
    new_settings: LiveSettings | None = None  # They take effect on every learner at the next update.
    save: Callable[[dict[str, Any]], None] | None = None  # It is given the state before the next update.
    # The heap is seldom trimmed, since the pages that it gives up must be faulted in again.
    trim: Trimmer = field(default_factory=lambda: Trimmer(seconds=60))

    def __post_init__(self) -> None:
        self.losses = LossLog(self.progress.means)
        self.verifier = Verifier(self.policies, self.backends, self.scheme, self.progress.updates)
        self._updates = 0  # this learner's own, since the run started or resumed
        self._updates_by_version = array("q", [0])  # `_updates` when each version was made

    def stop(self) -> None:
        """End the job after the current update. It is safe to call in a signal handler."""
        self.stopping = True
        self.collector.interrupt()
        for backend in self.backends.values():
            backend.interrupt()

    def step(self) -> Batch | None:
        """Make one update and return its batch, or None if the job is over."""
        if self.progress.env_steps >= self.total_steps:
            return None
        with self.ledger.timing("wait"):
            batch = None if self.stopping else next(self.pipeline.batches, None)
        with self.ledger.timing("update"):
            if not self._vote(batch) or batch is None:
                return None
            self.is_consistent = False
            for trainer, columns in self.policies.training_data(batch):
                trainer.changed()
                if trainer.companions:
                    columns = self._with_bonus(trainer, columns, batch)
                if batch.updates:
                    self._learn(trainer, columns, batch)
                # This comes last, so that an on-policy batch is learned under the statistics that acted.
                if batch.fresh:
                    trainer.refresh()
            self._account(batch)
            self.is_consistent = True
            self.trim()
        return batch

    def _vote(self, batch: Batch | None) -> bool:
        """Settle with the other learners whether this update happens, and under what settings and statistics."""
        measured = self.policies.measure(batch) if batch and batch.fresh else []
        check = self.verifier.claim_check(self.ledger.count("trained"))
        own = UpdateVote(batch is None, bool(self.save), check, self.new_settings, measured)
        votes = self.scheme.exchange("vote", own)
        if any(vote.stop for vote in votes):
            return False
        if any(vote.save for vote in votes):
            state = self.state_dict()
            save = self.save
            self.save = None
            if save:
                save(state)
        elif any(vote.check for vote in votes):
            self._verify()
        for vote in votes:
            if vote.settings:
                self.new_settings = None
                self.curriculum = vote.settings.curriculum
                self.policies.configure(vote.settings.algos)
            self.policies.add(vote.measured, self.progress.env_steps / self.total_steps)
        return True

    def _verify(self) -> None:
        with self.ledger.timing("check"):
            self.verifier.verify(self.progress.updates)

    @contextmanager
    def _using(self, name: str) -> Iterator[Backend]:
        """Yield a back end, and count the time that it spends on tracing a new step as start-up."""
        backend = self.backends[name]
        before = backend.start_up_seconds
        upstream = self.ledger.seconds_upstream()
        yield backend
        if backend.start_up_seconds > before:
            self.ledger.count_as_start_up(backend.start_up_seconds - before, upstream)

    def _with_bonus(self, trainer: PolicyTrainer, columns: Columns[Tensor], batch: Batch) -> Columns[Tensor]:
        """Add each companion's bonus to the rewards, and let it learn. Each sees the env's rewards alone."""
        rewards = columns.rewards
        for name, companion in trainer.named_companions.items():
            with self._using(name) as backend:
                rewards = rewards + companion.bonus(columns, batch.fresh, backend.precompute)
                if companion.learns_from(batch.fresh, batch.updates):
                    records = backend.learn(columns, trainer.rewards.scale).records
                    self.losses.add(trainer.name, self.progress.updates + 1, records)
        return replace(columns, rewards=rewards)

    def _learn(self, trainer: PolicyTrainer, columns: Columns[Tensor], batch: Batch) -> None:
        name = trainer.name
        with self._using(name) as backend:
            records, errors = backend.learn(columns, trainer.rewards.scale)
        if self.pipeline_settings.prioritized:
            errors = trainer.algorithm.priority_errors(columns) if errors is None else errors
            widths = {one: batch.columns[one].valid.shape[1] for one in self.policies.played_by(name)}
            batch.errors |= zip(widths, errors.detach().split([*widths.values()]), strict=True)
        self.losses.add(name, self.progress.updates + 1, records)
        batch.learned.append(name)

    def _account(self, batch: Batch) -> None:
        kept = batch.kept
        self.ledger.settle(kept, "trained")
        if not batch.fresh:
            self.ledger.add("replayed", batch.steps)
        for info in kept:
            for name, steps in info.agent_steps.items():
                self.ledger.add(f"agent_steps/{name}", steps)
        reports = self._share_progress(kept)
        self.progress.updates += batch.updates if self.scheme.synchronous else reports
        self.policies.advance(self.progress.env_steps)
        self._updates += batch.updates
        if batch.fresh:
            self.version += 1
            self._updates_by_version.extend([self._updates] * self.counts_draws)
            due = self.version % self.pipeline_settings.broadcast_interval == 0
            if due and self.progress.env_steps < self.total_steps:
                self.publish()

    def _lag_of(self, info: RolloutInfo) -> int:
        """Count the updates that the weights have had since the version that collected a rollout."""
        if self.counts_draws:
            return self._updates - self._updates_by_version[info.version]
        return self.version - info.version

    def _share_progress(self, kept: list[RolloutInfo]) -> int:
        """Exchange progress reports with the other learners. Return how many came, this learner's own included."""
        lags = [self._lag_of(info) for info in kept]
        games = [game for info in kept for game in info.games]
        fallback = next(filter(None, (info.env_fallback for info in kept)), None)
        acting = next(filter(None, (info.acting_fallback for info in kept)), None)
        episodes = [info.episodes for info in kept]
        own = ProgressReport(self.scheme.rank, self.ledger.counts(), episodes, lags, games, fallback, acting)
        reports = self.scheme.exchange("progress", own)
        for report in reports:
            self.progress.add(report)
            if self.league:
                self.league.add(report.games)
        ended = [one for report in reports for one in report.episodes]
        for name in self.policies.learning:
            self.policies.trainers[name].add_episodes(ended, self.progress.env_steps / self.total_steps)
        return len(reports)

    def publish(self) -> None:
        attributes = {name: schedule(self.progress.env_steps) for name, schedule in self.curriculum.items()}
        if self.pipeline.replay:
            self.pipeline.replay.follow(attributes)
        try:
            snapshot = self.policies.snapshot(self.version)
        except NotFinite:
            self.losses.read()  # This raises first if a loss shows where the trouble began.
            raise
        if self.league:
            self.league.advance(self.progress.env_steps)
            snapshot = self.league.add_opponents(snapshot)
        self.collector.publish(replace(snapshot, attributes=attributes))
        if self.scheme.rank == 0:
            self.ledger.add("broadcasts")

    def finish(self) -> dict[str, Any]:
        """Stop the pipeline, close the accounts with the other learners, and return the final state."""
        self.pipeline.close()
        if not self.scheme.synchronous:  # The others' last steps must be verified before their weights are taken.
            self._verify()
        self.scheme.finish()
        self._share_progress([])
        for trainer in self.policies.trainers.values():
            trainer.changed()
        return self.state_dict()

    def state_dict(self) -> dict[str, Any]:
        """Verify the updates so far, and return the state. Synchronous learners must all call this together."""
        self._verify()
        self.losses.read()
        trainers = self.policies.trainers
        states = {name: trainer.algorithm_state() for name, trainer in trainers.items()}
        own: dict[str, Any] = {part: {name: state[part] for name, state in states.items()} for part in ALGORITHM_PARTS}
        companions = {name: one for trainer in trainers.values() for name, one in trainer.named_companions.items()}
        for name, companion in companions.items():
            own.setdefault(name.rpartition("/")[2], {})[name] = copied(companion.state_dict(), "cpu")
        own["torch_rng"] = torch.get_rng_state()
        if self.pipeline.replay:
            own["replay"] = self.pipeline.replay.state_dict()
        if (device := self.policies.device).type == "cuda":
            own["cuda_rng"] = torch.cuda.get_rng_state(device)
        return {
            "env_steps": self.progress.env_steps,
            "policies": self.policies.state_dict(),
            "optimizers": {name: self.scheme.moments(name) for name in (*trainers, *companions)},
            "progress": self.progress.state_dict(),
            "league": self.league and self.league.state_dict(),
            "learners": self.scheme.gather(own),
        }


def adopt_policies(policies: PolicySet, scheme: Scheme, checkpoint: dict[str, Any] | None) -> None:
    """Hand each policy's weights to the scheme, with the algorithms and optimisers as `Learner.state_dict` had them."""
    own = checkpoint["learners"][scheme.rank % len(checkpoint["learners"])] if checkpoint else None
    for name, trainer in policies.trainers.items():
        if own:
            trainer.load_algorithm_state({part: own[part][name] for part in ALGORITHM_PARTS if part in own})
        scheme.adopt(name, trainer.algorithm, checkpoint["optimizers"][name] if checkpoint else {})
        for key, companion in trainer.named_companions.items():
            stored = own and own.get(key.rpartition("/")[2], {}).get(key)
            if stored:  # A resume may add a companion that the checkpoint lacks.
                companion.load_state_dict(stored)
            scheme.adopt(key, companion, checkpoint["optimizers"][key] if checkpoint and stored else {})
    if own:
        torch.set_rng_state(own["torch_rng"])
        if "cuda_rng" in own and policies.device.type == "cuda":
            torch.cuda.set_rng_state(own["cuda_rng"], policies.device)
