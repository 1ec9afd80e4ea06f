"""The losses' metrics, on their way to the report. Those on a GPU stay there until they are wanted."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pronk.errors import NotFinite, PronkError
from pronk.learners.progress import Means

MOST_UNREAD = 100_000  # values


class _Update(NamedTuple):
    policy: str
    number: int
    records: list[dict[str, float | None]]  # None stands for the next value of `stacked`.
    stacked: Tensor | None


class LossLog:
    """Queues each update's metrics, checks that they are finite, and adds them to the means."""

    def __init__(self, means: Means) -> None:
        self._means = means
        self._unread: list[_Update] = []
        self._values = 0

    def add(self, policy: str, number: int, records: list[dict[str, Any]]) -> None:
        """Queue the records of update `number`. Each value is a number, or a tensor of one element on any device."""
        on_device: list[Tensor] = []

        def held(key: str, value: Any) -> float | None:
            if not isinstance(value, Tensor):
                return float(value)
            if value.numel() != 1:
                raise PronkError(f"The metric {key} of a Loss has shape {tuple(value.shape)}. Give one number.")
            if value.is_cpu:
                return float(value.item())
            on_device.append(value.detach().reshape(()))
            return None

        known = [{key: held(key, value) for key, value in record.items()} for record in records]
        self._unread.append(_Update(policy, number, known, torch.stack(on_device).double() if on_device else None))
        self._values += len(on_device)
        if not 0 < self._values < MOST_UNREAD:
            self.read()

    def read(self) -> None:
        """Add all queued metrics to the means, with one wait for the device."""
        updates = self._unread
        self._unread = []
        self._values = 0
        stacked = [update.stacked for update in updates if update.stacked is not None]
        values = iter(torch.cat(stacked).tolist() if stacked else ())
        for update in updates:
            for record in update.records:
                metrics = {key: next(values) if value is None else value for key, value in record.items()}
                self._add(update, metrics.pop("steps"), metrics)

    def _add(self, update: _Update, steps: float, metrics: dict[str, float]) -> None:
        for key, value in metrics.items():
            if not math.isfinite(value):
                raise NotFinite(
                    f"loss/{key} of policy {update.policy} became {value} in update {update.number}. "
                    "Lower algo.lr, or look for huge rewards or observations."
                )
            self._means.add(f"policy/{update.policy}/loss/{key}", value, steps)
