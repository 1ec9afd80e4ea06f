"""One job of a sweep: its folder, how it is run, and the cores that it needs."""

import dataclasses
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from hydra.core.override_parser.types import Override

from pronk.config.schema import Config
from pronk.config.secrets import secrets_of
from pronk.config.values import flatten
from pronk.engines import session
from pronk.errors import NotWritten, Refused
from pronk.runs.callback import Callback
from pronk.runs.signals import Signals
from pronk.store.files import write_text
from pronk.store.folder import Folder
from pronk.store.result import MACHINE_FAULTS, OWN_FAULTS, Result, kind_of_failure
from pronk.text.redaction import redact
from pronk.tracking.mlflow import tracker
from pronk.tracking.mlflow.upload import upload


@dataclass
class Task:
    """A job that is ready to run. It can be pickled and sent to another process."""

    folder: Folder
    config: Config  # with its secrets, which the folder lacks
    overrides: list[Override]
    callback: Callback | None = None
    pause_at: int | None = None  # env steps

    def run(self, signals: Signals, shown: bool) -> Result:
        """Run the job and return its result. A failure is a result too, and raises no error in the sweep."""
        before = self.folder.read_result()
        secrets = secrets_of(self.config)
        try:
            overrides = still_to_apply(self.overrides, self.folder)
            return session.resume(self.folder, overrides, signals, self.callback, shown, True, secrets, self.pause_at)
        except Exception as error:
            if (result := self.folder.read_result()) and result != before:
                return result
            if before and before.status == "finished":  # The job was never reopened, so what it had reached stands.
                failure = "refused" if kind_of_failure(error) in OWN_FAULTS else kind_of_failure(error)
                return dataclasses.replace(before, status="failed", error=redact(str(error)), failure=failure)
            if self.folder.is_in_use:  # Another process is writing the folder.
                return Result(self.folder.path, error=redact(str(error)), failure="refused")
            with suppress(NotWritten):
                write_text(self.folder.path / "error.txt", redact(traceback.format_exc()))
            return self.fail(str(error), kind_of_failure(error))

    def fail(self, reason: str, failure: str) -> Result:
        """Record the failure of a job that could not do so itself, in its folder and in MLflow."""
        before = self.folder.read_result() or Result(self.folder.path)
        result = dataclasses.replace(before, status="failed", error=redact(reason), failure=failure)
        # A fault of the machine takes nothing from what the job had reached.
        if before.status == "finished" and failure in MACHINE_FAULTS:
            return result
        with suppress(NotWritten):  # The job then counts as unfinished.
            self.folder.write_result(result)
        if self.config.tracking.enabled:
            with suppress(Refused, NotWritten):  # The store may be what the job failed on.
                tracker.call(upload, self.folder, self.config.tracking.uri)
        return result


def still_to_apply(overrides: Sequence[Override], job: Folder) -> list[Override]:
    """Drop the overrides that delete a key which the job no longer has. It may have had them once already."""

    def has(name: str) -> bool:
        return any(f"{key}.".startswith(f"{name}.") for key in flatten(job.read_config()))

    return [one for one in overrides if not one.is_delete() or has(one.key_or_group)]


def learner_cores(config: Config) -> int:
    """Return the number of cores that a job's own process keeps busy."""
    threads = config.collection.workers if config.collection.name == "local_async" else 0
    return (config.engine.threads or 1) + threads


def job_cores(config: Config) -> int:
    return config.learners.count * (learner_cores(config) + config.collection.workers * config.collection.on_ray)
