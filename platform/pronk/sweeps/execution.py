"""Run a sweep's jobs, round after round, and end in their comparison."""

import logging
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from typing import Protocol

from pronk.analysis.comparison import REPORT, Comparison, compare
from pronk.analysis.measure import Measure
from pronk.analysis.normalizing import store_random_levels
from pronk.analysis.records import Record
from pronk.config import checks
from pronk.config.schema import Config
from pronk.config.secrets import stored_form
from pronk.config.sections import SweepSettings
from pronk.config.values import dump, flatten
from pronk.errors import NotWritten, Refused
from pronk.runs.signals import Signals
from pronk.store.folder import Folder
from pronk.store.result import BELOW_MIN_RETURN, MACHINE_FAULTS, PAUSED, Result
from pronk.sweeps.catch_up import catch_up
from pronk.sweeps.executors.choice import choose_executor
from pronk.sweeps.executors.launcher import Launcher
from pronk.sweeps.executors.task import Task
from pronk.system import heap
from pronk.tracking.display import labelled, number, say, short
from pronk.tracking.mlflow import tracker
from pronk.tracking.mlflow.upload import common_params

log = logging.getLogger("pronk")

TRIES = 3  # the most times that a lost job is run
# A search sends a scheduler only this many jobs at once. If it sent them all, no trial could learn from another.
SEARCH_AT_ONCE = 4


class Jobs(Protocol):
    """A grid, a search or a population."""

    skipped: list[Folder]  # the jobs that had ended already

    @property
    def count(self) -> int:
        """The most jobs that are still to run in this round."""

    @property
    def configs(self) -> list[Config]:
        """A few configs that between them stand for all the jobs."""

    def next(self) -> Task | None: ...

    def done(self, task: Task, result: Result) -> None: ...

    def again(self, task: Task) -> None:
        """Queue a lost job for the next round. It is called in place of `done`."""

    def plan_more(self) -> str | None:
        """Plan the next round once one has ended. Return its purpose in words, or None if there is no more to run."""

    def conclude(self, comparison: Comparison | None) -> bool:
        """Write and show any final results, and return whether the sweep has succeeded."""


@dataclass
class Outcome:
    status: str = "failed"
    exit_status: int = 1
    comparison: Comparison | None = None
    was_cut_short: bool = False  # whether the machine kept a job from its end


