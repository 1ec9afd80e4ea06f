"""One row's action distribution. Its parameters are `[K, M]`, as in `networks/distributions.py`."""

import math
from typing import NamedTuple

import numpy as np

from pronk.kernels.jit import F, inlined

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
IN_HEAD = -1  # for `log_std`, when the acting head has the log deviations after its means
NEVER = -60.0  # a log-probability below it counts as no chance, which keeps slow denormals out


class ActionSpace(NamedTuple):
    sizes: np.ndarray  # options of each choice
    options: int  # the most of those, which is how many logits the head has for each choice
    numbers: int
    log_std: int  # where the numbers' log deviations begin in the flat weights
    least_log_std: float
    most_log_std: float
    masked_logit: float
    padded_logit: float


@inlined
def lay_out(space: ActionSpace, weights: np.ndarray, head: np.ndarray, mask: np.ndarray, out: np.ndarray) -> None:
    """From the acting head's outputs to masked logits, and means with log deviations. An empty mask allows all."""
    choices = len(space.sizes)
    slot = 0
    for k in range(choices):
        size = space.sizes[k]
        for m in range(size):
            out[k, m] = head[k * space.options + m] if len(mask) == 0 or mask[slot + m] else space.masked_logit
        for m in range(size, out.shape[1]):
            out[k, m] = space.padded_logit
        slot += size
    for i in range(space.numbers):
        log_std = head[space.numbers + i] if space.log_std == IN_HEAD else weights[space.log_std + i]
        least = space.least_log_std
        most = space.most_log_std
        out[choices + i, 0] = head[choices * space.options + i]
        out[choices + i, 1] = least if log_std < least else most if log_std > most else log_std
        for m in range(2, out.shape[1]):
            out[choices + i, m] = space.padded_logit


@inlined
def chance(log_prob: float) -> float:
    return F(0) if log_prob < F(NEVER) else math.exp(log_prob)


@inlined
def log_softmax(space: ActionSpace, parameters: np.ndarray, out: np.ndarray) -> None:
    """Of each choice. `out` may be `parameters`."""
    for k in range(len(space.sizes)):
        largest = parameters[k, 0]
        total = F(0)
        for m in range(1, space.sizes[k]):
            largest = max(largest, parameters[k, m])
        for m in range(space.sizes[k]):
            out[k, m] = parameters[k, m] - largest
            total += F(1) if out[k, m] == 0 else chance(out[k, m])
        log_total = math.log(total)
        for m in range(space.sizes[k]):
            out[k, m] -= log_total
    for k in range(len(space.sizes), len(parameters)):
        out[k, 0], out[k, 1] = parameters[k, 0], parameters[k, 1]


@inlined
def log_prob(space: ActionSpace, dist: np.ndarray, action: np.ndarray) -> float:
    """`dist` has been through `log_softmax`. A choice that is not among its options gives NaN."""
    total = F(0)
    for k in range(len(space.sizes)):
        total += dist[k, int(action[k])] if 0 <= action[k] < space.sizes[k] else F(np.nan)
    for k in range(len(space.sizes), len(dist)):
        z = (action[k] - dist[k, 0]) * math.exp(-dist[k, 1])
        total -= F(0.5) * z * z + dist[k, 1] + F(LOG_SQRT_2PI)
    return total


@inlined
def sample(space: ActionSpace, parameters: np.ndarray, noise: np.ndarray, action: np.ndarray) -> None:
    """`noise` is Gumbel for a choice, and normal for a number."""
    for k in range(len(space.sizes)):
        best = 0
        for m in range(1, space.sizes[k]):
            if parameters[k, m] + noise[k, m] > parameters[k, best] + noise[k, best]:
                best = m
        action[k] = best
    for k in range(len(space.sizes), len(parameters)):
        action[k] = parameters[k, 0] + math.exp(parameters[k, 1]) * noise[k, 0]
