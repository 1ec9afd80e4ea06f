"""Soft actor-critic (Haarnoja et al. 2018): twin critics, a squashed Gaussian, and a temperature that is tuned."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from pronk.algorithms.base import Loss, Mean
from pronk.algorithms.minibatch import Rows, by_column
from pronk.algorithms.off_policy import OffPolicy, Transitions
from pronk.config.algorithms import SacSettings
from pronk.policy.acting import Uniform
from pronk.policy.blueprint import Head
from pronk.policy.devices import to_device
from pronk.policy.distributions import LOG_SQRT_2PI
from pronk.policy.network import Policy
from pronk.policy.values import action_values
from pronk.rollout import Columns, Exploration

CRITICS = ("q1", "q2")


class Sac(OffPolicy[SacSettings]):
    Settings = SacSettings

    def __init__(self, settings: SacSettings, policy: Policy, *others: Any) -> None:
        super().__init__(settings, policy, *others)
        # The temperature is `algo.temperature` times its exponential, so that changing that key still has an effect.
        self.log_tuning = nn.Parameter(torch.zeros(1, device=policy.device))

    @classmethod
    def make_heads(cls, settings: SacSettings) -> dict[str, Head]:
        return {"action": Head(gain=0.01, acts=True, kind="squashed")} | dict.fromkeys(CRITICS, Head(1, "q", 0.01))

    def make_exploration(self) -> Exploration | None:
        return Uniform() if self.env_steps < self.settings.random_steps else None

    def followed(self, policy: Policy) -> list[nn.Parameter]:
        return [
            one for name in CRITICS for part in (policy.tower_of(name), policy.head(name)) for one in part.parameters()
        ]

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        actor = [*self.policy.actor.parameters(), *self.policy.head("action").parameters()]
        groups = {"main": actor, "critic": self.followed(self.policy), "temperature": [self.log_tuning]}
        return {name: [one for one in group if one.requires_grad] for name, group in groups.items()}

    def parameters(self) -> list[nn.Parameter]:
        return [one for group in self.parameter_groups().values() for one in group]

    def learning_rate(self, optimizer: str) -> float:
        settings, rate = self.settings, self.settings.lr(self.env_steps)
        return {"critic": rate * settings.critic_lr_factor, "temperature": settings.temperature_lr}.get(optimizer, rate)

    def transitions(self, batch: Columns[Tensor]) -> Transitions:
        """With the noise of all its updates, which one draw makes far quicker than many."""
        steps = super().transitions(batch)
        for rows in (steps.rows, steps.later):
            noise = torch.randn(steps.rows.data["actions"].shape, generator=self.generator)
            rows.data["noise"] = to_device(noise, self.policy.device)
        return steps

    def sample(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Actions from -1 to 1, and their log-probabilities, as functions of the weights."""
        (means, log_stds), noise = self.policy.dist(rows).parameters.unbind(-1), rows.data["noise"]
        raw = means + log_stds.exp() * noise
        log_slopes = 2 * (math.log(2) - torch.logaddexp(raw, -raw))
        return raw.tanh(), (-0.5 * noise.square() - log_stds - LOG_SQRT_2PI - log_slopes).sum(-1)

    @torch.no_grad()
    def targets(self, steps: Transitions, temperature: Tensor) -> Tensor:
        actions, log_probs = self.sample(steps.later)
        return steps.targets(action_values(self.target, steps.later, actions).amin(0) - temperature * log_probs)

    def update_losses(self, steps: Transitions) -> Iterator[Loss]:
        rows, mean = steps.rows, Mean(steps.rows)
        temperature = self.settings.temperature * self.log_tuning.detach().exp()[0]

        values = action_values(self.policy, rows, rows.data["actions"])
        errors = values - self.targets(steps, temperature)
        loss = mean(0.5 * errors.square().sum(0))
        metrics = {"value": loss, "value_mean": (values.mean(0) * rows.valid).sum() / mean.steps.clamp(min=1)}
        yield Loss(loss, mean.steps, metrics, by_column(errors.detach().abs().mean(0), rows.valid), "critic")

        actions, log_probs = self.sample(rows)
        loss = mean(temperature * log_probs - action_values(self.policy, rows, actions).amin(0))
        yield Loss(loss, mean.steps, {"policy": loss, "entropy": -mean(log_probs)})

        surplus = -mean(log_probs.detach() + self.settings.target_entropy * actions.shape[-1])
        yield Loss(self.log_tuning[0] * surplus, mean.steps, {"temperature": temperature}, optimizer="temperature")
