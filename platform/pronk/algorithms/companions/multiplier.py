"""A Lagrange multiplier under PID control (Stooke et al. 2020), which keeps a mean episode cost within a budget.

Its error is relative, it acts on the multiplier's logarithm, and its clock is the share of the run that is done. So the
same gains suit costs of any scale, and runs of any length.
"""

import math
from dataclasses import dataclass

import numpy as np

# So that a run which has settled is also seen to keep the budget, it aims under it by this share, and by the standard
# error of a mean of 100 episodes. Both together are at most WIDEST of the budget.
MARGIN = 0.04
WIDEST = 0.15
# The clock's tick is a hundredth of the run, or this many batches in a longer one.
BATCHES = 25
RECENT = 0.5  # ticks over which the cost is averaged, or else EPISODES episodes if those come sooner
EPISODES = 200
USUAL = 3.0  # ticks over which its usual size is averaged
PROPORTIONAL = 2.0  # The gains are in nats for each unit of error.
INTEGRAL = 0.2
DERIVATIVE = 1.0
KNEE = 0.01  # Below about this the multiplier falls linearly to 0.
FIRST = 3.0  # the integral at the start, if the first episodes are over the budget
MOST = 12.0  # nats
SMALLEST = 0.003  # of the greatest usual cost, below which a budget no longer sets the unit


@dataclass
class Multiplier:
    value: float = 0.0  # the weight of a cost of one `unit`, beside a usual return
    unit: float = 0.0  # of an episode's cost. It is 0 until some episode has had a cost or there is a budget
    length: float = 0.0  # of an episode
    recent: float = 0.0
    usual: float = 0.0
    variance: float = 0.0
    greatest: float = 0.0
    integral: float = 0.0
    progress: float = 0.0

    def update(self, costs: np.ndarray, lengths: np.ndarray, budget: float, progress: float, acts: bool) -> None:
        """Take in the episodes that a batch has ended. The integral waits until the actor `acts` on the multiplier."""
        is_first = not self.length
        ticks = min(1.0, max(100 * (progress - self.progress), 1 / BATCHES))
        quickly, slowly = (
            1.0 if is_first else -math.expm1(-rate)
            for rate in (max(ticks / RECENT, len(costs) / EPISODES), ticks / USUAL)
        )
        self.progress = progress
        self.recent += quickly * (float(costs.mean()) - self.recent)
        self.usual += slowly * (float(costs.mean()) - self.usual)
        self.variance += slowly * (float(np.square(costs - self.recent).mean()) - self.variance)
        self.length += slowly * (float(lengths.mean()) - self.length)
        self.greatest = max(self.greatest, abs(self.usual))
        self.unit = max(abs(budget), abs(self.usual), SMALLEST * self.greatest)
        if not self.unit:
            return
        aim = budget - min(MARGIN * abs(budget) + math.sqrt(self.variance / 100), WIDEST * abs(budget))
        error = float(np.clip((self.recent - aim) / self.unit, -1, 1))
        rise = float(np.clip((self.recent - self.usual) / self.unit, 0, 1))
        integral = FIRST * (error > 0) if is_first else self.integral + INTEGRAL * ticks * error * acts
        self.integral = min(MOST, max(0.0, integral))
        self.value = KNEE * math.expm1(max(0.0, self.integral + PROPORTIONAL * error + DERIVATIVE * rise))

    def weight_of_a_step(self, gamma: float) -> float:
        """Return the factor that makes a step's cost such that its discounted sum is about 1."""
        horizon = self.length if gamma == 1 else (1 - gamma**self.length) / (1 - gamma)
        return self.length / (horizon * self.unit) if self.unit else 0.0
