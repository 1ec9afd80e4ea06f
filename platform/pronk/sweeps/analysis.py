"""Compare settings over seeds and envs. The terminal, the report and the Python API all show this one analysis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pronk.errors import Refused
from pronk.sweeps import statistics
from pronk.sweeps.decisions import Pair, decide
from pronk.sweeps.groups import Group, group_runs, split
from pronk.sweeps.measure import Measure
from pronk.sweeps.normalizing import normalize, random_level
from pronk.sweeps.records import Record


@dataclass
class Analysis:
    measure: Measure
    groups: list[Group]  # best first
    targets: dict[str, float | None]  # for each env
    random: dict[str, float]  # a random policy's return, if there are several envs and it is known
    ranked: dict[str, dict[str, np.ndarray]]  # by group and env. Higher is better, and several envs are normalised
    pairs: list[Pair]

    @property
    def envs(self) -> list[str]:
        return list(self.targets)

    @property
    def runs(self) -> list[Record]:
        return [run for group in self.groups for run in group.runs]

    @property
    def scored(self) -> list[Group]:
        return [group for group in self.groups if any(map(len, group.scores.values()))]

    def sample(self, group: Group) -> list[np.ndarray]:
        """The scores that sum a group up: raw on one env, and normalised on several. Empty if an env has none."""
        scores = group.scores if len(self.envs) == 1 else self.ranked[group.name]
        return [scores[env] for env in self.envs] if all(len(scores.get(env, ())) for env in self.envs) else []


def analyse(runs: Sequence[Record], measure: Measure, looks: Sequence[int] = ()) -> Analysis:
    """`looks` are the numbers of seeds at which a sweep that adds seeds may have stopped."""
    by_env, groups = split(runs, lambda run: run.env), group_runs(runs, measure)
    targets = {env: measure.target_on(env, own[0].threshold) for env, own in by_env.items()}
    finished = [run for run in runs if run.outcome == "finished"]
    if measure.is_logged and finished and all(measure.score(run) is None for run in finished):
        raise Refused(measure.not_logged(finished))
    if len(by_env) > 1:
        random = {env: level for env, own in by_env.items() if (level := random_level(own)) is not None}
        ranked = normalize(groups, measure, random)
    else:
        random, ranked = {}, {group.name: group.signed(measure) for group in groups}

    def standing(group: Group) -> tuple[int, float, float]:
        """Among equal scores, the group that learned sooner comes first."""
        sample = [scores for scores in ranked[group.name].values() if len(scores)]
        if not sample:
            return 0, 0.0, 0.0
        areas = [area for run in group.runs if (area := Measure("auc", 1, None).score(run)) is not None]
        return -len(sample), -statistics.pooled_iqm(sample), -float(np.mean(areas or [0]))

    groups.sort(key=standing)
    return Analysis(measure, groups, targets, random, ranked, decide({g.name: ranked[g.name] for g in groups}, looks))
