"""What a CPU's tapes have left after a run of steps, as metrics, errors and outputs. A step has a row of bytes."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from pronk.compiler.guarded_tape import GuardedTape
from pronk.compiler.trace.trace import Taken
from pronk.kernels.player import WORD


def gather_results(replays: Sequence[GuardedTape], rows: np.ndarray) -> Taken:
    if rows.view(np.int64)[:, 0].any():
        raise IndexError("An index in the loss is out of range. Set engine.backend=torch to see its line.")
    kinds = dict.fromkeys(replays)
    records = []
    for kind in kinds:
        records += _records(kind, rows if len(kinds) == 1 else rows[[replay is kind for replay in replays]])
    errors = None
    if all(kind.places.errors is not None for kind in kinds):
        each = [_array(replay, row, replay.places.errors) for replay, row in zip(replays, rows, strict=True)]
        errors = torch.from_numpy(np.concatenate(each))
    first = replays[0]
    outputs = {name: torch.from_numpy(_array(first, rows[0], place)) for name, place in first.places.outputs.items()}
    return Taken(records, errors, outputs)


def _records(replay: GuardedTape, rows: np.ndarray) -> list[dict[str, float]]:
    numbers = rows.view(np.float64)
    offsets = replay.tape.offsets
    return [
        dict(zip(places, _means(numbers[:, [offsets[place] // WORD for place in places.values()]]), strict=True))
        for places in replay.places.records
    ]


def _array(replay: GuardedTape, row: np.ndarray, place: int) -> np.ndarray:
    view = replay.tape.results[place]
    start = replay.tape.offsets[place]
    return row[start : start + view.buffer.nbytes].view(view.dtype).reshape(view.shape)


def _means(metrics: np.ndarray) -> list[float]:
    """Over the valid steps, which the first column has. If one is not finite, they are the first such step's."""
    if len(metrics) == 1:
        return metrics[0].tolist()
    steps = metrics[:, 0]
    total = float(steps.sum())
    with np.errstate(invalid="ignore"):
        means = (steps @ metrics / max(total, 1)).tolist()
    if not math.isfinite(sum(means)):
        return metrics[np.isfinite(metrics).all(1).argmin()].tolist()
    return [total, *means[1:]]
