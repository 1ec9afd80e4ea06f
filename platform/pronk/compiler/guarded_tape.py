"""A tape with its guards, and the interface of the players that play it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import torch

from pronk.compiler.guards.numbers import Number, Slot
from pronk.compiler.minibatches import Minibatches
from pronk.compiler.program import Call, flattened
from pronk.compiler.trace.trace import Taken, Trace

SlotValues = list[tuple[Slot, Any]]


def read_slots(slots: Iterable[Slot]) -> SlotValues:
    return [(slot, slot.holder[slot.key]) for slot in slots]


def write_slots(values: SlotValues) -> None:
    for (holder, key), value in values:
        holder[key] = value


class GuardedTape:
    """A tape, with the conditions under which it stands for its step."""

    def __init__(self, trace: Trace, tape: Any) -> None:
        """Take the guards from a trace. `tape` is what a player's `make_tape` has made of that trace."""
        tracer = trace.tracer
        self.tape = tape
        self.watch = trace.watch
        self.numbers = trace.numbers
        self.written = trace.numbers.written
        self.places = trace.places
        self.changed = [whole for whole, _ in tracer.before.values()]  # the storages that it writes to
        self.generators = list(tracer.generators)  # the generators that it draws from
        self.operations = len(tracer.statements)
        self.runs = 0
        self.torch_steps = 1  # the steps that its last comparison took on torch
        calls_torch = any(isinstance(one, Call) for one in flattened(tracer.statements))
        # The user's step may meet an error, which torch must then raise or the step must catch.
        may_raise = (calls_torch and tracer.lowers) or tracer.failed is not None or self.watch.catches_errors
        self.assumes = tracer.assumes
        self.may_fail = self.assumes or (may_raise and bool(self.watch.users_code))
        self._failed = tracer.failed
        self._outside = tracer.outside  # This keeps the tensors alive, since the tape has only their addresses.

    def planner(self, moving: set[Any]) -> Callable[[], list[Number] | None] | None:
        """Return what `LiveNumbers.planner` does, or None if the watched state has changed."""
        return self.numbers.planner(moving) if self.watch.holds() else None

    def has_failed(self) -> bool:
        """Say whether torch would have raised an error in a step that was played since this was last asked."""
        if self._failed is None or not self._failed:
            return False
        self._failed.zero_()
        return True


Planned = tuple[GuardedTape, list[Number]]  # a step, and the numbers that it is fed
STEP_ERRORS = (RuntimeError, IndexError, ValueError)  # the errors that torch raises for a tensor's values


class Player(Protocol):
    """The interface that makes tapes from traces and plays them, on one device."""

    device: torch.device
    lowers: bool  # whether its tapes are of loops and products, and not of torch's kernels
    threads: int

    def make_tape(self, trace: Trace) -> Any: ...

    def play(self, planned: Sequence[Planned], inputs: Minibatches[Any], first: int) -> Taken:
        """Take the steps, on the minibatches from `first` on."""


def play(player: Player, planned: Sequence[Planned], inputs: Minibatches[Any], first: int) -> Taken:
    """Take the steps, and raise one of `STEP_ERRORS` if torch would have."""
    try:
        taken = player.play(planned, inputs, first)
    finally:
        failures = [guarded.has_failed() for guarded in dict.fromkeys(guarded for guarded, _ in planned)]
    if any(failures):
        raise ValueError(
            "The loss has given torch a value that is not valid, such as a negative probability or a matrix that "
            "cannot be factorised. Set engine.backend=torch to see its line."
        )
    return taken
