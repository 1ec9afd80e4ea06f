"""The base of the algorithms for a Box of actions that judge them by two critics."""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from pronk.agents.blueprint import Head
from pronk.agents.policy import Policy
from pronk.agents.values import action_values
from pronk.algorithms.bases.algorithm import Loss, Mean
from pronk.algorithms.bases.minibatch import Rows, by_column
from pronk.algorithms.bases.off_policy import OffPolicy, Transitions
from pronk.compiler.devices import to_device
from pronk.config.algorithms import TwinCriticSettings
from pronk.rollout import Columns

S = TypeVar("S", bound=TwinCriticSettings)
CRITICS = ("q1", "q2")


def critic_parameters(policy: Policy) -> list[nn.Parameter]:
    parts = (part for name in CRITICS for part in (policy.tower_of(name), policy.head(name)))
    return [parameter for part in parts for parameter in part.parameters()]


class TwinCritics(OffPolicy[S]):
    """An actor and two action-value critics, with an optimiser for each side."""

    def __init__(self, settings: S, policy: Policy, *others: Any) -> None:
        super().__init__(settings, policy, *others)
        self.has_terminated = torch.zeros((), dtype=torch.bool, device=policy.device)  # in any replayed step so far

    @classmethod
    def make_heads(cls, settings: S) -> dict[str, Head]:
        return {"action": Head(gain=0.01, acts=True, kind="squashed")} | dict.fromkeys(CRITICS, Head(1, "q", 0.01))

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        actor = [*self.policy.actor.parameters(), *self.policy.head("action").parameters()]
        return {"main": actor, "critic": critic_parameters(self.policy)}

    def parameters(self) -> list[nn.Parameter]:
        return [one for group in self.parameter_groups().values() for one in group]

    def learning_rate(self, optimizer: str) -> float:
        rate = self.settings.lr(self.env_steps)
        return rate * self.settings.critic_lr_factor if optimizer == "critic" else rate

    def transitions(self, batch: Columns[Tensor]) -> Transitions:
        """Add normal `noise` for each action, since one draw for all the updates is far quicker than one for each."""
        self.has_terminated |= (batch.terminated & batch.valid).any()
        steps = super().transitions(batch)
        for rows in (steps.rows, steps.later):
            noise = torch.randn(*rows.valid.shape, batch.actions.shape[-1], generator=self.generator)
            rows.data["noise"] = to_device(noise, self.policy.device)
        return steps

    def pessimistic(self, values: Tensor, pessimism: float) -> Tensor:
        """Mix the critics' values `[2, T, B]`, from their mean at a pessimism of 0 to the lesser of them at 1."""
        share = pessimism * torch.where(self.has_terminated, 1, self.settings.built_in("endless_pessimism", 1.0))
        return share * values.amin(0) + (1 - share) * values.mean(0)

    def critic_loss(self, rows: Rows, targets: Tensor) -> Loss:
        mean = Mean(rows)
        values = action_values(self.policy, rows, rows.data["actions"])
        errors = self.policy.symlog.errors(values, targets)
        loss = mean(0.5 * errors.square().sum(0))
        metrics = {"value": loss, "value_mean": (values.mean(0) * rows.valid).sum() / mean.steps.clamp(min=1)}
        return Loss(loss, mean.steps, metrics, by_column(errors.detach().abs().mean(0), rows.valid), "critic")
