"""Statistics that hold up with few seeds (Agarwal et al. 2021)."""

import math

import numpy as np

FEWEST_SEEDS = 3  # below this a bootstrap interval says nothing
RESAMPLES = 5000


def iqm(scores: np.ndarray) -> np.ndarray:
    """The interquartile mean along the last axis: the mean without the lowest and highest quarters."""
    count = scores.shape[-1]
    return np.sort(scores, -1)[..., count // 4 : count - count // 4].mean(-1)


def _resample(scores: np.ndarray, rng: np.random.Generator, resamples: int = RESAMPLES) -> np.ndarray:
    """`[..., N]` to `[..., resamples, N]`."""
    count = scores.shape[-1]
    return scores[..., rng.integers(count, size=(resamples, count))]


def iqm_interval(scores: np.ndarray, resamples: int = RESAMPLES) -> np.ndarray:
    """The ends of the IQM's 95% percentile-bootstrap interval, on a new first axis."""
    return np.percentile(iqm(_resample(scores, np.random.default_rng(0), resamples)), [2.5, 97.5], axis=-1)


def chance_of_beating(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The probability that a run of `first` scores above a run of `second`. A tie counts as half."""
    return (np.sign(first[..., :, None] - second[..., None, :]).mean((-2, -1)) + 1) / 2


def chance_interval(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.percentile(chance_of_beating(_resample(first, rng, 2000), _resample(second, rng, 2000)), [2.5, 97.5])


def could_tell_apart(first: int, second: int) -> bool:
    """Whether samples of these sizes could differ at the 5% level in a two-sided rank test, at best."""
    return 2 / math.comb(first + second, first) <= 0.05
