"""The jobs' folders are a search's record. Where its journal is damaged or disagrees with them, it is written again."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from optuna.distributions import CategoricalDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from pronk.analysis.measure import Measure
from pronk.analysis.records import Record, split
from pronk.store.folder import Folder
from pronk.sweeps import growth
from pronk.sweeps.search.space import Space
from pronk.sweeps.search.study import LOG, RUNGS, DamagedJournal, open_study, pruning_metric, rewrite_study

log = logging.getLogger("pronk")


def repair_journal(sweep: Folder, space: Space, measure: Measure) -> None:
    """Put every trial that has a folder in the journal, and mark each that still lacks its result as running."""
    jobs = split((job for job in sweep.jobs if not job.manifest.get("finalist")), lambda job: job.index)
    try:
        stored = open_study(sweep).get_trials(deepcopy=False)
    except DamagedJournal:
        stored = None
    drawn = {one.number: one for one in stored or () if one.params.keys() == space.distributions.keys()}
    trials = []
    for number in range(max([*jobs, *drawn], default=-1) + 1):
        own = jobs.get(number, [])
        if trial := drawn.get(number):
            is_open = _lacks_result(trial, own, len(space.seeds))
            trials.append(_running(space, trial.params, trial.intermediate_values) if is_open else trial)
        else:
            trials.append(_from_folders(own, space, measure) if own else create_trial(state=TrialState.FAIL))
    if stored is None or [one.state for one in stored] != [one.state for one in trials] or jobs.keys() - drawn.keys():
        if jobs.keys() - drawn.keys():
            log.warning("%s is damaged or lacks trials, and is written again from their folders.", sweep.path / LOG)
        rewrite_study(sweep, trials)


def _has_failed(jobs: Sequence[Folder]) -> bool:
    """Return whether one of a trial's jobs has failed because of its settings."""
    return any(job.outcome() == "failed" and not job.was_cut_short for job in jobs)


def _lacks_result(trial: FrozenTrial, jobs: Sequence[Folder], seeds: int) -> bool:
    if _has_failed(jobs) or any(job.outcome() == "pruned" for job in jobs):
        return False
    return any(job.was_cut_short for job in jobs) or (trial.state == TrialState.COMPLETE and len(jobs) < seeds)


def _running(space: Space, params: Mapping[str, Any], rungs: Mapping[int, float]) -> FrozenTrial:
    """Create a running trial, which the search scores from its folders once they have their results."""
    return create_trial(
        state=TrialState.RUNNING,
        params=dict(params),
        distributions=space.distributions,
        intermediate_values=dict(rungs),
    )


def _from_folders(jobs: Sequence[Folder], space: Space, measure: Measure) -> FrozenTrial:
    point = growth.point_of(jobs[0], space.plan)
    params = {key: _as_drawn(point[key], kind) for key, kind in space.distributions.items()}
    if _has_failed(jobs):
        return create_trial(state=TrialState.FAIL, params=params, distributions=space.distributions)
    run = Record.read(jobs[0])
    metric, sign = pruning_metric(measure, run.params["collection.name"] == "dataset")
    # The rows are reversed, so that each rung is left with its first report.
    reports = [row for row in reversed(run.rows) if metric in row]
    rungs = {int(RUNGS * row["env_steps"] / run.params["total_steps"]): sign * row[metric] for row in reports}
    return _running(space, params, {rung: value for rung, value in rungs.items() if 0 < rung < RUNGS})


def _as_drawn(typed: str, kind: Any) -> Any:
    """Convert a job's value to Optuna's, and clip it, since rounding may have taken it past an end of the interval."""
    if isinstance(kind, CategoricalDistribution):
        return typed
    return kind.to_external_repr(min(max(float(typed), kind.low), kind.high))
