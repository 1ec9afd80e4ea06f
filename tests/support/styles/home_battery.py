"""A house with solar panels and a battery buying and selling power on a time-of-use tariff."""

import math

import gymnasium as gym
import numpy as np
import pandas as pd

DEFAULTS = {
    "battery": {"capacity_kwh": 10.0, "power_kw": 4.0, "efficiency": 0.95},
    "feed_in": 0.06,
    "hours": 72,
}


class Battery:
    def __init__(self, capacity_kwh, power_kw, efficiency):
        self.capacity, self.power, self.eta = capacity_kwh, power_kw, efficiency
        self._stored = 0.0

    @property
    def soc(self):
        return self._stored / self.capacity

    @soc.setter
    def soc(self, value):
        self._stored = min(max(value, 0.0), 1.0) * self.capacity

    def exchange(self, kw):
        """Charge (positive) or discharge for an hour and return the energy taken from the house."""
        before = self._stored
        self.soc += (kw * self.eta if kw > 0 else kw / self.eta) / self.capacity
        delta = self._stored - before
        return delta / self.eta if delta > 0 else delta * self.eta


class HomeEnergyEnv(gym.Env):
    def __init__(self, config=None):
        self.cfg = {**DEFAULTS, **(config or {})}
        self.battery = Battery(**self.cfg["battery"])
        rs = np.random.RandomState(2021)
        data = pd.DataFrame({"time": pd.date_range("2021-04-01", periods=24 * 60, freq="h")})
        hour = data.time.dt.hour
        data["pv"] = np.sin((hour - 6) / 12 * np.pi).clip(lower=0) * np.repeat(rs.uniform(1, 5, 60), 24)
        data["load"] = 0.3 + 1.2 * hour.between(17, 21) + rs.gamma(2, 0.15, len(data))
        data["price"] = np.select([hour < 6, hour.between(16, 20)], [0.12, 0.42], 0.25)
        self.data = data
        self.action_space = gym.spaces.Box(-1, 1, (1,))
        self.observation_space = gym.spaces.Box(-1, 10, (6,))

    def _state(self):
        now = self.data.loc[self.i]
        angle = 2 * math.pi * now.time.hour / 24
        outlook = self.data.loc[self.i + 1 : self.i + 6, "price"].mean()
        return np.float32([self.battery.soc, now.pv, now.load, outlook, math.sin(angle), math.cos(angle)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.i = 24 * self.np_random.integers(55)
        self.end = self.i + self.cfg["hours"]
        self.battery.soc = self.np_random.uniform(0.2, 0.8)
        return self._state(), {}

    def step(self, action):
        flow = self.battery.exchange(action.item() * self.battery.power)
        net = self.data.at[self.i, "load"] - self.data.at[self.i, "pv"] + flow
        bill = net * (self.data.at[self.i, "price"] if net > 0 else self.cfg["feed_in"])
        self.i += 1
        return self._state(), -bill, False, bool(self.i >= self.end), {"grid_kwh": net, "cycled_kwh": abs(flow)}


class WearPenalty(gym.Wrapper):
    def __init__(self, env, cost_per_kwh=0.02):
        super().__init__(env)
        self.cost_per_kwh = cost_per_kwh

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward - self.cost_per_kwh * info["cycled_kwh"], terminated, truncated, info


def make():
    return WearPenalty(HomeEnergyEnv())
