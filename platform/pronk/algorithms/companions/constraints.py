"""`algo.constraints`: a cost critic and a Lagrange multiplier for each budget, beside any algorithm.

A step's reward loses the multiplier times the cost critic's temporal difference. Those differences add up to the cost's
advantage, so the policy's own algorithm follows the advantage of the Lagrangian, and its critic goes on valuing the
reward. The cost critic's error only shapes the rewards by a potential, which changes no best policy (Ng et al. 1999).
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pronk.agents.policy import Policy
from pronk.algorithms.bases.algorithm import Loss, Mean
from pronk.algorithms.bases.minibatch import Epochs, Rows
from pronk.algorithms.companions.companion import Companion, Embedding, Precompute
from pronk.algorithms.companions.multiplier import Multiplier
from pronk.config.algo_base import AlgoSettings
from pronk.returns import gae
from pronk.rollout import Columns

LAMBDA = 0.9  # of the critic's targets
MINIBATCH = 256  # rows
MOST_ROWS = 2048  # of a replayed batch, that the critic learns from


class Constraints(Companion):
    def __init__(self, settings: AlgoSettings, policy: Policy, seed: int, total: Callable[[Tensor], Tensor]) -> None:
        super().__init__(settings, policy, seed, total)
        self.multipliers = {key: Multiplier() for key in settings.budgets}
        self.keys = list(self.multipliers)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.critic = Embedding(policy, len(self.keys), gain=0.01).to(policy.device)
        self.factors = torch.zeros(2, len(self.keys), device=policy.device)  # each cost's weight, and its multiplier
        self._rows: Rows | None = None  # the newest batch, with the critic's targets
        self._is_fresh = True

    def parameters(self) -> list[nn.Parameter]:
        return list(self.critic.parameters())

    def observe(self, costs: Mapping[str, np.ndarray], lengths: np.ndarray, progress: float, acts: bool) -> None:
        """Move each multiplier by the episodes that have just ended."""
        for key, multiplier in self.multipliers.items():
            multiplier.update(costs[key], lengths, self.settings.budgets[key], progress, acts)
        self._set_factors()

    def _set_factors(self) -> None:
        factors = [(one.weight_of_a_step(self.settings.gamma), one.value) for one in self.multipliers.values()]
        self.factors.copy_(torch.tensor(factors).T, non_blocking=True)

    @torch.no_grad()
    def estimates(self, rows: Rows) -> dict[str, Tensor]:
        gamma = self.settings.gamma
        weights, multipliers = self.factors
        values = self.critic(self.policy.inputs(rows.obs), rows)
        costs = torch.stack([rows.extras[key] for key in self.keys], -1) * weights
        ends = {name: rows.data[name].unsqueeze(-1).expand_as(costs) for name in ("terminated", "truncated")}
        differences = costs + gamma * values[1:] * ~ends["terminated"] - values[:-1]
        given = {"rewards": costs, "values": values[:-1], "next_values": values[1:]} | ends
        targets, _ = gae(**{name: one.flatten(1) for name, one in given.items()}, gamma=gamma, lam=LAMBDA)
        return {"bonus": -(differences * multipliers).sum(-1) * rows.valid, "targets": targets.view_as(costs)}

    def bonus(self, batch: Columns[Tensor], fresh: bool, precompute: Precompute) -> Tensor:
        ends = {"terminated": batch.terminated, "truncated": batch.truncated}
        rows = Rows(batch.obs, batch.starts, batch.state[..., :0], batch.valid, batch.weight, ends, batch.extras)
        estimates = precompute(self.estimates, rows)
        self._rows = dataclasses.replace(Rows.of(rows, targets=estimates["targets"]), extras={})
        self._is_fresh = fresh
        return estimates["bonus"]

    def learns_from(self, fresh: bool, updates: int) -> bool:
        return updates > 0

    def losses(self, batch: Columns[Tensor]) -> Iterator[Loss]:
        assert self._rows is not None
        every = Epochs.shuffled(self._rows, 1, MINIBATCH, False, self.generator)
        self._rows = None
        assert every.order is not None
        order = every.order if self._is_fresh else every.order[:, :MOST_ROWS]
        yield from self.take_steps(self.minibatch_loss, Epochs(every.data, 1, order, MINIBATCH))

    def minibatch_loss(self, rows: Rows) -> Loss:
        mean = Mean(rows)
        errors = self.critic(self.policy.inputs(rows.obs), rows) - rows.data["targets"]
        return Loss(mean(0.5 * errors.square().sum(-1)), mean.steps, optimizer="cost")

    def counters(self) -> dict[str, float]:
        return {f"{key}_multiplier": one.value for key, one in self.multipliers.items()}

    def state_dict(self) -> dict[str, Any]:
        multipliers = {key: dataclasses.asdict(one) for key, one in self.multipliers.items()}
        return super().state_dict() | {"critic": self.critic.state_dict(), "multipliers": multipliers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.critic.load_state_dict(state["critic"])
        self.multipliers = {key: Multiplier(**state["multipliers"][key]) for key in self.keys}
        self._set_factors()
