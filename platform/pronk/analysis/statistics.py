"""The interquartile mean (Agarwal et al. 2021), with intervals that hold however the scores are spread.

A sample is a sequence of arrays: the seeds' scores on each env. All envs weigh the same.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

# Fewer runs may all by chance miss an outcome that a quarter of runs have, and so no interval can be trusted.
FEWEST_FOR_INTERVAL = 10
DRAWS = 4000
TAIL = 0.025
# These stand-ins rank below every score. They are for a run that never reached its target, that ended over its budget,
# or that failed. They are finite, so that a mean in which they have no weight is not NaN.
NEVER = -1e100
OVER_BUDGET = -1e130
FAILED = -1e200

Sample = Sequence[np.ndarray]


def is_score(value: Any) -> Any:
    """Return False for the stand-ins, and for any value that was computed from one."""
    return value > -1e50


def is_over_budget(value: Any) -> Any:
    return (value < -1e115) & ~np.asarray(has_failed(value))


def has_failed(value: Any) -> Any:
    return value < -1e150


def iqm(scores: np.ndarray) -> np.ndarray:
    """Return the interquartile mean along the last axis: the mean without the lowest and highest quarters."""
    count = scores.shape[-1]
    return np.sort(scores, -1)[..., count // 4 : count - count // 4].mean(-1)


def pooled(sample: Sample) -> np.ndarray:
    """Join the envs' scores, and repeat each env's so that all envs weigh the same, or as nearly as is cheap."""
    counts = [scores.shape[-1] for scores in sample]
    size = min(int(np.lcm.reduce(counts)), 8 * max(counts))
    return np.concatenate([one[..., np.arange(size) % one.shape[-1]] for one in sample], -1)


def pooled_iqm(sample: Sample) -> float:
    return float(iqm(pooled(sample)))


def has_interval(sample: Sample) -> bool:
    return bool(sample) and min(map(len, sample)) >= FEWEST_FOR_INTERVAL


@functools.lru_cache(maxsize=16)
def _gaps(counts: tuple[int, ...], draws: int) -> list[np.ndarray]:
    """Draw `[draws, count + 1]` for each env: the shares of all possible runs below, between and above its own.

    Whatever the scores' distribution, those are the gaps between as many uniform numbers.
    """
    rng = np.random.default_rng(0)
    return [rng.dirichlet(np.ones(count + 1), draws) / len(counts) for count in counts]


def _lowest_iqm(sample: Sample, draws: int) -> float:
    """Return the IQM's lower bound. Each gap gets the score at its lower end, and the first gap the lowest score."""
    scores = np.concatenate([np.append(own.min(), np.sort(own)) for own in sample])
    order = scores.argsort()
    reached = np.concatenate(_gaps(tuple(map(len, sample)), draws), 1)[:, order].cumsum(1)
    weights = 2 * np.diff(reached.clip(0.25, 0.75), prepend=0.25)
    return float(np.quantile(weights @ scores[order], TAIL, method="lower").clip(scores.min(), scores.max()))


def iqm_interval(sample: Sample, draws: int = DRAWS) -> np.ndarray | None:
    """Return the ends of the IQM's 95% interval, or None if the runs are too few."""
    if not has_interval(sample):
        return None
    return np.array([_lowest_iqm(sample, draws), -_lowest_iqm([-own for own in sample], draws)])


def chance_of_beating(first: Sample, second: Sample) -> float:
    """Return the probability that a run of `first` beats a run of `second` on the same env. A tie counts as half."""
    chances = [((a[:, None] > b).mean() + (a[:, None] >= b).mean()) / 2 for a, b in zip(first, second, strict=True)]
    return float(np.mean(chances))


def profile(sample: Sample, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the share of runs above each threshold, and the ends of its 95% interval (Clopper and Pearson's)."""
    above = [own[:, None] > thresholds for own in sample]
    shares = np.mean([own.mean(0) for own in above], 0)
    if not has_interval(sample):
        return shares, None
    gaps = _gaps(tuple(map(len, sample)), DRAWS)
    least = np.sum([own[:, 1:] @ flags for own, flags in zip(gaps, above, strict=True)], 0)
    most = least + np.sum([own[:, :1] for own in gaps], 0)
    return shares, np.array([np.quantile(least, TAIL, 0), np.quantile(most, 1 - TAIL, 0)])
