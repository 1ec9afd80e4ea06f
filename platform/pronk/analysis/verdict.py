"""An analysis in words: notes on the pairs and the runs, and one sentence that answers the question."""

import math
from collections.abc import Iterator, Sequence

from pronk.analysis import statistics
from pronk.analysis.analysis import Analysis
from pronk.analysis.decisions import Pair
from pronk.analysis.groups import RunGroup
from pronk.analysis.records import Record

MOST_PAIRS = 10  # pairs that get a note
MOST_FAILING = 3  # settings whose failures the verdict gives one by one
MOST_NAMED = 60  # characters of names in a list, past which they are only counted
CAUSES = {
    "lost": "their processes were lost",
    "preempted": "they were pre-empted or ran out of time",
    "unsaved": "they could not be saved",
}


def verdict(analysis: Analysis) -> str:
    return " ".join([_ranking(analysis), *_missing(analysis)])


def _missing(analysis: Analysis) -> Iterator[str]:
    """Describe the runs that have no score, since the others alone would flatter their settings."""
    if failing := [group for group in analysis.groups if group.failed]:
        how = " or ".join(sorted({str(run.own_fault) for run in analysis.runs if run.own_fault}, reverse=True))
        yield f"Ranked last, since they {how}: {_counted([(group, group.failed) for group in failing])}."
    if over := [(group, group.over_budget) for group in analysis.groups if group.over_budget]:
        yield f"Ranked after the runs that kept it, since they ended over their budget: {_counted(over)}."
    if count := sum(analysis.measure.standing(run) is None for run in analysis.runs):
        yield f"Not ranked, for lack of a score: {count} of {len(analysis.runs)} runs."


def cut_short(analyses: Sequence[Analysis]) -> Iterator[str]:
    """Name the settings whose runs the machine kept from their ends. Those runs count neither for nor against them."""
    groups = [group for analysis in analyses for group in analysis.groups]
    for failure, cause in CAUSES.items():
        counts = [(one, sum(bool(run.result and run.result.failure == failure) for run in one.runs)) for one in groups]
        if counts := [(group, count) for group, count in counts if count]:
            yield f"Missing, since {cause}: {_counted(counts)}."


def _counted(counts: Sequence[tuple[RunGroup, int]]) -> str:
    if len(counts) > MOST_FAILING:
        return f"{sum(count for _, count in counts)} runs of {len(counts)} settings"
    return _listed([f"{count} of {len(group.runs)} runs of {group.name}" for group, count in counts])


def _ranking(analysis: Analysis) -> str:
    if not analysis.any_finished:
        return "No run has a score, so there is no verdict."
    if all(run.is_over_budget for run in analysis.runs if run.outcome == "finished"):
        return "No run kept its budget, so there is no verdict."
    best = analysis.scored[0]
    what = _what(analysis)
    rivals = [pair for pair in analysis.pairs if best.name in (pair.a, pair.b) and pair.chance is not None]
    if not rivals:
        if len(analysis.scored) > 1 or not analysis.sample(best):
            return "These settings were not scored on the same envs, so they cannot be ranked."
        return f"{best.name} scores {_level(analysis, best)} in {what}, and there is no other setting to rank it with."
    beaten = [_other(pair, best) for pair in rivals if pair.better == best.name]
    unsettled = [pair for pair in rivals if pair.better is None]
    if len(beaten) == len(rivals):
        second = next(group for group in analysis.scored if group.name in beaten)
        levels = ""
        if analysis.sample(best) and analysis.sample(second):
            levels = f": {_level(analysis, best)} against {_level(analysis, second)}"
        if len(beaten) == 1:
            return f"{best.name} is better than {second.name} in {what}{levels}."
        return f"{best.name} is the best of {len(beaten) + 1} in {what}{levels and levels + ' for the next'}."
    if beaten and unsettled:
        others = _names([_other(pair, best) for pair in unsettled])
        doubt = _undecided(analysis, unsettled)
        return f"{best.name} is better than {_names(beaten)} in {what}; against {others}, {doubt}."
    if decided := [pair for pair in analysis.pairs if pair.better]:
        worse = decided[0].b if decided[0].better == decided[0].a else decided[0].a
        rest = f"; for the rest, {_undecided(analysis, unsettled)}" if unsettled else ""
        return f"{decided[0].better} is better than {worse} in {what}{rest}."
    scored = [group.name for group in analysis.scored]
    tested = [pair for pair in analysis.pairs if pair.chance is not None]
    return f"Between {_names(scored)} in {what}, {_undecided(analysis, tested)}."


def _what(analysis: Analysis) -> str:
    words = analysis.measure.words
    envs = len(analysis.envs)
    return words if envs == 1 else f"normalised {words} over {envs} envs"


def _level(analysis: Analysis, group: RunGroup) -> str:
    return analysis.show(statistics.pooled_iqm(analysis.sample(group)))


def _other(pair: Pair, group: RunGroup) -> str:
    return pair.b if pair.a == group.name else pair.a


def _names(names: Sequence[str]) -> str:
    if len(names) > 1 and len("".join(names)) > MOST_NAMED:
        return f"{len(names)} settings"
    return _listed(names)


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _undecided(analysis: Analysis, pairs: Sequence[Pair]) -> str:
    """Describe what is known of pairs that were not told apart."""
    sizes = [pair.hidden for pair in pairs if pair.hidden is not None]
    if len(sizes) < len(pairs):
        return "there are too few seeds to tell"
    if not max(sizes):
        return "no difference was found, since the runs score the same: try sweep.metric=auc"
    size = "any size" if math.isinf(max(sizes)) else f"up to {analysis.show(analysis.sign * max(sizes))}"
    return f"no difference was found, though one of {size} could still be hiding"


def notes(analysis: Analysis) -> Iterator[str]:
    pairs = [pair for pair in analysis.pairs if pair.chance is not None]
    if pairs and all(len(scores) == 1 for group in analysis.scored for scores in group.scores.values()):
        yield "Each setting has one seed."
    else:
        for pair in pairs[:MOST_PAIRS]:
            outcome = (
                f"{pair.better} is better, p = {pair.p_value:.2g}" if pair.better else _undecided(analysis, [pair])
            )
            yield f"P({pair.a} beats {pair.b}) = {pair.chance:.2f} ({outcome})"
    for env in analysis.envs if len(analysis.envs) > 1 and analysis.measure.is_return else ():
        if env not in analysis.random:
            yield f"A random policy's return on {env} is not known, so 0 and 1 stand for its runs' quartiles."


def run_problems(analysis: Analysis) -> Iterator[str]:
    for run in analysis.runs:
        if analysis.measure.score(run) is None and run.outcome != "pruned":
            yield f"{run.manifest['name']}: {_run_problem(analysis, run)}"


def _run_problem(analysis: Analysis, run: Record) -> str:
    if run.result and run.result.error:
        return f"failed: {run.result.error.splitlines()[0][:200]}"
    if run.outcome != "finished":
        return run.outcome
    if run.lacks_reports:
        return "its metrics.jsonl lacks reports"
    return f"logged no {analysis.measure.name}" if analysis.measure.may_be_missing else "no episode ended"
