"""PPO (Schulman et al. 2017): several epochs of clipped minibatch steps on each batch, with GAE."""

from collections.abc import Iterator
from typing import ClassVar, TypeVar

from torch import Tensor

from pronk.algorithms.actor_critic import ActorCritic
from pronk.algorithms.minibatch import Rows
from pronk.algorithms.objective import Descent, Objective
from pronk.config.algorithms import AlgoSettings, PpoSettings
from pronk.rollout import Columns

S = TypeVar("S", bound=PpoSettings)


class Ppo(ActorCritic[S]):
    Settings: ClassVar[type[AlgoSettings]] = PpoSettings

    def objective(self) -> Objective:
        """The clipped surrogate of `pi / mu`, with GAE's advantages and targets."""
        settings = self.settings
        return Objective(returns="gae", clip=settings.clip, value_clip=settings.value_clip, **self.coefficients())

    def descents(self, batch: Columns[Tensor]) -> Iterator[Descent]:
        settings, rows = self.settings, Rows.with_outcomes(batch)
        yield Descent(self.objective(), rows, settings.epochs, settings.minibatch_size, settings.kl_stop)
