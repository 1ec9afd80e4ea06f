"""One policy's replayed rows: a ring in the rollout layout, drawn from by priority (Schaul et al. 2016)."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from pronk.data.replay.frames import Frames
from pronk.data.replay.pieces import Pieces
from pronk.kernels.sum_tree import SumTree
from pronk.rollout import Columns

SMALLEST_ERROR = 1e-4  # This is added to each error, so that every window can still be drawn.


class Ring:
    """A ring of slots. A slot is one column of a rollout: T + 1 rows, of which the last has only an observation.

    A window may begin at any valid row. With memory it is a whole slot, since only a first row has its state stored.
    A long window runs on into the slots that carry on from its first.
    """

    def __init__(
        self, like: Columns[np.ndarray], capacity: int, stacked: Mapping[str, int], whole: bool = False
    ) -> None:
        """`stacked` has the axis of each part that is a stack of frames. If `whole`, a window is always a slot."""
        self.length, width = like.valid.shape
        self._stacked = stacked
        self.slots = max(capacity // self.length, width)
        self._stride = self.length + 1
        self.sequences = whole or bool(like.state.shape[-1])
        self._frames = {name: self._allocate_frames(like.obs[name], axis) for name, axis in stacked.items()}
        like = dataclasses.replace(like, obs=like.obs | dict.fromkeys(stacked, np.zeros((0, 0), np.int64)))
        self._rows = like.map(lambda x: np.zeros((self.slots * self._stride, *x.shape[2:]), x.dtype))
        self._rows.state = np.zeros((self.slots, like.state.shape[-1]), np.float32)
        self._tree = SumTree(self.slots * self._stride)
        self._next = self.held = 0  # slots
        self._greatest = 1.0
        self.added = 0  # slots, ever
        self._ahead = np.zeros(self.slots, np.int64)  # how much later the slot that carries on came, or 0
        self._played = np.zeros(self.slots, np.int64)  # the rows before that slot's first
        self.pieces = Pieces()

    def _allocate_frames(self, obs: np.ndarray, axis: int) -> Frames:
        stack = np.moveaxis(obs[0, 0], axis, 0)
        room = max(self.slots * (self.length + len(stack)), obs.shape[1] * self._stride * len(stack))
        return Frames(np.zeros((room, *stack.shape[1:]), stack.dtype), axis, len(stack))

    @property
    def nbytes(self) -> int:
        """The size of the slots that are filled so far."""
        arrays = [self._tree.leaves, *(one.frames for one in self._frames.values())]
        self._rows.map(arrays.append)
        return sum(array.nbytes for array in arrays) * self.held // self.slots

    def add(self, columns: Columns[np.ndarray], priorities: np.ndarray | None = None) -> np.ndarray:
        """Store columns, and return their first rows. Without `priorities` `[T, B]`, they get the greatest so far."""
        width = columns.valid.shape[1]
        slots = (self._next + np.arange(width)) % self.slots
        rows = self._rows_of(slots)
        places = {name: one.add(columns.obs[name], self._first_kept(name, width)) for name, one in self._frames.items()}

        def write(stored: np.ndarray, new: np.ndarray) -> None:
            stored[slots[None] if stored is self._rows.state else rows[: len(new)]] = new

        self._rows.map(write, dataclasses.replace(columns, obs=columns.obs | places))
        starts = columns.valid.any(0) * (np.arange(self.length)[:, None] == 0) if self.sequences else columns.valid
        self._tree.set(rows[:-1], starts * self._greatest if priorities is None else priorities)
        self._ahead[slots] = 0
        self.added += width
        self._next = (self._next + width) % self.slots
        self.held = min(self.slots, self.held + width)
        self.pieces.unsaved += width
        return rows[0]

    def link(self, earlier: int, later: int, played: np.ndarray) -> None:
        """Record that the slots from `later` on continue those from `earlier` on, after `played` rows of each.

        Both are counted from the first slot that was ever added.
        """
        numbers = earlier + np.arange(len(played))
        kept = numbers >= self.added - self.slots
        self._ahead[numbers[kept] % self.slots] = later - earlier
        self._played[numbers[kept] % self.slots] = played[kept]

    def _across_slots(self, first: np.ndarray, steps: int) -> np.ndarray:
        """Return the rows `[steps + 1, B]` of windows that follow their columns from one rollout to the next."""
        slots, places = np.divmod(first, self._stride)
        slots, places = np.broadcast_arrays(slots, places + np.arange(steps + 1)[:, None])
        while (past := (places >= self._played[slots]) & (self._ahead[slots] > 0)).any():
            places = places - self._played[slots] * past
            slots = (slots + self._ahead[slots] * past) % self.slots
        return slots * self._stride + np.minimum(places, self.length)

    def _first_kept(self, name: str, width: int) -> int:
        """Return the place of the oldest frame that a slot still needs, once `width` more slots are added."""
        if not (kept := min(self.held, self.slots - width)):
            return self._frames[name].added
        return int(self._rows.obs[name][(self._next - kept) % self.slots * self._stride])

    def draw(
        self, count: int, steps: int, beta: float, rng: np.random.Generator, burn_in: int | None = None
    ) -> tuple[Columns[Any], np.ndarray]:
        """Return windows of `steps`, and their first rows. Without memory, no row past the episode's end is valid.

        With a `burn_in`, even of 0, the windows span rollouts, and that many of their first rows are not valid.
        """
        first = self._tree.draw(count, rng)
        if burn_in is None:
            rows = _within_slots(first, self.length if self.sequences else steps, self._stride)
        else:
            rows = self._across_slots(first, steps)
        windows = _windows(self._rows, self._frames, first, rows)
        windows.valid[: burn_in or 0] = False
        if not self.sequences:
            np.logical_and.accumulate(windows.valid, out=windows.valid)
        windows.weight *= windows.valid
        if beta and self._tree.total:
            priorities = self._tree.leaves[first]
            windows.weight *= (priorities / priorities.min()) ** -beta  # (N P)^-beta, over the draw's largest
        return windows, first

    def set_errors(self, first: np.ndarray, errors: np.ndarray, alpha: float) -> None:
        """Set the windows' priorities from their errors. Call it before the next `add`, which may overwrite them."""
        rows = first + np.arange(self.length if self.sequences else 1)[:, None]
        # The huge errors of steps whose costs have run away count no more here than they do in the loss.
        interest = self._rows.weight[rows].min(0, initial=1, where=self._rows.valid[rows])
        priorities = (errors.astype(float) * interest + SMALLEST_ERROR) ** alpha * (self._tree.leaves[first] > 0)
        self._tree.set(first, priorities)
        self._greatest = max(self._greatest, float(priorities.max()))

    def _rows_of(self, slots: np.ndarray) -> np.ndarray:
        return slots * self._stride + np.arange(self._stride)[:, None]

    def _oldest_first(self) -> np.ndarray:
        return (self._next - self.held + np.arange(self.held)) % self.slots

    def state_dict(self) -> dict[str, Any]:
        held = self._oldest_first()
        return {
            "pieces": self.pieces.covering(held, self.nbytes, self._copy),
            "priorities": torch.from_numpy(self._tree.leaves[self._rows_of(held)[:-1]]),
            "greatest": self._greatest,
            "links": torch.from_numpy(np.stack([self._ahead[held], self._played[held]])),
        }

    def _copy(self, slots: np.ndarray) -> dict[str, Any]:
        """Copy consecutive slots and their frames into tensors, which are saved far faster than arrays."""
        chosen = self._rows_of(slots).T.ravel()
        rows = self._rows.map(lambda x: torch.from_numpy(x[slots if x is self._rows.state else chosen]))
        frames = {}
        for name, one in self._frames.items():
            places = rows.obs[name]
            used = np.arange(int(places.min()), int(places.max()) + one.depth)
            frames[name] = (torch.from_numpy(one.at(used)), self._stacked[name], one.depth)
            places -= int(used[0])
        return {"rows": vars(rows), "frames": frames, "order": np.arange(len(slots))}

    def load_state_dict(self, state: Mapping[str, Any], width: int) -> None:
        """Load the state of a ring of any size, `width` columns at a time, as batches are added."""
        for data, first, priorities in self.pieces.restored(state):
            rows = Columns(**data["rows"]).map(torch.Tensor.numpy)
            frames = {name: Frames(stored.numpy(), *rest) for name, (stored, *rest) in data["frames"].items()}
            slots = data["order"][first:]
            for start in range(0, len(slots), width):
                firsts = slots[start : start + width] * self._stride
                windows = _windows(rows, frames, firsts, _within_slots(firsts, self.length, self._stride))
                self.add(windows, priorities[:, start : start + width])
        self._greatest = state["greatest"]
        if "links" in state and len(held := self._oldest_first()):  # Format 3 has none.
            self._ahead[held], self._played[held] = state["links"].numpy()[:, -len(held) :]


def _within_slots(first: np.ndarray, steps: int, stride: int) -> np.ndarray:
    """Return windows' rows, `[steps + 1, B]`. Past its slot's end, one repeats the last row, which is not valid."""
    return np.minimum(first + np.arange(steps + 1)[:, None], (first // stride + 1) * stride - 1)


def _windows(stored: Columns[Any], frames: Mapping[str, Frames], first: np.ndarray, rows: np.ndarray) -> Columns[Any]:
    slots = first // (len(stored.valid) // len(stored.state))
    observed = [id(array) for array in (stored.starts, *stored.obs.values())]
    windows = stored.map(
        lambda x: x.take(slots[None] if x is stored.state else rows if id(x) in observed else rows[:-1], 0)
    )
    windows.obs |= {name: one.stacks(windows.obs[name]) for name, one in frames.items()}
    return windows
