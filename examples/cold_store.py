"""A cold store that buys power by the half hour. An episode is a day. `cost` is the degree-hours out of 0 to 4 C."""

import gymnasium as gym
import numpy as np


class ColdStore(gym.Env):
    observation_space = gym.spaces.Dict(
        inside=gym.spaces.Box(-30, 50, ()),
        outside=gym.spaces.Box(-30, 60, ()),
        price=gym.spaces.Box(0, 2, ()),
        hour=gym.spaces.Box(0, 24, ()),
    )
    action_space = gym.spaces.Box(0, 10, (1,))  # the compressor's kW

    def __init__(self, leak=0.03):
        self.leak = leak  # of the difference from outside, each hour

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heat = (options or {}).get("heat", self.np_random.uniform(12, 30))
        self.peak = (options or {}).get("peak", self.np_random.uniform(0.2, 0.6))
        self.hour, self.inside = 0.0, self.np_random.uniform(2, 3.5)
        return self.observe(), {}

    def observe(self):
        self.outside = self.heat + 5 * np.sin((self.hour - 9) / 24 * 2 * np.pi)
        self.price = 0.1 + self.peak * np.exp(-((self.hour - 17) ** 2) / 12)
        return {"inside": self.inside, "outside": self.outside, "price": self.price, "hour": self.hour}

    def step(self, action):
        power = float(action[0])
        doors = self.np_random.exponential(0.15) if 8 <= self.hour < 18 else 0.0
        self.inside += 0.5 * (self.leak * (self.outside - self.inside) + doors - 0.2 * power)
        euros = 0.5 * power * self.price
        self.hour += 0.5
        cost = 0.5 * (max(0.0, self.inside - 4) + max(0.0, -self.inside))
        if self.hour == 24:  # A store that is left warm must be cooled tomorrow.
            euros += 0.6 * (self.inside - 3)
        return self.observe(), -euros, self.hour == 24, False, {"cost": cost}


def thermostat(obs):
    """The rule in use today."""
    return [np.clip(3 + 8 * (obs["inside"] - 3), 0, 10)]
