"""Steer a point to a goal, through a wind that only the critic is told of."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Reach(gym.Env):
    observation_space = spaces.Dict(to_goal=spaces.Box(-5, 5, (2,)), wind=spaces.Box(-0.1, 0.1, (2,)))
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, distance=1.0, gust=0.02):
        self.distance, self.gust = distance, gust

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        angle = self.np_random.uniform(0, 2 * np.pi)
        self.to_goal = self.distance * np.array([np.cos(angle), np.sin(angle)])
        self.wind = self.np_random.uniform(-self.gust, self.gust, 2)
        return {"to_goal": self.to_goal, "wind": self.wind}, {}

    def step(self, action):
        self.to_goal = self.to_goal - 0.1 * action - self.wind
        gap = np.linalg.norm(self.to_goal)
        reached = gap < 0.1
        obs = {"to_goal": self.to_goal, "wind": self.wind}
        return obs, float(reached), reached, False, {"is_success": reached, "gap": gap}
