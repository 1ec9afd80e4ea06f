"""PPO for an action of two choices, where the second choice and its mask depend on the first.

pronk algo=ppo algo._target_=dependent_actions:DependentPpo env.id=dependent_actions:Depot algo.gamma=0.1
"""

from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import pronk


class Depot(gym.Env):
    """Pick one of 3 parcels, and one of 4 vans that it fits in. The pay is the parcel's price, less the van's."""

    observation_space = gym.spaces.Dict(
        prices=gym.spaces.Box(0, 1, (3,)), costs=gym.spaces.Box(0, 1, (4,)), fits=gym.spaces.Box(0, 1, (3, 4))
    )
    action_space = gym.spaces.MultiDiscrete([3, 4])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.loaded = 0
        return self.deal(), {}

    def deal(self):
        self.prices = self.np_random.random(3)
        self.costs = self.np_random.random(4)
        self.fits = self.np_random.random((3, 4)) < 0.3
        for parcel in range(3):
            self.fits[parcel, self.np_random.integers(4)] = True
        return {"prices": self.prices, "costs": self.costs, "fits": self.fits.astype(np.float32)}

    def step(self, action):
        parcel, van = action
        assert self.fits[parcel, van], "the parcel does not fit in that van"
        reward = self.prices[parcel] - self.costs[van]
        self.loaded += 1
        return self.deal(), reward, self.loaded == 10, False, {}


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))


class Pair(NamedTuple):
    """What PPO needs of a distribution. Each field has log-probabilities, and `vans` are those for the parcel taken."""

    parcels: torch.Tensor
    vans: torch.Tensor

    def log_prob(self, actions):
        return (self.parcels.gather(-1, actions[..., :1]) + self.vans.gather(-1, actions[..., 1:])).squeeze(-1)

    def entropy(self):
        return -sum((one.exp() * one).sum(-1) for one in self)


class Dispatcher(pronk.Agent):
    def __init__(self, blueprint):
        super().__init__(blueprint)
        self.first = mlp(self.observation_size, self.choices[0])
        self.second = mlp(self.observation_size + self.choices[0], self.choices[1])
        self.critic = mlp(self.observation_size, 1)

    def vans(self, features, parcel, fitting):
        taken = nn.functional.one_hot(parcel, self.choices[0])
        return self.second(torch.cat([features, taken], -1)).masked_fill(~fitting, -1e9).log_softmax(-1)

    def act(self, obs, state, greedy):
        def choose(log_probs):
            return log_probs.argmax(-1) if greedy else torch.multinomial(log_probs.exp(), 1)[:, 0]

        features = self.observe(obs)
        parcels = self.first(features).log_softmax(-1)
        parcel = choose(parcels)
        fitting = obs["fits"].gather(1, parcel[:, None, None].expand(-1, 1, self.choices[1]))[:, 0] > 0
        vans = self.vans(features, parcel, fitting)
        actions = torch.stack([parcel, choose(vans)], -1)
        return actions, state, {"log_probs": Pair(parcels, vans).log_prob(actions), "fitting": fitting}

    def values(self, rows):
        return self.critic(self.observe(rows.obs)).squeeze(-1)

    def forward(self, rows, detach_value=False):
        """The mask that `act` kept comes back in `rows.extras`."""
        features = self.observe(rows.obs)[: len(rows.valid)]
        vans = self.vans(features, rows.data["actions"][..., 0], rows.extras["fitting"])
        return Pair(self.first(features).log_softmax(-1), vans), self.values(rows), features


class DependentPpo(pronk.Ppo):
    @classmethod
    def make_agent(cls, settings):
        return Dispatcher
