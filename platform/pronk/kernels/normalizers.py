"""Standardising observations, and the sums that the normalisers keep."""

from typing import NamedTuple

import numpy as np

from pronk.kernels.jit import inlined, kernel


class Features(NamedTuple):
    """Feature `i` is `(raw[columns[i]] - mean[i]) * scale[i]`, clipped to `+- limit[i]`."""

    columns: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    limit: np.ndarray


@inlined
def standardize_row(features: Features, raw: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(features.columns)):
        x = (raw[np.uint64(features.columns[i])] - features.mean[i]) * features.scale[i]
        limit = features.limit[i]
        out[i] = limit if x > limit else -limit if x < -limit else x


@kernel
def sum_rows(x: np.ndarray, valid: np.ndarray, total: np.ndarray, squares: np.ndarray) -> None:
    """Add the valid rows of `x`, and their squares, to two float64 arrays."""
    for row in range(len(valid)):
        if valid[row]:
            for i in range(x.shape[1]):
                total[i] += np.float64(x[row, i])
                squares[i] += np.float64(x[row, i]) ** 2


@kernel
def sum_squared_returns(
    rewards: np.ndarray, valid: np.ndarray, starts: np.ndarray, gamma: float, returns: np.ndarray
) -> float:
    """Of each valid row's discounted return since its episode began. `returns` carries each column's on."""
    squares = 0.0
    for t in range(rewards.shape[0]):
        for b in range(rewards.shape[1]):
            if starts[t, b]:
                returns[b] = 0
            if valid[t, b]:
                returns[b] = gamma * returns[b] + rewards[t, b]
                squares += returns[b] ** 2
    return squares
