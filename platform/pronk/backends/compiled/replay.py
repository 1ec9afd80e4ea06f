"""A tape, with the conditions under which it stands for its step; and what plays it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import torch

from pronk.algorithms.minibatch import Epochs
from pronk.backends.compiled.numbers import Number, Slot
from pronk.backends.compiled.program import Call
from pronk.backends.compiled.recording import Recording, Taken

SlotValues = list[tuple[Slot, Any]]


def read_slots(slots: Iterable[Slot]) -> SlotValues:
    return [(slot, slot.holder[slot.key]) for slot in slots]


def write_slots(values: SlotValues) -> None:
    for (holder, key), value in values:
        holder[key] = value


class Replay:
    def __init__(self, recording: Recording, tape: Any) -> None:
        """`tape` is its player's."""
        recorder = recording.recorder
        self.tape = tape
        self.watch = recording.watch
        self.numbers = recording.numbers
        self.written = recording.numbers.written
        self.places = recording.places
        self.changed = [whole for whole, _ in recorder.before.values()]  # the storages that it writes to
        self.generators = list(recorder.generators)  # that it draws from
        self.operations = len(recorder.statements)
        self.runs = 0
        self.torch_steps = 1  # that its last comparison with torch took
        calls_torch = any(isinstance(one, Call) for one in recorder.statements)
        # Whether the user's step could meet an error, which torch must then raise or the step must catch.
        self.may_fail = bool(self.watch.users_code) and (
            (calls_torch and recorder.lowers) or recorder.failed is not None or self.watch.catches_errors
        )
        self._failed = recorder.failed
        self._outside = recorder.outside  # the tape has only their addresses

    def planner(self, moving: set[Any]) -> Callable[[], list[Number] | None] | None:
        """As `LiveNumbers.planner`, and None too if something else has changed."""
        return self.numbers.planner(moving) if self.watch.holds() else None

    def has_failed(self) -> bool:
        """Say whether torch would have raised an error in a step that was played since this was last asked."""
        if self._failed is None or not self._failed:
            return False
        self._failed.zero_()
        return True


Planned = tuple[Replay, list[Number]]  # a step, and the numbers that it is fed
STEP_ERRORS = (RuntimeError, IndexError, ValueError)  # that torch raises for a tensor's values


class Player(Protocol):
    device: torch.device
    lowers: bool  # whether its tapes are of loops and products, and not of torch's kernels
    threads: int

    def make_tape(self, recording: Recording) -> Any: ...

    def play(self, planned: Sequence[Planned], epochs: Epochs[Any], first: int) -> Taken:
        """Take the steps, on the minibatches from `first` on."""


def play(player: Player, planned: Sequence[Planned], epochs: Epochs[Any], first: int) -> Taken:
    """Take the steps, and raise one of `STEP_ERRORS` if torch would have."""
    try:
        taken = player.play(planned, epochs, first)
    finally:
        failures = [replay.has_failed() for replay in dict.fromkeys(replay for replay, _ in planned)]
    if any(failures):
        raise ValueError(
            "The loss has given torch a value that is not valid, such as a negative probability or a matrix that "
            "cannot be factorised. Set engine.backend=torch to see its line."
        )
    return taken
