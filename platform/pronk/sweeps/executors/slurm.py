"""A sweep's jobs under a scheduler. One that is pre-empted or runs out of time saves, and is sent again."""

import logging
import os
import pickle
import shutil
import signal
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cryptography.fernet import Fernet

from pronk.config.schema import Config
from pronk.errors import NotWritten, Refused
from pronk.processes.shipping import CodeArchive
from pronk.runs.signals import Signals
from pronk.store.folder import Folder
from pronk.store.result import Result
from pronk.sweeps.executors import schedulers
from pronk.sweeps.executors.base import Ended, Executor
from pronk.sweeps.executors.launcher import KEY, Launcher
from pronk.sweeps.executors.schedulers import CANCELLED, ENDED, GONE, TAKEN_AWAY, Job
from pronk.sweeps.executors.task import Task, job_cores
from pronk.system import heap, platforms
from pronk.system.process import CORES_VARIABLE, own_python_path, variables
from pronk.system.streams import ForgivingStream
from pronk.text.redaction import redact, remember_all, remembered
from pronk.tracking.display import short
from pronk.tracking.mlflow import tracker

log = logging.getLogger("pronk")

# This variable has the key that encrypts each job, since submitit leaves it in a file and its config may have secrets.
JOB_KEY = "PRONK_JOB_KEY"
FRUITLESS_TRIES = 3  # A job fails once it has been stopped this many times in a row with no new checkpoint.
POLL_SECONDS = 0.1
# A sweep that has begun stops after this many refusals of sbatch in a row, with no job left to wait for.
MOST_REFUSALS = 3
RETRY_SECONDS = 60.0  # the wait after a refusal of sbatch, unless a job ends sooner

Returned = tuple[Result | None, list[str]]  # a job's result and its warnings


class _WarningCollector(logging.Handler):
    """Prints a job's warnings, and keeps them for the sweep to show too, since nobody watches a job's log."""

    def __init__(self) -> None:
        super().__init__()
        self.warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.warnings.append(redact(record.getMessage()))
        print(f"warning: {self.warnings[-1]}", file=ForgivingStream(sys.stderr), flush=True)


def run_job(sealed: bytes) -> Returned:
    """Decrypt a job and run it. This is the function that the scheduler calls."""
    heap.begin_start_up()
    log.handlers = [collector := _WarningCollector()]
    log.propagate = False
    with Signals() as signals:
        assert platforms.PREEMPTING
        signal.signal(platforms.PREEMPTING, signals.receive)
        archive, secrets = pickle.loads(Fernet(os.environ.pop(JOB_KEY)).decrypt(sealed))
        remember_all(secrets)
        task: Task = archive.open()
        with tracker.server(task.config.tracking.enabled):
            return task.run(signals, shown=True), collector.warnings


def refuse_while_jobs_run(sweep: Folder, launcher: Launcher) -> None:
    """Refuse to resume a sweep while any of its jobs is still queued or running. They outlive a killed launch."""
    if launcher.is_slurm and shutil.which("squeue"):
        ids = sweep.manifest.get("submitted", ())
        queue = schedulers.slurm_queue(launcher.slurm_clusters)
        if out := {one: place for one, (state, place) in queue.items() if one in ids and state not in ENDED}:
            commands = "; ".join(map(" ".join, schedulers.cancel_commands(out)))
            raise Refused(f"Slurm still has jobs of this sweep. Wait for them, or run: {commands}")
    if busy := next((job for job in sweep.jobs if job.is_in_use), None):
        raise Refused(f"{short(busy.path)} is still running. Wait for it, or stop it first.")


