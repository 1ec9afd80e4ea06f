"""GAE and V-trace, as in `pronk.returns`, and how well the critic foresaw them."""

import math
from typing import NamedTuple

import numpy as np

from pronk.kernels.jit import F, part
from pronk.kernels.steps import Steps

GIVEN, GAE, VTRACE = range(3)


class Returns(NamedTuple):
    kind: int
    standardize: bool
    gamma: float
    lam: float
    rho_clip: float
    c_clip: float
    pg_rho_clip: float


@part
def estimate(returns: Returns, steps: Steps, first_rows: np.ndarray, sums: np.ndarray) -> None:
    """Targets and advantages of the columns that begin at these rows. GAE is V-trace with every ratio at 1.

    `sums` gets the count, sum and sum of squares of the valid advantages.
    """
    gamma, decay, columns = F(returns.gamma), F(returns.lam * returns.gamma), steps.columns
    count = total = squares = 0.0
    for column in first_rows:
        correction = rho = c = importance = F(1)
        for row in range(len(steps.valid) - columns + column, -1, -columns):
            delta = steps.rewards[row] - steps.values[row]
            if not steps.terminated[row]:
                delta += gamma * steps.values[row + columns]
            goes_on = row + columns < len(steps.valid) and not (steps.terminated[row] or steps.truncated[row])
            later = decay * correction if goes_on else F(0)
            if returns.kind == VTRACE:
                ratio = math.exp(max(steps.log_ratios[row], F(-20)))
                rho, c = min(ratio, F(returns.rho_clip)), min(ratio, F(returns.c_clip))
                importance = min(ratio, F(returns.pg_rho_clip))
            correction, advantage = rho * delta + c * later, delta + later
            steps.targets[row] = steps.values[row] + correction
            steps.advantages[row], steps.importance[row] = advantage, importance
            if steps.valid[row]:
                count, total, squares = count + 1, total + advantage, squares + np.float64(advantage) ** 2
    sums[0], sums[1], sums[2] = count, total, squares


@part
def judge_critic(steps: Steps, verdict: np.ndarray, errors: np.ndarray) -> None:
    """`verdict` gets the explained variance and the mean value, and `errors` each column's mean absolute error."""
    count = values = targets = target_squares = missed = missed_squares = 0.0
    for column in range(steps.columns):
        own, absolute = 0, 0.0
        for row in range(column, len(steps.valid), steps.columns):
            if steps.valid[row]:
                value, target = np.float64(steps.values[row]), np.float64(steps.targets[row])
                own, absolute, values = own + 1, absolute + abs(target - value), values + value
                targets, target_squares = targets + target, target_squares + target**2
                missed, missed_squares = missed + target - value, missed_squares + (target - value) ** 2
        errors[column], count = absolute / max(own, 1), count + own
    count = max(count, 1.0)
    spread = max(target_squares / count - (targets / count) ** 2, 1e-12)
    verdict[0], verdict[1] = max(1 - (missed_squares / count - (missed / count) ** 2) / spread, -1.0), values / count
