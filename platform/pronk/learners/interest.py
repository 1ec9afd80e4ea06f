"""An interest function (Sutton, Mahmood and White 2016) for simulators whose costs run away under a bad policy.

Interest is a step's weight in the loss. It depends only on what came before the action, and no reward is changed, so
each state keeps its true value and its best action. It moves the network's effort, and the normalisers' scales, from
the states that are past saving to those in which control is possible.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pronk.returns import sum_backwards
from pronk.rollout import Columns

MEMORY = 0.75  # A step's level is the running mean of the costs before it, with this decay.
SUDDEN = 10.0  # A reward of this many times its level did not grow out of the costs before it.
FAR = 3.0  # A cost or a level of this many times the largest sudden reward has grown far.
LIFT = 28.0  # The base would rise by this many nats over a run in which every cost stayed far.
FADE = 50.0  # The reward scale comes from about the last FADE-th of the run so far.
REACH = 0.4  # Full interest reaches this share of the base if every cost is far.
SLIGHT = FAR**-2  # A step of less interest than this counts as having run away.
COMMON = 0.05  # Once this share of the steps has been far, and FEWEST of them, the reward scale must forget them.
FEWEST = 1000
REPLAYED = 2.5  # The normalisers reach this much further under replay, which keeps the first policies' steps for long.


class CostSums(NamedTuple):
    """One batch's sums of costs, as plain numbers if no reward is beyond the base. Each learner adds everyone's."""

    steps: Tensor | int
    far: Tensor | int  # the number of steps whose cost has grown far
    sudden: Tensor | int  # the largest size of a sudden reward
    slight: Tensor | int  # the number of steps of slight interest
    weight: Tensor | int  # the sum of the steps' interest


class Interest:
    """Gives each step the weight `min(1, reach / level) ** 2`, where `reach = REACH * base / share ** 2`.

    `base` is the largest sudden reward, and `share` is the share of all steps so far whose cost was far above it.
    Costs that grow on a few steps may decide which policy is best, so the rarer they are, the further full interest
    reaches. Every weight is 1 until some step's interest would be slight, or far costs have proved common.
    """

    def __init__(self, device: torch.device, replayed: bool) -> None:
        self._reach_factor = REPLAYED if replayed else 1.0
        self.base = torch.full((), 1e-30, device=device)
        self.active = torch.zeros((), dtype=torch.bool, device=device)
        self.steps = torch.zeros((), dtype=torch.float64, device=device)
        self.far = torch.zeros_like(self.steps)
        self.progress = torch.zeros((), dtype=torch.float64)
        self.batches = torch.zeros((), dtype=torch.float64)
        # This is the newest batch's share of slight steps, or -1. It is on the host, so that a report need not wait.
        self._runaway_share = torch.full((), -1.0).pin_memory() if device.type == "cuda" else torch.full((), -1.0)
        self._levels: dict[Hashable, Tensor] = {}  # where each source's last rollout left off

    @property
    def is_idle(self) -> bool:
        """Whether every step so far has had full interest. A GPU is not asked, since that would wait for it."""
        return self.active.is_cpu and not self.active

    def measure(self, columns: Columns[Tensor], sources: Sequence[Hashable]) -> tuple[CostSums, Tensor | None]:
        """Return the sums of fresh rollouts that lie side by side, and each step's interest, or None if all have 1."""
        if self.is_idle and (quiet := self._measure_quiet(columns, sources)):
            return quiet, None
        valid = columns.valid
        steps = valid.sum()
        rewards = columns.rewards * valid
        sizes = rewards.abs()
        levels = self._levels_before((-rewards).relu(), valid, sources)
        sudden = (sizes * (sizes > SUDDEN * levels)).amax()
        base = self.base.maximum(sudden)
        far = (rewards < -FAR * base).sum()
        share = (self.far + far) / (self.steps + steps).clamp(min=1)
        interest = (levels * (share.square() / (REACH * base))).clamp(min=1) ** -2
        slight = (valid & (interest < SLIGHT)).sum()
        interest = torch.where(self.active | (slight > 0), interest, 1)
        sums = CostSums(steps, far, sudden, slight, (interest * valid).sum())
        return sums, None if self.is_idle and not slight else interest

    def _measure_quiet(self, columns: Columns[Tensor], sources: Sequence[Hashable]) -> CostSums | None:
        """Count only the steps if no reward is beyond the base, or else return None. NumPy is fastest for this."""
        valid = columns.valid.numpy()
        rewards = columns.rewards.numpy(force=True) * valid
        if not np.abs(rewards).max() <= self.base.item():
            return None
        levels = np.maximum(-rewards[-1], 0).reshape(len(sources), -1)
        self._levels.update(zip(sources, map(torch.from_numpy, levels), strict=True))
        steps = int(np.count_nonzero(valid))
        return CostSums(steps, 0, 0, 0, steps)

    def for_normalizers(self, interest: Tensor) -> tuple[Tensor, Tensor]:
        """Return which steps count towards the observations' statistics, and each one's weight in the reward scale.

        That weight falls faster than a squared return grows, so that far steps do not set the scale.
        """
        interest = (interest * self._reach_factor**2).clamp(max=1)
        return interest >= SLIGHT, interest**1.5

    def _levels_before(self, costs: Tensor, valid: Tensor, sources: Sequence[Hashable]) -> Tensor:
        parts = costs[0].tensor_split(len(sources))
        levels = costs.new_empty(len(costs) + 1, costs.shape[1])
        levels[0] = torch.cat([self._levels.get(one, part * 0) for one, part in zip(sources, parts, strict=True)])
        levels[1:] = (1 - MEMORY) * costs
        decays = torch.cat([valid[:1], valid]) * MEMORY
        levels = sum_backwards(levels.flip(0), decays.flip(0)).flip(0)
        self._levels.update(zip(sources, levels[-1].tensor_split(len(sources)), strict=True))
        return levels[:-1]

    def add(self, sums: CostSums, progress: float) -> Tensor | None:
        """Count a batch, and return the share of the reward statistics to keep, or None for all of them.

        `progress` is the share of the run that is done. Costs that stay far may be what the task is made of, so the
        base then rises towards them, and faster as the run goes on.
        """
        if isinstance(sums.steps, int) and self.is_idle:
            self.steps.numpy()[...] += sums.steps
            self.batches.numpy()[...] += 1
            self.progress.numpy()[...] = progress
            return None
        steps, far, sudden, slight, weight = (torch.as_tensor(one, device=self.base.device) for one in sums)
        self.steps += steps
        self.far += far
        self.active |= (slight > 0) | (self.far >= (COMMON * self.steps).clamp(min=FEWEST))
        steps = steps.clamp(min=1)
        elapsed = max(0.0, progress**3 - float(self.progress) ** 3)
        self.base = (self.base * (LIFT * elapsed * self.active * far / steps).exp()).maximum(sudden)
        self._runaway_share.copy_(torch.where(self.active, slight / steps, -1.0), non_blocking=True)
        self.progress.fill_(progress)
        batches = float(self.batches.add_(1))
        return torch.where(self.active, (batches / (batches + 1)) ** (FADE * weight / steps), 1.0)

    def counters(self) -> dict[str, float]:
        return {"runaway_share": float(self._runaway_share)} if self._runaway_share >= 0 else {}

    def statistics(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in ("base", "active", "steps", "far", "progress", "batches")}

    def load_statistics(self, stored: Mapping[str, Tensor]) -> None:
        for name, own in self.statistics().items():
            own.copy_(stored[name])