class SlurmExecutor(Executor):
    """Runs jobs through submitit: under Slurm, or under submitit's stand-in for it on this machine."""

    def __init__(
        self, launcher: Launcher, sweep: Folder, configs: Sequence[Config], most: int, signals: Signals
    ) -> None:
        cores = max(map(job_cores, configs))
        self._scheduler = (schedulers.Slurm if launcher.is_slurm else schedulers.Local)(launcher, sweep.path, cores)
        super().__init__(min(most, self._scheduler.most or most), signals)
        self._through = "Slurm" if launcher.is_slurm else "submitit"
        self._sweep = sweep
        self._key = Fernet.generate_key()
        self._variables = {JOB_KEY: self._key.decode(), "PYTHONPATH": own_python_path()}
        if self.most > 1 and not launcher.is_slurm:
            self._variables[CORES_VARIABLE] = str(cores)
        self._out: dict[Job, tuple[Task, Path | None]] = {}  # with the checkpoint that each began from
        self._unsent: list[Task] = []
        self._fruitless: Counter[Folder] = Counter()
        self._cancelled = False
        self._is_unanswered = False
        self._has_sent = bool(sweep.manifest.get("submitted"))
        self._refusals = 0
        self._retry_at = 0.0
        self._scheduler.ended([])  # If the scheduler cannot be asked, this refuses the sweep before any job is sent.

    def describe(self) -> str:
        return f"up to {self.most} at a time, through {self._through}"

    @property
    def unfinished(self) -> int:
        return len(self._out) + len(self._unsent)

    def start(self, tasks: Sequence[Task]) -> None:
        self._unsent += tasks
        is_due = not self._out or time.monotonic() >= self._retry_at
        if self._unsent and is_due and not self.signals.received and self._try_to_submit(self._unsent):
            self._unsent = []

    def collect(self) -> Ended:
        self._wait()
        for job, state in self._ended().items():
            self._retry_at = 0.0
            task, began_from = self._out.pop(job)
            if result := self._outcome(job, state, task, began_from):
                yield task, result
            else:
                self._unsent.append(task)

    def stop(self, number: int) -> None:
        self._unsent = []
        self.close()

    def _try_to_submit(self, tasks: Sequence[Task]) -> bool:
        """Submit the tasks, and return whether that worked.

        A refusal in mid-sweep, as at a limit of the queue, is tried again later, so that the jobs that are out go on.
        """
        try:
            self._submit(tasks)
        except Refused as refusal:
            self._refusals += not self._out
            if not self._has_sent or self._refusals >= MOST_REFUSALS:
                raise
            log.warning("%s They will be sent again.", refusal)
            self._retry_at = time.monotonic() + RETRY_SECONDS
            return False
        self._has_sent = True
        self._refusals = 0
        return True

    def _submit(self, tasks: Sequence[Task]) -> None:
        saved = [_newest_checkpoint(task) for task in tasks]
        sealed = [Fernet(self._key).encrypt(pickle.dumps((CodeArchive.pack(task), remembered()))) for task in tasks]
        with variables(**self._variables):
            jobs = self._scheduler.submit(run_job, sealed)
        self._out.update(zip(jobs, zip(tasks, saved, strict=True), strict=True))
        with suppress(NotWritten):  # To stop here would cancel the jobs, and their folders' locks guard them too.
            self._sweep.update_manifest(submitted=[job.job_id for job in self._out])

    def _wait(self) -> None:
        until = time.monotonic() + self._scheduler.poll_seconds
        while time.monotonic() < until and (self._cancelled or not self.signals.received):
            time.sleep(POLL_SECONDS)

    def _ended(self) -> dict[Job, str]:
        try:
            ended = self._scheduler.ended(self._out)
        except Refused as refusal:
            if not self._is_unanswered:
                log.warning("%s Until it answers, only the jobs that finish are seen.", refusal)
            self._is_unanswered = True
            results = {job: _returned(job)[0] for job in self._out}
            return {job: GONE for job, one in results.items() if self._cancelled or (one and one.status != "killed")}
        self._is_unanswered = False
        return ended

    def _outcome(self, job: Job, state: str, task: Task, began_from: Path | None) -> Result | None:
        """Return the result of a job that has ended, or None if it has none yet and is to be sent again."""
        result, warnings = _returned(job)
        for warning in warnings:
            log.warning("%s", warning)
        if result and result.status != "killed":
            return result
        if self.signals.received:
            return result
        if state == CANCELLED:
            return result or Result(task.folder.path, status="killed", stopped_by="SIGTERM")
        if not (result or state in TAKEN_AWAY):
            cause = f"The job needs more than {KEY}.mem_gb." if state == "OUT_OF_MEMORY" else "The job's process died."
            return task.fail(f"{cause} Its log is {short(job.paths.stderr)}", "lost")
        self._fruitless[task.folder] = (self._fruitless[task.folder] + 1) * (_newest_checkpoint(task) == began_from)
        if self._fruitless[task.folder] >= FRUITLESS_TRIES:
            reason = f"It was stopped {FRUITLESS_TRIES} times in a row before it got further. Raise {KEY}.timeout_min."
            return task.fail(reason, "preempted")
        log.warning("%s was pre-empted or ran out of time, and will be resumed.", task.folder.manifest["name"])
        return None

    def close(self) -> None:
        if not self._cancelled:
            self._cancelled = True
            self._scheduler.cancel(self._out)


def _returned(job: Job) -> Returned:
    """Read what a job has returned, if anything. submitit's reader would wait for it, and ask Slurm's database."""
    path = job.paths.result_pickle
    # Listing the folder makes a shared file system show what another node has just written.
    list(path.parent.iterdir())
    if not path.exists():
        return None, []
    outcome, returned = pickle.loads(path.read_bytes())
    return returned if outcome == "success" else (None, [])


def _newest_checkpoint(task: Task) -> Path | None:
    return max(task.folder.path.glob("checkpoints/step-*.pt"), default=None)
