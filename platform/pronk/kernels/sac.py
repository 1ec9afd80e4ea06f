"""SAC's updates. `algorithms/sac.py` is the reference. Tower 0 is the actor, and 1 and 2 are the critics.

Three quarters of the work is the critics', so a second thread may take one of them.
"""

import math
from typing import NamedTuple

import numpy as np

from pronk.kernels import board as boards
from pronk.kernels.board import Crew
from pronk.kernels.distributions import LOG_SQRT_2PI, ActionSpace
from pronk.kernels.jit import F, Int, kernel, part, pasted
from pronk.kernels.network import backward, outputs_of, transpose, units_of
from pronk.kernels.normalizers import Features
from pronk.kernels.off_policy import (
    WHOLE,
    Group,
    Networks,
    Observed,
    Replayed,
    begin_step,
    count_valid,
    follow,
    run_tower,
    step_group,
    step_share,
)

METRICS = (
    "steps", "value", "value_mean", "critic_total", "critic_grad_norm", "policy", "entropy", "total", "grad_norm",
    "temperature", "temperature_total", "temperature_grad_norm",
)  # fmt: skip
STEPS, VALUE, VALUE_MEAN, CRITIC_TOTAL, CRITIC_NORM, POLICY, ENTROPY, TOTAL, ACTOR_NORM = range(9)
TEMPERATURE, TEMPERATURE_TOTAL, TEMPERATURE_NORM = range(9, 12)
OF_CRITICS, OF_ACTOR = range(2)  # for `only`. The temperature's gradient comes with the actor's
VALUE_STORED, LEARN_WEIGHTS, STEP, VALUE_SAMPLED, LEARN_ACTIONS = map(Int, range(5))  # tasks, one for each critic


class Model(NamedTuple):
    networks: Networks
    features: tuple[Features, Features]  # the actor's, and the critics'
    space: ActionSpace
    actor: Group
    critics: Group
    tuning: Group
    temperature: float  # before tuning
    target_entropy: float  # of the whole action
    # Room for a minibatch:
    actions: np.ndarray
    log_probs: np.ndarray
    targets: np.ndarray
    update: np.ndarray  # [1], the one under way


@part
def _sample(model: Model, observed: Observed, start: int, stop: int) -> None:
    network, space, numbers = model.networks.online, model.space, model.space.numbers
    run_tower(network, Int(0), model.features[0], observed.raw[start:stop], model.actions)
    head = outputs_of(network, model.networks.depth, 0, stop - start)
    for j in range(stop - start):
        log_prob = F(0)
        for k in range(numbers):
            log_std, noise = head[(2 * j + 1) * numbers + k], observed.noise[start + j, k]
            least, most = F(space.least_log_std), F(space.most_log_std)
            log_std = least if log_std < least else most if log_std > most else log_std
            raw = head[2 * j * numbers + k] + math.exp(log_std) * noise
            tail = math.exp(F(-2) * abs(raw))
            log_slope = F(2) * (F(math.log(2)) - abs(raw) - math.log(F(1) + tail))
            model.actions[j, k] = math.copysign((F(1) - tail) / (F(1) + tail), raw)
            log_prob -= F(0.5) * noise * noise + log_std + F(LOG_SQRT_2PI) + log_slope
        model.log_probs[j] = log_prob


@pasted
def _rows_of(model: Model, replayed: Replayed) -> tuple[int, int]:
    return model.update[0] * replayed.size, min((model.update[0] + 1) * replayed.size, len(replayed.valid))


@pasted
def _do_task(model: Model, replayed: Replayed, metrics: np.ndarray, kind: int, critic: int) -> None:
    networks, (start, stop), tower = model.networks, _rows_of(model, replayed), critic + 1
    online, first, features = networks.online, tower * (networks.depth + 1), model.features[1]
    if kind == VALUE_STORED:
        run_tower(networks.target, first, features, replayed.later.raw[start:stop], model.actions)
        run_tower(online, first, features, replayed.now.raw[start:stop], replayed.actions[start:stop])
    elif kind == VALUE_SAMPLED:
        run_tower(online, first, features, replayed.now.raw[start:stop], model.actions)
    elif kind == STEP:
        group, update = model.critics, model.update[0]
        size = (group.stop - group.start) // 2
        step_share(networks, group, metrics[update, CRITIC_NORM], critic, Int(2))
        transpose(online, tower)
        if follow(networks, group.start + critic * size, group.start + tower * size, update):
            transpose(networks.target, tower)
    else:
        gradient = networks.gradient[: len(networks.gradient) * (kind == LEARN_WEIGHTS)]
        backward(online, tower, Int(0), stop - start, Int(-1), networks.scratch, gradient)


@part
def _work_on(model: Model, replayed: Replayed, metrics: np.ndarray, crew: Crew, posted: int) -> None:
    for offset in range(2):
        critic = (crew.member + offset) % 2
        if boards.claim(crew.board, posted, critic):
            _do_task(model, replayed, metrics, boards.kind_of(posted), critic)
            boards.complete(crew.board)


@pasted
def _share(model: Model, replayed: Replayed, metrics: np.ndarray, crew: Crew, kind: int) -> None:
    posted = boards.post(crew.board, kind, Int(2))
    _work_on(model, replayed, metrics, crew, posted)
    boards.wait_until_done(crew.board, posted)


