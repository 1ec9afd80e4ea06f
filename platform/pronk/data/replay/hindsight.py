"""Hindsight replay (Andrychowicz et al. 2017): a drawn window may get a goal that its episode went on to reach."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pronk.data.replay.ring import Ring
from pronk.envs.adapters.goals import ACHIEVED, DESIRED, Goals
from pronk.rollout import Columns

NONE = -1


class HindsightRing(Ring):
    """A ring that relabels goals.

    An episode spans slots. One slot carries on from another if it begins with that one's last observation.
    So the links follow from the rows alone, whichever worker played them, and are found again on resume.
    """

    def __init__(
        self, like: Columns[np.ndarray], capacity: int, stacked: Mapping[str, int], goals: Goals, ratio: float
    ) -> None:
        super().__init__(like, capacity, {name: axis for name, axis in stacked.items() if name != ACHIEVED})
        self._goals = goals
        self._share = ratio / (ratio + 1)
        self._successors = np.full(self.slots, NONE)
        self._last_rows = np.zeros((self.slots, self._stride), np.int32)  # of each row's episode, within its slot
        self._open: dict[bytes, list[int]] = {}  # slots whose episodes go on, by their last observation
        self._keys: dict[int, bytes] = {}
        self._best_going = -np.inf  # the greatest reward that has not ended an episode
        self._best_ending = -np.inf

    def add(self, columns: Columns[np.ndarray], priorities: np.ndarray | None = None) -> np.ndarray:
        firsts = super().add(columns, priorities)
        slots = (firsts // self._stride).tolist()
        stops = np.where(columns.valid, self.length, np.arange(self.length)[:, None])
        self._last_rows[slots, :-1] = np.minimum.accumulate(stops[::-1])[::-1].T
        for slot in slots:
            self._successors[slot] = NONE
            self._close(slot)
        for column, slot in enumerate(slots):
            waiting = self._open.get(_key(columns, 0, column))
            if waiting and columns.valid[0, column] and not columns.starts[0, column]:
                self._successors[waiting[0]] = slot
                self._close(waiting[0])
        going = columns.valid & ~columns.terminated
        for column in np.flatnonzero(going[-1] & ~columns.truncated[-1]).tolist():
            self._keys[slots[column]] = key = _key(columns, -1, column)
            self._open.setdefault(key, []).append(slots[column])
        self._best_going = columns.rewards.max(initial=self._best_going, where=going)
        self._best_ending = columns.rewards.max(initial=self._best_ending, where=columns.valid & columns.terminated)
        return firsts

    def _close(self, slot: int) -> None:
        if (key := self._keys.pop(slot, None)) is not None:
            self._open[key].remove(slot)
            if not self._open[key]:
                del self._open[key]

    def draw(
        self, count: int, steps: int, beta: float, rng: np.random.Generator, burn_in: int | None = None
    ) -> tuple[Columns[Any], np.ndarray]:
        windows, first = super().draw(count, steps, beta, rng, burn_in)
        chosen = (rng.random(count) < self._share) & windows.valid[0]
        windows.obs[DESIRED][:, chosen] = self._rows.obs[ACHIEVED][self._later_rows(first[chosen], rng)]
        changed = windows.valid & (chosen | self._goals.scheduled)  # A stored reward may be of an easier task.
        before = windows.rewards[changed]
        after = self._goals.rewards(windows.obs[ACHIEVED][1:][changed], windows.obs[DESIRED][1:][changed])
        ended = windows.terminated[changed]
        windows.rewards[changed] = after
        windows.terminated[changed] = (ended & ~self._succeeds(before)) | self._succeeds(after)
        windows.truncated[changed] |= ended
        return windows, first

    def _succeeds(self, rewards: np.ndarray) -> np.ndarray:
        """Return which rewards mark a reached goal: those above every reward after which an episode has gone on."""
        return (rewards > self._best_going) & (self._best_ending > self._best_going)

    def _later_rows(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Pick for each row one of its episode's later observations, uniformly."""
        slots, places = np.divmod(rows, self._stride)
        chosen = rows.copy()
        seen = np.zeros(len(rows), int)
        walking = np.arange(len(rows))
        while len(walking):  # This is a reservoir sample, taken a slot at a time.
            lasts = self._last_rows[slots, places]
            seen[walking] += lasts - places
            picks = rng.integers(seen[walking])
            taken = picks < lasts - places
            chosen[walking[taken]] = (slots * self._stride + places + 1 + picks)[taken]
            goes_on = (lasts == self.length) & (self._successors[slots] != NONE)
            walking = walking[goes_on]
            slots = self._successors[slots[goes_on]]
            places = np.zeros_like(slots)
        return chosen


def _key(columns: Columns[np.ndarray], row: int, column: int) -> bytes:
    return b"".join(part[row, column].tobytes() for part in columns.obs.values())
