"""What the pipeline hands to the learner."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.cuda import Event

from pronk.rollout import Columns, Rollout, RolloutInfo


@dataclass
class Batch:
    """Whole rollouts or replayed windows side by side, as tensors on the learner's device."""

    columns: dict[str, Columns[Tensor]]  # by policy
    infos: Sequence[RolloutInfo]  # of its rollouts, in column order; empty when the batch is a reuse
    steps: int  # valid env steps
    errors: dict[str, Tensor] = field(default_factory=dict)  # [B] by policy. The learner sets them for replay.
    learned: list[str] = field(default_factory=list)  # the policies that have learned from it
    copied: Event | None = None  # on CUDA, the event that follows the copy to the device
    sources: Sequence[Rollout] = ()  # on CUDA, the rollouts that it is a copy of
    updates: int = 1  # It is 0 if the batch is only to be stored, and may be several for replayed windows.
    # A fresh batch carries, by policy, a sample of what replay adds to its rows, so the normalisers measure that too.
    drawn: dict[str, Columns[Tensor]] = field(default_factory=dict)

    @property
    def fresh(self) -> bool:
        return bool(self.infos)

    @property
    def device(self) -> torch.device:
        return next(iter(self.columns.values())).valid.device

    @property
    def kept(self) -> list[RolloutInfo]:
        return [info for info in self.infos if not info.dropped]
