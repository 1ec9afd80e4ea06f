"""Adam, on a stretch of the flat weights."""

import math
from typing import NamedTuple

import numpy as np

from pronk.kernels.jit import F, part, summing

NEGLIGIBLE = 1e-34  # a dead unit's moments would decay into denormals, which are slow


class Adam(NamedTuple):
    first: np.ndarray  # the moments, of the weights from the first on
    second: np.ndarray
    steps: np.ndarray  # [1]
    lr: float
    beta1: float
    beta2: float
    eps: float
    max_grad_norm: float  # infinity does not clip
    critic_factor: float  # of `lr`, for the critic's own weights


@summing
def sum_of_squares(x: np.ndarray) -> float:
    total = F(0)
    for i in range(len(x)):
        total += x[i] * x[i]
    return total


@part
def adam_step(
    adam: Adam, weights: np.ndarray, gradient: np.ndarray, norm: float, start: int, stop: int, of_critic: bool
) -> None:
    """`norm` is the whole gradient's, and `adam.steps` counts this step already."""
    weights, gradient = weights[start:stop], gradient[start:stop]
    first, second = adam.first[start:stop], adam.second[start:stop]
    clip = F(adam.max_grad_norm / norm if norm > adam.max_grad_norm else 1)
    size = F(adam.lr * (adam.critic_factor if of_critic else 1.0) / (1 - adam.beta1 ** np.float64(adam.steps[0])))
    unbias = F(1 / math.sqrt(1 - adam.beta2 ** np.float64(adam.steps[0])))
    share1, beta2, share2, eps = F(1 - adam.beta1), F(adam.beta2), F(1 - adam.beta2), F(adam.eps)
    beta1 = F(adam.beta1)
    for i in range(len(weights)):
        g = gradient[i] * clip
        m, v = beta1 * first[i] + share1 * g, beta2 * second[i] + share2 * g * g
        first[i] = F(0) if abs(m) < F(NEGLIGIBLE) else m
        second[i] = F(0) if v < F(NEGLIGIBLE) else v
        weights[i] -= size * m / (math.sqrt(v) * unbias + eps)
