"""APPO (IMPACT, Luo et al. 2020): V-trace and PPO's clip, both anchored to a slow target network."""

import copy
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from pronk.algorithms.bases.algorithm import Loss, Mean, add_critic_metrics
from pronk.algorithms.bases.minibatch import Rows
from pronk.algorithms.impala import Impala
from pronk.algorithms.ppo import clipped_surrogate
from pronk.config.algorithms import AppoSettings
from pronk.rollout import Columns


class Appo(Impala[AppoSettings]):
    """APPO, as `algo=appo` runs it. Extend it to change a loss."""

    Settings = AppoSettings

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.target = copy.deepcopy(self.policy).requires_grad_(False).eval()
        self.kl_factor = torch.ones((), device=self.policy.device)  # what adaptation has made of kl_coeff
        self.updates = 0
        self.target_copies = 0

    def losses(self, batch: Columns[Tensor]) -> Iterator[Loss]:
        settings = self.settings
        rows = Rows.with_outcomes(batch)
        rows.data |= self.precompute(self.anchor, rows)
        summed = None if settings.kl_target is None else "kl"
        kl = yield from self.take_steps(self.minibatch_loss, self.epochs_over(rows), summed)
        if settings.kl_target is not None:
            self._adapt(self.mean_over_learners(kl), settings.kl_target)
        self.updates += 1
        if self.updates % settings.target_period == 0:
            for own, followed in zip(self.target.state_dict().values(), self.policy.state_dict().values(), strict=True):
                own.copy_(followed)
            self.target_copies += 1

    @torch.no_grad()
    def anchor(self, rows: Rows) -> dict[str, Tensor]:
        return {"anchor": self.target.dist(rows).parameters}

    def minibatch_loss(self, rows: Rows) -> Loss:
        """Return the clipped surrogate of `min(mu / target, cap) * pi / mu`, with V-trace towards the target."""
        settings = self.settings
        data = rows.data
        mean = Mean(rows)
        dist, values, _ = self.policy(rows)
        anchor = dataclasses.replace(dist, parameters=data["anchor"])
        to_anchor = anchor.log_prob(data["actions"]) - data["log_probs"]
        targets, advantages = self.corrected_returns(rows, values.detach(), to_anchor)
        capped = (-to_anchor).clamp(max=math.log(settings.target_ratio_clip))
        log_ratios = dist.log_prob(data["actions"]) - data["log_probs"] + capped
        surrogate, _ = clipped_surrogate(log_ratios, advantages, settings.clip)
        errors = (values[:-1] - targets).square()
        loss = self.actor_critic_loss(mean, -surrogate, 0.5 * errors, dist.entropy(), kl=mean(anchor.kl(dist)))
        if settings.kl_coeff:
            loss.metrics["kl_coeff"] = settings.kl_coeff * self.kl_factor
            loss.value = loss.value + loss.metrics["kl_coeff"] * loss.metrics["kl"]
        add_critic_metrics(loss, rows, values[:-1], targets)
        return self.held_near_loaded(self.held_within_bounds(loss, rows, dist), rows, dist)

    def _adapt(self, kl: Tensor, target: float) -> None:
        change = torch.where(kl > 2 * target, 1.5, torch.where(kl < target / 2, 0.5, 1.0))
        self.kl_factor.mul_(change).clamp_(1e-4, 1e4)  # It is bounded, so that it can come back.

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
        self.target.load_weights(state["target"])
        self.kl_factor = state["kl_factor"].to(self.kl_factor.device)
        self.updates = state["updates"]
        self.target_copies = state["target_copies"]
