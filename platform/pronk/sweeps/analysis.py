"""Compare settings over seeds: the tables, which the terminal and the report share."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from pronk.store.folder import Folder
from pronk.sweeps import statistics
from pronk.sweeps.groups import Group, Record, group_runs
from pronk.tracking.display import number

MOST_PAIRED = 5  # with more settings than this, only the best is set against the others
MOST_RIVALS = 10


@dataclass
class Comparison:
    title: str
    groups: list[Group]  # best first
    target: float | None
    table: list[list[str]]  # its first row is the header
    notes: list[str]


def analyse(folders: Sequence[Folder], target: float | None, title: str) -> Comparison:
    groups = group_runs(folders)
    groups.sort(key=lambda group: -statistics.iqm(group.scores) if len(group.scores) else np.inf)
    runs = [run for group in groups for run in group.runs]
    envs = {run.params["env.factory"] or run.params["env.id"] for run in runs}
    if target is None and len(envs) == 1 and (spec := gym.registry.get(str(*envs).rpartition(":")[2])):
        target = spec.reward_threshold
    reach = [] if target is None else [f"steps to {target:g}", "seconds"]
    header = ["setting", "runs", "return (IQM)", "95% interval", *reach, "steps/s", "lag"]
    notes = _verdicts([group for group in groups if len(group.scores)])
    if len(envs) > 1:
        notes = ["These runs are on different envs, so their returns cannot be ranked against each other."]
    notes += [f"{run.folder.manifest['name']}: {_trouble(run)}" for run in runs if run.score is None and _trouble(run)]
    return Comparison(title, groups, target, [header, *(_row(group, target) for group in groups)], notes)


def _row(group: Group, target: float | None) -> list[str]:
    others = Counter(run.folder.outcome().replace("finished", "unscored") for run in group.runs if run.score is None)
    counts = [str(len(group.scored))] * bool(group.scored) + [f"{count} {outcome}" for outcome, count in others.items()]
    row = [group.name, " + ".join(counts)]
    if not group.scored:
        return row + ["-"] * (4 if target is None else 6)
    interval = "too few seeds"
    if len(group.scores) >= statistics.FEWEST_SEEDS:
        interval = " to ".join(number(end) for end in statistics.iqm_interval(group.scores))
    row += [number(float(statistics.iqm(group.scores))), interval]
    if target is not None:
        steps, seconds = (
            np.array([run.reaches(target, x) for run in group.scored]) for x in ("env_steps", "train_seconds")
        )
        reached = int(np.isfinite(steps).sum())
        share = f" ({reached}/{len(steps)})" * (reached < len(steps))
        if np.isfinite(np.median(steps)):
            row += [f"{np.median(steps):,.0f}{share}", number(float(np.median(seconds)))]
        else:
            row += [f"never{share}", "-"]
    lag = np.median([run.lag for run in group.scored])
    speed = np.median([run.result.steps_per_second for run in group.scored if run.result])
    return [*row, f"{speed:,.0f}", "-" if np.isnan(lag) else f"{lag:.1f}"]


def _verdicts(groups: list[Group]) -> list[str]:
    if len(groups) > 1 and all(len(group.scores) == 1 for group in groups):
        return ["Each setting has one seed: too few seeds to tell them apart."]
    pairs = itertools.combinations(groups, 2) if len(groups) <= MOST_PAIRED else [(groups[0], g) for g in groups[1:]]
    notes = []
    for first, second in itertools.islice(pairs, MOST_RIVALS):
        chance = statistics.chance_of_beating(first.scores, second.scores)
        if not statistics.could_tell_apart(len(first.scores), len(second.scores)):
            verdict = "too few seeds to tell; use 4 or more"
        else:
            low, high = statistics.chance_interval(first.scores, second.scores)
            verdict = f"95% interval {low:.2f} to {high:.2f}" + ("; no clear difference" if low <= 0.5 <= high else "")
        notes.append(f"P({first.name} beats {second.name}) = {chance:.2f} ({verdict})")
    return notes


def _trouble(run: Record) -> str | None:
    outcome = run.folder.outcome()
    if outcome == "pruned":
        return None
    if run.result and run.result.error:
        return f"failed: {run.result.error.splitlines()[0][:200]}"
    return "no episode ended" if outcome == "finished" else outcome
