"""Optuna's TPE and median pruning, in a journal beside a search's jobs. It always maximises."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial

from pronk.analysis.measure import Measure
from pronk.config.schema import Config
from pronk.errors import Refused
from pronk.runs.callback import Callback, Control
from pronk.store.files import append_json, replacing, writing
from pronk.store.folder import Folder
from pronk.store.metrics import RETURN, last_100_name

STUDY = "search"
LOG = "search.log"
RUNGS = 10  # points in a run at which trials are compared
STARTUP_TRIALS = 4  # drawn at random, and never pruned


class DamagedJournal(Refused):
    """The journal cannot be read."""


class _Journal(JournalFileBackend):
    """A journal file. Optuna's own leaves half a line on a full disk, and its lock outlives a killed process."""

    def __init__(self, path: Path) -> None:
        with writing(path):
            super().__init__(str(path))
        self._path = path

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        with writing(self._path), filelock.FileLock(self._path.with_name(f"{LOG}.flock")):
            append_json(self._path, logs)


def _open(path: Path, seed: int | None = None) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        storage = JournalStorage(_Journal(path))
        sampler = optuna.samplers.TPESampler(n_startup_trials=STARTUP_TRIALS, seed=seed)
        if not storage.get_all_studies():
            optuna.create_study(storage=storage, study_name=STUDY, direction="maximize")
        pruner = optuna.pruners.MedianPruner(STARTUP_TRIALS)
        return optuna.load_study(study_name=STUDY, storage=storage, sampler=sampler, pruner=pruner)
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedJournal(f"{path} is damaged ({error}). Resuming the search writes it again.") from error


def open_study(folder: Folder, seed: int | None = None) -> optuna.Study:
    return _open(folder.path / LOG, seed)


def rewrite_study(folder: Folder, trials: Sequence[FrozenTrial]) -> None:
    """Replace the journal with one that has these trials."""
    with replacing(folder.path / LOG) as partial:
        _open(partial).add_trials(trials)


def pruning_metric(measure: Measure, offline: bool) -> tuple[str, int]:
    """Return the metric by which trials are pruned, and its sign: a logged measure, or else the return."""
    returns = "eval/return_mean" if offline else RETURN
    return measure.name if measure.is_logged else returns, 1 if measure.name.endswith("_to_target") else measure.sign


class Pruner(Callback):
    """Reports a trial's progress to the study, and stops it if it lags. It runs in the job's own process."""

    def __init__(self, sweep: Folder, measure: Measure, trial: int, config: Config, after: float | None) -> None:
        self._sweep = sweep
        self._number = trial
        self._total_steps = config.total_steps
        self._after = after
        self._metric, self._sign = pruning_metric(measure, config.collection.offline)
        self._rung = 0
        self._trial: optuna.Trial | None = None

    def on_report(self, metrics: Mapping[str, float], run: Control) -> None:
        share = metrics["env_steps"] / self._total_steps
        if not self._rung < (rung := int(RUNGS * share)) < RUNGS or self._metric not in metrics:
            return
        if self._trial is None:
            study = open_study(self._sweep)
            storage = JournalStorage(_Journal(self._sweep.path / LOG))
            trial_id = storage.get_trial_id_from_study_id_trial_number(
                storage.get_study_id_from_name(STUDY), self._number
            )
            self._rung = study.trials[self._number].last_step or 0
            self._trial = optuna.Trial(study, trial_id)
        if rung > self._rung:
            self._rung = rung
            steady = metrics.get(last_100_name(self._metric), metrics[self._metric])
            self._trial.report(self._sign * steady, rung)
            if self._after is not None and share >= self._after and self._trial.should_prune():
                run.stop("pruned")
