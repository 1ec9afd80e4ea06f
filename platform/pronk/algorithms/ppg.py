"""PPG (Cobbe et al. 2021): phases of PPO, each followed by an aux phase that distils value into the policy."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from pronk.algorithms.minibatch import Rows
from pronk.algorithms.objective import Descent, Objective
from pronk.algorithms.ppo import Ppo
from pronk.config.algorithms import PpgSettings
from pronk.policy.blueprint import Head
from pronk.rollout import Columns


class Ppg(Ppo[PpgSettings]):
    Settings = PpgSettings

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.store: list[Rows] = []  # on the host
        self.aux_phases = 0

    @classmethod
    def make_heads(cls, settings: PpgSettings) -> dict[str, Head]:
        """`dual` gives the policy's network a value head of its own."""
        return super().make_heads(settings) | ({"aux": Head(1, gain=0.0)} if settings.architecture == "dual" else {})

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        aux_only = set(self.policy.head("aux").parameters()) if self.settings.architecture == "dual" else set()
        return {"main": [one for one in self.parameters() if one not in aux_only], "aux": self.parameters()}

    def learning_rate(self, optimizer: str) -> float:
        return (self.settings.aux_lr if optimizer == "aux" else self.settings.lr)(self.env_steps)

    def objective(self) -> Objective:
        """PPO's. A shared encoder learns from the value loss in the aux phase alone."""
        return dataclasses.replace(super().objective(), detach_value=True)

    def descents(self, batch: Columns[Tensor]) -> Iterator[Descent]:
        (descent,) = super().descents(batch)
        yield descent
        self.store.append(Rows.of(batch, targets=descent.targets).map(Tensor.cpu))
        del self.store[: -self.settings.policy_iterations]  # while the first phase waits for aux_start_steps
        if len(self.store) == self.settings.policy_iterations and self.env_steps >= self.settings.aux_start_steps:
            yield self._aux_phase()

    def _aux_phase(self) -> Descent:
        """Fit the stored targets, while KL(old || new) holds the policy where it is."""
        settings, stored = self.settings, self.store[0].map(lambda *tensors: torch.cat(tensors, 1), *self.store[1:])
        self.store = []
        self.aux_phases += 1
        objective = Objective(
            returns="given",
            value_coeff=1.0,
            anchor=self.policy,
            kl_coeff=settings.clone_coeff,
            aux_head=settings.architecture == "dual",
        )
        return Descent(objective, stored, settings.aux_epochs, settings.aux_minibatch_size, optimizer="aux")

    def counters(self) -> dict[str, float]:
        return {"aux_phases": self.aux_phases}

    def state_dict(self) -> dict[str, Any]:
        store = [vars(rows) for rows in self.store]
        return super().state_dict() | {"store": store, "aux_phases": self.aux_phases}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.store = [Rows(**rows) for rows in state["store"]]
        self.aux_phases = state["aux_phases"]
