"""A learner's policies: which of them learn, and whose columns each plays."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from pronk.config.algo_base import AlgoSettings
from pronk.config.sections import PoliciesSettings
from pronk.data.batch import Batch
from pronk.learners.trainer import PolicyTrainer, Sums
from pronk.rollout import Columns, Snapshot

Measured = list[tuple[str, Sums]]  # each with the policy that it is for


class PolicySet:
    """The trainers of all a job's policies."""

    def __init__(self, settings: PoliciesSettings, trainers: dict[str, PolicyTrainer]) -> None:
        self._settings = settings
        self.trainers = trainers
        self.learning: list[str] = []
        self.players: dict[str, str] = {}  # who plays each policy's columns: itself, until it is removed
        self.advance(0)

    @property
    def device(self) -> torch.device:
        return next(iter(self.trainers.values())).policy.device

    def configure(self, algos: Mapping[str, AlgoSettings]) -> None:
        for name, trainer in self.trainers.items():
            trainer.configure(algos[name])

    def advance(self, env_steps: int) -> None:
        """Set the schedules' clock, and work out from `policies.events` who learns and who plays by now."""
        learning = set(self._settings.trained)
        self.players = {name: name for name in self.trainers}
        for event in sorted(self._settings.events, key=lambda event: event.step):
            if event.step <= env_steps:
                (learning.add if event.action == "unfreeze" else learning.discard)(event.policy)
                if successor := event.successor:
                    self.players = {
                        name: successor if who == event.policy else who for name, who in self.players.items()
                    }
        self.learning = [name for name in self.trainers if name in learning]
        for trainer in self.trainers.values():
            trainer.advance(env_steps)

    def played_by(self, player: str) -> list[str]:
        """List the policies whose columns `player` plays: itself first, and then those that it has taken over."""
        return [player, *(name for name, who in self.players.items() if who == player != name)]

    def measure(self, batch: Batch) -> Measured:
        """Return what a fresh batch adds to the statistics of the policies that learn."""
        measured: Measured = []
        for player in self.learning:
            trainer = self.trainers[player]
            for name in self.played_by(player):
                sums = list(trainer.measure(batch.columns[name], [(name, one.worker) for one in batch.infos]))
                sums += trainer.measure_drawn(batch.drawn[name]) if name in batch.drawn else []
                measured += [(player, one) for one in sums]
        return measured

    def add(self, measured: Measured, progress: float = 0.0) -> None:
        """Add sums to the policies' statistics. `progress` is the share of the run that is done."""
        for name, sums in measured:
            self.trainers[name].add(sums, progress)

    def training_data(self, batch: Batch) -> Iterator[tuple[PolicyTrainer, Columns[Tensor]]]:
        """Yield each learning policy's trainer and its columns, with the rewards scaled."""
        for player in self.learning:
            columns, *inherited = (batch.columns[name] for name in self.played_by(player))
            if inherited:
                columns = columns.map(lambda *tensors: torch.cat(tensors, 1), *inherited)
            yield self.trainers[player], self.trainers[player].scaled(columns)

    def snapshot(self, version: int = 0) -> Snapshot:
        players = {name: self.trainers[who] for name, who in self.players.items()}
        explorations = {name: trainer.algorithm.make_exploration() for name, trainer in players.items()}
        weights = {name: trainer.weights() for name, trainer in players.items()}
        return Snapshot(version, weights, {name: one for name, one in explorations.items() if one is not None})

    def state_dict(self) -> dict[str, Any]:
        return {name: one.state_dict() | {"played_by": self.players[name]} for name, one in self.trainers.items()}

    def sha256(self, *names: str) -> str:
        digest = hashlib.sha256()
        for name in names:
            for tensor in self.trainers[name].policy.compared_weights():
                digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes())
        return digest.hexdigest()
