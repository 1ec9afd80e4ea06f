"""Which tapes have played since they were last compared with torch, and what comparing them would cost.

The costs are estimates from the tapes' sizes, and never come from a clock. So a run is checked at the same updates
each time.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pronk.backends.comparison import Comparison, Link
from pronk.backends.flat_parameters import FlatParameters
from pronk.compiler.guarded_tape import GuardedTape, Planned, Player, SlotValues, read_slots, write_slots
from pronk.compiler.guards.watch import Obstacle
from pronk.compiler.trace.trace import Taken

Step = Callable[[Any], Any]

# Rough nanoseconds.
CALL = 100_000  # of the Python around each run of steps
COMPARISON = 1_500_000  # whatever the step
OPERATION = 15_000  # that torch spends on each, beside the arithmetic
SLOWER = 4  # times the tape's own time, for torch's arithmetic and for playing the tape once more
BYTE = 4  # to copy and compare each that the step changes


class Sample(NamedTuple):
    """One step that a tape has played, which it can take again."""

    step: Step
    minibatch: Any
    numbers: SlotValues


class Checks:
    def __init__(
        self, player: Player, link: Link, flat: FlatParameters, on_torch: Callable[[Step, Any], Taken]
    ) -> None:
        self.played = 0.0  # nanoseconds that the tapes have played for
        self.samples: dict[GuardedTape, Sample] = {}  # of each tape that has played since it was compared
        self._player = player
        self._link = link
        self._on_torch = on_torch
        self._flat = flat

    def count(self, planned: Sequence[Planned]) -> None:
        self.played += CALL + sum(replay.tape.nanoseconds for replay, _ in planned)

    def cost(self) -> float:
        """Estimate the nanoseconds that comparing every sample would take."""
        return sum(one.torch_steps * _cost(one) for one in self.samples)

    def difference(self, replay: GuardedTape, step: Step, minibatch: Any) -> str | None:
        """Compare a tape that holds with torch, and name what they disagree on."""
        on_torch = functools.partial(self._on_torch, step)
        comparison = Comparison(replay, self._player, self._link, self._flat, on_torch, minibatch)
        what = comparison.difference()
        replay.torch_steps = max(1, comparison.torch_steps)
        return what

    def compare_all(self) -> Obstacle | None:
        """Compare each tape that has played with torch, at the present weights."""
        samples = self.samples
        self.samples = {}
        for replay, sample in samples.items():
            if what := self._compare(replay, sample):
                return Obstacle(
                    f"gave other numbers than torch when it was replayed, in {what}", replay.watch.line_of(None)
                )
        return None

    def _compare(self, replay: GuardedTape, sample: Sample) -> str | None:
        """A tape that no longer holds is compared under the attributes and numbers that it played with."""
        present = read_slots(replay.numbers.slots)
        redo = [] if replay.watch.holds() else replay.watch.undo()
        try:
            if not _holds(replay):
                write_slots(sample.numbers)
            if not _holds(replay):
                return None
            return self.difference(replay, sample.step, sample.minibatch)
        finally:
            for change in redo:
                change()
            write_slots(present)


def _holds(replay: GuardedTape) -> bool:
    return replay.planner(set()) is not None


def _cost(replay: GuardedTape) -> float:
    arithmetic = SLOWER * replay.tape.nanoseconds * getattr(replay.tape, "threads", 1)
    return COMPARISON + OPERATION * replay.operations + arithmetic + BYTE * sum(one.nbytes for one in replay.changed)
