"""C51 (Bellemare et al. 2017): DQN that learns the distribution of each action's return.

pronk algo=dqn algo._target_=c51:C51 total_steps=1e5
"""

import functools
from dataclasses import dataclass

import torch
from torch import nn

import pronk


@dataclass(frozen=True, kw_only=True)
class C51Settings(pronk.DqnSettings):
    atoms: int = 51
    reach: float = 5.0  # the largest return, in scaled rewards


class C51Agent(pronk.Agent):
    def __init__(self, blueprint, atoms, reach):
        super().__init__(blueprint)
        if len(self.choices) != 1:
            raise pronk.Refused("C51 needs a Discrete action space.")
        self.network = nn.Sequential(
            nn.Linear(self.observation_size, 128), nn.ReLU(),
            nn.Linear(128, 128), nn.ReLU(),
            nn.Linear(128, self.choices[0] * atoms), nn.Unflatten(-1, (self.choices[0], atoms)),
        )  # fmt: skip
        self.register_buffer("support", torch.linspace(-reach, reach, atoms))

    def forward(self, obs):
        """Return the log-probability of each atom, [..., actions, atoms], and each legal action's mean."""
        log_chances = self.network(self.observe(obs)).log_softmax(-1)
        means = (log_chances.exp() * self.support).sum(-1)
        return log_chances, means.masked_fill(~self.legal(obs)[..., 0, :], -1e9)

    def act(self, obs, state, greedy):
        values = self(obs)[1].unsqueeze(1)
        return values.argmax(-1), state, {"outputs": values}  # DQN explores by `outputs`.


def of_action(log_chances, actions):
    index = actions[..., None].expand(-1, -1, 1, log_chances.shape[-1])
    return log_chances.gather(-2, index).squeeze(-2)


class C51(pronk.Dqn):
    Settings = C51Settings

    @classmethod
    def make_agent(cls, settings):
        return functools.partial(C51Agent, atoms=settings.atoms, reach=settings.reach)

    def update_losses(self, steps):
        rows = steps.rows
        support = self.policy.support
        with torch.no_grad():
            best = self.policy(steps.later.obs)[1].argmax(-1, keepdim=True)
            later = of_action(self.target(steps.later.obs)[0], best).exp()
            moved = rows.data["sums"][..., None] + rows.data["discounts"][..., None] * support
            places = (moved.clamp(support[0], support[-1]) - support[0]) / (support[1] - support[0])
            below = places.floor().clamp(max=len(support) - 2)
            target = torch.zeros_like(later).scatter_add(-1, below.long(), later * (below + 1 - places))
            target = target.scatter_add(-1, below.long() + 1, later * (places - below))
        log_chances = of_action(self.policy(rows.obs)[0], rows.data["actions"])
        errors = -(target * log_chances).sum(-1)
        mean = pronk.Mean(rows)
        metrics = {"value": mean(errors), "value_mean": mean((log_chances.exp() * support).sum(-1))}
        yield pronk.Loss(mean(errors), mean.steps, metrics, errors=errors.detach()[0])
