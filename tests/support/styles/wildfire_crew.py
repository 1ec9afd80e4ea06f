"""A helicopter crew dropping water on a wind-driven forest fire on a grid."""

import gymnasium as gym
import numpy as np

BARE, TREE, FIRE, ASH = range(4)
MOVES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])


class Wildfire(gym.Env):
    def __init__(self, size=12, density=0.85):
        self.size, self.density = size, density
        self.action_space = gym.spaces.MultiDiscrete([5, 2])
        self.observation_space = gym.spaces.Dict(
            {
                "map": gym.spaces.Box(0, 255, (3, size, size), np.uint8),
                "wind": gym.spaces.Box(-1, 1, (2,), np.float32),
                "water": gym.spaces.Discrete(6),
            }
        )

    def obs(self):
        crew = np.zeros_like(self.grid, dtype=bool)
        crew[tuple(self.pos)] = True
        image = np.stack([self.grid == TREE, self.grid == FIRE, crew]).astype(np.uint8) * 255
        return {"map": image, "wind": self.wind.astype(np.float32), "water": self.water}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            np.random.seed(seed)
        self.grid = np.random.choice([BARE, TREE], (self.size, self.size), p=[1 - self.density, self.density])
        trees = np.argwhere(self.grid == TREE)
        sparks = trees[np.random.choice(len(trees), 2, replace=False)]
        self.grid[sparks[:, 0], sparks[:, 1]] = FIRE
        self.wind = np.random.randn(2)
        self.wind /= np.linalg.norm(self.wind)
        self.pos = np.array([0, 0])
        self.water = 5
        return self.obs(), {}

    def step(self, action):
        move, drop = action
        self.pos = np.clip(self.pos + MOVES[move], 0, self.size - 1)
        if (self.pos == 0).all():
            self.water = 5
        doused = 0
        if drop and self.water:
            self.water -= 1
            r, c = self.pos
            patch = self.grid[max(r - 1, 0) : r + 2, max(c - 1, 0) : c + 2]
            doused = np.count_nonzero(patch == FIRE)
            patch[patch == FIRE] = ASH

        burning = self.grid == FIRE
        padded = np.pad(burning, 1)
        heat = sum(np.roll(padded, d, axis=(0, 1))[1:-1, 1:-1] * (1 + 0.8 * d @ self.wind) for d in MOVES[1:])
        ignite = (self.grid == TREE) & (np.random.rand(*self.grid.shape) < 1 - np.exp(-0.12 * heat))
        self.grid[burning & (np.random.rand(*self.grid.shape) < 0.1)] = ASH
        self.grid[ignite] = FIRE

        reward = 0.5 * doused - 0.2 * ignite.sum()
        return self.obs(), reward, not np.any(self.grid == FIRE), False, {"forest": np.mean(self.grid == TREE)}


def make():
    return gym.wrappers.RecordEpisodeStatistics(gym.wrappers.TimeLimit(Wildfire(), 150))