@dataclass
class Execution:
    """One launch of a sweep, from its first round to its report."""

    folder: Folder
    jobs: Jobs
    settings: SweepSettings
    launcher: Launcher | None
    signals: Signals
    rewrites_report: bool = True  # whether the report must be written again even if no job runs
    _losses: Counter[Folder] = field(default_factory=Counter)  # how often each job has lost a process
    _isolate_jobs: bool = False  # A job that has taken its process with it must not be run again in this one.
    _unsaved: bool = False  # whether a job failed after a signal
    _cut_short: list[Result] = field(default_factory=list)  # the jobs that the machine kept from their ends

    def _say(self, *lines: str) -> None:
        if self.jobs.configs[0].report.progress:
            say(*lines)

    def run(self) -> Outcome:
        folder = self.folder
        configs = self.jobs.configs
        tracking = self.jobs.configs[0].tracking
        for warning in dict.fromkeys(warning for config in configs for warning in checks.warnings(config)):
            log.warning(warning)
        tracked = None
        link = None
        outcome = Outcome()
        if self.rewrites_report:
            folder.update_manifest(verdict=None)
        if tracking.enabled:
            params = common_params([flatten(stored_form(one)) for one in configs])
            params |= flatten({"sweep": dump(self.settings)})
            tracked = tracker.Tracked(folder, tracking, params)
        try:
            if tracked and folder.mlflow_run_id:
                catch_up(folder, self.jobs.skipped, tracking.uri, self.signals)
            # TensorBoard may have been turned on since these jobs ran.
            for job in self.jobs.skipped if tracking.tensorboard else ():
                from pronk.tracking.tensorboard import Events

                Events(job.path).close()
            self._run_round(folder.manifest["name"])
            while not self.signals.received and (purpose := self._next_purpose()):
                self._run_round(f"Next, {purpose}")
            if self.signals.received:
                outcome = Outcome("killed", 1 if self._unsaved else 128 + self.signals.received)
            else:
                outcome = self._conclude()
                outcome.was_cut_short = bool(self._cut_short)
        except Refused as refusal:
            raise Refused(*refusal.problems, f"Carry the sweep on with resume={short(folder.path)}") from refusal
        except NotWritten as error:
            raise NotWritten(f"{error} Then carry the sweep on with resume={short(folder.path)}") from error
        finally:
            if tracked:
                link = tracked.finish(outcome.status, params).link
        self._say(f"Folder  {short(folder.path)}", *([labelled("MLflow  ", link)] if link else []))
        if outcome.comparison:
            self._say("", outcome.comparison.verdict)
        if outcome.status != "finished":
            fate = "was stopped" if outcome.status == "killed" else "has failed"
            self._say(f"The sweep {fate}. Carry it on with resume={short(folder.path)}")
        return outcome

    @property
    def _write_error(self) -> str | None:
        """Why a job could not be saved, if one could not."""
        return next((result.error for result in self._cut_short if result.failure == "unsaved"), None)

    def _next_task(self) -> Task | None:
        """Return the next task. A search or a population needs its results, so it stops at the first unsaved one."""
        return None if self._write_error and self.settings.kind != "grid" else self.jobs.next()

    def _next_purpose(self) -> str | None:
        if self._write_error and self.settings.kind != "grid":
            raise NotWritten(f"The {self.settings.kind} has stopped, since a job was not saved. {self._write_error}")
        if self.jobs.count:
            return "again, what was lost"
        return None if self._write_error else self.jobs.plan_more()

    def _conclude(self) -> Outcome:
        folder = self.folder
        comparison = None
        if jobs := folder.jobs:
            store_random_levels(jobs, self.jobs.configs)
            comparison = compare([folder], folder.manifest["name"])
            if not self._has_current_report(jobs):
                from pronk.analysis.reports.report import write_report

                write_report(comparison, folder.path / "report")
                folder.update_manifest(verdict=comparison.verdict)
            self._say("", comparison.details(), "")
        succeeded = self.jobs.conclude(comparison)
        if comparison:
            self._say(f"Report  {short(folder.path / 'report' / 'report.html')}")
        if below := [job.manifest["name"] for job in jobs if (result := job.read_result()) and result.below_min_return]:
            log.warning("%d of %d jobs finished below eval.min_return, such as %s.", len(below), len(jobs), below[0])
        if not succeeded:
            return Outcome("failed", 1, comparison)
        return Outcome("finished", BELOW_MIN_RETURN if below else 0, comparison)

    def _has_current_report(self, jobs: list[Folder]) -> bool:
        """Return whether the sweep has its verdict and its report, and no job's result has changed since."""
        report = [self.folder.path / "report" / name for name in REPORT]
        results = [job.path / "result.json" for job in jobs]
        if not (self.folder.manifest.get("verdict") and all(file.exists() for file in (*report, *results))):
            return False
        return max(file.stat().st_mtime_ns for file in results) <= min(file.stat().st_mtime_ns for file in report)

    def _run_round(self, title: str) -> None:
        jobs = self.jobs
        count = self.jobs.count
        started = time.monotonic()
        if not count:
            return
        self.folder.update_manifest(verdict=None)
        lost = []
        most = min(count, self.settings.parallel or count)
        if self.launcher and self.settings.kind == "search" and not self.settings.parallel:
            most = min(most, SEARCH_AT_ONCE)
        executor = choose_executor(self.folder, jobs.configs, most, self.signals, self._isolate_jobs, self.launcher)
        with closing(executor):
            self._say(f"{title}: {count} job{'s' * (count > 1)}, {executor.describe()}")
            heap.end_start_up()
            for ended, (task, result) in enumerate(executor.run(self._next_task, count), 1):
                progress = f"[{ended}/{count}, {time.monotonic() - started:.0f} s]"
                if result.failure == "lost" and not self.signals.received:
                    self._losses[task.folder] += 1
                    self._isolate_jobs |= executor.is_apart
                    if self._losses[task.folder] < TRIES:
                        lost.append(task)
                        log.warning("%s %s will be run again: %s", progress, task.folder.manifest["name"], result.error)
                        continue
                    result = task.fail(f"{result.error} It was tried {TRIES} times.", "lost")
                if result.failure in MACHINE_FAULTS:
                    self._cut_short.append(result)
                jobs.done(task, result)
                self._report_job(progress, Record.read(task.folder), result)
        for task in lost:
            jobs.again(task)

    def _report_job(self, progress: str, run: Record, result: Result) -> None:
        head = f"{progress} {run.manifest['name']}"
        measure = Measure.of(self.settings)
        if result.status == "failed":
            self._unsaved |= bool(self.signals.received)
            log.warning("%s failed: %s (see %s)", head, result.error, short(run.folder.path))
            return
        parts = ["paused" if result.stopped_by == PAUSED else run.outcome, f"return {number(result.final_return)}"]
        if measure.name != "final" and (score := measure.score(run)) is not None:
            parts.append(f"{measure.words} {measure.show(score)}")
        elif measure.is_logged and run.outcome == "finished":
            log.warning("%s: %s", run.manifest["name"], measure.not_logged([run]))
        self._say(f"{head}: {', '.join(parts)}, {result.steps_per_second:,.0f} steps/s")
        if result.diagnosis and self.settings.kind == "grid":  # A search or a population expects some bad settings.
            self._say(f"  Not learning: {' '.join(result.diagnosis)}")
