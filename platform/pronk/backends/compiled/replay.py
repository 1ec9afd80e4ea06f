"""A tape, with the conditions under which it stands for its step; and what plays it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch

from pronk.algorithms.minibatch import Epochs
from pronk.backends.compiled.numbers import Number
from pronk.backends.compiled.recording import Recording, Taken

FIRST_CHECK = 16  # runs of a user's steps, after which the step is recorded and compared with torch again
CHECK_GROWTH = 16
LONGEST_UNCHECKED = 4096


class Replay:
    def __init__(self, recording: Recording, tape: Any, checked_after: int = 0) -> None:
        """`tape` is its player's. `checked_after` is how long the one that it replaces had run for."""
        self.tape = tape
        self.watch = recording.watch
        self.numbers = recording.numbers
        self.written = recording.numbers.written
        self.places = recording.places
        self.fingerprint = hash((tape.fingerprint, *recording.recorder.constants))
        self.runs = 0
        self.most_runs: float = min(LONGEST_UNCHECKED, CHECK_GROWTH * checked_after or FIRST_CHECK)
        if not self.watch.users_code:  # pronk's own steps read nothing that is not watched
            self.most_runs = math.inf
        self._outside = recording.recorder.outside  # the tape has only their addresses

    def planner(self, moving: set[Any]) -> Callable[[], list[Number] | None] | None:
        """As `LiveNumbers.planner`, and None too if something else has changed or a check is due."""
        return self.numbers.planner(moving) if self.runs < self.most_runs and self.watch.holds() else None


Planned = tuple[Replay, list[Number]]  # a step, and the numbers that it is fed


class Player(Protocol):
    device: torch.device
    lowers: bool  # whether its tapes are of loops and products, and not of torch's kernels
    threads: int

    def make_tape(self, recording: Recording) -> Any: ...

    def play(self, planned: Sequence[Planned], epochs: Epochs[Any], first: int) -> Taken:
        """Take the steps, on the minibatches from `first` on."""
