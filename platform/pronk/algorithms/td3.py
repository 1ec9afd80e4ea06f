"""TD3 (Fujimoto et al. 2018): twin critics, a delayed deterministic actor, and smoothed targets."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pronk.agents.exploration.strategies import Dither, Uniform
from pronk.agents.policy import Policy
from pronk.agents.values import action_values
from pronk.algorithms.bases.algorithm import Loss, Mean
from pronk.algorithms.bases.minibatch import Rows
from pronk.algorithms.bases.off_policy import Transitions
from pronk.algorithms.bases.twin_critics import TwinCritics
from pronk.config.algorithms import Td3Settings
from pronk.rollout import Exploration

SATURATED = 2.5  # its tanh is 0.987


def greedy(policy: Policy, rows: Rows) -> Tensor:
    return policy.dist(rows).mode().tanh()


class Td3(TwinCritics[Td3Settings]):
    """TD3, as `algo=td3` runs it. Extend it to change a loss."""

    Settings = Td3Settings

    def make_exploration(self) -> Exploration:
        return Uniform() if self.env_steps < self.settings.random_steps else Dither(self.settings.noise(self.env_steps))

    @torch.no_grad()
    def targets(self, steps: Transitions) -> Tensor:
        limit = self.settings.target_noise_clip
        noise = (self.settings.target_noise * steps.later.data["noise"]).clamp(-limit, limit)
        actions = (greedy(self.target, steps.later) + noise).clamp(-1, 1)
        values = action_values(self.target, steps.later, actions)
        return steps.targets(self.pessimistic(values, self.settings.built_in("pessimism", 1.0)))

    def update_losses(self, steps: Transitions) -> Iterator[Loss]:
        rows = steps.rows
        yield self.critic_loss(rows, self.targets(steps))

        if (self.updates + 1) % self.settings.policy_delay == 0 and self.env_steps >= self.settings.critic_steps:
            mean = Mean(rows)
            raw = self.policy.dist(rows).mode()
            values = self.policy.head("q1")(self.policy.features("q1", rows, raw.tanh()))
            loss = -mean(values / self.policy.symlog.size(values))
            # Where tanh is flat no gradient comes from the critic, so an actor that got there would stay.
            excess = mean((raw.abs() - SATURATED).relu().square().sum(-1))
            yield Loss(loss + self.settings.saturation_coeff * excess, mean.steps, {"policy": loss})
