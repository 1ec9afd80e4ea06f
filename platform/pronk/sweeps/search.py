"""A search over a sweep's axes: Optuna's TPE, with median pruning, in a journal beside the jobs."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import optuna
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from pronk.config.overrides import parse_override
from pronk.config.schema import Config
from pronk.config.secrets import has_secret, refuse_stand_ins, secrets_of
from pronk.config.sections import SweepSettings
from pronk.errors import Refused
from pronk.runs.callback import Callback, Control
from pronk.seeds import derive
from pronk.store.files import write_text
from pronk.store.folder import Folder, yaml_text
from pronk.store.reopen import reopen
from pronk.store.result import Result
from pronk.sweeps.plan import Plan, describe
from pronk.sweeps.task import Task, add_job
from pronk.tracking.display import number, short
from pronk.tracking.upload import upload

RUNGS = 10  # points in a run at which trials are compared
STARTUP_TRIALS = 4  # drawn at random, and never pruned
NOT_IN_A_PRESET = ("run_dir", "seed", "sweep", "hydra", "tracking", "ray", "report")


def distributions(plan: Plan) -> dict[str, Any]:
    """`interval(a, b)`, `int(interval(a, b))`, `tag(log, interval(a, b))`, `range(a, b)` or choices."""
    space: dict[str, BaseDistribution] = {}
    for key, axis in plan.axes.items():
        sweep: Any = axis.value()
        if has_secret(axis):
            raise Refused(f"{key} has a secret, which a search would have to store. Give it one value.")
        try:
            if isinstance(sweep, IntervalSweep):
                kind: Any = IntDistribution if isinstance(sweep.start, int) else FloatDistribution
                space[key] = kind(sweep.start, sweep.end, log="log" in sweep.tags)
            elif isinstance(sweep, RangeSweep) and all(
                isinstance(n, int) for n in (sweep.start, sweep.stop, sweep.step)
            ):
                values = range(*map(int, (sweep.start or 0, sweep.stop or 0, sweep.step)))
                space[key] = IntDistribution(values[0], values[-1], step=values.step)
            else:
                space[key] = CategoricalDistribution(plan.values(key))
        except (ValueError, IndexError) as error:
            raise Refused(f"{key} cannot be searched: {error}") from error
    if not space:
        raise Refused("A search needs an axis, such as 'algo.lr=tag(log,interval(1e-4,1e-2))'.")
    return space


def corners(plan: Plan) -> list[Config]:
    """Jobs that between them take every choice and both ends of every interval, to be checked up front."""
    ends: dict[str, Sequence[Any]] = {}
    for key, one in distributions(plan).items():
        ends[key] = one.choices if isinstance(one, CategoricalDistribution) else (one.low, one.high)
    count = max(map(len, ends.values()))
    return [plan.config({key: str(each[min(i, len(each) - 1)]) for key, each in ends.items()}) for i in range(count)]


class _Lock:
    """Optuna's own lock outlives a process that is killed, and then holds the next one up."""

    def __init__(self, log: Path) -> None:
        self._lock = filelock.FileLock(f"{log}.flock")

    def acquire(self) -> bool:
        return bool(self._lock.acquire())

    def release(self) -> None:
        self._lock.release()


def _open_study(folder: Folder, settings: SweepSettings, seed: int | None = None) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner: Any = optuna.pruners.NopPruner()
    if settings.prune_after is not None:
        pruner = optuna.pruners.MedianPruner(STARTUP_TRIALS, n_warmup_steps=round(settings.prune_after * RUNGS))
    log = folder.path / "search.log"
    return optuna.create_study(
        storage=JournalStorage(JournalFileBackend(str(log), _Lock(log))),
        sampler=optuna.samplers.TPESampler(n_startup_trials=STARTUP_TRIALS, seed=seed),
        pruner=pruner,
        study_name="search",
        direction="maximize",
        load_if_exists=True,
    )


class Pruner(Callback):
    """Runs inside the job, which may be another process."""

    def __init__(self, sweep: Folder, settings: SweepSettings, trial: int, total_steps: int) -> None:
        self._sweep, self._settings, self._number, self._total_steps = sweep, settings, trial, total_steps
        self._rung = 0
        self._trial: optuna.Trial | None = None

    def on_report(self, metrics: Mapping[str, float], run: Control) -> None:
        rung = int(RUNGS * metrics["env_steps"] / self._total_steps)
        if not self._rung < rung < RUNGS or "episode/return_mean" not in metrics:
            return
        if self._trial is None:
            study = _open_study(self._sweep, self._settings)
            frozen = study.trials[self._number]
            self._trial, self._rung = optuna.Trial(study, frozen._trial_id), frozen.last_step or 0
        if rung > self._rung:
            self._rung = rung
            self._trial.report(metrics["episode/return_mean"], rung)
            if self._trial.should_prune():
                run.stop("pruned")


