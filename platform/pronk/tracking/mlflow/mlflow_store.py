"""Find and open the MLflow store."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from pronk.config.sections import TrackingSettings
from pronk.errors import Refused
from pronk.internals.mlflow import sql_store
from pronk.store.folder import Folder
from pronk.system.platforms import quoted
from pronk.text.redaction import HIDDEN, hide_passwords, redact
from pronk.tracking.mlflow import databricks, schema, store_file

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

log = logging.getLogger("pronk")

UI_PORT = 5000
NOT_GENAI = "workflowType=machine_learning"  # Without this, the UI opens with its menu for language models.
CHARTS = "/model-metrics"
REPORT = "/artifacts/report/report.html"
ONE_MACHINE = (
    "Several machines cannot share one SQLite file, which they would damage. Set tracking.uri to an MLflow server or a "
    "PostgreSQL database. Or set tracking.enabled=false, and afterwards run: pronk upload SWEEP"
)
TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
FILE_SECONDS = 600  # how long `pronk upload` waits for a server to take a file
MLFLOW_DEFAULTS = {
    # Left alone, one call to a server that is down blocks for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    TIMEOUT: "10",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


def locate(uri: str | None, folder: Folder | None = None) -> str:
    """Return the store's URI, with any path absolute. A run that is in a store stays there unless given another."""
    from_env = os.environ.get("MLFLOW_TRACKING_URI")
    known = folder.manifest.get("mlflow", {}) if folder else {}
    if folder and known.get("uri") and (uri is None or uri == known.get("given")):
        path = store_file.path_of(known["uri"])
        uri = _find_again(path, folder, known.get("run_id")) if path else known["uri"]
    if uri and HIDDEN in uri:
        if not from_env or hide_passwords(from_env) != uri:
            raise Refused(f"The password of {uri} is never stored. Give the whole URI again, as tracking.uri or --uri.")
        uri = from_env
    uri = uri or from_env or str(store_file.DEFAULT)
    is_file = "://" not in uri and uri.endswith((".db", ".sqlite"))
    if path := Path(uri) if is_file else store_file.path_of(uri):
        return store_file.uri_of(path.expanduser().resolve())
    try:
        scheme = urlsplit(uri).scheme
    except ValueError:
        scheme = ""
    if not (scheme and ("://" in uri or scheme in ("file", "arn"))) and not databricks.is_workspace(uri):
        raise Refused(f"tracking.uri={redact(uri)} is neither a .db file nor a URI. Set tracking.uri=sqlite:///PATH.")
    return uri


def _find_again(old: Path, folder: Folder, run_id: str | None) -> str | None:
    """Find a run's store, which may have moved with its project: above the run's folder, or in the launch folder."""
    if folder.path.is_relative_to(old.parent):
        return store_file.uri_of(old)
    tails = (old.name, Path(old.parent.name, old.name))
    nearby = (place / tail for place in (*folder.path.parents, Path.cwd()) for tail in tails)
    found = next((path for path in nearby if has_run(path, run_id)), old if old.parent.exists() else None)
    return store_file.uri_of(found) if found else None


def has_run(path: Path, run_id: str | None) -> bool:
    """Say whether a SQLite store may have that run, without changing it. One of an older MLflow cannot be asked."""
    if not (run_id and path.is_file() and path.stat().st_size):
        return False
    uri = store_file.uri_of(path)
    with suppress(Refused), refusing_faults(uri):
        mlflow = import_mlflow()
        try:
            schema.require_current(uri)
        except schema.Outdated:
            return True
        return bool(mlflow.MlflowClient(uri).get_run(run_id))
    return False


def is_for_one_machine(settings: TrackingSettings, folder: Folder | None) -> bool:
    """Return whether runs go to a file, whose locks may not hold on a shared file system."""
    return settings.enabled and locate(settings.uri, folder).startswith(("sqlite", "file"))


def is_server(uri: str) -> bool:
    return urlsplit(uri).scheme in ("http", "https") or databricks.is_workspace(uri)


def import_mlflow() -> ModuleType:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    for name, value in MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)
    import mlflow

    logging.getLogger("alembic").setLevel(logging.WARNING)
    # That module logs each error that it also raises.
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)
    return mlflow


def preload() -> None:
    """Import and set up all that opening a database needs."""
    import_mlflow()
    import sqlalchemy.orm

    sql_store()
    sqlalchemy.orm.configure_mappers()
    schema.newest_version()


def open_client(uri: str) -> "MlflowClient":
    """Return a client for a store that exists already, once its schema has been checked."""
    mlflow = import_mlflow()
    if path := store_file.path_of(uri):
        store_file.require_current(path, mlflow.MlflowClient)
    elif _is_sql(uri):
        schema.require_current(uri)
    return mlflow.MlflowClient(uri)


@contextmanager
def waiting_for_files() -> Iterator[None]:
    """Lengthen the HTTP timeout for the block, since a file may take a slow store far longer than other requests."""
    usual = os.environ[TIMEOUT]
    os.environ[TIMEOUT] = str(max(int(usual), FILE_SECONDS))
    try:
        yield
    finally:
        os.environ[TIMEOUT] = usual


