"""IMPALA (Espeholt et al. 2018): actor-critic steps on each batch, corrected for lag by V-trace."""

from collections.abc import Iterator

from torch import Tensor

from pronk.algorithms.actor_critic import ActorCritic
from pronk.algorithms.minibatch import Rows
from pronk.algorithms.objective import Descent, Objective
from pronk.config.algorithms import ImpalaSettings
from pronk.rollout import Columns


class Impala(ActorCritic[ImpalaSettings]):
    Settings = ImpalaSettings

    def objective(self) -> Objective:
        """`-A log pi`, with V-trace's advantages and targets."""
        return Objective(returns="vtrace", **self.coefficients())

    def descents(self, batch: Columns[Tensor]) -> Iterator[Descent]:
        yield Descent(self.objective(), Rows.with_outcomes(batch), self.settings.epochs, self.settings.minibatch_size)
