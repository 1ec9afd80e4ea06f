"""IMPALA (Espeholt et al. 2018): one actor-critic step on each batch, corrected for lag by V-trace."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from pronk.algorithms.base import Algorithm, Loss, Mean, judge_critic
from pronk.config.algorithms import ImpalaSettings
from pronk.returns import vtrace
from pronk.rollout import Columns


class Impala(Algorithm[ImpalaSettings]):
    Settings = ImpalaSettings

    def losses(self, batch: Columns[Tensor]) -> Iterator[Loss]:
        dist, values, _ = self.policy(batch)
        log_probs = dist.log_prob(batch.actions)
        log_ratios = log_probs.detach() - batch.log_probs
        targets, advantages = corrected_returns(self, batch, values, log_ratios)
        values, mean = values[:-1], Mean(batch)
        loss = self.actor_critic_loss(
            mean,
            policy=-advantages * log_probs,
            value=0.5 * (values - targets).square(),
            entropy=dist.entropy(),
            kl=-mean(log_ratios),
        )
        yield judge_critic(loss, batch, values, targets)


def corrected_returns(
    algorithm: Algorithm[Any], batch: Columns[Tensor], values: Tensor, log_ratios: Tensor
) -> tuple[Tensor, Tensor]:
    """V-trace's targets and advantages, from the values of all T + 1 observations."""
    settings, log_ratios = algorithm.settings, log_ratios.clamp(min=-20)
    targets, advantages = vtrace(
        log_ratios=log_ratios,
        rewards=batch.rewards,
        values=values[:-1],
        next_values=values[1:],
        terminated=batch.terminated,
        truncated=batch.truncated,
        gamma=settings.gamma,
        lam=settings.lam,
        rho_clip=settings.rho_clip,
        c_clip=settings.c_clip,
        pg_rho_clip=settings.pg_rho_clip,
    )
    if settings.standardize_advantages:
        # Under the importance weight, not over it: only there is a constant a harmless baseline. Taken off
        # the weighted advantages, it pushes the policy to or from the stale one, and lagged runs oscillate.
        weights = log_ratios.exp().clamp(max=settings.pg_rho_clip)
        advantages = weights * algorithm.standardize(advantages / weights, batch.valid)
    return targets, advantages
