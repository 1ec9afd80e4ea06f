"""Value targets and advantages, as pure functions of `[T, B]` tensors.

`next_values[t]` is the value of the observation that step `t` really led to. A terminated step does not
bootstrap, a truncated one does, and a step with both flags is terminated. No trace crosses either.
"""

import torch
from torch import Tensor

__all__ = ["gae", "n_step", "vtrace"]


@torch.no_grad()
def gae(
    *,
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    lam: float,
) -> tuple[Tensor, Tensor]:
    """Return `(targets, advantages)` by generalised advantage estimation (Schulman et al. 2016)."""
    deltas, carry = _one_step(rewards, values, next_values, terminated, truncated, gamma)
    advantages = sum_backwards(deltas, lam * carry)
    return values + advantages, advantages


@torch.no_grad()
def vtrace(
    *,
    log_ratios: Tensor,
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    lam: float = 1.0,
    rho_clip: float = 1.0,
    c_clip: float = 1.0,
    pg_rho_clip: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Return `(targets, advantages)` by V-trace (Espeholt et al. 2018), with `log_ratios = log(pi / mu)`."""
    _check_shapes(rewards, log_ratios=log_ratios)
    deltas, carry = _one_step(rewards, values, next_values, terminated, truncated, gamma)
    ratios = log_ratios.exp()
    carry = lam * carry
    corrections = sum_backwards(ratios.clamp(max=rho_clip) * deltas, ratios.clamp(max=c_clip) * carry)
    deltas[:-1] += carry[:-1] * corrections[1:]
    return values + corrections, ratios.clamp(max=pg_rho_clip) * deltas


@torch.no_grad()
def n_step(
    *, rewards: Tensor, terminated: Tensor, truncated: Tensor, valid: Tensor, gamma: float, n: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Sum each step's next `n` rewards, or as many as its episode and the batch still have.

    Returns `(sums, discounts, ahead)`, for the target `sums + discounts * values.gather(0, ahead)`, where `values`
    are those of the T + 1 observations.
    """
    _check_shapes(rewards, terminated=terminated, truncated=truncated, valid=valid)
    length = len(rewards)
    valid = valid.bool()
    own_discounts = gamma * (~terminated.bool()).to(rewards)
    joins = valid & ~(terminated.bool() | truncated.bool())
    sums = rewards * valid
    discounts = own_discounts * valid
    going = joins
    ahead = torch.arange(1, length + 1, device=rewards.device).unsqueeze(1).repeat(1, rewards.shape[1])
    for k in range(1, min(n, length)):
        going = going[:-1] & valid[k:]
        sums[:-k] += torch.where(going, discounts[:-k] * rewards[k:], 0)
        discounts[:-k] *= torch.where(going, own_discounts[k:], 1)
        ahead[:-k] += going
        going = going & joins[k:]
    return sums, discounts, ahead


def _one_step(
    rewards: Tensor, values: Tensor, next_values: Tensor, terminated: Tensor, truncated: Tensor, gamma: float
) -> tuple[Tensor, Tensor]:
    """Return the temporal differences, and the discount with which each step takes in the next one's trace."""
    _check_shapes(rewards, values=values, next_values=next_values, terminated=terminated, truncated=truncated)
    terminated = terminated.bool()
    deltas = rewards + gamma * next_values.masked_fill(terminated, 0) - values
    return deltas, (gamma * torch.ones_like(deltas)).masked_fill_(terminated | truncated.bool(), 0)


def sum_backwards(terms: Tensor, decays: Tensor) -> Tensor:
    """Solve `x[t] = terms[t] + decays[t] * x[t + 1]`, doubling the reach so that it takes log T passes."""
    total = terms.clone()
    decays = decays.clone()
    reach = 1
    while reach < len(total):
        head = decays[:-reach]
        total[:-reach].add_(head * total[reach:])
        head.copy_(head * decays[reach:])
        reach *= 2
    return total


def _check_shapes(rewards: Tensor, **others: Tensor) -> None:
    if rewards.dim() != 2:
        raise ValueError(f"rewards must be [T, B], not {list(rewards.shape)}")
    for name, tensor in others.items():
        if tensor.shape != rewards.shape:
            raise ValueError(f"{name} is {list(tensor.shape)}, but rewards is {list(rewards.shape)}")
