"""Implicit Q-learning (Kostrikov et al. 2022): it values only the data's own actions, and clones the better ones."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from pronk.agents.blueprint import Head
from pronk.agents.values import action_values
from pronk.algorithms.bases.algorithm import Loss, Mean
from pronk.algorithms.bases.minibatch import by_column
from pronk.algorithms.bases.off_policy import OffPolicy, Transitions
from pronk.algorithms.bases.twin_critics import CRITICS
from pronk.algorithms.bc import imitation_errors
from pronk.config.algorithms import IqlSettings


class Iql(OffPolicy[IqlSettings]):
    """Implicit Q-learning, as `algo=iql` runs it. Extend it to change a loss."""

    Settings = IqlSettings

    @classmethod
    def make_heads(cls, settings: IqlSettings) -> dict[str, Head]:
        heads = {"action": Head(gain=0.01, acts=True, kind="bounded"), "value": Head(1, "critic")}
        return heads | dict.fromkeys(CRITICS, Head(1, "q", 0.01))

    def weights(self, advantages: Tensor, mean: Mean) -> Tensor:
        """Return each action's weight. Advantages count in their own deviations, so that `beta` suits any task."""
        whole = mean(torch.ones_like(advantages)).clamp(min=1e-30)
        centred = advantages - mean(advantages) / whole
        exponents = self.settings.beta * centred / ((mean(centred.square()) / whole).sqrt() + 1e-8)
        return exponents.clamp(max=math.log(self.settings.max_weight)).exp()

    def update_losses(self, steps: Transitions) -> Iterator[Loss]:
        rows = steps.rows
        actions = rows.data["actions"]
        mean = Mean(rows)
        with torch.no_grad(), self.policy.evaluating():
            targets = steps.targets(self.policy.values(steps.later))
            judged = action_values(self.target, rows, actions).amin(0)
        values = self.policy.values(rows)
        advantages = judged - values
        sides = torch.where(advantages > 0, self.settings.expectile, 1 - self.settings.expectile)
        errors = self.policy.symlog.errors(action_values(self.policy, rows, actions), targets)
        terms = {
            "value": mean(sides * advantages.square()),
            "q": mean(0.5 * errors.square().sum(0)),
            "policy": mean(self.weights(advantages.detach(), mean) * imitation_errors(self.policy.dist(rows), actions)),
        }
        metrics = terms | {"value_mean": (values * rows.valid).sum() / mean.steps.clamp(min=1)}
        total = terms["value"] + terms["q"] + terms["policy"]
        yield Loss(total, mean.steps, metrics, by_column(errors.detach().abs().mean(0), rows.valid))
