"""Slurm, or submitit's stand-in for it on this machine: jobs are handed over, followed and cancelled."""

import os
import signal
import subprocess
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import submitit
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

from pronk.errors import Refused
from pronk.sweeps.executors.launcher import KEY, Launcher
from pronk.system import platforms

CANCELLED = "CANCELLED"
TAKEN_AWAY = ("PREEMPTED", "TIMEOUT", "NODE_FAIL", "BOOT_FAIL")
ENDED = ("COMPLETED", "FAILED", "OUT_OF_MEMORY", "DEADLINE", CANCELLED, *TAKEN_AWAY)
SQUEUE_SECONDS = 60
GONE = "COMPLETED"  # the state of a job of which no more is known

Job = submitit.Job[Any]


class Local:
    """submitit's stand-in for Slurm, which runs each job as a process on this machine."""

    poll_seconds = 0.1

    def __init__(self, launcher: Launcher, sweep: Path, cores: int) -> None:
        """Set submitit up for jobs that each keep `cores` cores busy."""
        settings = launcher.resolved(sweep)
        self.most: int | None = settings.get("array_parallelism")
        self._executor = submitit.AutoExecutor(settings.pop("submitit_folder"), launcher.cluster)
        settings.pop("max_num_timeout", None)  # A job is resumed for as long as it gets further.
        if not (settings["cpus_per_task"] or settings.get("cpus_per_gpu")):
            settings["cpus_per_task"] = cores
        if launcher.is_slurm:
            # The key that decrypts the job is in the environment.
            settings["additional_parameters"].setdefault("export", "ALL")
        given = {key: value for key, value in settings.items() if value is not None}
        self._executor.update_parameters(
            **{key if hasattr(BaseQueueConf, key) else f"slurm_{key}": value for key, value in given.items()}
        )

    def submit(self, function: Callable[[bytes], Any], arguments: Sequence[bytes]) -> list[Job]:
        """Submit a job for each argument, as one array."""
        try:
            with (
                platforms.terminal_signals_blocked()
            ):  # Ctrl-C would otherwise make a local job's controller kill it unsaved.
                return self._executor.map_array(function, arguments)
        except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError, OSError) as error:
            raise Refused(f"Slurm has refused the jobs: {' '.join(str(error).split())}. Check {KEY}.") from error

    def ended(self, jobs: Collection[Job]) -> dict[Job, str]:
        """Return the jobs that have ended, each with Slurm's state. Raise `Refused` if that cannot be found out."""
        return {job: GONE for job in jobs if job.done()}

    def cancel(self, jobs: Collection[Job]) -> None:
        """Cancel the jobs, and leave each time to save."""
        for job in jobs:
            with suppress(ProcessLookupError):
                os.kill(int(job.job_id), signal.SIGTERM)


class Slurm(Local):
    """Slurm, followed through its queue. submitit asks the accounting database, which lags and may not exist."""

    poll_seconds = 5.0

    def __init__(self, launcher: Launcher, sweep: Path, cores: int) -> None:
        super().__init__(launcher, sweep, cores)
        self._clusters = launcher.slurm_clusters

    def ended(self, jobs: Collection[Job]) -> dict[Job, str]:
        """Return the jobs that have ended. One that Slurm has itself put back in the queue is not among them."""
        queue = slurm_queue(self._clusters)
        return {job: state for job in jobs if (state := queue.get(job.job_id, (GONE, None))[0]) in ENDED}

    def cancel(self, jobs: Collection[Job]) -> None:
        places = {job.job_id: self._clusters for job in jobs}
        if jobs and self._clusters and ("," in self._clusters or self._clusters == "all"):
            with suppress(Refused):  # scancel takes one cluster, and only the queue knows which has each job.
                places = {one: place for one, (_, place) in slurm_queue(self._clusters).items() if one in places}
        for command in cancel_commands(places):
            subprocess.run(command, capture_output=True, start_new_session=True)


def cancel_commands(places: Mapping[str, str | None]) -> list[list[str]]:
    """Return the commands that cancel these jobs, given each one's cluster by its id."""
    return [
        ["scancel", *_cluster_option(cluster), *(one for one, place in places.items() if place == cluster)]
        for cluster in dict.fromkeys(places.values())
    ]


def _cluster_option(clusters: str | None) -> list[str]:
    return ["-M", clusters] if clusters else []


def slurm_queue(clusters: str | None) -> dict[str, tuple[str, str | None]]:
    """Return the state and the cluster of each of the user's jobs, by id."""
    command = ["squeue", "--me", "--all", "--noheader", "--array", "--states=all", "--format=%i %T"]
    command += _cluster_option(clusters)
    # The SQUEUE_ variables could hide jobs.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, env=variables, start_new_session=True, timeout=SQUEUE_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise Refused(f"squeue has not answered in {SQUEUE_SECONDS} s.") from error
    if done.returncode:
        raise Refused(f"squeue has failed: {' '.join(done.stderr.split())}")
    queue: dict[str, tuple[str, str | None]] = {}
    cluster = clusters
    for first, second in (words for line in done.stdout.splitlines() if len(words := line.split()) == 2):
        if first == "CLUSTER:":  # This line heads each cluster's jobs, even with --noheader.
            cluster = second
        elif first not in queue or second not in ENDED:  # Two clusters may use one id.
            queue[first] = second, cluster
    return queue
