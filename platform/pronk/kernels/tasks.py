"""The pieces of a gradient step that threads share: one tower's passes over one shard of a minibatch, and its Adam.

The shards depend on the minibatch alone, and their gradients are added in order. So any number of threads gives the
same bits.
"""

from typing import NamedTuple

import numpy as np

from pronk.kernels.adam import Adam, adam_step, sum_of_squares
from pronk.kernels.distributions import ActionSpace, lay_out, log_prob, log_softmax
from pronk.kernels.jit import Int, inlined, part, pasted
from pronk.kernels.loss import HEAD_VALUE, VALUE, Coefficients, policy_loss, value_loss
from pronk.kernels.network import ACTOR, Network, backward, forward, outputs_of, transpose, units_of
from pronk.kernels.normalizers import Features, standardize_row
from pronk.kernels.returns import VTRACE, Returns
from pronk.kernels.steps import Steps

# Kinds of task. The first is for each shard, the next two for each tower and shard, and the rest for each tower.
VALUES, FORWARD, BACKWARD, GATHER, STEP, TRANSPOSE = map(Int, range(6))
SHARD_ROWS, MOST_SHARDS = 128, 8

MINIBATCH = np.dtype(
    [
        ("rows", "i8"),
        ("valued", "i8"),  # rows that need a value, which V-trace's last observations do too
        ("shards", "i8"),
        ("share", "f8"),  # of the mean that a row has
        ("shift", "f8"),  # the advantages' mean, and one over their deviation
        ("factor", "f8"),
        ("norm", "f8"),  # of the gradient
    ]
)


class Model(NamedTuple):
    network: Network
    space: ActionSpace
    features: tuple[Features, Features]  # by tower
    towers: int
    acting: int  # the numbers of the heads' layers
    value: int
    aux: int  # or -1


class Work(NamedTuple):
    """Room for a minibatch."""

    minibatch: np.ndarray  # [1] of MINIBATCH
    rows: np.ndarray  # which of the batch's it has
    dists: np.ndarray  # [rows, K, M]
    log_probs: np.ndarray
    scratch: np.ndarray  # [tasks, ...], for `backward`
    gradients: np.ndarray  # [shards, weights]. The first ends as the sum of all
    terms: np.ndarray  # [tasks, TERMS]
    sums: np.ndarray  # [3], of the advantages


class Problem(NamedTuple):
    model: Model
    work: Work
    steps: Steps
    returns: Returns
    coefficients: Coefficients
    detach_value: bool
    trains_aux: bool
    adam: Adam


