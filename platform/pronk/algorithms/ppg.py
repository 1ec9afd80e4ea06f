"""PPG (Cobbe et al. 2021): phases of PPO, each followed by an aux phase that distils value into the policy."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from pronk.agents.blueprint import Head
from pronk.algorithms.bases.algorithm import Loss, Mean
from pronk.algorithms.bases.minibatch import Epochs, Rows
from pronk.algorithms.ppo import Ppo
from pronk.config.algorithms import PpgSettings
from pronk.rollout import Columns


class Ppg(Ppo[PpgSettings]):
    """Phasic policy gradient, as `algo=ppg` runs it. Extend it to change a loss."""

    Settings = PpgSettings
    detaches_value = True  # A shared encoder learns from the value loss in the aux phase alone.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.store: list[Rows] = []  # on the host
        self.aux_phases = 0

    @classmethod
    def make_heads(cls, settings: PpgSettings) -> dict[str, Head]:
        """Return PPO's heads, and under `dual` a value head on the policy's own network."""
        return super().make_heads(settings) | ({"aux": Head(1, gain=0.0)} if settings.architecture == "dual" else {})

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        aux_only = set(self.policy.head("aux").parameters()) if self.settings.architecture == "dual" else set()
        return {"main": [one for one in self.parameters() if one not in aux_only], "aux": self.parameters()}

    def learning_rate(self, optimizer: str) -> float:
        return (self.settings.aux_lr if optimizer == "aux" else self.settings.lr)(self.env_steps)

    def losses(self, batch: Columns[Tensor]) -> Iterator[Loss]:
        settings = self.settings
        rows = yield from self.policy_phase(batch)
        self.store.append(Rows.of(batch, targets=rows.data["targets"]).map(Tensor.cpu))
        del self.store[: -settings.policy_iterations]  # It overflows while the first phase waits for aux_start_steps.
        if len(self.store) == settings.policy_iterations and self.env_steps >= settings.aux_start_steps:
            yield from self.aux_phase()

    def aux_phase(self) -> Iterator[Loss]:
        settings = self.settings
        for rows in self.store:
            on_device = rows.map(lambda x: x.to(self.policy.device))
            rows.data["anchor"] = self.precompute(self.anchor, on_device)["anchor"].cpu()
        stored = self.store[0].map(lambda *tensors: torch.cat(tensors, 1), *self.store[1:])
        self.store = []
        self.aux_phases += 1
        epochs = Epochs.shuffled(stored, settings.aux_epochs, settings.aux_minibatch_size, True, self.generator)
        yield from self.take_steps(self.aux_loss, epochs)

    @torch.no_grad()
    def anchor(self, rows: Rows) -> dict[str, Tensor]:
        with self.policy.evaluating():
            return {"anchor": self.policy.dist(rows).parameters}

    def aux_loss(self, rows: Rows) -> Loss:
        """Fit the stored targets, while KL(old || new) holds the policy where it is."""
        mean = Mean(rows)
        targets = rows.data["targets"]
        dist, values, features = self.policy(rows)
        kl = mean(dataclasses.replace(dist, parameters=rows.data["anchor"]).kl(dist))
        errors = {"aux_value": mean(0.5 * (values - targets).square())}
        if self.settings.architecture == "dual":
            errors["aux_head_value"] = mean(0.5 * (self.policy.head("aux")(features).squeeze(-1) - targets).square())
        total = sum(errors.values(), self.settings.clone_coeff * kl)
        return Loss(total, mean.steps, errors | {"aux_clone_kl": kl}, optimizer="aux")

    def counters(self) -> dict[str, float]:
        return {"aux_phases": self.aux_phases}

    def state_dict(self) -> dict[str, Any]:
        store = [vars(rows) for rows in self.store]
        return super().state_dict() | {"store": store, "aux_phases": self.aux_phases}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.store = [Rows(**rows) for rows in state["store"]]
        self.aux_phases = state["aux_phases"]
