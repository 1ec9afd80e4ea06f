"""A simulator on torch tensors: `pronk algo=ppo env.id=batched_pendulum:Pendulums env.vectorization=batched`.

Every copy swings a pendulum up, with the constants of `Pendulum-v1`. Add `env.kwargs.device=cuda` for a GPU.
"""

import math

import gymnasium as gym
import numpy as np
import torch

GRAVITY = 10.0
SECONDS = 0.05
FASTEST = 8.0
STRONGEST = 2.0
LONGEST = 200


class Pendulums:
    def __init__(self, num_envs, device="cpu"):
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
        bounds = np.array([1, 1, FASTEST], np.float32)
        self.single_observation_space = gym.spaces.Box(-bounds, bounds)
        self.single_action_space = gym.spaces.Box(-STRONGEST, STRONGEST, (1,))
        self.device = device

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.generator = torch.Generator().manual_seed(seed)
        self.angle, self.speed = self.draw_starts()
        self.age = torch.zeros(self.num_envs, dtype=torch.long, device=self.device)
        return self.observe(), {}

    def draw_starts(self):
        draws = 2 * torch.rand(2, self.num_envs, generator=self.generator).to(self.device) - 1
        return math.pi * draws[0], draws[1]

    def observe(self):
        return torch.stack([self.angle.cos(), self.angle.sin(), self.speed], 1)

    def step(self, actions):
        torque = actions[:, 0]
        from_top = (self.angle + math.pi) % (2 * math.pi) - math.pi
        rewards = -(from_top**2 + 0.1 * self.speed**2 + 0.001 * torque**2)
        self.speed = (self.speed + SECONDS * (1.5 * GRAVITY * self.angle.sin() + 3 * torque)).clamp(-FASTEST, FASTEST)
        self.angle = self.angle + SECONDS * self.speed
        self.age += 1
        truncated = self.age >= LONGEST
        info = {"final_obs": self.observe()}  # what a copy that ends here saw last
        angle, speed = self.draw_starts()
        self.angle = torch.where(truncated, angle, self.angle)
        self.speed = torch.where(truncated, speed, self.speed)
        self.age *= ~truncated
        return self.observe(), rewards, torch.zeros_like(truncated), truncated, info
