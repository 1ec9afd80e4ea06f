"""Seeded simulations: intervals cover as often as they say, and equal settings seldom get a verdict."""

import functools
import itertools

import numpy as np
import pytest
from scipy import stats

from pronk.analysis import statistics
from pronk.analysis.decisions import decide, short_of_seeds
from pronk.analysis.looks import Looks, can_decide, plan_rounds, unplanned

SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(sigma=1.5, size=size),
    "two peaks": lambda rng, size: rng.normal(size=size) + 20 * (rng.random(size) < 0.5),
    "a lesser peak": lambda rng, size: rng.normal(size=size) - 20 * (rng.random(size) < 0.3),
    "solved or not": lambda rng, size: 500.0 * (rng.random(size) < 0.7),
}
MOST_SEEDS = 20


@functools.cache
def true_iqm(shape):
    return stats.trim_mean(SHAPES[shape](np.random.default_rng(1), 2_000_000), 0.25)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "seeds", [n if n in (3, 9, 10) else pytest.param(n, marks=pytest.mark.full) for n in range(3, 21)]
)
def test_an_interval_covers_the_true_iqm_or_is_not_given(shape, seeds):
    samples = SHAPES[shape](np.random.default_rng(seeds), (500, seeds))
    intervals = [statistics.iqm_interval([scores]) for scores in samples]
    if seeds < 10:
        assert all(interval is None for interval in intervals)
        return
    low, high = np.transpose(intervals)
    assert np.mean((low <= true_iqm(shape)) & (true_iqm(shape) <= high)) >= 0.93
    assert np.mean(high - low) < 0.9 * np.ptp(samples, axis=1).mean()  # and says more than the runs' range does


@pytest.mark.parametrize(
    "shape", [one if one == "skewed" else pytest.param(one, marks=pytest.mark.full) for one in SHAPES]
)
def test_so_does_one_over_several_envs(shape):
    rng = np.random.default_rng(0)
    truth = stats.trim_mean(SHAPES[shape](rng, (3, 500_000)) * [[1], [2], [0.5]], 0.25, axis=None)
    samples = SHAPES[shape](rng, (300, 3, 10)) * [[1], [2], [0.5]]
    low, high = np.transpose([statistics.iqm_interval(list(sample)) for sample in samples])
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93


def has_verdict(scores, counts, looks):
    groups = {str(index): {"": own[:count]} for index, (own, count) in enumerate(zip(scores, counts, strict=False))}
    return any(pair.better for pair in decide(groups, looks))


def one_by_one(scores, looks, first=3):
    return any(has_verdict(scores, itertools.repeat(seeds), looks) for seeds in range(first, MOST_SEEDS + 1))


def resumed(scores):
    """`resume=SWEEP seed=...`, a seed at a time. The first look that could decide counts as planned."""
    return one_by_one(scores, Looks([next(n for n in range(3, 9) if can_decide(n, len(scores), 1))]))


def planned_then_resumed(scores):
    return one_by_one(scores, Looks([10]), first=10)


def in_rounds_then_resumed(scores):
    looks = Looks(plan_rounds(3, 12, len(scores)))
    seeds = dict.fromkeys(map(str, range(len(scores))), 3)
    while True:
        names, count = short_of_seeds({n: {"": scores[int(n), : seeds[n]]} for n in seeds}, looks.planned, looks)
        if not names:
            return has_verdict(scores, seeds.values(), looks) or one_by_one(scores, looks, first=13)
        seeds |= dict.fromkeys(names, count)


def compared_run_by_run(scores):
    """`pronk compare` on loose runs, after each one."""
    looks = unplanned(len(scores), 1)
    totals = range(3 * len(scores), MOST_SEEDS * len(scores) + 1)
    return any(has_verdict(scores, [(n + i) // len(scores) for i in range(len(scores))], looks) for n in totals)


@pytest.mark.parametrize(
    ("shape", "groups"),
    [("skewed", 2)]
    + [pytest.param(*one, marks=pytest.mark.full) for one in [("normal", 3), ("two peaks", 2), ("solved or not", 2)]],
)
@pytest.mark.parametrize(
    "habit",
    [planned_then_resumed]
    + [pytest.param(one, marks=pytest.mark.full) for one in (resumed, in_rounds_then_resumed, compared_run_by_run)],
)
def test_equal_settings_seldom_get_a_verdict_however_their_seeds_were_added(habit, shape, groups):
    sweeps = SHAPES[shape](np.random.default_rng(0), (1000, groups, MOST_SEEDS))
    assert np.mean([habit(scores) for scores in sweeps]) <= 0.05


@pytest.mark.parametrize("habit", [resumed, planned_then_resumed, in_rounds_then_resumed, compared_run_by_run])
def test_a_difference_of_two_deviations_is_nearly_always_found(habit):
    sweeps = np.random.default_rng(0).normal([[0], [2]], 1, (100, 2, MOST_SEEDS))
    assert np.mean([habit(scores) for scores in sweeps]) >= 0.95