@pasted
def _of_critics(model: Model, replayed: Replayed, metrics: np.ndarray, crew: Crew) -> None:
    (start, stop), terms = _rows_of(model, replayed), metrics[model.update[0]]
    networks, count, share = model.networks, stop - start, 1 / max(terms[STEPS], 1)
    online, layers = networks.online, networks.depth + 1
    _sample(model, replayed.later, start, stop)
    _share(model, replayed, metrics, crew, VALUE_STORED)
    one, other = (
        outputs_of(networks.target, 2 * layers - 1, 0, count),
        outputs_of(networks.target, 3 * layers - 1, 0, count),
    )
    for j, row in enumerate(range(start, stop)):
        later = min(one[j], other[j]) - terms[TEMPERATURE] * model.log_probs[j]
        model.targets[j], replayed.errors[row] = replayed.sums[row] + replayed.discounts[row] * later, 0
    for tower in range(1, 3):
        values = outputs_of(online, (tower + 1) * layers - 1, 0, count)
        for j, row in enumerate(range(start, stop)):
            error, weight = values[j] - model.targets[j], share * replayed.weight[row]
            terms[VALUE] += weight * error * error / 2
            terms[VALUE_MEAN] += share * replayed.valid[row] * values[j] / 2
            replayed.errors[row] += abs(error) * replayed.valid[row] / 2
            values[j] = weight * error
    _share(model, replayed, metrics, crew, LEARN_WEIGHTS)
    terms[CRITIC_TOTAL] = terms[VALUE]


@pasted
def _of_actor(model: Model, replayed: Replayed, metrics: np.ndarray, crew: Crew) -> None:
    (start, stop), terms = _rows_of(model, replayed), metrics[model.update[0]]
    networks, count, share, space = model.networks, stop - start, 1 / max(terms[STEPS], 1), model.space
    online, layers, numbers, surplus = networks.online, networks.depth + 1, space.numbers, 0.0
    _sample(model, replayed.now, start, stop)
    _share(model, replayed, metrics, crew, VALUE_SAMPLED)
    one, other = outputs_of(online, 2 * layers - 1, 0, count), outputs_of(online, 3 * layers - 1, 0, count)
    for j in range(count):
        weight, log_prob = share * replayed.weight[start + j], model.log_probs[j]
        terms[POLICY] += weight * (terms[TEMPERATURE] * log_prob - min(one[j], other[j]))
        terms[ENTROPY] -= weight * log_prob
        surplus -= weight * (log_prob + model.target_entropy)
        lesser = 1.0 if one[j] < other[j] else 0.0 if other[j] < one[j] else 0.5
        one[j], other[j] = -weight * lesser, -weight * (1 - lesser)
    _share(model, replayed, metrics, crew, LEARN_ACTIONS)
    head, width = outputs_of(online, networks.depth, 0, count), online.layers[layers].inputs
    one = units_of(online.units, online.rows, online.layers[layers].source, width, 0, count)
    other = units_of(online.units, online.rows, online.layers[2 * layers].source, width, 0, count)
    for j in range(count):
        bonus = share * replayed.weight[start + j] * terms[TEMPERATURE]
        for k in range(numbers):
            action, place, log_std = model.actions[j, k], (j + 1) * width - numbers + k, head[(2 * j + 1) * numbers + k]
            of_raw = (one[place] + other[place]) * (1 - action * action) + 2 * bonus * action
            free = space.least_log_std <= log_std <= space.most_log_std
            of_log_std = of_raw * math.exp(log_std) * replayed.now.noise[start + j, k] - bonus if free else 0
            head[2 * j * numbers + k], head[(2 * j + 1) * numbers + k] = of_raw, of_log_std
    backward(online, Int(0), Int(0), count, Int(-1), networks.scratch, networks.gradient)
    networks.gradient[model.tuning.start] = surplus
    terms[TOTAL], terms[TEMPERATURE_TOTAL] = terms[POLICY], online.weights[model.tuning.start] * surplus


@kernel
def learn(model: Model, replayed: Replayed, metrics: np.ndarray, crew: Crew, first: int, last: int, only: int) -> None:
    """The leader makes the updates from `first` up to `last`. Another member helps until the board says OVER."""
    if crew.member:
        posted = boards.next_round(crew.board, Int(0))
        while posted != boards.OVER:
            _work_on(model, replayed, metrics, crew, posted)
            posted = boards.next_round(crew.board, posted)
        return
    networks, online = model.networks, model.networks.online
    for tower in range(3):
        transpose(online, tower)
        transpose(networks.target, tower)
    for update in range(first, last):
        model.update[0], terms = update, metrics[update]
        start, stop = _rows_of(model, replayed)
        terms[STEPS] = count_valid(replayed, start, stop)
        terms[TEMPERATURE] = model.temperature * math.exp(online.weights[model.tuning.start])
        if only != OF_ACTOR:
            _of_critics(model, replayed, metrics, crew)
        if only == WHOLE:
            terms[CRITIC_NORM] = begin_step(networks, model.critics)
            _share(model, replayed, metrics, crew, STEP)
        if only != OF_CRITICS:
            _of_actor(model, replayed, metrics, crew)
        if only == WHOLE:
            terms[ACTOR_NORM] = step_group(networks, model.actor)
            terms[TEMPERATURE_NORM] = step_group(networks, model.tuning)
            transpose(online, Int(0))
