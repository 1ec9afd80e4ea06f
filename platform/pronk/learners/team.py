"""A learner's policies, each with its algorithm and its running statistics."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pronk.algorithms.appo import Appo
from pronk.algorithms.base import Algorithm
from pronk.algorithms.impala import Impala
from pronk.algorithms.ppg import Ppg
from pronk.algorithms.ppo import Ppo
from pronk.config.checks import algo_for
from pronk.config.schema import Config
from pronk.errors import NotFinite
from pronk.learners.single import Single
from pronk.policy.blueprint import Blueprint
from pronk.policy.network import Policy
from pronk.rollout import Batch, Columns
from pronk.seeds import derive
from pronk.targets import locate

ALGORITHMS: Mapping[str, type[Algorithm[Any]]] = {"impala": Impala, "appo": Appo, "ppo": Ppo, "ppg": Ppg}


class Member:
    """One policy. `sums` holds its valid steps, their squared returns, and then the observations' moments."""

    def __init__(self, policy: Policy, algorithm: Algorithm[Any], sums: np.ndarray) -> None:
        self.policy, self.algorithm, self.sums = policy, algorithm, sums
        self.weights: np.ndarray | None = None  # the last snapshot of them, until they change

    @property
    def return_scale(self) -> float:
        """What normalised rewards and values are in units of."""
        steps, squares = self.sums[:2]
        return float(np.sqrt(squares / steps)) if squares > 0 else 1.0

    def refresh_normalizer(self) -> None:
        if len(self.sums) > 2 and self.sums[0]:
            self.policy.inputs.standardise_by(*self.sums[2:].reshape(2, -1) / self.sums[0])


class Team:
    def __init__(
        self,
        config: Config,
        blueprints: dict[str, Blueprint],
        stored: dict[str, Any],
        scheme: Single,
        device: torch.device,
    ) -> None:
        """`stored` has the policies that start from saved weights, as `Team.policies_state` gave them."""
        self._config = config
        self.members: dict[str, Member] = {}
        self.learning: list[str] = []
        self.players: dict[str, str] = {}  # who plays each policy's columns: itself, until it is removed
        algo = config.algo
        kind = locate(algo._target_, "algo._target_") if algo._target_ else ALGORITHMS[algo.name]
        for name, blueprint in blueprints.items():
            policy = Policy(blueprint, derive(config.seed, "policy", name)).to(device)
            policy.bf16 = config.engine.precision == "bf16"
            sums = np.zeros(2 + 2 * blueprint.normalized_size)
            if name in stored:
                policy.load_state_dict(stored[name]["weights"])
                sums = stored[name]["sums"].numpy().copy()
            seed = derive(config.seed, "algorithm", name, scheme.rank)
            self.members[name] = Member(policy, kind(algo_for(config, name), policy, seed, scheme.total), sums)
            if config.engine.compile:  # after the algorithm, whose copies of the policy must stay plain
                for tower in filter(None, (policy.actor, policy.critic)):
                    tower.encoder.compile()
                    tower.hidden.compile()

    def configure(self, config: Config) -> None:
        self._config = config
        for name, member in self.members.items():
            member.algorithm.settings = algo_for(config, name)

    def advance(self, env_steps: int) -> None:
        """Set the schedules' clock, and work out from `policies.events` who learns and who plays by now."""
        learning = set(self._config.policies.trained)
        self.players = {name: name for name in self.members}
        for event in sorted(self._config.policies.events, key=lambda event: event.step):
            if event.step <= env_steps:
                (learning.add if event.action == "unfreeze" else learning.discard)(event.policy)
                if successor := event.successor:
                    self.players = {
                        seat: successor if who == event.policy else who for seat, who in self.players.items()
                    }
        self.learning = [name for name in self.members if name in learning]
        for member in self.members.values():
            member.algorithm.env_steps = env_steps

    def _seats(self, name: str) -> list[str]:
        return [name, *(seat for seat, who in self.players.items() if who == name != seat)]

    def measure(self, batch: Batch) -> dict[str, np.ndarray]:
        """What a fresh batch adds to each learning policy's `sums`."""
        measured = {}
        for name in self.learning:
            member = self.members[name]
            measured[name] = sums = np.zeros_like(member.sums)
            for seat in self._seats(name):
                for receipt in batch.kept:
                    sums[:2] += receipt.agent_steps[seat], receipt.return_squares.get(seat, 0)
                if len(sums) > 2:
                    columns = batch.columns[seat]
                    sums[2:] += member.policy.inputs.moments(columns.obs, columns.valid).ravel()
        return measured

    def lessons(self, batch: Batch) -> Iterator[tuple[str, Columns[Tensor]]]:
        """Each learning policy with its columns, their rewards as it should see them."""
        model = self._config.model
        for name in self.learning:
            columns, *inherited = (batch.columns[seat] for seat in self._seats(name))
            if inherited:
                columns = columns.map(lambda *tensors: torch.cat(tensors, 1), *inherited)
            if model.clip_rewards:
                columns = dataclasses.replace(columns, rewards=columns.rewards.sign())
            elif model.normalize_rewards:
                columns = dataclasses.replace(columns, rewards=columns.rewards / self.members[name].return_scale)
            yield name, columns

    def weights(self) -> dict[str, np.ndarray]:
        """For a snapshot. A policy that has not changed gives the same array again, and so is not sent again."""
        for name, member in self.members.items():
            if member.weights is None:
                weights = member.policy.flat_weights()
                if not np.isfinite(weights).all():
                    raise NotFinite(f"the weights of policy {name} are not finite. Lower algo.lr.")
                member.weights = weights
        return {seat: self.members[who].weights for seat, who in self.players.items()}  # type: ignore[misc]

    def policies_state(self) -> dict[str, Any]:
        return {
            name: {
                "blueprint": member.policy.blueprint.to_dict(),
                "weights": member.policy.state_dict(),
                "sums": torch.from_numpy(member.sums),
                "played_by": self.players[name],
            }
            for name, member in self.members.items()
        }

    def sha256(self, *names: str) -> str:
        digest = hashlib.sha256()
        for name in names:
            for tensor in self.members[name].policy.state_dict().values():
                digest.update(tensor.cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()
