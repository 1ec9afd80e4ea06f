import gymnasium as gym
import numpy as np


class BitFlipping(gym.Env):
    """Flip one bit at a time, until all are as the goal has them. Every other step costs 1."""

    def __init__(self, bits=15):
        self.bits = bits
        row = gym.spaces.MultiBinary(bits)
        self.observation_space = gym.spaces.Dict(achieved_goal=row, desired_goal=row)
        self.action_space = gym.spaces.Discrete(bits)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -1.0 * (achieved_goal != desired_goal).any(-1)

    def observe(self):
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.time += 1
        reward = self.compute_reward(self.state, self.goal, {})
        return self.observe(), reward, reward == 0, self.time == self.bits, {"is_success": reward == 0}
