"""Behaviour cloning: the policy is fitted to the actions in the data, and no reward is used."""

from collections.abc import Iterator

from torch import Tensor

from pronk.agents.blueprint import Head
from pronk.agents.parts.distributions import Distribution, Squashed
from pronk.algorithms.bases.algorithm import Algorithm, Loss, Mean
from pronk.algorithms.bases.minibatch import Epochs, Rows
from pronk.config.algorithms import BcSettings
from pronk.rollout import Columns


def imitation_errors(dist: Distribution, actions: Tensor) -> Tensor:
    """Return the negative log-likelihood of each step's action.

    Through tanh, an action at its bound has none. There the mean is fitted by its squared error, and the deviation
    to the size of that error.
    """
    if not isinstance(dist, Squashed):
        return -dist.log_prob(actions)
    means, log_stds = dist.parameters.unbind(-1)
    errors = (means.tanh() - actions).square()
    return (errors + 0.01 * (log_stds + 0.5 * (errors.detach() + 0.01) * (-2 * log_stds).exp())).sum(-1)


class Bc(Algorithm[BcSettings]):
    """Behaviour cloning, as `algo=bc` runs it. Extend it to change a loss."""

    Settings = BcSettings

    @classmethod
    def make_heads(cls, settings: BcSettings) -> dict[str, Head]:
        return {"action": Head(gain=0.01, acts=True, kind="bounded")}

    def losses(self, batch: Columns[Tensor]) -> Iterator[Loss]:
        rows = Rows.of(batch, actions=batch.actions)
        epochs = Epochs.shuffled(rows, 1, self.settings.minibatch_size, self.policy.recurrent, self.generator)
        yield from self.take_steps(self.minibatch_loss, epochs)

    def minibatch_loss(self, rows: Rows) -> Loss:
        mean = Mean(rows)
        errors = imitation_errors(self.policy.dist(rows), rows.data["actions"])
        return Loss(mean(errors), mean.steps, {"policy": mean(errors)}, errors.detach().abs().mean(0))
