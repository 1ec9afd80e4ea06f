"""Observations that are stacks of the last few frames, stored so that each frame is there once."""

import numpy as np


def moved_on(stacks: np.ndarray) -> np.ndarray:
    """From `[T + 1, B, depth, ...]` to `[T, B]`: whether the next stack is this one with a new frame."""
    return (stacks[1:, :, :-1] == stacks[:-1, :, 1:]).all(tuple(range(2, stacks.ndim)))


class Frames:
    """A ring of frames. A stack is known by its first frame's place, counted from the first that was ever added.

    It compares the stacks that it is given, and so gives back the same whatever the env does at a reset.
    """

    def __init__(self, frames: np.ndarray, axis: int, depth: int) -> None:
        """`axis` is the stack's in an observation: 0 or -1."""
        self.frames = frames
        self.added = 0
        self._axis = 2 if axis == 0 else -1
        self.depth = depth

    @property
    def oldest(self) -> int:
        """The place of the oldest frame that is still here."""
        return self.added - len(self.frames)

    def add(self, obs: np.ndarray) -> np.ndarray:
        """From `[T + 1, B, ...]` to places `[T + 1, B]`."""
        stacks = np.moveaxis(obs, self._axis, 2)
        new = np.ones(stacks.shape[:3], bool)
        new[1:, :, :-1] = ~moved_on(stacks)[..., None]
        new = new.swapaxes(0, 1)  # a column's frames lie together
        stacks = stacks.swapaxes(0, 1)
        ends = self.added + np.cumsum(new.sum(-1)).reshape(new.shape[:2])
        self.frames[np.arange(self.added, ends[-1, -1]) % len(self.frames)] = stacks[new]
        self.added = int(ends[-1, -1])
        return ends.T - self.depth

    def stacks(self, places: np.ndarray) -> np.ndarray:
        stacks = self.frames.take((places[..., None] + np.arange(self.depth)) % len(self.frames), 0)
        return np.ascontiguousarray(np.moveaxis(stacks, 2, self._axis))
