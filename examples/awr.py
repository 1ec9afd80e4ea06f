"""Advantage-weighted regression (Peng et al. 2019): imitate each action by how well it turned out."""

from dataclasses import dataclass

import pronk


@dataclass(frozen=True, kw_only=True)
class AwrSettings(pronk.AlgoSettings):
    temperature: float
    max_weight: float


class Awr(pronk.Algorithm):
    Settings = AwrSettings

    def losses(self, batch):
        settings = self.settings
        dist, values, _ = self.policy(batch)  # values has one row more than the batch has steps
        targets, advantages = pronk.returns.gae(
            rewards=batch.rewards,
            values=values[:-1],
            next_values=values[1:],
            terminated=batch.terminated,
            truncated=batch.truncated,
            gamma=settings.gamma,
            lam=settings.lam,
        )
        weights = (self.standardize(advantages, batch.weight) / settings.temperature).exp()
        yield self.actor_critic_loss(
            pronk.Mean(batch),
            policy=-weights.clamp(max=settings.max_weight) * dist.log_prob(batch.actions),
            value=0.5 * (values[:-1] - targets).square(),
            entropy=dist.entropy(),
        )
