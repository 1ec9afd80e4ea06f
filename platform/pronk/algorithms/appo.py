"""APPO (IMPACT, Luo et al. 2020): V-trace and PPO's clip, both anchored to a slow target network."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from pronk.algorithms.actor_critic import ActorCritic
from pronk.algorithms.minibatch import Rows
from pronk.algorithms.objective import Descent, Objective
from pronk.config.algorithms import AppoSettings
from pronk.rollout import Columns


class Appo(ActorCritic[AppoSettings]):
    Settings = AppoSettings

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.target = copy.deepcopy(self.policy).requires_grad_(False)
        self.kl_factor = torch.ones((), device=self.policy.device)  # what adaptation has made of kl_coeff
        self.updates = self.target_copies = 0

    def objective(self) -> Objective:
        """The clipped surrogate of `min(mu / target, cap) * pi / mu`, with V-trace towards the target network."""
        settings = self.settings
        return Objective(
            returns="vtrace",
            clip=settings.clip,
            anchor=self.target,
            ratio_cap=settings.target_ratio_clip,
            kl_coeff=settings.kl_coeff * self.kl_factor if settings.kl_coeff else None,
            **self.coefficients(),
        )

    def descents(self, batch: Columns[Tensor]) -> Iterator[Descent]:
        settings = self.settings
        descent = Descent(self.objective(), Rows.with_outcomes(batch), settings.epochs, settings.minibatch_size)
        yield descent
        if settings.kl_target is not None:
            self._adapt(self.mean_kl(descent), settings.kl_target)
        self.updates += 1
        if self.updates % settings.target_period == 0:
            self.target.load_state_dict(self.policy.state_dict())
            self.target_copies += 1

    def _adapt(self, kl: Tensor, target: float) -> None:
        change = torch.where(kl > 2 * target, 1.5, torch.where(kl < target / 2, 0.5, 1.0))
        self.kl_factor = (self.kl_factor * change).clamp(1e-4, 1e4)  # bounded, so that it can come back

    def counters(self) -> dict[str, float]:
        return {"target_copies": self.target_copies}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "target": self.target.state_dict(),
            "kl_factor": self.kl_factor,
            "updates": self.updates,
            "target_copies": self.target_copies,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.target.load_state_dict(state["target"])
        self.kl_factor = state["kl_factor"].to(self.kl_factor.device)
        self.updates, self.target_copies = state["updates"], state["target_copies"]
