"""A whole update in one call: returns, every minibatch, clipping and Adam.

It is a row of stages: PREPARE, and then ESTIMATE, DIFFERENTIATE and APPLY for each minibatch. One learner runs them all
at once. Several stop between them, to share the advantages' sums and the gradient.
"""

import math
from typing import NamedTuple

import numpy as np

from pronk.kernels import board as boards
from pronk.kernels.board import Crew
from pronk.kernels.distributions import log_prob, log_softmax
from pronk.kernels.jit import Int, kernel, part, pasted
from pronk.kernels.loss import ENTROPY, GRAD_NORM, HEAD_VALUE, KL, POLICY, STEPS, TOTAL, VALUE
from pronk.kernels.returns import GAE, GIVEN, VTRACE, estimate, judge_critic
from pronk.kernels.tasks import (
    BACKWARD,
    FORWARD,
    GATHER,
    MOST_SHARDS,
    STEP,
    TRANSPOSE,
    VALUES,
    Problem,
    count_shards,
    do_task,
)

PREPARE, ESTIMATE, DIFFERENTIATE, APPLY = range(4)  # of the first minibatch. The next one's are STAGES later
STAGES = 3


class Schedule(NamedTuple):
    order: np.ndarray  # [epochs, units], where a unit is a row or a column
    whole_columns: bool
    size: int  # units in a minibatch
    metrics: np.ndarray  # [minibatches, TERMS], which the update fills in
    verdict: np.ndarray  # and these two, as `judge_critic` does, after the first epoch
    errors: np.ndarray


@part
def _work_on(problem: Problem, crew: Crew, posted: int) -> None:
    """Each member starts at a place of its own, so that a tower tends to stay in one core's cache."""
    tasks = boards.tasks_of(posted)
    for offset in range(tasks):
        task = (crew.member * tasks // crew.members + offset) % tasks
        if boards.claim(crew.board, posted, task):
            do_task(problem, boards.kind_of(posted), task)
            boards.complete(crew.board)


@pasted
def _share(problem: Problem, crew: Crew, kind: int, tasks: int) -> None:
    posted = boards.post(crew.board, kind, tasks)
    _work_on(problem, crew, posted)
    boards.wait_until_done(crew.board, posted)


@pasted
def _prepare(problem: Problem, crew: Crew) -> None:
    model, work, steps, minibatch = problem.model, problem.work, problem.steps, problem.work.minibatch[0]
    _share(problem, crew, TRANSPOSE, model.towers)
    for row in range(len(steps.valid) if steps.anchor.shape[1] else 0):
        log_softmax(model.space, steps.anchor[row], steps.anchor[row])
        if problem.returns.kind == VTRACE:
            steps.log_ratios[row] = log_prob(model.space, steps.anchor[row], steps.actions[row]) - steps.log_probs[row]
    if problem.returns.kind == GAE:
        for start in range(0, len(steps.raw), len(work.rows)):
            minibatch.rows = minibatch.valued = min(len(work.rows), len(steps.raw) - start)
            minibatch.shards = min(MOST_SHARDS, minibatch.rows)
            for j in range(minibatch.rows):
                work.rows[j] = start + j
            _share(problem, crew, VALUES, minibatch.shards)
        for column in range(steps.columns):
            work.rows[column] = column
        estimate(problem.returns, steps, work.rows[: steps.columns], work.sums)


@pasted
def _estimate(problem: Problem, crew: Crew, units: np.ndarray, whole_columns: bool, metrics: np.ndarray) -> None:
    work, steps, minibatch = problem.work, problem.steps, problem.work.minibatch[0]
    length, vtrace = len(steps.valid) // steps.columns if whole_columns else 1, problem.returns.kind == VTRACE
    minibatch.rows, minibatch.valued = length * len(units), (length + vtrace) * len(units)
    minibatch.shards = count_shards(minibatch.rows, problem.model.towers)
    valid = 0
    for t in range(length + vtrace):
        for j, unit in enumerate(units):
            work.rows[t * len(units) + j] = t * steps.columns + unit
            valid += t < length and steps.valid[t * steps.columns + unit]
    metrics[STEPS], minibatch.share = valid, 1 / max(valid, 1)
    _share(problem, crew, FORWARD, problem.model.towers * minibatch.shards)
    if vtrace:
        estimate(problem.returns, steps, units, work.sums)


@pasted
def _differentiate(problem: Problem, crew: Crew, metrics: np.ndarray) -> None:
    work, minibatch, towers, by = problem.work, problem.work.minibatch[0], problem.model.towers, problem.coefficients
    minibatch.shift, minibatch.factor = 0, 1
    if problem.returns.standardize:
        count = max(work.sums[0], 1.0)
        minibatch.shift = work.sums[1] / count
        minibatch.factor = 1 / (math.sqrt(max(work.sums[2] / count - minibatch.shift**2, 0.0)) + 1e-8)
    _share(problem, crew, BACKWARD, towers * minibatch.shards)
    _share(problem, crew, GATHER, towers)
    for task in range(towers * minibatch.shards):
        for term in range(POLICY, len(metrics)):
            metrics[term] += work.terms[task, term]
    metrics[TOTAL] = metrics[POLICY] + by.value_coeff * metrics[VALUE] + metrics[HEAD_VALUE]
    metrics[TOTAL] += by.kl_coeff * metrics[KL] - by.entropy_coeff * metrics[ENTROPY]
    metrics[GRAD_NORM] = minibatch.norm = math.sqrt(metrics[GRAD_NORM])


@kernel
def update(problem: Problem, schedule: Schedule, crew: Crew, start: int, stop: int) -> None:
    """The leader runs the stages from `start` up to `stop`. Any other member helps until the board says OVER."""
    if crew.member:
        posted = boards.next_round(crew.board, Int(0))
        while posted != boards.OVER:
            _work_on(problem, crew, posted)
            posted = boards.next_round(crew.board, posted)
        return
    per_epoch = -(-schedule.order.shape[1] // schedule.size)
    for stage in range(start, stop):
        step = (stage - ESTIMATE) // STAGES
        phase = stage - STAGES * step
        if stage == PREPARE:
            _prepare(problem, crew)
        elif phase == ESTIMATE:
            epoch, place = divmod(step, per_epoch)
            units = schedule.order[epoch][place * schedule.size : (place + 1) * schedule.size]
            if stage == start:  # a scheme may have changed the weights
                _share(problem, crew, TRANSPOSE, problem.model.towers)
            _estimate(problem, crew, units, schedule.whole_columns, schedule.metrics[step])
            if step == per_epoch - 1 and problem.returns.kind != GIVEN:
                judge_critic(problem.steps, schedule.verdict, schedule.errors)
        elif phase == DIFFERENTIATE:
            _differentiate(problem, crew, schedule.metrics[step])
        else:
            problem.adam.steps[0] += 1
            _share(problem, crew, STEP, problem.model.towers)
