"""Track which tapes have played since they were last compared with torch, and what comparing them would cost.

The costs are estimates from the tapes' sizes, and never come from a clock. So a run is checked at the same updates
each time.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pronk.backends.comparison import Comparison, SchemeProxy
from pronk.backends.flat_parameters import FlatParameters
from pronk.compiler.guarded_tape import GuardedTape, Planned, Player, SlotValues, read_slots, write_slots
from pronk.compiler.guards.watch import Obstacle
from pronk.compiler.trace.trace import Taken

Step = Callable[[Any], Any]

# These costs are rough, and all but SLOWER are in nanoseconds.
CALL = 100_000  # the Python around each run of steps
COMPARISON = 1_500_000  # the fixed cost of a comparison
OPERATION = 15_000  # torch's overhead for each operation
SLOWER = 4  # torch's arithmetic and one more play, as a multiple of the tape's own time
BYTE = 4  # copying and comparing each byte that the step changes


class Sample(NamedTuple):
    """One step that a tape has played, which it can take again."""

    step: Step
    minibatch: Any
    numbers: SlotValues


class Checks:
    """The samples that wait to be compared with torch, and the estimated time that the tapes have played for."""

    def __init__(
        self, player: Player, proxy: SchemeProxy, flat: FlatParameters, on_torch: Callable[[Step, Any], Taken]
    ) -> None:
        self.played = 0.0  # nanoseconds
        self.samples: dict[GuardedTape, Sample] = {}  # one for each tape that has played since it was compared
        self._player = player
        self._proxy = proxy
        self._on_torch = on_torch
        self._flat = flat

    def count(self, planned: Sequence[Planned]) -> None:
        self.played += CALL + sum(guarded.tape.nanoseconds for guarded, _ in planned)

    def cost(self) -> float:
        """Estimate the nanoseconds that comparing every sample would take."""
        return sum(one.torch_steps * _cost(one) for one in self.samples)

    def difference(self, guarded: GuardedTape, step: Step, minibatch: Any) -> str | None:
        """Compare a tape that holds with torch, and name what they disagree on."""
        on_torch = functools.partial(self._on_torch, step)
        comparison = Comparison(guarded, self._player, self._proxy, self._flat, on_torch, minibatch)
        what = comparison.difference()
        guarded.torch_steps = max(1, comparison.torch_steps)
        return what

    def compare_all(self) -> Obstacle | None:
        """Compare each tape that has played with torch, at the present weights."""
        samples = self.samples
        self.samples = {}
        for guarded, sample in samples.items():
            if what := self._compare(guarded, sample):
                return Obstacle(
                    f"gave other numbers than torch when it was replayed, in {what}", guarded.watch.line_of(None)
                )
        return None

    def _compare(self, guarded: GuardedTape, sample: Sample) -> str | None:
        """Compare a sample with torch. If its tape no longer holds, use the attributes and numbers it played with."""
        present = read_slots(guarded.numbers.slots)
        redo = [] if guarded.watch.holds() else guarded.watch.undo()
        try:
            if not _holds(guarded):
                write_slots(sample.numbers)
            if not _holds(guarded):
                return None
            return self.difference(guarded, sample.step, sample.minibatch)
        finally:
            for change in redo:
                change()
            write_slots(present)


def _holds(guarded: GuardedTape) -> bool:
    return guarded.planner(set()) is not None


def _cost(guarded: GuardedTape) -> float:
    arithmetic = SLOWER * guarded.tape.nanoseconds * getattr(guarded.tape, "threads", 1)
    return COMPARISON + OPERATION * guarded.operations + arithmetic + BYTE * sum(one.nbytes for one in guarded.changed)
