"""DQN's updates. `algorithms/dqn.py` is the reference."""

import numpy as np

from pronk.kernels.distributions import ActionSpace
from pronk.kernels.jit import F, Int, inlined, kernel, part
from pronk.kernels.network import ACTOR, Network, backward, outputs_of, transpose
from pronk.kernels.normalizers import Features
from pronk.kernels.off_policy import (
    WHOLE,
    Group,
    Networks,
    Replayed,
    count_valid,
    follow,
    run_tower,
    step_group,
)

METRICS = ("steps", "value", "value_mean", "total", "grad_norm")
STEPS, VALUE, VALUE_MEAN, TOTAL, GRAD_NORM = range(5)


@inlined
def _legal(mask: np.ndarray, slot: int, size: int) -> tuple[bool, int]:
    """Of the choice whose options begin at `slot`: whether the mask is ignored, and how many options count."""
    count = 0
    for m in range(size if len(mask) else 0):
        count += mask[slot + m]
    return count == 0, count if count else size


@part
def _choose(network: Network, depth: int, space: ActionSpace, masks: np.ndarray, actions: np.ndarray) -> None:
    """The best legal option of each choice."""
    head, width = outputs_of(network, depth, 0, len(actions)), len(space.sizes) * space.options
    for j in range(len(actions)):
        slot = 0
        for k, size in enumerate(space.sizes):
            unmasked, first, best = _legal(masks[j], slot, size)[0], j * width + k * space.options, -1
            for m in range(size):
                if (unmasked or masks[j, slot + m]) and (best < 0 or head[first + m] > head[first + best]):
                    best = m
            actions[j, k], slot = best, slot + size


@part
def _value(
    network: Network, depth: int, space: ActionSpace, masks: np.ndarray, actions: np.ndarray, values: np.ndarray
) -> None:
    head, width = outputs_of(network, depth, 0, len(actions)), len(space.sizes) * space.options
    dueling = len(network.layers) > depth + 1
    for j in range(len(actions)):
        slot, value = 0, outputs_of(network, depth + 1, 0, len(actions))[j] if dueling else F(0)
        for k, size in enumerate(space.sizes):
            (unmasked, count), first = _legal(masks[j], slot, size), j * width + k * space.options
            value += head[first + int(actions[j, k])] if 0 <= actions[j, k] < size else F(np.nan)
            for m in range(size if dueling else 0):
                if unmasked or masks[j, slot + m]:
                    value -= head[first + m] / F(count)
            slot += size
        values[j] = value


@part
def _differentiate(
    network: Network, depth: int, space: ActionSpace, masks: np.ndarray, actions: np.ndarray, slopes: np.ndarray
) -> None:
    """Write over the heads the gradient of `slopes` times `_value`."""
    head, width = outputs_of(network, depth, 0, len(actions)), len(space.sizes) * space.options
    dueling = len(network.layers) > depth + 1
    for j in range(len(actions)):
        slot = 0
        if dueling:
            outputs_of(network, depth + 1, 0, len(actions))[j] = slopes[j]
        for k, size in enumerate(space.sizes):
            (unmasked, count), first = _legal(masks[j], slot, size), j * width + k * space.options
            for m in range(space.options):
                in_mean = dueling and m < size and (unmasked or masks[j, slot + m])
                head[first + m] = slopes[j] * (F(m == actions[j, k]) - F(in_mean) / F(count))
            slot += size


@kernel
def learn(
    networks: Networks,
    features: Features,
    space: ActionSpace,
    group: Group,
    double: bool,
    huber_delta: float,
    replayed: Replayed,
    room: tuple[np.ndarray, np.ndarray, np.ndarray],
    metrics: np.ndarray,
    first: int,
    last: int,
    only: int,
) -> None:
    """The updates from `first` up to `last`. `room` is for a minibatch's actions, values and targets."""
    online, target, depth, tower = networks.online, networks.target, networks.depth, Int(ACTOR)
    transpose(online, tower)
    transpose(target, tower)
    for update in range(first, last):
        start, stop = update * replayed.size, min((update + 1) * replayed.size, len(replayed.valid))
        best, values, later_values = room[0][: stop - start], room[1], room[2]
        raw, masks = replayed.later.raw[start:stop], replayed.later.masks[start:stop]
        run_tower(target, tower, features, raw, best)
        if double:
            run_tower(online, tower, features, raw, best)
        _choose(online if double else target, depth, space, masks, best)
        _value(target, depth, space, masks, best, later_values)

        actions, masks, terms = replayed.actions[start:stop], replayed.now.masks[start:stop], metrics[update]
        run_tower(online, tower, features, replayed.now.raw[start:stop], actions)
        _value(online, depth, space, masks, actions, values)
        terms[STEPS] = count_valid(replayed, start, stop)
        share = 1 / max(terms[STEPS], 1)
        for j, row in enumerate(range(start, stop)):
            error = values[j] - (replayed.sums[row] + replayed.discounts[row] * later_values[j])
            slope = huber_delta if error > huber_delta else -huber_delta if error < -huber_delta else error
            terms[VALUE] += share * replayed.weight[row] * slope * (error - slope / 2)
            terms[VALUE_MEAN] += share * replayed.valid[row] * values[j]
            replayed.errors[row], values[j] = abs(error) * replayed.valid[row], share * replayed.weight[row] * slope
        terms[TOTAL] = terms[VALUE]
        _differentiate(online, depth, space, masks, actions, values)
        backward(online, tower, Int(0), stop - start, Int(-1), networks.scratch, networks.gradient)

        if only == WHOLE:
            terms[GRAD_NORM] = step_group(networks, group)
            transpose(online, tower)
            if follow(networks, group.start, group.stop, update):
                transpose(target, tower)
