"""Small envs whose rewards are sparse, and envs with goals."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Lock(gym.Env):
    """Pays only for so many right moves in a row. A wrong one goes back to the start."""

    def __init__(self, length=16, box=False):
        self.length = length
        self.code = np.random.default_rng(0).integers(2, size=length)
        self.observation_space = spaces.Discrete(length + 1)
        self.action_space = spaces.Box(-3, 5, (1,)) if box else spaces.Discrete(2, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.time = 0
        return 0, {}

    def step(self, action):
        self.place = self.place + 1 if np.all((action > 1) == self.code[self.place]) else 0
        self.time += 1
        opened = self.place == self.length
        return self.place, float(opened), opened, self.time == 2 * self.length, {}

    def right_action(self):
        return np.array(self.code[self.place] + 1).reshape(self.action_space.shape).astype(self.action_space.dtype)


class Trail(gym.Env):
    """Its achieved goal is (episode, step), and episodes have numbers of their own, lengths and kinds of end."""

    observation_space = spaces.Dict(dict.fromkeys(("achieved_goal", "desired_goal"), spaces.Box(-1, 1e7, (2,))))
    action_space = spaces.Discrete(2)

    def __init__(self, succeeds=True, extra=0.0):
        self.succeeds = succeeds
        self.extra = extra

    def compute_reward(self, achieved_goal, desired_goal, info):
        assert achieved_goal.shape == (2,)
        return float(np.array_equal(achieved_goal, desired_goal))

    def observe(self):
        return {"achieved_goal": np.float32([self.number, self.time]), "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number, self.time = self.np_random.integers(1e7), 0
        self.length, self.ending = self.np_random.integers(1, 30), self.np_random.choice(["goal", "fall", "time"])
        self.goal = np.float32([self.number, self.length if self.ending == "goal" else -1])
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        dies = over and (self.ending == "fall" or (self.ending == "goal" and self.succeeds))
        reward = self.compute_reward(*self.observe().values(), {}) + self.extra
        return self.observe(), reward, dies, over and not dies, {}


class Dock(gym.Env):
    """Steer a point to a goal. A `fixed` one is far from the start, and pays 1. Otherwise each step to it costs 1."""

    observation_space = spaces.Dict(dict.fromkeys(("achieved_goal", "desired_goal"), spaces.Box(-9, 9, (3,))))
    action_space = spaces.Box(-1, 1, (3,))

    def __init__(self, fixed=False, widens_after=None):
        self.fixed = fixed
        self.widens_after = widens_after
        self.steps = 0
        self.radius = 0.3

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < self.radius) - float(not self.fixed)

    def observe(self):
        return {"achieved_goal": self.place.copy(), "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-1, 1, 3).astype(np.float32), 0
        self.goal = np.float32([2, -2, 2] if self.fixed else self.np_random.uniform(-2, 2, 3))
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        self.radius = 3.0 if self.steps == self.widens_after else self.radius
        self.place = (self.place + 0.5 * action).clip(-3, 3)
        self.time += 1
        reward = self.compute_reward(*self.observe().values(), {})
        there = reward == self.fixed
        return self.observe(), reward, there, self.time == 20, {"is_success": there}


class Ramp(gym.Env):
    """Costs rise a thousandfold in every episode, whatever is done. The second action halves them."""

    observation_space, action_space = spaces.Box(0, 100, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), -(self.time**2) / (1 + action), self.time == 32, False, {}


class Shortcut(gym.Env):
    """The first action picks a route for 24 steps. The long one costs `toll` a step, and the short one costs 1.

    But with some `chance` the short one overheats the engine, and its cost then grows by `growth` in each step.
    """

    LENGTH = 24

    def __init__(self, chance=0.05, growth=1.3, toll=2.0, gauge="light", box=False):
        self.chance = chance
        self.growth = growth
        self.toll = toll
        self.gauge = gauge
        self.observation_space = spaces.Box(0, np.inf, (3,))
        self.action_space = spaces.Box(-1, 1, (1,)) if box else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(3, np.float32), {}

    def step(self, action):
        if self.time == 0:
            self.short = bool(np.all(action > 0))
            self.hot = self.short and self.np_random.random() < self.chance
        heat = self.hot * self.growth**self.time
        self.time += 1
        shown = {"light": self.hot, "dial": heat, "none": 0}[self.gauge]
        cost = max(heat, 1.0) if self.short else self.toll
        return np.float32([self.time, self.short, shown]), -cost, self.time == self.LENGTH, False, {}
