"""IMPALA (Espeholt et al. 2018): actor-critic steps on each batch, corrected for lag by V-trace."""

from collections.abc import Iterator
from typing import ClassVar, TypeVar

from torch import Tensor

from pronk.algorithms.bases.algorithm import Algorithm, Loss, Mean, add_critic_metrics
from pronk.algorithms.bases.minibatch import Epochs, Rows
from pronk.config.algo_base import AlgoSettings
from pronk.config.algorithms import ImpalaSettings
from pronk.returns import vtrace
from pronk.rollout import Columns

S = TypeVar("S", bound=ImpalaSettings)
MOST_LOG_RATIO = 2.0  # Beyond it, one unlikely action would fill the penalty.


class Impala(Algorithm[S]):
    """IMPALA, as `algo=impala` runs it. Extend it to change a loss."""

    Settings: ClassVar[type[AlgoSettings]] = ImpalaSettings

    def losses(self, batch: Columns[Tensor]) -> Iterator[Loss]:
        yield from self.take_steps(self.minibatch_loss, self.epochs_over(Rows.with_outcomes(batch)))

    def epochs_over(self, rows: Rows) -> Epochs[Rows]:
        """Take steps on minibatches of whole columns, since V-trace is worked out anew with the newest weights."""
        return Epochs.shuffled(rows, self.settings.epochs, self.settings.minibatch_size, True, self.generator)

    def minibatch_loss(self, rows: Rows) -> Loss:
        """Return the loss. `rows.data` has `actions` and `log_probs`, and gains `values`, `targets`, `advantages`."""
        mean = Mean(rows)
        dist, values, _ = self.policy(rows)
        log_probs = dist.log_prob(rows.data["actions"])
        log_ratios = log_probs.detach() - rows.data["log_probs"]
        targets, advantages = self.corrected_returns(rows, values.detach(), log_ratios)
        loss = self.actor_critic_loss(
            mean,
            policy=-advantages * log_probs,
            value=0.5 * (values[:-1] - targets).square(),
            entropy=dist.entropy(),
            kl=-mean(log_ratios),
        )
        if coeff := self.settings.built_in("behavior_kl_coeff", 0):
            # An estimate of KL(behaviour || policy) whose gradient is 0 until the policy has moved.
            moved = (log_probs - rows.data["log_probs"]).clamp(max=MOST_LOG_RATIO)
            loss.value = loss.value + coeff * mean(moved.expm1() - moved)
        add_critic_metrics(loss, rows, values[:-1], targets)
        return self.held_near_loaded(self.held_within_bounds(loss, rows, dist), rows, dist)

    def corrected_returns(self, rows: Rows, values: Tensor, log_ratios: Tensor) -> tuple[Tensor, Tensor]:
        """Return V-trace's targets and advantages, for the policy that has those ratios to the one that acted."""
        settings = self.settings
        log_ratios = log_ratios.clamp(min=-20)
        targets, advantages = vtrace(
            **rows.outcomes(),
            log_ratios=log_ratios,
            values=values[:-1],
            next_values=values[1:],
            gamma=settings.gamma,
            lam=settings.lam,
            rho_clip=settings.rho_clip,
            c_clip=settings.c_clip,
            pg_rho_clip=settings.pg_rho_clip,
        )
        if settings.standardize_advantages:
            # The mean is taken off before the importance weight is applied, where it is a harmless baseline. Taken
            # off afterwards, it pushes the policy to or from the stale one, and lagged runs oscillate.
            weights = log_ratios.exp().clamp(max=settings.pg_rho_clip)
            advantages = weights * self.standardize(advantages / weights, rows.weight)
        rows.data |= {"values": values[:-1], "targets": targets, "advantages": advantages}
        return targets, advantages
