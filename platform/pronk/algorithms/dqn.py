"""DQN (Mnih et al. 2015), with double Q (van Hasselt et al. 2016), duelling heads and n-step targets."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from pronk.agents.blueprint import Head
from pronk.agents.exploration.strategies import Dither
from pronk.agents.values import chosen_values, option_values
from pronk.algorithms.bases.algorithm import Loss, Mean
from pronk.algorithms.bases.minibatch import by_column
from pronk.algorithms.bases.off_policy import OffPolicy, Transitions
from pronk.config.algorithms import DqnSettings
from pronk.rollout import Exploration


class Dqn(OffPolicy[DqnSettings]):
    """DQN, as `algo=dqn` runs it. Extend it to change a loss."""

    Settings = DqnSettings

    @classmethod
    def make_heads(cls, settings: DqnSettings) -> dict[str, Head]:
        heads = {"q": Head(gain=0.01, acts=True, kind="values")}
        return heads | ({"value": Head(1, gain=0.01)} if settings.dueling else {})

    def make_exploration(self) -> Exploration:
        return Dither(self.settings.epsilon(self.env_steps), self.settings.epsilon_spread)

    def counters(self) -> dict[str, float]:
        return {"epsilon": self.settings.epsilon(self.env_steps)}

    @torch.no_grad()
    def targets(self, steps: Transitions) -> Tensor:
        judged = option_values(self.target, steps.later)
        best = (option_values(self.policy, steps.later) if self.settings.double else judged).argmax(-1)
        return steps.targets(chosen_values(judged, best))

    def update_losses(self, steps: Transitions) -> Iterator[Loss]:
        rows = steps.rows
        with self.policy.evaluating():
            targets = self.targets(steps)
        mean = Mean(steps.rows)
        values = chosen_values(option_values(self.policy, rows), rows.data["actions"])
        errors = self.policy.symlog.errors(values, targets)
        if (delta := self.settings.huber_delta) is None:
            loss = mean(0.5 * errors.square())
        else:
            loss = mean(huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=delta))
        metrics = {"value": loss, "value_mean": (values * rows.valid).sum() / mean.steps.clamp(min=1)}
        yield Loss(loss, mean.steps, metrics, by_column(errors.detach(), rows.valid))