class Search:
    def __init__(self, folder: Folder, plan: Plan, settings: SweepSettings, overrides: Sequence[Override]) -> None:
        self._folder, self._plan, self._settings, self._overrides = folder, plan, settings, list(overrides)
        self._space = distributions(plan)
        self.configs = corners(plan)
        refuse_stand_ins(self.configs[0])
        # Seeded by how far the search has come, or a resumed one would draw its first trials again.
        try:
            self._study = _open_study(folder, settings, derive(self.configs[0].seed, "search", len(folder.jobs)) >> 32)
        except (ValueError, KeyError) as error:
            raise Refused(
                f"{folder.path / 'search.log'} is damaged ({error}). Restore it, or start a new search."
            ) from error
        self._unfinished = []
        for trial in self._study.get_trials(states=[TrialState.RUNNING]):
            if trial.params.keys() == self._space.keys():
                self._unfinished.append(trial.number)
            else:  # a kill came while its settings were drawn
                self._study.tell(trial.number, state=TrialState.FAIL)
        self.skipped = [job for job in folder.jobs if _trial_of(job) not in self._unfinished]
        self.count = len(self._unfinished) + max(0, (settings.trials or 0) - len(self._study.trials))

    def _point(self, trial: int) -> dict[str, str]:
        params = self._study.trials[trial].params
        return {key: f"{value:.4g}" if isinstance(value, float) else str(value) for key, value in params.items()}

    def next(self) -> Task | None:
        while self._unfinished or len(self._study.trials) < (self._settings.trials or 0):
            trial = self._unfinished.pop(0) if self._unfinished else self._study.ask(self._space).number
            folder = next((job for job in self._folder.jobs if _trial_of(job) == trial), None)
            try:
                planned = self._plan.config(self._point(trial))
                folder = folder or add_job(self._folder, trial, describe(self._point(trial)), planned)
            except Refused as refusal:  # a combination that the corners did not cover
                print(f"Trial {trial} is refused: {refusal}", flush=True)
                self._study.tell(trial, state=TrialState.FAIL)
                continue
            config = reopen(folder.read_config(), self._overrides, secrets_of(planned))
            return Task(
                folder,
                config,
                self._overrides,
                Pruner(self._folder, self._settings, trial, config.total_steps),
            )
        return None

    def done(self, task: Task, result: Result) -> None:
        trial = _trial_of(task.folder)
        if result.status == "killed":
            return  # it stays RUNNING, and a resume carries it on
        if result.status == "finished" and result.return_mean is None:
            result.status, result.error = "failed", "The trial finished no episode, so it has no score."
            task.fail(result.error)
            if task.config.tracking.enabled:
                upload(task.folder, task.config.tracking.uri)
        if result.status == "failed":
            self._study.tell(trial, state=TrialState.FAIL)
        elif result.stopped_by == "pruned":
            self._study.tell(trial, state=TrialState.PRUNED)
        else:
            self._study.tell(trial, result.return_mean if result.eval_return_mean is None else result.eval_return_mean)

    def conclude(self) -> bool:
        """A search succeeds if any trial does. Among equal scores, the one that learned sooner is best."""
        complete = self._study.get_trials(states=[TrialState.COMPLETE])
        if not complete:
            return False
        best = max(complete, key=lambda trial: (trial.value, sum(trial.intermediate_values.values())))
        path, point = self._folder.path / "best.yaml", self._point(best.number)
        about = f"The best of {len(self._study.trials)} trials, with a return of {number(best.value)}."
        write_text(path, f"# @package _global_\n# {about}\n{self._preset(point)}")
        print(f"Best trial: {describe(point)}")
        print(f"To run it again, copy {short(path)} to experiments/ and use +experiment=best")
        return True

    def _preset(self, point: dict[str, str]) -> str:
        """The job's groups and all its keys, with `${...}` references kept so that it can be overridden."""
        overrides = [*self._plan.fixed, *(parse_override(f"{key}={value}") for key, value in point.items())]
        groups, tree = self._plan.composer.defaults(overrides), self._plan.composer.unresolved(overrides)
        defaults = "".join(f"  - {group}: {json.dumps(name)}\n" for group, name in groups.items())
        preset = {key: value for key, value in tree.items() if key not in NOT_IN_A_PRESET}
        return f"defaults:\n{defaults}  - _self_\n\n{yaml_text(preset)}"


def _trial_of(job: Folder) -> int:
    return int(job.path.name.partition("_")[0])
