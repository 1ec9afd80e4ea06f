"""An analysis as tables. Each one's first row is its header."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pronk.analysis import statistics
from pronk.analysis.analysis import Analysis
from pronk.analysis.groups import RunGroup
from pronk.analysis.measure import EVALUATED
from pronk.analysis.records import Record
from pronk.store.metrics import RETURN
from pronk.tracking.display import number

ALL_ENVS = "all, normalised"
INTERVAL = "95% interval"
EACH_RUN = "each run"
TIMES = ("env_steps", "train_seconds")


def summary(analysis: Analysis) -> list[list[str]]:
    """Make a row for each group, and with several envs also one for each group on each env."""
    measure = analysis.measure
    envs = analysis.envs
    targets = set(analysis.targets.values())
    to_target = f"steps to {next(iter(targets)):g}" if len(targets) == 1 and None not in targets else "steps to target"
    timed = [] if targets == {None} else [to_target, "seconds"]
    score = "return" if measure.name == "final" else measure.words
    samples = [[scores] for group in analysis.groups for scores in group.scores.values()]
    spread = INTERVAL if any(map(statistics.has_interval, samples)) else EACH_RUN
    header = ["runs", f"{score} (IQM)", spread, *timed, "steps/s", "lag"]
    if len(envs) == 1:
        return [
            ["setting", *header],
            *([g.name, *_row(analysis, g, envs[0], bool(timed), spread)] for g in analysis.groups),
        ]
    rows = [
        [
            group.name,
            ALL_ENVS,
            _counts(analysis, group.runs),
            *_estimate(analysis.sample(group), analysis.show, 1, spread),
        ]
        for group in analysis.groups
    ]
    for env in envs:
        rows += [
            [g.name, env, *_row(analysis, g, env, bool(timed), spread)] for g in analysis.groups if env in g.scores
        ]
    return [["setting", "env", *header], *(row + [""] * (len(header) + 2 - len(row)) for row in rows)]


def by_task(analysis: Analysis) -> list[list[str]]:
    """Make a row for each setting and a column for each env: the IQM, with its interval or the number of runs."""

    def cell(sample: statistics.Sample, show: Callable[[float], str], sign: int) -> str:
        middle, spread = _estimate(sample, show, sign, INTERVAL)
        if middle == "-":
            return middle
        return f"{middle} ({spread})" if statistics.has_interval(sample) else f"{middle} (n={min(map(len, sample))})"

    measure = analysis.measure
    several = len(analysis.envs) > 1
    rows = [["setting", *analysis.envs, *[ALL_ENVS] * several]]
    for group in analysis.groups:
        each = [
            cell([group.scores.get(env, np.zeros(0))], measure.show_standing, measure.sign) for env in analysis.envs
        ]
        rows.append([group.name, *each, *[cell(analysis.sample(group), analysis.show, 1)] * several])
    return rows


def _why_unscored(run: Record) -> str:
    """Say in a word why a run has no score."""
    if run.outcome == "failed" and run.result and not run.own_fault:
        return str(run.result.failure)
    return run.outcome.replace("finished", "unscored")


def _counts(analysis: Analysis, runs: Sequence[Record]) -> str:
    others = Counter(_why_unscored(run) for run in runs if analysis.measure.score(run) is None)
    scored = len(runs) - others.total()
    return " + ".join([str(scored)] * bool(scored) + [f"{count} {outcome}" for outcome, count in others.items()])


def _estimate(sample: statistics.Sample, show: Callable[[float], str], sign: int, spread: str) -> list[str]:
    """Format the IQM, and its interval or else the scores themselves, in rising order."""
    if not (sample and all(map(len, sample))):
        return ["-", "-"]
    middle = show(statistics.pooled_iqm(sample))
    if (ends := statistics.iqm_interval(sample)) is not None:
        return [middle, " to ".join(map(show, ends[::sign]))]
    if len(sample) > 1:
        return [middle, "-"]
    return [middle, "too few runs: " * (spread == INTERVAL) + " ".join(map(show, np.sort(sample[0])[::sign]))]


def _row(analysis: Analysis, group: RunGroup, env: str, timed: bool, spread: str) -> list[str]:
    measure = analysis.measure
    runs = [run for run in group.on(env) if run.outcome == "finished"]
    target = analysis.targets[env]
    row = [
        _counts(analysis, group.on(env)),
        *_estimate([group.scores[env]], measure.show_standing, measure.sign, spread),
    ]
    if statistics.has_failed(group.scores[env]).all():
        return row + ["-"] * (2 + 2 * timed)
    row += (
        ["-", "-"] * timed
        if target is None
        else _time_to_target([run for run in group.on(env) if run in runs or run.own_fault], target)
    )
    lag = np.median([run.lag for run in runs])
    speed = np.median([r.result.steps_per_second for r in runs if r.result])
    return [*row, f"{speed:,.0f}", "-" if np.isnan(lag) else f"{lag:.1f}"]


def _time_to_target(runs: Sequence[Record], target: float) -> list[str]:
    if not (known := [run for run in runs if run.own_fault or not run.lacks_reports]):
        return ["-", "-"]
    steps, seconds = (np.array([np.inf if run.own_fault else run.reaches(target, x) for run in known]) for x in TIMES)
    reached = int(np.isfinite(steps).sum())
    share = f" ({reached}/{len(steps)})" * (reached < len(steps))
    if np.isinf(np.median(steps)):
        return [f"never{share}", "-"]
    return [f"{np.median(steps):,.0f}{share}", number(float(np.median(seconds)))]


def runs(analyses: Sequence[Analysis]) -> list[list[Any]]:
    rows: list[list[Any]] = [[
        "setting", "seed", "status", "return", "steps_to_target", "seconds_to_target", "env_steps", "steps_per_second",
        "lag_mean", "folder", "error", "env", "score",
    ]]  # fmt: skip
    for analysis in analyses:
        for group in analysis.groups:
            for run in group.runs:
                target = analysis.targets[run.env]
                result = run.result
                row = [group.name, run.seed, run.outcome, run.final_return]
                row += [None if target is None else run.reaches(target, x) for x in TIMES]
                row += [result and result.env_steps, result and result.steps_per_second, run.lag]
                rows.append([*row, str(run.folder.path), result and result.error, run.env, analysis.measure.score(run)])
    return rows


def curves(analyses: Sequence[Analysis]) -> list[list[Any]]:
    """Make a row for each report of each run."""
    measure = analyses[0].measure
    columns = list(dict.fromkeys([*TIMES, RETURN, *[measure.name] * measure.is_logged]))
    columns += [EVALUATED] * (measure.name == "eval_auc")
    rows = [
        [group.name, run.env, run.seed, *map(row.get, columns)]
        for analysis in analyses
        for group in analysis.groups
        for run in group.runs
        for row in run.rows
    ]
    return [["setting", "env", "seed", *columns], *rows]
