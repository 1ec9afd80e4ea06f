"""Q-learning on fresh rollouts, with lambda-returns and no target network (Gallici et al. 2024)."""

from dataclasses import dataclass

import numpy as np

import pronk


@dataclass(frozen=True, kw_only=True)
class QSettings(pronk.AlgoSettings):
    epsilon: pronk.Schedule


@dataclass
class EpsilonGreedy(pronk.Exploration):
    epsilon: float

    def act(self, outputs, legal, rng):
        greedy = outputs.argmax(-1, keepdims=True) == np.arange(outputs.shape[-1])
        chances = (1 - self.epsilon) * greedy + self.epsilon * legal / legal.sum(-1, keepdims=True)
        actions = rng.multinomial(1, chances).argmax(-1)
        return actions, np.log(np.take_along_axis(chances, actions[..., None], -1)).sum((1, 2))


class QLearning(pronk.Algorithm):
    Settings = QSettings

    @classmethod
    def make_heads(cls, settings):
        return {"q": pronk.Head(acts=True)}

    def make_exploration(self):
        return EpsilonGreedy(self.settings.epsilon(self.env_steps))

    def losses(self, batch):
        q = self.policy.outputs(batch)["q"]  # [T + 1, B, choices, options]
        best = q.amax(-1).sum(-1)
        targets, _ = pronk.returns.gae(
            rewards=batch.rewards,
            values=best[:-1],
            next_values=best[1:],
            terminated=batch.terminated,
            truncated=batch.truncated,
            gamma=self.settings.gamma,
            lam=self.settings.lam,
        )
        errors = q[:-1].gather(-1, batch.actions[..., None]).sum((-2, -1)) - targets
        mean = pronk.Mean(batch)
        yield pronk.Loss(mean(errors.square()), mean.steps, errors=(errors * batch.valid).abs().mean(0))
