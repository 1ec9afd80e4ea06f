"""The compiled back end: it hands each descent that an algorithm describes to one kernel.

The kernel works in place on torch's weights and Adam's moments, so checkpoints do not show which back end ran.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pronk.algorithms.actor_critic import ActorCritic
from pronk.algorithms.objective import Descent, Objective
from pronk.kernels.adam import Adam
from pronk.kernels.loss import GRAD_NORM, KL, STEPS, TERMS, TOTAL, Coefficients
from pronk.kernels.returns import GAE, GIVEN, VTRACE, Returns
from pronk.kernels.tasks import Problem
from pronk.kernels.update import APPLY, DIFFERENTIATE, ESTIMATE, PREPARE, STAGES, Schedule, update
from pronk.learners.backend import Learned, totals
from pronk.learners.helpers import Helpers
from pronk.learners.optimizer import StepSettings
from pronk.learners.schemes.base import Scheme
from pronk.learners.workspace import Workspace, blank_rows
from pronk.rollout import Columns

KINDS = {"given": GIVEN, "gae": GAE, "vtrace": VTRACE}
WORTH_SHARING = 2_000_000  # weights times rows. Less is done before a helper has woken


class CompiledBackend:
    def __init__(self, policy: str, algorithm: ActorCritic[Any], scheme: Scheme, helpers: Helpers) -> None:
        self._policy, self._algorithm, self._scheme, self._helpers = policy, algorithm, scheme, helpers
        self._flat = scheme.flat[policy]
        self._workspace = Workspace(algorithm.policy, self._flat.weights)
        nothing = Descent(Objective(returns="given", value_coeff=0.0), blank_rows(algorithm.policy.blueprint))
        adam = Adam(*np.zeros((3, 1), np.float32), *[0.0] * 6)
        self._run(self._problem(nothing, adam), self._schedule(nothing, 1), 0, 0)  # so that it is compiled now

    def learn(self, columns: Columns[Tensor], value_unit: Tensor) -> Learned:
        records, errors = list[dict[str, float]](), None
        for descent in self._algorithm.descents(columns):
            first = self._descend(descent, records)
            if descent.objective.returns != "given":
                explained, value = first.verdict.tolist()
                records.append({"steps": first.metrics[:, STEPS].sum(), "explained_variance": explained})
                records[-1]["value_mean"], errors = value * float(value_unit), torch.from_numpy(first.errors)
        return Learned(records, errors)

    def _descend(self, descent: Descent, records: list[dict[str, float]]) -> Schedule:
        """All epochs are one call, unless each must be judged. Returns the schedule that has the first."""
        step, schedules = StepSettings.of(self._algorithm, descent.optimizer), list[Schedule]()
        problem = self._problem(descent, adam_of(self._scheme, self._policy, step))
        for epochs in [descent.epochs] if descent.kl_stop is None else [1] * descent.epochs:
            schedule, start = self._schedule(descent, epochs), ESTIMATE if schedules else PREPARE
            if self._scheme.alone:
                self._run(problem, schedule, start, ESTIMATE + STAGES * len(schedule.metrics))
            else:
                self._run_with_others(problem, schedule, start, step)
            schedules.append(schedule)
            records.append(_record(descent, schedule.metrics))
            last = means_over_steps(schedule.metrics[-len(schedule.metrics) // epochs :])
            descent.kls = [(last[KL], last[STEPS])]
            if self._algorithm.stops_early(descent):
                break
        descent.targets = torch.from_numpy(problem.steps.targets.reshape(descent.rows.valid.shape))
        return schedules[0]

    def _run_with_others(self, problem: Problem, schedule: Schedule, start: int, step: StepSettings) -> None:
        """The scheme sums what all learners must agree on, and takes each step."""
        sums, gradient = problem.work.sums, torch.from_numpy(problem.work.gradients[0])
        for index, metrics in enumerate(schedule.metrics):
            stage, new_sums = STAGES * index, problem.returns.kind == VTRACE or start == PREPARE
            if problem.returns.standardize and new_sums:
                self._run(problem, schedule, start, stage + DIFFERENTIATE)
                sums[:], start = self._algorithm.total(torch.tensor(sums)).numpy(), stage + DIFFERENTIATE
            self._run(problem, schedule, start, stage + APPLY)
            own, steps = gradient[: len(problem.adam.first)], torch.tensor(int(metrics[STEPS]))
            metrics[GRAD_NORM], start = self._scheme.step(self._policy, own, steps, step), stage + APPLY + 1

    def _run(self, problem: Problem, schedule: Schedule, start: int, stop: int) -> None:
        rows = len(problem.steps.valid) * len(schedule.order) * (stop - start) // (STAGES * len(schedule.metrics))
        most = len(problem.work.terms) if rows * len(self._flat.weights) >= WORTH_SHARING else 1
        self._helpers.run(lambda crew: update(problem, schedule, crew, start, stop), most)

    def _problem(self, descent: Descent, adam: Adam) -> Problem:
        objective, settings, workspace = descent.objective, self._algorithm.settings, self._workspace
        kind, clips = KINDS[objective.returns], ("rho_clip", "c_clip", "pg_rho_clip")
        numbers = settings.gamma, settings.lam, *(getattr(settings, name, 1) for name in clips)
        coefficients = (
            objective.clip or math.inf,
            math.log(objective.ratio_cap),
            objective.value_clip or math.inf,
            objective.value_coeff,
            objective.entropy_coeff,
            objective.kl_coeff or 0,
        )
        length = len(descent.rows.valid) if descent.whole_columns else 1
        return Problem(
            *workspace.room_for(_units(descent)[1] * (length + 1), descent.rows.valid.shape[1]),
            workspace.steps(descent.rows, objective.anchor),
            Returns(kind, settings.standardize_advantages and kind != GIVEN, *map(float, numbers)),
            Coefficients(kind != GIVEN, *map(float, coefficients)),
            objective.detach_value,
            objective.aux_head,
            adam,
        )

    def _schedule(self, descent: Descent, epochs: int) -> Schedule:
        """It shuffles as `minibatches` does, so both back ends take the same steps."""
        units, size = _units(descent)
        order = np.empty((epochs, units), np.int64)
        for row in order:
            if descent.minibatch_size is None:
                row[:] = np.arange(units)
            else:
                torch.randperm(units, generator=self._algorithm.generator, out=torch.from_numpy(row))
        metrics, errors = np.zeros((epochs * -(-units // size), len(TERMS))), np.zeros(descent.rows.valid.shape[1])
        return Schedule(order, descent.whole_columns, size, metrics, np.zeros(2), errors)


def adam_of(scheme: Scheme, policy: str, step: StepSettings) -> Adam:
    """Of one group of weights. Under several learners only its length is read."""
    flat = scheme.flat[policy]
    if scheme.alone:
        moments = flat.moments_of(step.optimizer)
        first, second, steps = (moments[name].numpy() for name in ("first", "second", "steps"))
    else:
        first = second = steps = flat.weights[flat.place(step.optimizer)].numpy()
    numbers = step.lr, step.beta1, step.beta2, step.eps, step.max_grad_norm or math.inf, step.critic_factor
    return Adam(first, second, steps.reshape(-1), *map(float, numbers))


def _units(descent: Descent) -> tuple[int, int]:
    """How many rows or columns there are, and how many of them a minibatch has."""
    length, columns = descent.rows.valid.shape
    size = min(descent.minibatch_size or length * columns, length * columns)
    return (columns, max(1, size // length)) if descent.whole_columns else (length * columns, size)


def means_over_steps(metrics: np.ndarray) -> list[float]:
    """Over the valid steps, with their number. If any is not finite, it is the first such step's own."""
    steps = metrics[:, STEPS]
    if len(metrics) == 1:
        return metrics[0].tolist()
    with np.errstate(invalid="ignore"):
        means = (steps @ metrics / max(total := steps.sum(), 1)).tolist()
    if not math.isfinite(sum(means)):
        return metrics[np.isfinite(metrics).all(1).argmin()].tolist()
    return [float(total), *means[1:]]


def _record(descent: Descent, metrics: np.ndarray) -> dict[str, float]:
    means, objective = means_over_steps(metrics), descent.objective
    record = {"steps": means[STEPS]} | {name: means[TERMS.index(term)] for term, name in objective.logged.items()}
    if isinstance(objective.kl_coeff, Tensor):
        record["kl_coeff"] = float(objective.kl_coeff)
    return record | totals(descent.optimizer, means[TOTAL], means[GRAD_NORM])