def open_experiment(uri: str, settings: TrackingSettings) -> tuple["MlflowClient", "Experiment"]:
    """Return a client and the experiment. The experiment, and a SQLite store, are made if need be."""
    mlflow = import_mlflow()
    path = store_file.path_of(uri)
    name = settings.experiment
    if databricks.is_workspace(uri):
        name = databricks.experiment_path(uri, name)
    with store_file.prepared(path, mlflow.MlflowClient) if path else nullcontext():
        client = mlflow.MlflowClient(uri) if path else open_client(uri)
        experiment = client.get_experiment_by_name(name)
        is_in_use = experiment and experiment.lifecycle_stage == "active"
        if path and is_in_use and not settings.artifacts and store_file.has_moved(experiment, path):
            _set_aside(client, experiment)
            experiment = None
        if experiment is None:
            # Without this tag, the UI opens on its GenAI view.
            tags = {"mlflow.experimentKind": "custom_model_development"}
            experiment = client.get_experiment(client.create_experiment(name, _artifacts(client, uri, settings), tags))
    if experiment.lifecycle_stage == "deleted":
        raise Refused(f"The MLflow experiment {name} has been deleted. Restore it, or set tracking.experiment=NAME.")
    return client, experiment


def _set_aside(client: "MlflowClient", experiment: "Experiment") -> None:
    """Free the name of an experiment that has moved. MLflow has no call that changes where its files go."""
    name = f"{experiment.name} (before move {experiment.experiment_id})"
    client.set_experiment_tag(experiment.experiment_id, store_file.MOVED, "true")
    client.rename_experiment(experiment.experiment_id, name)
    log.warning(
        "The MLflow store has moved, and MLflow still looks for its runs' files in the old place. Those runs are now "
        "in the experiment %r. To have one in %r with its files, run: pronk upload FOLDER",
        name,
        experiment.name,
    )


def _artifacts(client: "MlflowClient", uri: str, settings: TrackingSettings) -> str | None:
    """Return where a new experiment's files go, or None to let a server say. A database would use the launch folder."""
    if given := settings.artifacts:
        return given if urlsplit(given).scheme else Path(given).expanduser().resolve().as_uri()
    if path := store_file.path_of(uri):
        return (path.parent / store_file.ARTIFACTS).as_uri()
    if is_database(uri):  # The files go beside those of the experiment that was made with the store.
        root = client.get_experiment("0").artifact_location.removesuffix("/0")
        return None if root.startswith("mlflow-artifacts:") else root
    return None


def _is_sql(uri: str) -> bool:
    return is_database(uri) or uri.startswith("sqlite")


def is_database(uri: str) -> bool:
    return urlsplit(uri).scheme.partition("+")[0] in ("postgresql", "mysql", "mssql")


def explain(error: BaseException) -> str:
    """Say in one line why a store failed. A database driver's words are plainer than those wrapped around them."""
    cause: BaseException | None = error
    while cause and not getattr(cause, "orig", None):
        cause = cause.__cause__ or cause.__context__
    return redact(" ".join(str(getattr(cause, "orig", error)).split()))[:200]


@contextmanager
def refusing_faults(uri: str) -> Iterator[None]:
    try:
        yield
    except Refused:
        raise
    except Exception as error:  # MLflow, SQLAlchemy and each driver have errors of their own.
        reason = explain(error)
        mend = "Free some space, or name another" if re.search("is full|No space|disk I/O", reason) else "Name another"
        raise Refused(redact(f"The MLflow store {uri} cannot be opened: {reason}. {mend}.")) from None


def check(settings: TrackingSettings, folder: Folder | None = None) -> None:
    """Refuse a store that cannot work. A server may only be down for now, so it is not asked."""
    if not settings.enabled:
        return
    uri = locate(settings.uri, folder)
    if is_server(uri):
        return
    with refusing_faults(uri):
        location = open_experiment(uri, settings)[1].artifact_location
    if is_database(uri) and not settings.artifacts and urlsplit(location).scheme in ("", "file"):
        log.warning(
            "The experiment's files go to %s, which the store's other users may not reach. For a place that they "
            "can, set tracking.artifacts=URI with a new tracking.experiment.",
            location,
        )


def link(uri: str, experiment_id: str, run_id: str, page: str = "") -> str:
    """Return the URL of that page of a run, and on a second line how to start the UI, if the user has to."""
    if databricks.is_workspace(uri):
        return databricks.link(uri, experiment_id, run_id)
    served = is_server(uri)
    base = f"http://127.0.0.1:{UI_PORT}"
    if served:
        parts = urlsplit(uri)
        base = hide_passwords(parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/"))
    url = f"{base}/#/experiments/{experiment_id}/runs/{run_id}{page}?{NOT_GENAI}"
    if served:
        return url
    elsewhere = store_file.path_of(uri) != store_file.DEFAULT.resolve()
    return f"{url}\n(start it with: pronk ui{f' --uri {quoted(redact(uri))}' if elsewhere else ''})"
