"""How a run's costs stand to the budgets of `algo.constraints`."""

import math
from collections.abc import Mapping

from pronk.store.metrics import Row, last_100_name


def costs_in(row: Row, budgets: Mapping[str, float], evaluated: bool) -> dict[str, float]:
    """Return each key's mean sum over the evaluation's episodes, or the last 100 in training. A missing one is 0."""
    return {
        key: row.get(f"eval/{key}_sum" if evaluated else last_100_name(f"episode/{key}_sum"), 0.0) for key in budgets
    }


def excess(costs: Mapping[str, float], budgets: Mapping[str, float]) -> float:
    """Sum each cost's excess over its budget, as a share of that budget. The sum is 0 if all are within budget."""
    return sum(max(0.0, costs.get(key, math.inf) - budget) / (abs(budget) or 1.0) for key, budget in budgets.items())
