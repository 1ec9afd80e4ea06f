"""Vector envs as users write them. An episode has 10 steps, which show their number."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode


class Ticks(gym.vector.VectorEnv):
    """It `resets` on the `next` step, in the `same` step, or `never`, and `says` what it is told to."""

    single_observation_space = spaces.Box(0, 10, (1,))
    single_action_space = spaces.Discrete(3)

    def __init__(self, num_envs, resets="same", says=None, final=None, sparse=False, truncates=False):
        self.num_envs = num_envs
        self.resets = resets
        self.final = final
        self.sparse = sparse
        self.truncates = truncates
        self.bonus = 0.0
        self.metadata = {"autoreset_mode": AutoresetMode[says]} if says else {}

    def observe(self):
        return self.t[:, None].astype(np.float32)

    def reset(self, *, seed=None, options=None):
        self.t = np.zeros(self.num_envs, int)
        return self.observe(), {}

    def step(self, actions):
        idle = self.t == 10
        assert self.resets == "next" or not idle.any()
        self.t = np.where(idle, 0, self.t + 1)
        ended = self.t == 10
        rewards = 10.0 * ended if self.sparse else ~idle * (1 + self.bonus)
        info = {}
        if self.final and ended.any():
            info = {self.final: self.observe(), f"_{self.final}": ended, "final_info": {"is_success": ended}}
        if self.resets == "same":
            self.t[ended] = 0
        return self.observe(), rewards, ended & (not self.truncates), ended & self.truncates, info


class SomeMasks(Ticks):
    """Only action 2 is legal on even steps. On odd ones no env gives a mask, and its row is zeros or None."""

    def __init__(self, num_envs, resets="next", rows="zeros"):
        super().__init__(num_envs, resets, "NEXT_STEP" if resets == "next" else "SAME_STEP")
        self.rows = rows

    def masked(self):
        gave = self.t % 2 == 0
        masks = np.int8([0, 0, 1]) * gave[:, None]
        if self.rows == "none":
            masks = np.array([None, *([0, 0, 1] if one else None for one in gave)], object)[1:]
        return {"action_mask": masks, "_action_mask": gave} if gave.any() else {}

    def reset(self, *, seed=None, options=None):
        self.t = np.arange(self.num_envs) % 2
        return self.observe(), self.masked()

    def step(self, actions):
        assert (actions[(self.t % 2 == 0) & (self.t < 10)] == 2).all()
        *outcome, _ = super().step(actions)
        return *outcome, self.masked()


class Late(Ticks):
    """It says that it resets on the next step, and does not. Its episodes are too long for a probe to see one end."""

    single_observation_space = spaces.Box(0, 2000, (1,))

    def __init__(self, num_envs):
        super().__init__(num_envs, says="NEXT_STEP")

    def step(self, actions):
        ended = self.t == 1099
        self.t = np.where(ended, 0, self.t + 1)
        return self.observe(), np.ones(self.num_envs), ended, np.zeros_like(ended), {}


class TorchTicks(Ticks):
    """The same on tensors. Each step of an episode costs a half, and the reset of a `sloppy` one pays."""

    def __init__(self, num_envs, sloppy=False, **kind):
        super().__init__(num_envs, **kind)
        self.sloppy = sloppy

    def reset(self, *, seed=None, options=None):
        import torch

        return torch.from_numpy(super().reset()[0]), {}

    def step(self, actions):
        import torch

        fresh = self.t == 0
        seen, rewards, *ends, info = super().step(actions)
        if self.sloppy:
            seen = seen + (fresh * actions.numpy() / 4)[:, None]
            rewards = np.ones(self.num_envs)
        return *map(torch.as_tensor, (seen, rewards, *ends)), info | {"cost": torch.full((self.num_envs,), 0.5)}
