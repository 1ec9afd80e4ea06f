"""One task, as a plain env and as a batched one that may reset in each of the ways that simulators do."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
import torch

SPACE = gym.spaces.Box(0, 100, (2,))
LONGEST = 5


class Walk(gym.Env):
    """It sees its age and its place. An action of 1 is a step on, which pays. It falls at 3, or times out."""

    observation_space = SPACE
    action_space = gym.spaces.Discrete(2)

    def __init__(self, edge=3):
        self.edge = edge

    def reset(self, *, seed=None, options=None):
        self.state = np.zeros(2, np.float32)
        return self.state.copy(), {}

    def step(self, action):
        self.state += (1, action)
        age, place = self.state
        return self.state.copy(), 1 + float(action), place >= self.edge, age >= LONGEST, {"is_success": place > 1}


class Walks:
    """`resets` is same (with the last observation in its info), lost (without it, as in Isaac Lab) next or never."""

    single_action_space = gym.spaces.Discrete(2)

    def __init__(self, num_envs, resets="same", device="cpu", edge=3, nested=False, poison=None):
        self.num_envs = num_envs
        self.single_observation_space = gym.spaces.Dict(policy=SPACE) if nested else SPACE
        self.resets = resets
        self.device = device
        self.edge = edge
        self.nested = nested
        self.poison = poison

    def seen(self, state):
        return {"policy": state} if self.nested else state

    def reset(self, *, seed=None, options=None):
        self.state = torch.zeros(self.num_envs, 2, device=self.device)  # written over at each step
        self.ended = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        self.steps = 0
        return self.seen(self.state), {}

    def step(self, actions):
        assert actions.device == self.state.device and actions.shape == (self.num_envs,)
        playing = ~self.ended
        self.state += torch.stack([torch.ones_like(actions), actions], 1)
        self.state *= playing[:, None]
        self.steps += 1
        if self.poison and self.steps == 20:
            self.state[0, 1] = float(self.poison)
        terminated = playing & (self.state[:, 1] >= self.edge)
        truncated = self.state[:, 0] >= LONGEST
        info = {"is_success": self.state[:, 1] > 1}
        if self.resets == "same":
            info["final_obs"] = self.seen(self.state.clone())
        if self.resets == "next":
            self.ended = terminated | truncated
        elif self.resets != "never":
            self.state *= ~(terminated | truncated)[:, None]
        return self.seen(self.state), (1.0 + actions) * playing, terminated, truncated, info


class Draws(Walks):
    """As Isaac Lab's envs do, it seeds torch's global stream and draws from that."""

    drawn: ClassVar = []

    def reset(self, *, seed=None, options=None):
        torch.manual_seed(seed)
        return super().reset()

    def step(self, actions):
        seen, rewards, *rest = super().step(actions)
        draw = torch.rand(2, dtype=torch.float64).sum().item()
        self.drawn.extend([draw] * (self.num_envs == 8))
        return seen, rewards + draw, *rest


class Masked(Walks):
    """Only a first step may be 0, and it must be."""

    def mask(self):
        return {"action_mask": torch.stack([self.state[:, 0] == 0, self.state[:, 0] > 0], 1) | self.free[:, None]}

    def reset(self, *, seed=None, options=None):
        self.free = torch.arange(self.num_envs, device=self.device) == 1
        return super().reset()[0], self.mask()

    def step(self, actions):
        assert self.mask()["action_mask"].gather(1, actions[:, None]).all()
        *step, info = super().step(actions)
        return *step, info | self.mask()


class Stays(Walks):
    """It pays 1 for ever, in one state, so its time limit must not be taken for an end."""

    def step(self, actions):
        _, _, _, truncated, _ = super().step(actions * 0)
        return self.state * 0, torch.ones_like(self.state[:, 0]), torch.zeros_like(truncated), truncated, {}
