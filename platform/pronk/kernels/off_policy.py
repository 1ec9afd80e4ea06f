"""What the kernels of DQN and SAC share: transitions, a network beside its target, and a group's Adam step."""

import math
from typing import NamedTuple

import numpy as np

from pronk.kernels.adam import Adam, adam_step, sum_of_squares
from pronk.kernels.jit import F, Int, inlined, part, pasted
from pronk.kernels.network import Network, forward, units_of
from pronk.kernels.normalizers import Features, standardize_row

WHOLE = -1  # for a kernel's `only`: whole updates. Any other value asks for just those gradients, and takes no step


class Observed(NamedTuple):
    raw: np.ndarray  # [rows, features]
    masks: np.ndarray  # [rows, options], or with no options
    noise: np.ndarray  # [rows, K], or with no K


class Replayed(NamedTuple):
    """The transitions of several updates, `size` for each."""

    size: int
    now: Observed
    later: Observed
    actions: np.ndarray  # [rows, K]
    sums: np.ndarray
    discounts: np.ndarray
    valid: np.ndarray
    weight: np.ndarray
    errors: np.ndarray  # which the kernel fills in


class Networks(NamedTuple):
    online: Network
    target: Network  # with the same layers, on weights of its own
    depth: int  # hidden layers in each tower
    scratch: np.ndarray  # for `backward`
    gradient: np.ndarray
    updates: int  # made before this call
    target_period: int
    target_rate: float


class Group(NamedTuple):
    """A stretch of the flat weights, with its optimiser."""

    adam: Adam
    start: int
    stop: int


@part
def run_tower(network: Network, first: int, features: Features, raw: np.ndarray, actions: np.ndarray) -> None:
    """The forward pass of the tower whose first layer is numbered `first`. If it reads actions, they come last."""
    layer, observed = network.layers[first], len(features.columns)
    for j in range(len(raw)):
        units = units_of(network.units, network.rows, layer.source, layer.inputs, j, j + 1)
        standardize_row(features, raw[j], units)
        for k in range(layer.inputs - observed):
            units[observed + k] = actions[j, k]
    forward(network, layer.tower, Int(0), len(raw))


@inlined
def count_valid(replayed: Replayed, start: int, stop: int) -> int:
    count = 0
    for row in range(start, stop):
        count += replayed.valid[row]
    return count


@part
def begin_step(networks: Networks, group: Group) -> float:
    """Counts the step, and returns the gradient's norm."""
    group.adam.steps[0] += 1
    return math.sqrt(np.float64(sum_of_squares(networks.gradient[group.start : group.stop])))


@part
def step_share(networks: Networks, group: Group, norm: float, share: int, shares: int) -> None:
    """Adam's step on one of some equal shares of the group."""
    weights, gradient = networks.online.weights[group.start : group.stop], networks.gradient[group.start : group.stop]
    size = len(weights) // shares
    adam_step(group.adam, weights, gradient, norm, share * size, (share + 1) * size, False)


@pasted
def step_group(networks: Networks, group: Group) -> float:
    norm = begin_step(networks, group)
    step_share(networks, group, norm, Int(0), Int(1))
    return norm


@part
def follow(networks: Networks, start: int, stop: int, update: int) -> bool:
    """Move those weights of the target network after this call's update of that number, if it is due."""
    if (networks.updates + update + 1) % networks.target_period:
        return False
    own, followed = networks.target.weights[start:stop], networks.online.weights[start:stop]
    kept = F(1 - networks.target_rate)
    for i in range(len(own)):
        own[i] = followed[i] - kept * (followed[i] - own[i])
    return True
