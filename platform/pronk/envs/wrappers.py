"""The wrappers that env presets use. Stored configs name them, so they stay where they are."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np


class KeepObservations(gym.ObservationWrapper):
    """Hide all but some entries of a flat Box observation."""

    def __init__(self, env: gym.Env, indices: Sequence[int]) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, gym.spaces.Box):
            raise TypeError(f"KeepObservations needs a Box, not {space}")
        self._indices = np.array(indices)
        self.observation_space = gym.spaces.Box(space.low[self._indices], space.high[self._indices])

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[self._indices]


class OneHotMiniGrid(gym.ObservationWrapper):
    """MiniGrid's view, with each cell's object, colour and state one-hot instead of numbered."""

    def __init__(self, env: gym.Env) -> None:
        from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX, STATE_TO_IDX

        super().__init__(env)
        sizes = [len(OBJECT_TO_IDX), len(COLOR_TO_IDX), len(STATE_TO_IDX)]
        self._offsets = np.cumsum(sizes) - sizes
        view: Any = env.observation_space
        self._shape = (*view["image"].shape[:2], sum(sizes))
        self.observation_space = gym.spaces.Box(0, 1, self._shape, np.uint8)

    def observation(self, observation: dict[str, Any]) -> np.ndarray:
        grid = np.zeros(self._shape, np.uint8)
        np.put_along_axis(grid, observation["image"] + self._offsets, 1, axis=2)
        return grid
