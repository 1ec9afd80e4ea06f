import gymnasium as gym
import numpy as np


class Parking(gym.Env):
    """A car on a road must come to rest at 0. It can push left, coast or push right."""

    observation_space = gym.spaces.Box(-3, 3, (2,))  # position and speed
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.speed, self.steps = self.np_random.uniform(-2, 2), 0.0, 0
        return np.float32([self.position, self.speed]), {}

    def step(self, action):
        self.speed += 0.02 * (action - 1)
        self.position += self.speed
        if abs(self.position) > 3:  # it has hit a wall
            self.position, self.speed = np.sign(self.position) * 3, 0.0
        self.steps += 1
        parked = abs(self.position) < 0.1 and abs(self.speed) < 0.03
        obs = np.float32([self.position, self.speed])
        return obs, -abs(self.position), parked, self.steps == 100, {"is_success": parked}
