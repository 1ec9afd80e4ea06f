"""A population's settings: how they are spread at first, and how a copy's differ from its parent's."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from optuna.distributions import CategoricalDistribution, IntDistribution

from pronk.sweeps.plan import Point

STEP = 0.1  # of an interval, on its own scale
LEAST_FACTOR = 1.25  # the smallest step on a log scale


def spread(distributions: Mapping[str, Any], count: int, rng: np.random.Generator) -> list[Point]:
    """Return the members' first points. Each key's values are evenly spaced, and the keys are paired at random."""
    points: list[Point] = [{} for _ in range(count)]
    for number, (key, one) in enumerate(distributions.items()):
        for point, place in zip(points, rng.permutation(count) if number else range(count), strict=True):
            if isinstance(one, CategoricalDistribution) and len(one.choices) <= count:
                point[key] = str(one.choices[place % len(one.choices)])
            else:
                point[key] = _value_at(one, place / (count - 1))
    return points


def perturbed(distributions: Mapping[str, Any], point: Point, rng: np.random.Generator) -> Point:
    """Move each key a step up or down, or to a neighbouring choice. At an end of its range, it moves inwards."""
    moved = {}
    for key, one in distributions.items():
        share, step = _share_and_step(one, point[key])
        values = [_value_at(one, share + sign * step) for sign in rng.permutation([-1, 1])]
        moved[key] = next((value for value in values if value != point[key]), point[key])
    return moved


def _value_at(one: Any, share: float) -> str:
    share = min(max(share, 0), 1)
    if isinstance(one, CategoricalDistribution):
        return str(one.choices[round(share * (len(one.choices) - 1))])
    value = one.low * (one.high / one.low) ** share if one.log else one.low + share * (one.high - one.low)
    if isinstance(one, IntDistribution):
        return str(one.low + round((value - one.low) / one.step) * one.step)
    return repr(min(max(float(f"{value:.6g}"), one.low), one.high))


def _share_and_step(one: Any, typed: str) -> tuple[float, float]:
    """Return how far a value lies from the low end of its range, and the size of a step, as shares of that range."""
    if isinstance(one, CategoricalDistribution):
        last = max(1, len(one.choices) - 1)
        return one.choices.index(typed) / last, 1 / last
    if one.low == one.high:
        return 0, 0
    value = float(typed)
    unit = one.step if isinstance(one, IntDistribution) else 0
    if not one.log:
        return (value - one.low) / (one.high - one.low), max(STEP, unit / (one.high - one.low))
    span = math.log(one.high / one.low)
    return math.log(value / one.low) / span, max(STEP, math.log(max(LEAST_FACTOR, 1 + unit / value)) / span)
