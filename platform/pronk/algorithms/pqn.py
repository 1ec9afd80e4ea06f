"""PQN (Gallici et al. 2025): Q(lambda) on each fresh batch. Layer norm stands in for replay and a target network."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pronk.agents.blueprint import Head
from pronk.agents.exploration.strategies import Dither
from pronk.agents.values import chosen_values, option_values
from pronk.algorithms.bases.algorithm import Algorithm, Loss, Mean, add_critic_metrics
from pronk.algorithms.bases.minibatch import Epochs, Rows
from pronk.config.algorithms import PqnSettings
from pronk.returns import gae
from pronk.rollout import Columns, Exploration


class Pqn(Algorithm[PqnSettings]):
    """PQN, as `algo=pqn` runs it. Extend it to change a loss."""

    Settings = PqnSettings

    @classmethod
    def make_heads(cls, settings: PqnSettings) -> dict[str, Head]:
        return {"q": Head(gain=0.01, acts=True, kind="values")}

    def make_exploration(self) -> Exploration:
        return Dither(self.settings.epsilon(self.env_steps))

    def counters(self) -> dict[str, float]:
        return {"epsilon": self.settings.epsilon(self.env_steps)}

    def losses(self, batch: Columns[Tensor]) -> Iterator[Loss]:
        settings = self.settings
        rows = Rows.of(batch, actions=batch.actions, **self.precompute(self.estimates, Rows.with_outcomes(batch)))
        epochs = Epochs.shuffled(rows, settings.epochs, settings.minibatch_size, self.policy.recurrent, self.generator)
        yield from self.take_steps(self.minibatch_loss, epochs)

    @torch.no_grad()
    def estimates(self, rows: Rows) -> dict[str, Tensor]:
        """Return Peng's Q(lambda) targets, which are GAE's with the best action's value as each state's."""
        with self.policy.evaluating():
            best = option_values(self.policy, rows).amax(-1).sum(-1)
        gamma = self.settings.gamma
        targets, _ = gae(**rows.outcomes(), values=best[:-1], next_values=best[1:], gamma=gamma, lam=self.settings.lam)
        return {"targets": targets}

    def minibatch_loss(self, rows: Rows) -> Loss:
        mean = Mean(rows)
        values = chosen_values(option_values(self.policy, rows), rows.data["actions"])
        error = mean(0.5 * self.policy.symlog.errors(values, rows.data["targets"]).square())
        loss = Loss(error, mean.steps, {"value": error})
        add_critic_metrics(loss, rows, values, rows.data["targets"])
        return loss
