"""The base of the algorithms that learn from replayed transitions, beside a target network."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from pronk.agents.policy import Policy
from pronk.algorithms.bases.algorithm import Algorithm, Loss
from pronk.algorithms.bases.minibatch import Epochs, Rows
from pronk.config.algorithms import OffPolicySettings
from pronk.returns import n_step
from pronk.rollout import Columns

S = TypeVar("S", bound=OffPolicySettings)


@dataclass
class Transitions:
    """The steps to learn from: the first of each window, or with memory or `algo.sequence_length`, all of it."""

    rows: Rows  # Its `data` has `actions`, `rewards`, `terminated`, and `n_step`'s `sums`, `discounts` and `ahead`.
    later: Rows  # the observations that targets bootstrap from

    def targets(self, later_values: Tensor) -> Tensor:
        data = self.rows.data
        return data["sums"] + data["discounts"] * later_values.gather(0, data["ahead"])


class OffPolicy(Algorithm[S]):
    """The base of algorithms that learn from replay. A subclass writes `update_losses`.

    A batch has the windows of several updates, side by side.
    """

    def __init__(self, settings: S, policy: Policy, *others: Any) -> None:
        super().__init__(settings, policy, *others)
        shared = {id(one): one for one in (policy.inputs, policy.symlog)}  # Both networks scale alike.
        self.target = copy.deepcopy(policy, shared).requires_grad_(False).eval()
        self.updates = 0

    def update_losses(self, steps: Transitions) -> Iterator[Loss]:
        """Yield the losses of one update. One of them has `errors`."""
        raise NotImplementedError

    def followed(self, policy: Policy) -> list[nn.Parameter]:
        """List the weights that the target network follows."""
        return list(policy.parameters())

    def transitions(self, batch: Columns[Tensor]) -> Transitions:
        outcomes = {name: getattr(batch, name) for name in (*Rows.OUTCOMES, "valid")}
        sums, discounts, ahead = n_step(**outcomes, gamma=self.settings.gamma, n=self.settings.n_step)
        rows = Rows.of(batch, actions=batch.actions, sums=sums, discounts=discounts, ahead=ahead)
        rows.data |= {"rewards": batch.rewards, "terminated": batch.terminated}
        if self.policy.recurrent or self.settings.draws().sequence_length:
            every = torch.ones_like(batch.starts)
            return Transitions(rows, Rows(batch.obs, batch.starts, batch.state, every, every.float(), {}))
        rows = rows.map(lambda x: x[:1])
        width = ahead.shape[1]
        index = ahead[0] * width + torch.arange(width, device=ahead.device)
        rows.data["ahead"] = ahead[:1] * 0
        obs = {name: x.flatten(0, 1).index_select(0, index).unsqueeze(0) for name, x in batch.obs.items()}
        return Transitions(rows, Rows(obs, rows.starts, rows.state, rows.valid, rows.weight, {}))

    def losses(self, batch: Columns[Tensor]) -> Iterator[Loss]:
        steps = self.transitions(batch)
        length, columns = steps.rows.valid.shape
        width = max(1, self.settings.minibatch_size // (length - self.settings.draws().burn_in))
        yield from self.take_steps(self.update, Epochs(steps, 1, torch.arange(columns).unsqueeze(0), width))

    def update(self, steps: Transitions) -> Iterator[Loss]:
        yield from self.update_losses(steps)
        self.updates += 1
        if self.updates % self.settings.target_period == 0:
            self.move_target()

    @torch.no_grad()
    def move_target(self) -> None:
        """Move the target network's weights towards the policy's, and copy its buffers, such as a batch norm's."""
        for own, followed in zip(self.followed(self.target), self.followed(self.policy), strict=True):
            if followed.requires_grad:
                own.lerp_(followed, self.settings.target_rate)
            elif own.is_floating_point():  # It may be frozen only just now, or a constant that is infinite.
                own.copy_(torch.where(own == followed, own, own.lerp(followed, self.settings.target_rate)))
            else:
                own.copy_(followed)
        for buffer, newest in zip(self.target.own_buffers(), self.policy.own_buffers(), strict=True):
            buffer.copy_(newest)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"target": self.target.state_dict(), "updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.target.load_weights(state["target"])
        self.updates = state["updates"]
