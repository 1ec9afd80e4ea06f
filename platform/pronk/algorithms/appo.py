"""APPO (IMPACT, Luo et al. 2020): V-trace and PPO's clip, both anchored to a slow target network."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from pronk.algorithms.base import Algorithm, Loss, Mean, bounded_exp, clipped_objective, judge_critic
from pronk.algorithms.impala import corrected_returns
from pronk.config.algorithms import AppoSettings
from pronk.rollout import Columns


class Appo(Algorithm[AppoSettings]):
    Settings = AppoSettings

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.target = copy.deepcopy(self.policy).requires_grad_(False)
        self.kl_factor = torch.ones((), device=self.policy.device)  # what adaptation has made of kl_coeff
        self.updates = self.target_copies = 0

    def losses(self, batch: Columns[Tensor]) -> Iterator[Loss]:
        settings, mean = self.settings, Mean(batch)
        dist, values, _ = self.policy(batch)
        with torch.no_grad():
            anchor = self.target.dist(batch)
            anchor_log_ratios = anchor.log_prob(batch.actions) - batch.log_probs
        targets, advantages = corrected_returns(self, batch, values, anchor_log_ratios)
        # min(mu / pi_target, cap) * pi / mu
        log_cap = (-anchor_log_ratios).clamp(max=math.log(settings.target_ratio_clip))
        ratio = bounded_exp(log_cap + dist.log_prob(batch.actions) - batch.log_probs)
        values, kl = values[:-1], mean(anchor.kl(dist))
        loss = self.actor_critic_loss(
            mean,
            policy=clipped_objective(ratio, advantages, settings.clip),
            value=0.5 * (values - targets).square(),
            entropy=dist.entropy(),
            kl=kl,
        )
        if settings.kl_coeff:
            loss.metrics["kl_coeff"] = settings.kl_coeff * self.kl_factor
            loss.value = loss.value + loss.metrics["kl_coeff"] * kl
        yield judge_critic(loss, batch, values, targets)

        if settings.kl_target is not None:
            self._adapt(kl.detach(), mean.steps, settings.kl_target)
        self.updates += 1
        if self.updates % settings.target_period == 0:
            self.target.load_state_dict(self.policy.state_dict())
            self.target_copies += 1

    def _adapt(self, kl: Tensor, steps: Tensor, target: float) -> None:
        weighted, count = self.total(torch.stack([kl * steps, steps.float()]))
        kl = weighted / count.clamp(min=1)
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
