"""Observations that are stacks of the last few frames, stored so that each frame is there once."""

import numpy as np

GROWTH = 8  # A ring that is too small grows by at least 1 / GROWTH of its size.


def moved_on(stacks: np.ndarray) -> np.ndarray:
    """Return, as `[T, B]`, whether each next stack of `[T + 1, B, depth, ...]` is this one with a new frame."""
    return (stacks[1:, :, :-1] == stacks[:-1, :, 1:]).all(tuple(range(2, stacks.ndim)))


class Frames:
    """A ring of frames. A stack is known by its first frame's place, counted from the first that was ever added.

    It compares the stacks that it is given, so it returns them exactly, whatever the env does at a reset.
    """

    def __init__(self, frames: np.ndarray, axis: int, depth: int) -> None:
        """`axis` is the axis of an observation along which its frames are stacked: 0 or -1."""
        self.frames = frames
        self.added = 0
        self._shift = 0  # A place plus this is its index in `frames`. It changes as the ring grows.
        self._axis = 2 if axis == 0 else -1
        self.depth = depth

    def add(self, obs: np.ndarray, kept_from: int) -> np.ndarray:
        """Store `[T + 1, B, ...]` and return its places, `[T + 1, B]`. No frame from `kept_from` on is written over."""
        stacks = np.moveaxis(obs, self._axis, 2)
        new = np.ones(stacks.shape[:3], bool)
        new[1:, :, :-1] = ~moved_on(stacks)[..., None]
        new = new.swapaxes(0, 1)  # This puts each column's frames together.
        stacks = stacks.swapaxes(0, 1)
        ends = self.added + np.cumsum(new.sum(-1)).reshape(new.shape[:2])
        if (lacking := int(ends[-1, -1]) - kept_from - len(self.frames)) > 0:
            self._grow(max(lacking, len(self.frames) // GROWTH))
        self.frames[self._indices(np.arange(self.added, ends[-1, -1]))] = stacks[new]
        self.added = int(ends[-1, -1])
        return ends.T - self.depth

    def _grow(self, more: int) -> None:
        """Open a gap after the newest frame. It is done in place, since there may be no room for a second copy."""
        size = len(self.frames)
        gap = (self.added + self._shift - 1) % size + 1
        self.frames.resize((size + more, *self.frames.shape[1:]), refcheck=False)
        for end in range(size, gap, -more):
            start = max(gap, end - more)
            self.frames[start + more : end + more] = self.frames[start:end]
        self._shift = gap - self.added

    def _indices(self, places: np.ndarray) -> np.ndarray:
        return (places + self._shift) % len(self.frames)

    def at(self, places: np.ndarray) -> np.ndarray:
        """Return a copy of the frames at those places."""
        return self.frames.take(self._indices(places), 0)

    def stacks(self, places: np.ndarray) -> np.ndarray:
        stacks = self.at(places[..., None] + np.arange(self.depth))
        return np.ascontiguousarray(np.moveaxis(stacks, 2, self._axis))
