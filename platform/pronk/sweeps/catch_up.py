"""Send MLflow those of a sweep's ended jobs that it lacks. A kill may come between a job's end and its upload."""

from collections.abc import Sequence
from contextlib import suppress

from pronk.errors import Refused
from pronk.runs.signals import Signals
from pronk.store.folder import Folder
from pronk.tracking.mlflow import mlflow_store, tracker
from pronk.tracking.mlflow.upload import upload

PAGE = 1000  # runs. Every MLflow store returns this many at once.


def catch_up(sweep: Folder, jobs: Sequence[Folder], given_uri: str | None, signals: Signals) -> None:
    uri = mlflow_store.locate(given_uri, sweep)
    known = tracker.call(_children, str(sweep.mlflow_run_id), uri) if jobs else {}
    for job in jobs:
        status = "FAILED" if job.outcome() == "failed" else "FINISHED"
        was_sent = job.manifest.get("mlflow", {}).get("complete")
        if not (signals.received or (was_sent and known.get(str(job.mlflow_run_id)) == (status, str(job.path)))):
            tracker.call(upload, job, uri, True)


def _children(parent: str, uri: str) -> dict[str, tuple[str, str | None]]:
    """Return the status and the folder of a sweep's runs, by id, from one query. It may leave some out."""
    with suppress(Refused), mlflow_store.refusing_faults(uri):
        client = mlflow_store.open_client(uri)
        experiment = client.get_run(parent).info.experiment_id
        runs = client.search_runs([experiment], f"tags.mlflow.parentRunId = '{parent}'", max_results=PAGE)
        return {run.info.run_id: (run.info.status, run.data.tags.get("pronk.run_dir")) for run in runs}
    return {}
