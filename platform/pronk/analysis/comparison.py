"""A comparison of runs, as the terminal and the Python API give it."""

import dataclasses
import html
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pronk.analysis import tables
from pronk.analysis.analysis import Analysis, analyse
from pronk.analysis.decisions import Pair
from pronk.analysis.groups import RunGroup, differing_keys, naming_keys, text
from pronk.analysis.lineage import Lineage
from pronk.analysis.measure import Measure
from pronk.analysis.records import Record
from pronk.analysis.verdict import cut_short, notes, run_problems, verdict
from pronk.config.compose import sweep_settings
from pronk.config.sections import SweepSettings
from pronk.errors import Refused
from pronk.store.folder import Folder
from pronk.text import markup

if TYPE_CHECKING:
    import pandas

MOST_TRIALS_SHOWN = 10  # on the terminal
# These are the report's files, besides the charts.
REPORT = ("report.html", "runs.csv", "curves.csv", "table.tex", "tasks.tex", "tasks.md", "comparison.json")


@dataclass(repr=False)
class Comparison:
    """A comparison of runs. Its public parts are `verdict`, `pairs`, `runs`, `table` and `folder`."""

    title: str
    analysis: Analysis
    trials: Analysis | None = None  # a search's trials; if it has finalists, `analysis` covers their fresh seeds
    folder: Path | None = None  # the sweep's folder, if just one sweep is compared
    lineage: Lineage | None = None  # for a population only
    gone: int = 0  # jobs that the sweeps made, and that have no folder now

    @property
    def analyses(self) -> list[Analysis]:
        return [self.analysis, self.trials] if self.trials and self.trials is not self.analysis else [self.analysis]

    @cached_property
    def verdict(self) -> str:
        gone = [f"Missing, since their folders are gone: {self.gone} of the sweep's jobs."] * bool(self.gone)
        return " ".join([self._finding(), *cut_short(self.analyses), *gone])

    def _finding(self) -> str:
        if self.lineage and self.analysis.any_finished:
            best = self.analysis.scored[0]
            return (
                f"{best.name} did best, with {self.analysis.show(best.scores[best.runs[0].env][0])} in "
                f"{self.analysis.measure.words}. Members share ancestors, so only fresh seeds can test its schedule."
            )
        if self.trials is self.analysis and self.analysis.any_finished:  # The best of many is partly lucky.
            return f"{self.analysis.scored[0].name} did best, but only fresh seeds can tell: set sweep.finalists=3."
        return "On fresh seeds: " * (len(self.analyses) > 1) + verdict(self.analysis)

    @property
    def pairs(self) -> list[Pair]:
        """Return each pair of settings, with the test between them."""
        return [] if self.trials is self.analysis else self.analysis.pairs

    @cached_property
    def notes(self) -> list[str]:
        own = notes(self.analysis) if self.trials is not self.analysis else ()
        return [*own, *(problem for analysis in self.analyses for problem in run_problems(analysis))]

    @cached_property
    def table(self) -> list[list[str]]:
        """Return the summary table, whose first row is the header."""
        return tables.summary(self.analysis)

    @cached_property
    def runs(self) -> "pandas.DataFrame":
        """Return a row for each run, with a column for each key that differs."""
        import pandas

        header, *rows = tables.runs(self.analyses)
        records = [run for analysis in self.analyses for run in analysis.runs]
        frame = pandas.DataFrame(rows, columns=header).rename(columns={"folder": "run_dir"})
        columns = {key: [run.params.get(key) for run in records] for key in differing_keys(records)}
        groups = [key for key in naming_keys(records) if key not in columns and key not in frame]
        return frame.assign(**columns, **{group: [text(run, group) for run in records] for group in groups})

    def details(self) -> str:
        """Format everything but the verdict for a terminal."""
        shown = [markup.as_text(self.table, 1 + (len(self.analysis.envs) > 1))]
        if self.trials and self.trials is not self.analysis:
            best = markup.as_text(tables.summary(self.trials)[: 1 + MOST_TRIALS_SHOWN])
            shown = ["The best trials:", best, "", "On fresh seeds:", *shown]
        return "\n".join([*shown, "", *self.notes]).rstrip()

    def __repr__(self) -> str:
        return f"{self.details()}\n\n{self.verdict}"

    def _repr_html_(self) -> str:
        paragraphs = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return f"<p><b>{html.escape(self.verdict)}</b></p>{markup.as_html(self.table)}{paragraphs}"


def _of_population(title: str, sweep: Folder, runs: Sequence[Record], measure: Measure) -> Comparison:
    """Compare a population's members. Those with equal scores keep the population's own order."""
    members = analyse(runs, measure, None)
    if lineage := Lineage.read(sweep):
        ranking = lineage.generations[-1].ranking

        def standing(group: RunGroup) -> tuple[float, int]:
            score = measure.standing(group.runs[0])
            return math.inf if score is None else -score, ranking.index(group.runs[0].folder.index)

        members.groups.sort(key=standing)
    return Comparison(title, members, members, sweep.path, lineage)


def compare(
    folders: Sequence[Folder], title: str, labels: Mapping[str, str] | None = None, **chosen: Any
) -> Comparison:
    """Compare runs and sweeps. A single sweep is measured by its own settings, except for those `chosen` here."""
    jobs = dict.fromkeys(job for one in folders for job in (one.jobs if one.is_sweep else [one]))
    if not (runs := Record.read_all(jobs)):
        raise Refused("There is no run to compare.")
    sweep = folders[0] if len(folders) == 1 and folders[0].is_sweep else None
    record = sweep.manifest["sweep"] if sweep else {}
    settings = sweep_settings(record["settings"]) if record else SweepSettings()
    if chosen.get("metric") not in (None, settings.metric):
        settings = dataclasses.replace(settings, direction=None)
    given = {key: value for key, value in chosen.items() if value is not None}
    measure = Measure.of(sweep_settings(vars(settings) | given))
    path = sweep.path if sweep else None
    planned, retakes = (record["first_looks"], record["retakes"]) if record else ((), 0)
    if labels and (settings.population or (settings.trials and not any(run.manifest.get("finalist") for run in runs))):
        raise Refused("Labels are for the settings of a grid, or the finalists of a search.")
    if sweep and settings.population:
        return _of_population(title, sweep, runs, measure)
    if settings.trials is None:
        gone = sum(max(0, len(one.manifest.get("made", ())) - len(one.jobs)) for one in folders if one.is_sweep)
        return Comparison(title, analyse(runs, measure, planned, retakes, labels), folder=path, gone=gone)
    checks = [run for run in runs if run.manifest.get("finalist")]
    trials = analyse([run for run in runs if run not in checks], measure, None)
    trials.groups.sort(key=lambda group: any(run.outcome != "finished" for run in group.runs))
    return Comparison(title, analyse(checks, measure, planned, retakes, labels) if checks else trials, trials, path)
