"""PPO (Schulman et al. 2017): several epochs of clipped minibatch steps on each batch, with GAE."""

from collections.abc import Generator, Iterator
from typing import ClassVar, TypeVar

import torch
from torch import Tensor

from pronk.algorithms.bases.algorithm import Algorithm, Loss, Mean, add_critic_metrics
from pronk.algorithms.bases.minibatch import Epochs, Rows
from pronk.config.algo_base import AlgoSettings
from pronk.config.algorithms import PpoSettings
from pronk.returns import gae
from pronk.rollout import Columns

S = TypeVar("S", bound=PpoSettings)


def clipped_surrogate(log_ratios: Tensor, advantages: Tensor, clip: float) -> tuple[Tensor, Tensor]:
    """Return the paper's equation 7 for each step, which is to be maximised, and the ratios."""
    ratios = log_ratios.clamp(max=20).exp()  # On very stale data, infinity times 0 would be NaN.
    return torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages), ratios.detach()


class Ppo(Algorithm[S]):
    """PPO, as `algo=ppo` runs it. Extend it to change a loss."""

    Settings: ClassVar[type[AlgoSettings]] = PpoSettings
    detaches_value: ClassVar[bool] = False  # whether the value's gradient stops short of a shared network

    def losses(self, batch: Columns[Tensor]) -> Iterator[Loss]:
        yield from self.policy_phase(batch)

    def policy_phase(self, batch: Columns[Tensor]) -> Generator[Loss, None, Rows]:
        """Yield the losses of PPO's epochs on a batch, and return the rows that they were taken on."""
        settings = self.settings
        estimates = self.precompute(self.estimates, Rows.with_outcomes(batch))
        rows = Rows.of(batch, actions=batch.actions, log_probs=batch.log_probs, **estimates)
        stops = settings.kl_stop is not None
        for count in [1] * settings.epochs if stops else [settings.epochs]:
            epochs = Epochs.shuffled(rows, count, settings.minibatch_size, self.policy.recurrent, self.generator)
            kl = yield from self.take_steps(self.minibatch_loss, epochs, summed="kl" if stops else None)
            if settings.kl_stop is not None and self.mean_over_learners(kl) > settings.kl_stop:
                break
        return rows

    @torch.no_grad()
    def estimates(self, rows: Rows) -> dict[str, Tensor]:
        values = self.policy.values(rows)
        targets, advantages = gae(
            **rows.outcomes(),
            values=values[:-1],
            next_values=values[1:],
            gamma=self.settings.gamma,
            lam=self.settings.lam,
        )
        return {"values": values[:-1], "targets": targets, "advantages": self.standardize(advantages, rows.weight)}

    def minibatch_loss(self, rows: Rows) -> Loss:
        """Return the loss. `rows.data` has `actions`, `log_probs`, `advantages`, `targets` and the first `values`."""
        settings = self.settings
        data = rows.data
        mean = Mean(rows)
        dist, values, _ = self.policy(rows, self.detaches_value)
        log_ratios = dist.log_prob(data["actions"]) - data["log_probs"]
        surrogate, ratios = clipped_surrogate(log_ratios, data["advantages"], settings.clip)
        errors = (values - data["targets"]).square()
        if settings.value_clip is not None:
            near = data["values"] + (values - data["values"]).clamp(-settings.value_clip, settings.value_clip)
            errors = torch.maximum(errors, (near - data["targets"]).square())
        loss = self.actor_critic_loss(
            mean,
            policy=-surrogate,
            value=0.5 * errors,
            entropy=dist.entropy(),
            kl=mean(ratios - 1 - log_ratios.detach()),  # Unlike -log_ratios, this is never negative.
            clip_fraction=mean(((ratios - 1).abs() > settings.clip).float()),
        )
        add_critic_metrics(loss, rows, data["values"], data["targets"])
        return self.held_near_loaded(self.held_within_bounds(loss, rows, dist), rows, dist)
