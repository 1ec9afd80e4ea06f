"""A tape, with the conditions under which it stands for its step, and with what its results mean."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from pronk.backends.compiled.numbers import Number
from pronk.backends.compiled.program import SIZES
from pronk.backends.compiled.recording import Recording, Taken
from pronk.backends.compiled.tape import Tape

FIRST_CHECK = 16  # runs of a user's steps, after which the step is recorded and compared with torch again
CHECK_GROWTH = 16
LONGEST_UNCHECKED = 4096


class Replay:
    def __init__(self, recording: Recording, threads: int, checked_after: int = 0) -> None:
        """`checked_after` is how long the tape that this one replaces had run for."""
        recorder = recording.recorder
        self.tape = Tape(recorder.statements, recording.inputs, recording.feeding.buffer, recording.results, threads)
        self.watch = recording.watch
        self.numbers = recording.numbers
        self.written = recording.numbers.written
        self.fingerprint = hash((self.tape.fingerprint, *recorder.constants))
        self.runs = 0
        self.most_runs = min(LONGEST_UNCHECKED, CHECK_GROWTH * checked_after or FIRST_CHECK)
        if not self.watch.users_code:  # the tests compare pronk's own steps with torch
            self.most_runs = math.inf  # type: ignore[assignment]
        self._outside = recorder.outside  # the tape has only their addresses
        self._results = recording.results
        self._places = recording.places
        offsets = np.array(self.tape.offsets) // SIZES["float64"]
        self._columns = [offsets[[*record.values()]] for record in self._places.records]

    def planner(self, moving: set[Any]) -> Callable[[], list[Number] | None] | None:
        """As `LiveNumbers.planner`, and None too if something else has changed or a check is due."""
        return self.numbers.planner(moving) if self.runs < self.most_runs and self.watch.holds() else None

    def records(self, rows: np.ndarray) -> list[dict[str, float]]:
        """Each loss's metrics, as means over the valid steps. If one is not finite, they are the first such step's."""
        numbers = rows.view(np.float64)
        if rows.view(np.int64)[:, 0].any():
            raise IndexError("An index in the loss is out of range. Set engine.backend=torch to see its line.")
        return [
            dict(zip(names, _means(numbers[:, columns]), strict=True))
            for names, columns in zip(self._places.records, self._columns, strict=True)
        ]

    def errors(self, row: np.ndarray) -> np.ndarray | None:
        return None if self._places.errors is None else self._array(row, self._places.errors)

    def outputs(self, row: np.ndarray) -> dict[str, torch.Tensor]:
        return {name: torch.from_numpy(self._array(row, index)) for name, index in self._places.outputs.items()}

    def _array(self, row: np.ndarray, index: int) -> np.ndarray:
        view = self._results[index]
        start = self.tape.offsets[index]
        return row[start : start + view.buffer.nbytes].view(view.dtype).reshape(view.shape)


Planned = tuple[Replay, list[Number]]  # a step, and the numbers that it is fed


def gather_results(planned: Sequence[Planned], rows: np.ndarray) -> Taken:
    replays = [replay for replay, _ in planned]
    kinds = dict.fromkeys(replays)
    records = []
    for kind in kinds:
        kind.runs += 1
        records += kind.records(rows if len(kinds) == 1 else rows[[replay is kind for replay in replays]])
    errors = None
    if all(kind.errors(rows[0]) is not None for kind in kinds):
        errors = torch.from_numpy(np.concatenate([*map(Replay.errors, replays, rows)]))
    return Taken(records, errors, replays[0].outputs(rows[0]))


def _means(metrics: np.ndarray) -> list[float]:
    """The first column has the steps, and is summed."""
    if len(metrics) == 1:
        return metrics[0].tolist()
    steps = metrics[:, 0]
    total = float(steps.sum())
    with np.errstate(invalid="ignore"):
        means = (steps @ metrics / max(total, 1)).tolist()
    if not math.isfinite(sum(means)):
        return metrics[np.isfinite(metrics).all(1).argmin()].tolist()
    return [total, *means[1:]]
