"""Optuna's TPE and median pruning, in a journal beside a search's jobs. It always maximises."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

from pronk.analysis.measure import Measure
from pronk.analysis.records import RETURN
from pronk.config.schema import Config
from pronk.errors import Refused
from pronk.runs.callback import Callback, Control
from pronk.store.folder import Folder

STUDY = "search"
LOG = "search.log"
RUNGS = 10  # points in a run at which trials are compared
STARTUP_TRIALS = 4  # drawn at random, and never pruned


class _Lock:
    """Optuna's own lock outlives a process that is killed, and then holds the next one up."""

    def __init__(self, log: Path) -> None:
        self._lock = filelock.FileLock(f"{log}.flock")

    def acquire(self) -> bool:
        return bool(self._lock.acquire())

    def release(self) -> None:
        self._lock.release()


def _storage(folder: Folder) -> JournalStorage:
    lock: Any = _Lock(folder.path / LOG)
    return JournalStorage(JournalFileBackend(str(folder.path / LOG), lock))


def open_study(folder: Folder, seed: int | None = None) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        return optuna.create_study(
            storage=_storage(folder),
            sampler=optuna.samplers.TPESampler(n_startup_trials=STARTUP_TRIALS, seed=seed),
            pruner=optuna.pruners.MedianPruner(STARTUP_TRIALS),
            study_name=STUDY,
            direction="maximize",
            load_if_exists=True,
        )
    except (ValueError, KeyError) as error:
        raise Refused(f"{folder.path / LOG} is damaged ({error}). Restore it, or start a new search.") from error


class Pruner(Callback):
    """Runs inside the job, which may be another process. It follows a logged measure, or else the return."""

    def __init__(self, sweep: Folder, measure: Measure, trial: int, config: Config, after: float | None) -> None:
        self._sweep = sweep
        self._number = trial
        self._total_steps = config.total_steps
        self._after = after
        returns = "eval/return_mean" if config.collection.offline else RETURN
        self._metric = measure.name if measure.is_logged else returns
        self._sign = 1 if measure.name.endswith("_to_target") else measure.sign
        self._rung = 0
        self._trial: optuna.Trial | None = None

    def on_report(self, metrics: Mapping[str, float], run: Control) -> None:
        share = metrics["env_steps"] / self._total_steps
        if not self._rung < (rung := int(RUNGS * share)) < RUNGS or self._metric not in metrics:
            return
        if self._trial is None:
            study = open_study(self._sweep)
            storage = _storage(self._sweep)
            trial_id = storage.get_trial_id_from_study_id_trial_number(
                storage.get_study_id_from_name(STUDY), self._number
            )
            self._rung = study.trials[self._number].last_step or 0
            self._trial = optuna.Trial(study, trial_id)
        if rung > self._rung:
            self._rung = rung
            self._trial.report(self._sign * metrics[self._metric], rung)
            if self._after is not None and share >= self._after and self._trial.should_prune():
                run.stop("pruned")
