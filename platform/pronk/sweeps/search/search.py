"""A search: its trials, each on one seed or several, and then a check of the best few on fresh seeds."""

from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from hydra.core.override_parser.types import Override
from optuna.trial import TrialState

from pronk.analysis import statistics
from pronk.analysis.comparison import Comparison
from pronk.analysis.looks import FRESH_SEEDS
from pronk.analysis.measure import Measure
from pronk.analysis.records import Record
from pronk.config.revise import revise
from pronk.config.schema import Config
from pronk.config.secrets import refuse_stand_ins, secrets_of
from pronk.config.sections import SweepSettings
from pronk.engines import session
from pronk.errors import Refused
from pronk.store.files import write_text
from pronk.store.folder import Folder
from pronk.store.reopen import reopen, stored_config
from pronk.store.result import Result
from pronk.sweeps import growth
from pronk.sweeps.executors.launcher import runs_here
from pronk.sweeps.executors.task import Task
from pronk.sweeps.plan import Plan, Point, add_job, describe
from pronk.sweeps.preset import preset_text
from pronk.sweeps.search.journal_repair import repair_journal
from pronk.sweeps.search.space import Space
from pronk.sweeps.search.study import Pruner, open_study
from pronk.system.seeds import derive
from pronk.tracking.display import say, short


class Attempt(NamedTuple):
    """One job of a trial."""

    trial: int
    seed: str | None  # None is the config's own
    finalist: bool = False


