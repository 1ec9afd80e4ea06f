"""A policy beside other controllers on the same episodes: each one's figures, and their paired differences."""

import dataclasses
import html
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pronk.collection.evaluation import Evaluation
from pronk.text import markup
from pronk.tracking.display import number

if TYPE_CHECKING:
    import pandas

POLICY = "policy"


class Estimate(NamedTuple):
    """A mean with its 95% interval, whose ends are NaN with fewer than two samples."""

    mean: float
    low: float
    high: float

    @staticmethod
    def of(values: np.ndarray, clusters: np.ndarray) -> "Estimate":
        """Compute Student's interval. The values of one cluster, such as a scenario's repeats, are one sample."""
        from scipy.stats import t

        known = ~np.isnan(values)
        _, places, counts = np.unique(clusters[known], return_inverse=True, return_counts=True)
        means = np.bincount(places, values[known]) / counts
        if len(means) < 2:
            return Estimate(float(means[0]) if len(means) else math.nan, math.nan, math.nan)
        half = t.ppf(0.975, len(means) - 1) * means.std(ddof=1) / math.sqrt(len(means))
        return Estimate(*map(float, means.mean() + np.array([0, -half, half])))

    def __str__(self) -> str:
        if math.isnan(self.mean):
            return "-"
        return number(self.mean) + f" ({number(self.low)} to {number(self.high)})" * (not math.isnan(self.low))


@dataclass(frozen=True, repr=False)
class Judgement(Evaluation):
    """What `pronk.evaluate` found beside other controllers. Its `Evaluation` fields describe the policy alone."""

    cases: list[dict[str, Any]] = field(default_factory=list)  # each episode's scenario, seed, options and kwargs
    clusters: list[int] = field(default_factory=list)  # Episodes with the same number are not independent.
    figures: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)  # [episodes] by controller and figure
    budgets: Mapping[str, float] = field(default_factory=dict)

    swept: Sequence[str] = ()  # the keys of `cases` whose values were swept

    @cached_property
    def parts(self) -> dict[str, "Judgement"]:
        """Return a judgement for each value of the swept kwargs."""
        names = np.array(
            [", ".join(f"{key.partition('.')[2]}={case[key]}" for key in self.swept) for case in self.cases]
        )
        chosen = {str(name): np.flatnonzero(names == name) for name in dict.fromkeys(names) if self.swept}
        return {
            name: dataclasses.replace(
                self,
                cases=[self.cases[at] for at in own],
                clusters=[self.clusters[at] for at in own],
                figures={who: {key: one[own] for key, one in each.items()} for who, each in self.figures.items()},
                swept=(),
            )
            for name, own in chosen.items()
        }

    @property
    def rivals(self) -> list[str]:
        """Return the names of the controllers and runs that the policy was played against."""
        return [name for name in self.figures if name != POLICY]

    def estimate(self, controller: str, figure: str, chosen: Any = slice(None)) -> Estimate:
        """Return a controller's mean of one figure, over the chosen episodes."""
        return Estimate.of(self.figures[controller][figure][chosen], np.array(self.clusters)[chosen])

    def difference(self, rival: str, figure: str = "return") -> Estimate:
        """Return the mean of the policy's figure less the rival's on the same episode."""
        return Estimate.of(self.figures[POLICY][figure] - self.figures[rival][figure], np.array(self.clusters))

    @cached_property
    def episodes(self) -> "pandas.DataFrame":
        """Return a row for each controller on each episode, as in `episodes.csv`."""
        import pandas

        header, *rows = self.episode_rows()
        return pandas.DataFrame(rows, columns=header)

    @cached_property
    def differences(self) -> "pandas.DataFrame":
        """Return a row for each rival and figure: both means, and their difference with its `low` and `high` ends."""
        import pandas

        rows = [
            [
                rival,
                figure,
                *(self.estimate(one, figure).mean for one in (POLICY, rival)),
                *self.difference(rival, figure),
            ]
            for rival in self.rivals
            for figure in self.figures[POLICY]
        ]
        return pandas.DataFrame(rows, columns=["against", "figure", "policy", "other", "difference", "low", "high"])

    def episode_rows(self) -> list[list[Any]]:
        """Return the header of `episodes`, followed by its rows."""
        keys = list(dict.fromkeys(key for case in self.cases for key in case))
        rows = [
            [name, episode, *map(case.get, keys), *(float(each[episode]) for each in figures.values())]
            for episode, case in enumerate(self.cases)
            for name, figures in self.figures.items()
        ]
        return [["controller", "episode", *keys, *self.figures[POLICY]], *rows]

    @cached_property
    def table(self) -> list[list[str]]:
        """Return each controller's means, and then the differences. The first row is the header."""
        names = list(self.figures[POLICY])
        if self.parts:
            each = ([f"{part}: {first}", *rest] for part, own in self.parts.items() for first, *rest in own.table[1:])
            return [["mean (95% interval)", *names], *each]
        rows = [[name, *(str(self.estimate(name, figure)) for figure in names)] for name in self.figures]
        rows += [[f"{POLICY} - {name}", *(str(self.difference(name, one)) for one in names)] for name in self.rivals]
        return [["mean (95% interval)", *names], *rows]

    @cached_property
    def verdict(self) -> str:
        """Say whose return is higher, and who keeps each budget."""
        if self.parts:  # A mean over the parts could hide a reversal.
            return "\n".join(f"With {name}: {one.verdict}" for name, one in self.parts.items() if one.verdict)
        return " ".join([*map(self._compared, self.rivals), *self._budget_notes()])

    def _compared(self, rival: str) -> str:
        difference = self.difference(rival)
        won = int((self.figures[POLICY]["return"] > self.figures[rival]["return"]).sum())
        share = f"and was ahead in {won} of {len(self.cases)} episodes"
        if difference.low > 0 or difference.high < 0:
            size = Estimate(*np.abs([difference.mean, *sorted(np.abs(difference[1:]))]))
            return f"The policy's return is {'above' if difference.mean > 0 else 'below'} {rival}'s by {size}, {share}."
        if math.isnan(difference.low):
            return f"One episode is too few to tell the policy from {rival}."
        return f"The policy's return cannot be told from {rival}'s: it differs by {difference}, {share}."

    def _budget_notes(self) -> Iterator[str]:
        for key, budget in self.budgets.items():
            costs = {name: self.estimate(name, f"{key}_sum").mean for name in self.figures}
            each = (f"{name} is {'over' if cost > budget else 'within'} it" for name, cost in costs.items())
            yield f"The budget for {key} is {number(budget)}: {', '.join(each)}."

    def __repr__(self) -> str:
        capped = f", of which the policy's {self.capped} were cut short at eval.max_steps" * bool(self.capped)
        return f"{markup.as_text(self.table)}\n\nOver {len(self.cases):,} episodes{capped}.\n{self.verdict}".rstrip()

    def _repr_html_(self) -> str:
        verdict = f"Over {len(self.cases):,} episodes.\n{self.verdict}"
        return f"<p style='white-space:pre-line'><b>{html.escape(verdict)}</b></p>{markup.as_html(self.table)}"


def by_figure(each: Sequence[Mapping[str, float]], names: Sequence[str]) -> dict[str, np.ndarray]:
    """Gather each figure over the episodes. A missing sum or success counts as 0, and a missing last value as NaN."""
    return {
        name: np.array([one.get(name, math.nan) for one in each], float)
        if name.endswith("_last")
        else np.nan_to_num([one.get(name, 0.0) for one in each], posinf=np.inf, neginf=-np.inf).astype(float)
        for name in names
    }
