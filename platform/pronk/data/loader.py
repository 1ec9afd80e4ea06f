"""Assemble rollouts into a batch of tensors on the learner's device."""

import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pronk.collection.ledger import Ledger
from pronk.data.batch import Batch
from pronk.rollout import Rollout


def grouped(rollouts: Iterator[Rollout], count: int) -> Iterator[list[Rollout]]:
    """Yield the rollouts in groups of `count`, and drop a last group that is short."""
    while len(group := list(itertools.islice(rollouts, count))) == count:
        yield group


class Loader:
    """Joins rollouts into a batch, on any number of threads. On CUDA each thread has its own stream and buffers."""

    def __init__(self, device: torch.device, ledger: Ledger) -> None:
        self._device = device
        self._ledger = ledger
        self._own = threading.local()

    def __call__(self, rollouts: list[Rollout]) -> Batch:
        with self._ledger.timing("load"):
            if self._device.type != "cuda":
                return _assemble(rollouts, _side_by_side)
            if not hasattr(self._own, "copier"):
                self._own.copier = _Copier(self._device)
            return self._own.copier.load(rollouts)

    def hand_over(self, batch: Batch) -> Batch:
        """Order the learner's stream after the copy, without waiting on the host. Call it on the learner's thread."""
        if batch.copied is not None:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_event(batch.copied)
            for columns in batch.columns.values():
                # Otherwise the allocator could give the memory back to the loader while the learner reads it.
                columns.map(lambda tensor: tensor.record_stream(stream))
        return batch


def _side_by_side(*arrays: Any) -> Tensor:
    if isinstance(arrays[0], Tensor):  # A batched env's observations are tensors already.
        return torch.cat(arrays, 1).cpu()
    return torch.from_numpy(arrays[0] if len(arrays) == 1 else np.concatenate(arrays, 1))


def _assemble(rollouts: list[Rollout], join: Callable[..., Tensor]) -> Batch:
    first, *rest = rollouts
    columns = {name: one.map(join, *(other.columns[name] for other in rest)) for name, one in first.columns.items()}
    infos = [rollout.info for rollout in rollouts]
    return Batch(columns, infos, sum(info.steps for info in infos))


class _Copier:
    """Copies batches to a GPU. All have the same arrays in the same order, so they share one set of pinned buffers."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        if device.index is not None:  # A new thread starts on GPU 0, and would open a context there.
            torch.cuda.set_device(device)
        self._stream = torch.cuda.Stream(device)
        self._pinned: list[Tensor] = []

    def load(self, rollouts: list[Rollout]) -> Batch:
        self._stream.synchronize()  # The last copy may still be reading the buffers.
        places = itertools.count()
        default_stream = torch.cuda.current_stream(self._device)
        on_device = []

        def copy(*arrays: Any) -> Tensor:
            if isinstance(arrays[0], Tensor):  # A batched env wrote these observations on the default stream.
                with torch.cuda.stream(default_stream):
                    on_device.append(torch.cat(arrays, 1).to(self._device))
                return on_device[-1]
            if (place := next(places)) == len(self._pinned):
                self._pinned.append(_side_by_side(*arrays).pin_memory())
            else:
                np.concatenate(arrays, 1, out=self._pinned[place].numpy())
            return self._pinned[place].to(self._device, non_blocking=True)

        with torch.cuda.stream(self._stream):
            batch = _assemble(rollouts, copy)
        batch.sources = () if on_device else rollouts
        batch.copied = self._stream.record_event()
        return batch