class Search:
    """The jobs of a search, which Optuna draws one trial at a time."""

    def __init__(self, folder: Folder, plan: Plan, settings: SweepSettings, overrides: Sequence[Override]) -> None:
        self._folder = folder
        self._settings = settings
        self._overrides = list(overrides)
        self._space = Space(plan, folder.manifest["sweep"]["literal"])
        self._measure = Measure.of(settings)
        self.configs = self._space.corners()
        refuse_stand_ins(self.configs[0])
        self._jobs = {_attempt(job): job for job in folder.jobs}
        # An override that every job refuses would otherwise use up the trials.
        for job in folder.jobs[:1] if overrides else ():
            config = reopen(job.read_config(), overrides, secrets_of(self.configs[0]))
            session.check(revise(stored_config(job), config)[0], here=runs_here(config, plan.launcher))
        repair_journal(folder, self._space, self._measure)
        # The seed depends on how far the search has come, or a resumed one would draw its first trials again.
        self._study = open_study(folder, derive(self.configs[0].seed, "search", len(self._jobs)) >> 32)
        self._waiting = deque[Attempt]()
        self._running = Counter[int]()
        self._checked = False
        for trial in self._study.get_trials(states=[TrialState.RUNNING]):
            self._waiting.extend(attempt for attempt in self._attempts(trial.number) if not self._has_ended(attempt))
            self._settle(trial.number)
        self.skipped = [job for attempt, job in self._jobs.items() if attempt not in self._waiting]

    @property
    def _undrawn(self) -> int:
        return max(0, (self._settings.trials or 0) - len(self._study.get_trials(deepcopy=False)))

    @property
    def count(self) -> int:
        return len(self._waiting) + self._undrawn * len(self._space.seeds)

    def _attempts(self, trial: int) -> list[Attempt]:
        return [Attempt(trial, one.get("seed")) for one in self._space.seeds]

    def _has_ended(self, attempt: Attempt) -> bool:
        return attempt in self._jobs and self._jobs[attempt].outcome() in ("finished", "pruned")

    def _draw(self, trial: int) -> Point:
        params = self._study.get_trials(deepcopy=False)[trial].params
        return {key: f"{value:.4g}" if isinstance(value, float) else str(value) for key, value in params.items()}

    def next(self) -> Task | None:
        while self._waiting or self._undrawn:
            if not self._waiting:
                self._waiting.extend(self._attempts(self._study.ask(self._space.distributions).number))
            attempt = self._waiting.popleft()
            try:
                task = self._task(attempt)
            except Refused as refusal:  # The corners did not cover this combination.
                if isinstance(refusal.__cause__, OSError):  # Its folder cannot be made, which is no fault of the trial.
                    raise
                say(f"Trial {attempt.trial} is refused: {refusal}")
                self._drop(attempt.trial)
                self._study.tell(attempt.trial, state=TrialState.FAIL, skip_if_finished=True)
                continue
            self._running[attempt.trial] += 1
            return task
        return None

    def _point(self, attempt: Attempt) -> Point:
        return self._space.point(self._draw(attempt.trial)) | ({"seed": attempt.seed} if attempt.seed else {})

    def _task(self, attempt: Attempt) -> Task:
        planned = self._planned(self._point(attempt))
        if attempt not in self._jobs:
            draw = self._draw(attempt.trial)
            seed = {"seed": attempt.seed} if attempt.seed else {}
            name = describe(seed | draw | seed)  # The seed comes first, since a folder's name is cut short.
            composed = self._space.plan.composed(self._point(attempt))
            own = {"seed": attempt.seed, "finalist": attempt.finalist, "composed": composed}
            self._jobs[attempt] = add_job(self._folder, attempt.trial, name, seed | draw | seed, planned, **own)
        config = reopen(self._jobs[attempt].read_config(), self._overrides, secrets_of(planned))
        pruner = Pruner(self._folder, self._measure, attempt.trial, config, self._settings.prune_after)
        return Task(
            self._jobs[attempt],
            config,
            self._overrides,
            pruner if attempt == self._attempts(attempt.trial)[0] else None,
        )

    def _planned(self, point: Point) -> Config:
        """Return a config like the first job's but for its point, whatever the defaults have since become."""
        if not self._jobs:
            return self._space.plan.config(point)
        attempt, first = next(iter(self._jobs.items()))
        start = self._point(attempt)
        config = reopen(first.read_config(), [], secrets_of(self._space.plan.config(start)))
        return growth.moved(self._space.plan, config, start, point)

    def _drop(self, trial: int) -> None:
        self._waiting = deque(attempt for attempt in self._waiting if attempt.trial != trial)

    def done(self, task: Task, result: Result) -> None:
        attempt = _attempt(task.folder)
        run = Record.read(task.folder)
        self._running[attempt.trial] -= 1
        unplayed = result.return_mean is None and run.params["collection.name"] != "dataset"
        if run.outcome == "finished" and (unplayed or self._measure.score(run) is None):
            why = "finished no episode" if unplayed else f"logged no {self._measure.name}"
            result.status = "failed"
            result.error = f"The trial {why}, so it has no score."
            task.fail(result.error, "unscored")
        if not attempt.finalist:
            if result.status == "failed":
                self._drop(attempt.trial)
            self._settle(attempt.trial)

    def again(self, task: Task) -> None:
        attempt = _attempt(task.folder)
        self._running[attempt.trial] -= 1
        self._waiting.append(attempt)

    def _settle(self, trial: int) -> None:
        """Tell the study of a trial that is over. One that was cut short stays running, for a resume to carry on."""
        runs = [Record.read(self._jobs[attempt]) for attempt in self._attempts(trial) if attempt in self._jobs]
        outcomes = {run.outcome for run in runs}
        scores = [self._measure.score(run) for run in runs]
        if "pruned" in outcomes:
            self._drop(trial)
        if self._running[trial] or any(attempt.trial == trial for attempt in self._waiting):
            return
        is_decided = "pruned" in outcomes or any(run.own_fault for run in runs)
        if not is_decided and any(run.folder.was_cut_short for run in runs):
            return
        if "pruned" in outcomes or None in scores:
            state = TrialState.PRUNED if "pruned" in outcomes else TrialState.FAIL
            self._study.tell(trial, state=state, skip_if_finished=True)
        else:
            standings = self._measure.sign * np.array(scores)
            standings[[run.is_over_budget for run in runs]] = statistics.OVER_BUDGET
            self._study.tell(trial, float(statistics.iqm(standings)), skip_if_finished=True)

    def _best_trials(self) -> list[int]:
        """Rank the complete trials, best first. A tie goes to the faster learner, and a repeated point counts once."""
        complete = self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        ranked = sorted(complete, key=lambda trial: (trial.value, sum(trial.intermediate_values.values())))
        best = {repr(self._draw(trial.number)): trial.number for trial in ranked}.values()
        return [trial.number for trial in reversed(ranked) if trial.number in best]

    def plan_more(self) -> str | None:
        if self._checked or not self._settings.finalists:
            return None
        self._checked = True
        finalists = self._best_trials()[: self._settings.finalists]
        first = (
            max(stored_config(job).seed for attempt, job in self._jobs.items() if not attempt.finalist) + 1
            if finalists
            else 0
        )
        seeds = range(first, first + (self._settings.fresh_seeds or FRESH_SEEDS))
        attempts = [Attempt(trial, str(seed), finalist=True) for trial in finalists for seed in seeds]
        self._waiting.extend(attempt for attempt in attempts if not self._has_ended(attempt))
        return f"the best {len(finalists)} on {len(seeds)} fresh seeds" if self._waiting else None

    def conclude(self, comparison: Comparison | None) -> bool:
        """Write `best.yaml`. Return whether any trial has succeeded, and the machine has cut no job short."""
        if not (comparison and (trials := self._best_trials())):
            return False
        leaders = [run.folder for group in comparison.analysis.scored[:1] for run in group.runs]
        checked = [job for job in leaders if _attempt(job).finalist]
        job = checked[0] if checked else self._jobs[self._attempts(trials[0])[0]]
        draw = self._draw(job.index)
        path = self._folder.path / "best.yaml"
        how = self._measure.words + ", on fresh seeds" * bool(checked)
        about = f"The best of {len(self._study.trials)} trials by {how}."
        point = self._space.point(draw)
        write_text(path, preset_text(self._space.plan, point, stored_config(job).total_steps, about))
        say(
            f"Best trial: {describe(draw)}",
            f"To run it again, copy {short(path)} to experiments/ and use +experiment=best",
        )
        undecided = {trial.number for trial in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING])}
        return not (undecided or any(job.was_cut_short for one, job in self._jobs.items() if one.finalist))


def _attempt(job: Folder) -> Attempt:
    manifest = job.manifest
    return Attempt(job.index, manifest.get("seed"), manifest.get("finalist", False))
