"""Soft actor-critic (Haarnoja et al. 2018): twin critics, a squashed Gaussian, and a temperature that is tuned."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from pronk.agents.exploration.strategies import Dither, Uniform
from pronk.agents.policy import Policy
from pronk.agents.values import action_values
from pronk.algorithms.bases.algorithm import Loss, Mean
from pronk.algorithms.bases.minibatch import Rows
from pronk.algorithms.bases.off_policy import Transitions
from pronk.algorithms.bases.twin_critics import TwinCritics, critic_parameters
from pronk.config.algorithms import SacSettings
from pronk.rollout import Exploration


class Sac(TwinCritics[SacSettings]):
    """Soft actor-critic, as `algo=sac` runs it. Extend it to change a loss."""

    Settings = SacSettings

    def __init__(self, settings: SacSettings, policy: Policy, *others: Any) -> None:
        super().__init__(settings, policy, *others)
        # The temperature is `algo.temperature` times its exponential, so that changing that key still has an effect.
        self.log_tuning = nn.Parameter(torch.zeros(1, device=policy.device))

    def make_exploration(self) -> Exploration | None:
        if self.env_steps < self.settings.random_steps:
            return Uniform()
        noise = self.settings.built_in("critic_steps_noise", 0)
        return Dither(noise) if noise and self.env_steps < self.settings.critic_steps else None

    def followed(self, policy: Policy) -> list[nn.Parameter]:
        return critic_parameters(policy)

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        return super().parameter_groups() | {"temperature": [self.log_tuning]}

    def learning_rate(self, optimizer: str) -> float:
        return self.settings.temperature_lr if optimizer == "temperature" else super().learning_rate(optimizer)

    def sample(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Return actions from -1 to 1, and their log-probabilities, as functions of the weights."""
        return self.policy.dist(rows).from_noise(rows.data["noise"])

    @torch.no_grad()
    def targets(self, steps: Transitions, temperature: Tensor) -> Tensor:
        actions, log_probs = self.sample(steps.later)
        values = self.pessimistic(action_values(self.target, steps.later, actions), self.settings.pessimism)
        if self.settings.built_in("center_entropy", False):  # A bonus below 0 would pay the policy to end its episodes.
            log_probs = log_probs + self.settings.target_entropy * actions.shape[-1]
        return steps.targets(values - temperature * log_probs)

    def update_losses(self, steps: Transitions) -> Iterator[Loss]:
        rows = steps.rows
        mean = Mean(steps.rows)
        temperature = self.settings.temperature * self.log_tuning.detach().exp()[0]
        with self.policy.evaluating():
            targets = self.targets(steps, temperature)
        yield self.critic_loss(rows, targets)
        delay = self.settings.built_in("policy_delay", 1)
        if (self.updates + 1) % delay or self.env_steps < self.settings.critic_steps:
            return

        actions, log_probs = self.sample(rows)
        values = self.pessimistic(action_values(self.policy, rows, actions), self.settings.actor_pessimism)
        loss = mean(temperature * log_probs - values / self.policy.symlog.size(values))
        actors = Loss(loss, mean.steps, {"policy": loss, "entropy": -mean(log_probs)})
        yield self.held_near_loaded(actors, rows, self.policy.dist(rows)) if self.loaded_policy else actors

        surplus = -mean(log_probs.detach() + self.settings.target_entropy * actions.shape[-1])
        yield Loss(self.log_tuning[0] * surplus, mean.steps, {"temperature": temperature}, optimizer="temperature")
