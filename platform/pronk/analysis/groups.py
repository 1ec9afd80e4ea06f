"""Runs, grouped over seeds and envs by the settings in which they differ."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pronk.analysis.measure import Measure
from pronk.analysis.records import Record, split
from pronk.analysis.statistics import is_score
from pronk.errors import Refused
from pronk.tracking.display import short

# These keys do not change what is learned.
IGNORED = (
    "seed",
    "run_dir",
    "trace",
    "name",
    "eval.min_return",
    "tracking.",
    "report.",
    "checkpoint.",
    "ray.",
    "pipeline.saved_mb",
)
ENV_KEYS = ("env.id", "env.factory")
ONLY_LOAD = "policies.load.default"  # Its last word would say nothing in a group's name.


@dataclass
class RunGroup:
    """The runs of one setting, over its seeds and envs."""

    name: str
    runs: list[Record]
    scores: dict[str, np.ndarray]  # by env and in the order of the seeds, as `Measure.standing` has them
    look: int = 0  # which colour, dashes and marker it is drawn with

    def on(self, env: str) -> list[Record]:
        return [run for run in self.runs if run.env == env]

    @property
    def failed(self) -> int:
        """Count the runs that diverged or crashed."""
        return sum(bool(run.own_fault) for run in self.runs)

    @property
    def over_budget(self) -> int:
        """Count the runs that ended over a budget of `algo.constraints`."""
        return sum(run.is_over_budget for run in self.runs)


def group_runs(runs: Sequence[Record], measure: Measure, labels: Mapping[str, str] | None = None) -> list[RunGroup]:
    """Group runs by their settings. `labels` maps a setting's name to the name to show instead."""
    keys = naming_keys(runs)
    several = len({run.folder.path.parent for run in runs}) > 1
    named = split(runs, lambda run: _member(run, several) or label(run, keys) or str(run.params["algo.name"]))
    labels = labels or {}
    for name in labels.keys() - named.keys():
        raise Refused(f"There is no setting {name} to label. The settings are: {'; '.join(named)}")
    if len(shown := {labels.get(name, name): own for name, own in named.items()}) < len(named):
        raise Refused("Two settings would have the same label. Give each its own.")
    return [
        RunGroup(name, own, {env: _scores(each, measure) for env, each in split(own, lambda run: run.env).items()})
        for name, own in shown.items()
    ]


def _member(run: Record, among_others: bool) -> str | None:
    """Name a population's member, which forms its own group since it is not a sample of its last settings."""
    if "member" not in run.manifest:
        return None
    return f"{short(run.folder.path.parent)}:" * among_others + run.manifest["name"]


def _scores(runs: Sequence[Record], measure: Measure) -> np.ndarray:
    """Return one score for each seed. Runs with the same seed are one sample, however often it was run."""
    by_seed = split(sorted(runs, key=lambda run: run.seed), lambda run: run.seed).values()
    found = [[score for run in each if (score := measure.standing(run)) is not None] for each in by_seed]
    return np.array([np.mean(scores) if is_score(min(scores)) else min(scores) for scores in found if scores])


def fewest_seeds(groups: Sequence[RunGroup]) -> int:
    """Return the fewest seeds that any group has on any of its envs, however their runs ended."""
    return min(len({run.seed for run in group.on(env)}) for group in groups for env in group.scores)


def describe(values: Mapping[str, str], among: Sequence[str] = ()) -> str:
    """Make a name from the values that differ, with each key as short as is unambiguous."""
    stems = {key: key.removesuffix(".name").replace(ONLY_LOAD, "policies.load") for key in among or values}
    tails = {key: stem.rpartition(".")[2] for key, stem in stems.items()}
    counts = Counter(stem.rpartition(".")[2] for stem in set(stems.values()))
    vague = {"id", "count"} | {tail for tail, count in counts.items() if count > 1}
    return ",".join(f"{key if tails[key] in vague else tails[key]}={value}" for key, value in values.items())


def label(run: Record, keys: Sequence[str]) -> str:
    return describe({key: text(run, key) for key in keys if key in run.params or _option(run, key)}, keys)


def _option(run: Record, group: str) -> str | None:
    """Return the option that was typed for a config group."""
    return run.composed["options"].get(group)


def _varies(runs: Sequence[Record], key: str, within: Sequence[str]) -> bool:
    """Return whether any two runs that agree on the keys `within` differ in `key`."""
    parts = split(runs, lambda run: tuple(text(run, one) for one in within)).values()
    return any(len({text(run, key) for run in part}) > 1 for part in parts)


def naming_keys(runs: Sequence[Record]) -> list[str]:
    """Return `differing_keys`, with each config group that was chosen by name in place of the keys that it sets.

    The names never change which runs are grouped together.
    """
    telling = differing_keys(runs)
    groups: list[str] = []
    for group in runs[0].composed["options"] if runs else ():
        is_named = all(_option(run, group) for run in runs)
        has_own_key = all(_option(run, group) == run.params.get(f"{group}.name") for run in runs)
        if is_named and not has_own_key and _varies(runs, group, []) and not _varies(runs, group, telling):
            groups.append(group)
    if not groups:
        return telling
    typed = {key for run in runs for key in run.typed} | {f"{one}.name" for one in runs[0].composed["options"]}
    kept = [key for key in telling if key in typed and key.removesuffix(".name") not in groups]
    return groups + [key for key in telling if key in kept or _varies(runs, key, [*groups, *kept])]


def differing_keys(runs: Sequence[Record]) -> list[str]:
    """Return the groups' options that differ, and each other key that differs under the same options and env.

    So the keys that come with an algorithm, or with an env, are left out. So is a key that only follows another.
    """
    keys = [key for key in dict.fromkeys(k for run in runs for k in run.params) if not key.startswith(IGNORED)]
    options = [key for key in keys if key.count(".") == 1 and key.endswith(".name")]
    derived = {key for run in runs for key in run.composed["derived"]} - {key for run in runs for key in run.typed}
    varies = functools.partial(_varies, runs)
    telling: list[str] = []
    for key in options:
        telling += [key] * varies(key, telling)
    same = [*telling, *ENV_KEYS]
    differing = [key for key in keys if key not in options and varies(key, same)]
    for key in (key for key in differing if key not in derived):
        having = [run for run in runs if key in run.params]
        if not any(all(text(run, key) == text(run, other) for run in having) for other in telling):
            telling.append(key)
    for key in (key for key in differing if key in derived):
        telling += [key] * varies(key, [*telling, *ENV_KEYS])
    # Two names for the same job are two versions of it, as before and after a change to the code.
    return telling + ["name"] * varies("name", [*telling, *ENV_KEYS, "seed"])


def text(run: Record, key: str) -> str:
    """Format a key's value, or a group's option. A schedule from the run's start to its end is `FIRST->LAST`."""
    if key not in run.params:
        return _plain(_option(run, key))
    if key in run.rules:
        return run.rules[key]
    match run.params.get(key):
        case [[0, first], [end, last]] if end == run.params["total_steps"]:
            return f"{_plain(first)}->{_plain(last)}".removesuffix(".0")
        case value:
            return _plain(value)


def _plain(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_plain, value))}]"
    return "null" if value is None else "none" if value == {} else str(value)
