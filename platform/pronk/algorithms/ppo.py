"""PPO (Schulman et al. 2017): several epochs of clipped minibatch steps on each batch, with GAE."""

from collections.abc import Generator, Iterator
from typing import ClassVar, TypeVar

import torch
from torch import Tensor

from pronk.algorithms.base import (
    Algorithm,
    Loss,
    Mean,
    bounded_exp,
    clipped_objective,
    estimate_advantages,
    judge_critic,
)
from pronk.algorithms.minibatch import Rows, minibatches
from pronk.config.algorithms import AlgoSettings, PpoSettings
from pronk.rollout import Columns

S = TypeVar("S", bound=PpoSettings)


class Ppo(Algorithm[S]):
    Settings: ClassVar[type[AlgoSettings]] = PpoSettings
    detach_value = False

    def losses(self, batch: Columns[Tensor]) -> Iterator[Loss]:
        yield from self.improve(batch)

    def improve(self, batch: Columns[Tensor]) -> Generator[Loss, None, Tensor]:
        """Yields the losses of all epochs, and returns the value targets."""
        settings = self.settings
        with torch.no_grad():
            values = self.policy.values(batch)
        targets, advantages = estimate_advantages(settings, batch, values)
        rows = Rows.of(
            batch,
            actions=batch.actions,
            log_probs=batch.log_probs,
            advantages=self.standardize(advantages, batch.valid),
            targets=targets,
            **({} if settings.value_clip is None else {"values": values[:-1]}),
        )
        for epoch in range(settings.epochs):
            losses: list[Loss] = []
            for minibatch in minibatches(rows, settings.minibatch_size, self.policy.recurrent, self.generator):
                loss = self.minibatch_loss(minibatch)
                yield loss if epoch or losses else judge_critic(loss, batch, values[:-1], targets)
                losses.append(loss)
            if settings.kl_stop is not None and self._mean_kl(losses) > settings.kl_stop:
                break
        return targets

    def minibatch_loss(self, rows: Rows) -> Loss:
        """`rows.data` has each step's `actions`, `log_probs`, `advantages` and `targets`."""
        settings, data, mean = self.settings, rows.data, Mean(rows)
        dist, values, _ = self.policy(rows, self.detach_value)
        log_ratio = dist.log_prob(data["actions"]) - data["log_probs"]
        ratio = bounded_exp(log_ratio)
        squared_errors = (values - data["targets"]).square()
        if settings.value_clip is not None:
            near = data["values"] + (values - data["values"]).clamp(-settings.value_clip, settings.value_clip)
            squared_errors = torch.maximum(squared_errors, (near - data["targets"]).square())
        change = ratio.detach() - 1
        return self.actor_critic_loss(
            mean,
            policy=clipped_objective(ratio, data["advantages"], settings.clip),
            value=0.5 * squared_errors,
            entropy=dist.entropy(),
            kl=mean(change - log_ratio.detach()),  # never negative, unlike the mean of -log_ratio
            clip_fraction=mean((change.abs() > settings.clip).float()),
        )

    def _mean_kl(self, losses: list[Loss]) -> float:
        """Over an epoch of all learners, so that they stop together."""
        sums = torch.stack([torch.stack([loss.metrics["kl"] * loss.steps, loss.steps.float()]) for loss in losses])
        weighted, steps = self.total(sums.sum(0))
        return float(weighted / steps.clamp(min=1))
