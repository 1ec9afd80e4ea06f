"""Costs that run away, as an unstable simulator's do under a bad policy.

Left as they are, they set the normalisers' scales, and drown all that tells a good policy from a fair one. What marks
them is that they grow step by step. A penalty, however large or rare, comes suddenly, and is never changed.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pronk.returns import sum_backwards
from pronk.rollout import Columns

MEMORY = 0.75  # of a column's level, which is the running mean of its rewards' sizes
SUDDEN = 10.0  # times the level. An episode's first reward is sudden too
KNEE = 3.0  # times the largest sudden reward
ALARM = 3.0  # times the knee, which a cost must pass before anything is changed
LIFT = 28.0  # nats by which the knee would rise over a run in which every cost stayed past it
FADE = 50.0  # the reward scale comes from about the last FADE-th of the run so far


class RunawaySums(NamedTuple):
    sudden: Tensor  # the largest size of a reward that came suddenly
    worst: Tensor  # the largest cost
    beyond: Tensor  # the share of steps whose cost was past the knee
    light: Tensor  # the share of the batch that does not count towards the reward scale


class Found(NamedTuple):
    sums: RunawaySums
    rewards: Tensor  # tamed
    calm: Tensor  # the valid steps that have not run away
    weight: Tensor
    counted: Tensor | None  # how much each step counts towards the reward scale, if not all alike


class RunawayGuard:
    """Once a cost has run away, those past the knee count by their logarithm, and steps after high costs count less.

    That weight depends on the past alone, so it favours no action. A replay buffer keeps the first policies' steps for
    long, so where rows are `replayed` it falls sooner and faster.
    """

    def __init__(self, device: torch.device, replayed: bool) -> None:
        self.knee = torch.full((), 1e-30, device=device)
        self.alarmed = torch.zeros((), dtype=torch.bool, device=device)
        self.progress = torch.zeros((), dtype=torch.float64)
        self.batches = torch.zeros((), dtype=torch.float64)
        # The newest batch's share past the knee, or -1. It is on the host, so that a report does not wait for it.
        self._shown = torch.full((), -1.0).pin_memory() if device.type == "cuda" else torch.full((), -1.0)
        self._nothing = RunawaySums(*torch.zeros(4))
        self._replayed = replayed
        self._levels: dict[Hashable, Tensor] = {}  # where each source's last rollout left off

    def __call__(self, rewards: Tensor) -> Tensor:
        return _tamed(rewards, self.knee, self.alarmed)

    def measure(self, columns: Columns[Tensor], sources: Sequence[Hashable]) -> Found:
        """Of fresh rollouts, side by side."""
        valid = columns.valid
        rewards = columns.rewards * valid
        sizes = rewards.abs()
        if sizes.is_cpu and not self.alarmed and KNEE * sizes.amax() <= self.knee:  # nothing new, as in most batches
            self._levels.update(zip(sources, sizes[-1].tensor_split(len(sources)), strict=True))
            return Found(self._nothing, columns.rewards, valid, columns.weight, None)
        levels = self._levels_before(sizes, valid, sources)
        sudden = (sizes * (sizes > SUDDEN * levels)).amax()
        worst = -rewards.amin()
        knee = self.knee.maximum(KNEE * sudden)
        alarmed = self.alarmed | (worst > ALARM * knee)
        beyond = alarmed & (rewards < -knee)
        near = (0.1 * knee / levels).square() if self._replayed else knee / KNEE / levels
        weight = columns.weight * torch.where(alarmed, near.clamp(1e-12, 1), 1)
        counted = None if self._replayed or (alarmed.is_cpu and not alarmed) else weight
        steps = valid.sum().clamp(min=1)
        light = torch.zeros_like(sudden) if counted is None else 1 - counted.sum() / steps
        sums = RunawaySums(sudden, worst, beyond.sum() / steps, light)
        return Found(sums, _tamed(columns.rewards, knee, alarmed), valid & ~beyond, weight, counted)

    def _levels_before(self, sizes: Tensor, valid: Tensor, sources: Sequence[Hashable]) -> Tensor:
        parts = sizes[0].tensor_split(len(sources))
        levels = sizes.new_empty(len(sizes) + 1, sizes.shape[1])
        levels[0] = torch.cat([self._levels.get(one, part * 0) for one, part in zip(sources, parts, strict=True)])
        levels[1:] = (1 - MEMORY) * sizes
        decays = torch.cat([valid[:1], valid]) * MEMORY
        levels = sum_backwards(levels.flip(0), decays.flip(0)).flip(0)
        self._levels.update(zip(sources, levels[-1].tensor_split(len(sources)), strict=True))
        return levels[:-1]

    def add(self, sums: RunawaySums, progress: float) -> Tensor:
        """Returns the share of the reward statistics to keep. `progress` is the share of the run that is done.

        Costs that stay past the knee may be what the task is made of. So it rises then, and faster as the run goes on.
        """
        sudden, worst, beyond, light = (one.to(self.knee.device) for one in sums)
        elapsed = max(0.0, progress**3 - float(self.progress) ** 3)
        self.knee = (self.knee * (LIFT * elapsed * beyond).exp()).maximum(KNEE * sudden)
        self.alarmed |= worst > ALARM * self.knee
        self._shown.copy_(torch.where(self.alarmed, beyond, -1.0), non_blocking=True)
        self.progress.fill_(progress)
        batches = float(self.batches.add_(1))
        return torch.where(self.alarmed, (batches / (batches + 1)) ** (FADE * (1 - light)), 1.0)

    def counters(self) -> dict[str, float]:
        return {"runaway_share": float(self._shown)} if self._shown >= 0 else {}

    def statistics(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in ("knee", "alarmed", "progress", "batches")}

    def load_statistics(self, stored: Mapping[str, Tensor]) -> None:
        for name, own in self.statistics().items():
            own.copy_(stored[name])


def _tamed(rewards: Tensor, knee: Tensor, alarmed: Tensor) -> Tensor:
    if alarmed.is_cpu and not alarmed:
        return rewards
    return torch.where(alarmed & (rewards < -knee), -knee * (1 + (-rewards).log() - knee.log()), rewards)
