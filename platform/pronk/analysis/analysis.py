"""Compare settings over seeds and envs. The terminal, the report and the Python API all show this one analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pronk.analysis import statistics
from pronk.analysis.decisions import Pair, decide
from pronk.analysis.groups import RunGroup, fewest_seeds, group_runs
from pronk.analysis.looks import Looks, unplanned
from pronk.analysis.measure import Measure
from pronk.analysis.normalizing import normalize, random_level
from pronk.analysis.records import Record, split
from pronk.errors import Refused


@dataclass
class Analysis:
    """The scores of groups of runs, ranked, with the test between each pair of groups."""

    measure: Measure
    groups: list[RunGroup]  # best first
    targets: dict[str, float | None]  # for each env
    random: dict[str, float]  # a random policy's return, if there are several envs and it is known
    ranked: dict[str, dict[str, np.ndarray]]  # by group and env. Higher is better, and several envs are normalised
    pairs: list[Pair]
    labelled: Sequence[str] = ()  # the labels that were given, in their order

    @property
    def envs(self) -> list[str]:
        return list(self.targets)

    @property
    def runs(self) -> list[Record]:
        return [run for group in self.groups for run in group.runs]

    @property
    def scored(self) -> list[RunGroup]:
        return [group for group in self.groups if any(map(len, group.scores.values()))]

    @property
    def any_finished(self) -> bool:
        return any(not statistics.has_failed(own).all() for group in self.groups for own in group.scores.values())

    def sample(self, group: RunGroup) -> list[np.ndarray]:
        """Return a group's scores on each env, where higher is better, or an empty list if an env has none.

        Over several envs, a stand-in counts as 0 or as the worst run there, or one hard env would hide all the others.
        """
        scores = self.ranked[group.name]
        if not all(len(scores.get(env, ())) for env in self.envs):
            return []
        return [np.maximum(scores[env], self._floors[env]) for env in self.envs]

    @cached_property
    def _floors(self) -> dict[str, float]:
        if len(self.envs) == 1:
            return dict.fromkeys(self.envs, -np.inf)
        every = {env: np.concatenate([own.get(env, []) for own in self.ranked.values()]) for env in self.envs}
        return {env: float(own.min(initial=0, where=statistics.is_score(own))) for env, own in every.items()}

    @property
    def sign(self) -> int:
        """Return the factor that turns a sample's scores back into those that are shown."""
        return self.measure.sign if len(self.envs) == 1 else 1

    def show(self, standing: float) -> str:
        """Format a value that is on the scale of `sample`."""
        return self.measure.show_standing(standing) if len(self.envs) == 1 else f"{standing:.2f}"


def analyse(
    runs: Sequence[Record],
    measure: Measure,
    planned: Sequence[int] | None = (),
    retakes: int = 0,
    labels: Mapping[str, str] | None = None,
) -> Analysis:
    """Group the runs, rank the groups and test each pair of them.

    `planned` and `retakes` are those of `Looks`. If `planned` is empty, the runs may have been added in any way. If it
    is None, this is the first look at them.
    """
    by_env = split(runs, lambda run: run.env)
    groups = group_runs(runs, measure, labels)
    targets = {env: measure.target_on(env, own[0].threshold) for env, own in by_env.items()}
    finished = [run for run in runs if run.outcome == "finished"]
    if measure.may_be_missing and finished and all(measure.score(run) is None for run in finished):
        raise Refused(measure.not_logged(finished))
    if len(by_env) > 1:
        random = {env: level for env, own in by_env.items() if (level := random_level(own)) is not None}
        ranked = normalize(groups, measure, random, {env: own[0].threshold for env, own in by_env.items()})
    else:
        random = {}
        ranked = {group.name: group.scores for group in groups}
    analysis = Analysis(measure, groups, targets, random, ranked, [], list((labels or {}).values()))

    def standing(group: RunGroup) -> tuple[int, float, int, float]:
        """Return a sort key. Among equal scores, fewer failures come first, and then faster learning."""
        sample = analysis.sample(group) or [scores for scores in ranked[group.name].values() if len(scores)]
        if not sample:
            return 0, 0.0, 0, 0.0
        areas = [area for run in group.runs if (area := Measure("auc", 1, None).score(run)) is not None]
        return (
            -len(sample),
            -statistics.pooled_iqm(sample),
            group.failed + group.over_budget,
            -float(np.mean(areas or [0])),
        )

    analysis.groups = sorted(groups, key=standing)
    planned = [fewest_seeds(groups)] if planned is None else planned
    looks = Looks(planned, retakes) if planned else unplanned(len(groups), len(by_env), retakes)
    analysis.pairs = decide({group.name: ranked[group.name] for group in analysis.groups}, looks)
    return analysis