@inlined
def count_shards(rows: int, towers: int) -> int:
    return min(MOST_SHARDS, max(1, rows // (SHARD_ROWS * towers)))


@part
def _forward(problem: Problem, tower: int, start: int, stop: int, with_policy: bool, keeps_values: bool) -> None:
    model, work, steps, network = problem.model, problem.work, problem.steps, problem.model.network
    features, acted = model.features[tower], stop
    keeps_values &= network.layers[model.value].tower == tower
    if keeps_values and stop == work.minibatch[0].rows:
        stop = work.minibatch[0].valued
    for layer in network.layers:
        if layer.tower == tower:  # its first layer
            for j in range(start, stop):
                units = units_of(network.units, network.rows, layer.source, layer.inputs, j, j + 1)
                standardize_row(features, steps.raw[work.rows[j]], units)
            break
    forward(network, tower, start, stop)
    if keeps_values:
        for j, value in enumerate(outputs_of(network, model.value, start, stop)):
            steps.values[work.rows[start + j]] = value
    if with_policy and tower == ACTOR:
        for j in range(start, acted):
            row, dist = work.rows[j], work.dists[j]
            lay_out(model.space, network.weights, outputs_of(network, model.acting, j, j + 1), steps.masks[row], dist)
            log_softmax(model.space, dist, dist)
            work.log_probs[j] = log_prob(model.space, dist, steps.actions[row])
            if problem.returns.kind == VTRACE and not steps.anchor.shape[1]:
                steps.log_ratios[row] = work.log_probs[j] - steps.log_probs[row]


@part
def _backward(problem: Problem, tower: int, start: int, stop: int, task: int, gradient: np.ndarray) -> None:
    model, work, steps, coefficients = problem.model, problem.work, problem.steps, problem.coefficients
    network, space, minibatch = model.network, model.space, work.minibatch[0]
    rows, terms = work.rows[start:stop], work.terms[task]
    terms[:] = 0
    if tower == ACTOR:
        log_stds = gradient[space.log_std : space.log_std + space.numbers]
        log_stds[:] = 0
        scales, head = (
            (minibatch.share, minibatch.shift, minibatch.factor),
            outputs_of(network, model.acting, start, stop),
        )
        dists, log_probs = work.dists[start:stop], work.log_probs[start:stop]
        policy_loss(coefficients, space, steps, rows, scales, dists, log_probs, head, log_stds, terms)
        for i in range(space.numbers):
            if not space.least_log_std <= network.weights[space.log_std + i] <= space.most_log_std:
                log_stds[i] = 0
        if model.aux >= 0:
            head, coeff = outputs_of(network, model.aux, start, stop), np.float64(problem.trains_aux)
            terms[HEAD_VALUE] = coeff * value_loss(steps, rows, minibatch.share, coeff, np.inf, head)
    if network.layers[model.value].tower == tower:
        head = outputs_of(network, model.value, start, stop)
        terms[VALUE] = value_loss(steps, rows, minibatch.share, coefficients.value_coeff, coefficients.value_clip, head)
    detached = model.value if problem.detach_value and model.towers == 1 else -1
    backward(network, tower, start, stop, detached, work.scratch[task], gradient)


@inlined
def _stretch(model: Model, tower: int, index: int) -> tuple[int, int]:
    """Of the flat weights: a layer's weight and the bias that follows it, or past the last layer, the deviations."""
    if index == len(model.network.layers):
        return model.space.log_std, model.space.log_std + model.space.numbers * (tower == ACTOR)
    layer = model.network.layers[index]
    return layer.weight, layer.bias + layer.outputs if layer.tower == tower else layer.weight


@inlined
def _gather(problem: Problem, tower: int) -> None:
    """Add up the shards' gradients. The tower's sum of squares goes in the last of its first task's terms."""
    model, work, squares = problem.model, problem.work, 0.0
    for index in range(len(model.network.layers) + 1):
        start, stop = _stretch(model, tower, index)
        total = work.gradients[0, start:stop]
        for shard in range(1, work.minibatch[0].shards):
            own = work.gradients[shard, start:stop]
            for i in range(len(total)):
                total[i] += own[i]
        squares += sum_of_squares(total)
    work.terms[tower * work.minibatch[0].shards, -1] = squares


@pasted
def do_task(problem: Problem, kind: int, task: int) -> None:
    model, work, minibatch = problem.model, problem.work, problem.work.minibatch[0]
    if kind <= BACKWARD:
        tower, shard = divmod(task, minibatch.shards)
        start, stop = shard * minibatch.rows // minibatch.shards, (shard + 1) * minibatch.rows // minibatch.shards
        if kind == BACKWARD:
            _backward(problem, tower, start, stop, task, work.gradients[shard])
        else:
            tower = model.network.layers[model.value].tower if kind == VALUES else tower
            _forward(problem, tower, start, stop, kind == FORWARD, kind == VALUES or problem.returns.kind == VTRACE)
    elif kind == GATHER:
        _gather(problem, task)
    else:
        for index in range(len(model.network.layers) + 1 if kind == STEP else 0):
            start, stop = _stretch(model, task, index)
            stop = min(stop, len(problem.adam.first))  # an aux head, which comes last, may be outside the group
            of_critic = task != ACTOR or index == model.value
            adam_step(problem.adam, model.network.weights, work.gradients[0], minibatch.norm, start, stop, of_critic)
        transpose(model.network, task)
