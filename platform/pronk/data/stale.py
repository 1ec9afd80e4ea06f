"""`max_lag`, enforced at a rollout's first use."""

import dataclasses

import numpy as np
import torch

from pronk.collection.ledger import Ledger
from pronk.data.batch import Batch


class DropStale:
    """Drops stale rollouts. It runs on the learner's thread, so its count of passed batches is the version."""

    def __init__(self, max_lag: int, ledger: Ledger) -> None:
        self._max_lag = max_lag
        self._ledger = ledger
        self._version = 0

    def __call__(self, batch: Batch) -> Batch | None:
        """Return the batch with its stale rollouts masked out, so that its shape stays, or None if all are stale."""
        keep = [self._version - info.version <= self._max_lag for info in batch.infos]
        self._ledger.settle((r for r, kept in zip(batch.infos, keep, strict=True) if not kept), "dropped")
        if not any(keep):
            return None
        self._version += 1
        return batch if all(keep) else _masked(batch, keep)


def _masked(batch: Batch, keep: list[bool]) -> Batch:
    columns = {}
    for name, one in batch.columns.items():
        mask = torch.from_numpy(np.repeat(keep, one.valid.shape[1] // len(keep))).to(one.valid.device)
        columns[name] = dataclasses.replace(one, valid=one.valid & mask, weight=one.weight * mask)
    infos = [dataclasses.replace(r, dropped=True) if not kept else r for r, kept in zip(batch.infos, keep, strict=True)]
    return Batch(columns, infos, sum(info.steps for info in infos if not info.dropped))
