"""Read the metrics, errors and outputs of a run of steps on a CPU. Each step has left a row of bytes."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from pronk.compiler.guarded_tape import GuardedTape
from pronk.compiler.trace.trace import Taken
from pronk.kernels.player import WORD


def gather_results(tapes: Sequence[GuardedTape], rows: np.ndarray) -> Taken:
    if rows.view(np.int64)[:, 0].any():
        raise IndexError("An index in the loss is out of range. Set engine.backend=torch to see its line.")
    kinds = dict.fromkeys(tapes)
    records = []
    for kind in kinds:
        records += _records(kind, rows if len(kinds) == 1 else rows[[guarded is kind for guarded in tapes]])
    errors = None
    if all(kind.places.errors is not None for kind in kinds):
        each = [_array(guarded, row, guarded.places.errors) for guarded, row in zip(tapes, rows, strict=True)]
        errors = torch.from_numpy(np.concatenate(each))
    first = tapes[0]
    outputs = {name: torch.from_numpy(_array(first, rows[0], place)) for name, place in first.places.outputs.items()}
    return Taken(records, errors, outputs)


def _records(guarded: GuardedTape, rows: np.ndarray) -> list[dict[str, float]]:
    numbers = rows.view(np.float64)
    offsets = guarded.tape.offsets
    return [
        dict(zip(places, _means(numbers[:, [offsets[place] // WORD for place in places.values()]]), strict=True))
        for places in guarded.places.records
    ]


def _array(guarded: GuardedTape, row: np.ndarray, place: int) -> np.ndarray:
    view = guarded.tape.results[place]
    start = guarded.tape.offsets[place]
    return row[start : start + view.buffer.nbytes].view(view.dtype).reshape(view.shape)


def _means(metrics: np.ndarray) -> list[float]:
    """Average the rows, weighted by the count of valid steps in the first column, which is summed.

    If a mean is not finite, return the first row that is not finite.
    """
    if len(metrics) == 1:
        return metrics[0].tolist()
    steps = metrics[:, 0]
    total = float(steps.sum())
    with np.errstate(invalid="ignore"):
        means = (steps @ metrics / max(total, 1)).tolist()
    if not math.isfinite(sum(means)):
        return metrics[np.isfinite(metrics).all(1).argmin()].tolist()
    return [total, *means[1:]]
