"""A replay buffer is saved in pieces, so that each checkpoint writes only the slots that are new since the last."""

import math
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

MOST_BYTES = 2**26  # This limits a piece, since writing one copies it.

Piece = dict[str, Any]  # its `name`, its number of `slots`, and its `data` while that is in memory


class Pieces:
    """The saved pieces of a ring, oldest first. The first may have slots that have since been written over."""

    def __init__(self) -> None:
        self._pieces: list[Piece] = []
        self.unsaved = math.inf  # how many of the newest slots are in no piece

    def covering(self, held: np.ndarray, nbytes: int, copy: Callable[[np.ndarray], Any]) -> list[Piece]:
        """Return the pieces that cover the `held` slots, oldest first. Only new ones have `data`, made by `copy`."""
        unsaved = held[len(held) - int(min(self.unsaved, len(held))) :]
        size = max(1, MOST_BYTES * len(held) // max(1, nbytes))
        groups = [unsaved[start : start + size] for start in range(0, len(unsaved), size)]
        pieces = self._pieces + [{"name": uuid.uuid4().hex, "slots": len(one), "data": copy(one)} for one in groups]
        spare = sum(piece["slots"] for piece in pieces) - len(held)
        while pieces and spare >= pieces[0]["slots"]:
            spare -= pieces.pop(0)["slots"]
        self._remember(pieces)
        return pieces

    def restored(self, state: Mapping[str, Any]) -> Iterator[tuple[Any, int, np.ndarray]]:
        """Yield each stored piece's data, its first slot that is still held, and the priorities from that slot on."""
        priorities = state["priorities"].numpy()
        start = priorities.shape[-1] - sum(piece["slots"] for piece in state["pieces"])
        for piece in state["pieces"]:
            yield piece["data"], max(0, -start), priorities[..., max(0, start) : start + piece["slots"]]
            start += piece["slots"]
        if all(piece["name"] for piece in state["pieces"]):  # A piece with no name has no file of its own yet.
            self._remember(state["pieces"])

    def _remember(self, pieces: list[Piece]) -> None:
        self._pieces = [{"name": piece["name"], "slots": piece["slots"]} for piece in pieces]
        self.unsaved = 0
