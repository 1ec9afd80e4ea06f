"""The actor-critic loss of `algorithms/objective.py`, and its gradient at the heads in closed form."""

import math
from typing import NamedTuple

import numpy as np

from pronk.kernels.distributions import ActionSpace, differentiate
from pronk.kernels.jit import F, inlined, part
from pronk.kernels.steps import Steps

# The columns of a table of metrics. A loss's non-finite metric is named in this order.
TERMS = ("steps", "policy", "value", "entropy", "kl", "clip_fraction", "head_value", "total", "grad_norm")
STEPS, POLICY, VALUE, ENTROPY, KL, CLIPPED, HEAD_VALUE, TOTAL, GRAD_NORM = range(len(TERMS))


class Coefficients(NamedTuple):
    """Infinity stands for a clip that is not wanted."""

    improves: bool  # whether there is a policy term
    clip: float
    log_ratio_cap: float
    value_clip: float
    value_coeff: float
    entropy_coeff: float
    kl_coeff: float


@inlined
def _policy_term(
    coefficients: Coefficients, advantage: float, log_prob: float, log_ratio: float
) -> tuple[float, float, float, float]:
    """The term, its slope in the log-probability, an estimate of KL(mu || pi), and whether it is past the clip."""
    if coefficients.clip == np.inf:
        return -advantage * log_prob, -advantage, -log_ratio, F(0)
    ratio, clip = math.exp(F(20) if log_ratio > F(20) else log_ratio), F(coefficients.clip)
    bounded = min(max(ratio, F(1) - clip), F(1) + clip)
    kl, outside = ratio - F(1) - log_ratio, F(abs(ratio - F(1)) > clip)
    if bounded * advantage < ratio * advantage:
        return -bounded * advantage, F(0), kl, outside
    return -ratio * advantage, F(0) if log_ratio > F(20) else -ratio * advantage, kl, outside


@part
def policy_loss(
    coefficients: Coefficients,
    space: ActionSpace,
    steps: Steps,
    rows: np.ndarray,
    scales: tuple[float, float, float],
    dists: np.ndarray,
    log_probs: np.ndarray,
    head: np.ndarray,
    log_stds: np.ndarray,
    terms: np.ndarray,
) -> None:
    """Add to `terms` and `log_stds`, and replace the acting head's outputs by their gradient.

    `scales` are each row's share of the mean, and the shift and factor that standardise advantages.
    """
    share, shift, factor = scales
    width, anchored = len(head) // len(rows), steps.anchor.shape[1] > 0
    policy = entropies = kls = clipped = 0.0
    for j, row in enumerate(rows):
        weight, term, slope, kl, outside = F(steps.weight[row] * share), F(0), F(0), F(0), F(0)
        if coefficients.improves:
            advantage = steps.importance[row] * F((steps.advantages[row] - shift) * factor)
            cap = min(-steps.log_ratios[row], F(coefficients.log_ratio_cap)) if anchored else F(0)
            log_ratio = cap + log_probs[j] - steps.log_probs[row]
            term, slope, kl, outside = _policy_term(coefficients, advantage, log_probs[j], log_ratio)
        factors = (weight * slope, -weight * F(coefficients.entropy_coeff), weight * F(coefficients.kl_coeff))
        entropy, anchor_kl = differentiate(
            space,
            dists[j],
            steps.anchor[row],
            steps.actions[row],
            steps.masks[row],
            factors,
            head[j * width : (j + 1) * width],
            log_stds,
        )
        policy, entropies, clipped = policy + weight * term, entropies + weight * entropy, clipped + weight * outside
        kls += weight * (anchor_kl if anchored else kl)
    terms[POLICY], terms[ENTROPY], terms[KL], terms[CLIPPED] = policy, entropies, kls, clipped


@part
def value_loss(steps: Steps, rows: np.ndarray, share: float, coeff: float, clip: float, head: np.ndarray) -> float:
    """Half the mean squared error. It replaces a value head's outputs by the gradient of `coeff` times that."""
    total = 0.0
    for j, row in enumerate(rows):
        weight, error = F(steps.weight[row] * share), head[j] - steps.targets[row]
        slope = error
        if clip < np.inf and abs(head[j] - steps.values[row]) > clip:
            near = steps.values[row] + F(math.copysign(clip, head[j] - steps.values[row])) - steps.targets[row]
            if near * near > error * error:
                error, slope = near, F(0)
        total += weight * F(0.5) * error * error
        head[j] = F(coeff) * weight * slope
    return total
