"""Estimates that hold up with few seeds (Agarwal et al. 2021).

A sample is a sequence of arrays: the seeds' scores on each env. A bootstrap draws within each env.
"""

from collections.abc import Sequence

import numpy as np

FEWEST_SEEDS = 3  # below this a bootstrap interval says nothing
RESAMPLES = 5000

Sample = Sequence[np.ndarray]


def iqm(scores: np.ndarray) -> np.ndarray:
    """The interquartile mean along the last axis: the mean without the lowest and highest quarters."""
    count = scores.shape[-1]
    return np.sort(scores, -1)[..., count // 4 : count - count // 4].mean(-1)


def pooled(sample: Sample) -> np.ndarray:
    """The scores side by side, each env's repeated so that all envs weigh the same, or as near as is cheap."""
    counts = [scores.shape[-1] for scores in sample]
    size = min(int(np.lcm.reduce(counts)), 8 * max(counts))
    return np.concatenate([one[..., np.arange(size) % one.shape[-1]] for one in sample], -1)


def pooled_iqm(sample: Sample) -> float:
    return float(iqm(pooled(sample)))


def _resample(sample: Sample, rng: np.random.Generator, resamples: int) -> list[np.ndarray]:
    """Each `[..., N]` to `[..., resamples, N]`."""
    return [one[..., rng.integers(one.shape[-1], size=(resamples, one.shape[-1]))] for one in sample]


def _ends(estimates: np.ndarray) -> np.ndarray:
    return np.percentile(estimates, [2.5, 97.5], axis=-1, method="nearest")  # an estimate may be infinite


def iqm_interval(sample: Sample, resamples: int = RESAMPLES) -> np.ndarray:
    """The ends of the IQM's 95% percentile-bootstrap interval, on a new first axis."""
    return _ends(iqm(pooled(_resample(sample, np.random.default_rng(0), resamples))))


def chance_of_beating(first: Sample, second: Sample) -> float:
    """The probability that a run of `first` scores above a run of `second` on the same env. A tie counts as half."""
    chances = [((a[:, None] > b).mean() + (a[:, None] >= b).mean()) / 2 for a, b in zip(first, second, strict=True)]
    return float(np.mean(chances))


def profile(sample: Sample, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of runs that score above each threshold, and the ends of its 95% interval."""

    def shares(scores: Sample) -> np.ndarray:
        return np.mean([(one[..., None] > thresholds).mean(-2) for one in scores], 0)

    return shares(sample), _ends(shares(_resample(sample, np.random.default_rng(0), 500)).T)
