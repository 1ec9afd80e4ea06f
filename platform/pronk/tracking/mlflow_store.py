"""Find and open the MLflow store."""

import logging
import os
import shlex
from contextlib import nullcontext
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

import filelock

from pronk.config.sections import TrackingSettings
from pronk.errors import Refused
from pronk.redaction import HIDDEN, redact
from pronk.store.folder import Folder

if TYPE_CHECKING:
    from mlflow import MlflowClient

SQLITE = "sqlite:///"
UI_PORT = 5000
MLFLOW_DEFAULTS = {
    # Left alone, one call to a server that is down blocks for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


def locate(uri: str | None, folder: Folder | None = None) -> str:
    """The store's URI, with any path absolute. A run that is in a store already stays there unless told."""
    from_env = os.environ.get("MLFLOW_TRACKING_URI")
    manifest = folder.manifest if folder else {}
    known = manifest.get("mlflow", {}).get("uri")
    if known and (uri is None or uri == manifest["mlflow"].get("given")):
        uri = known
    if uri and HIDDEN in uri:
        if not from_env or redact(from_env) != uri:
            raise Refused(f"The password of {uri} is never stored. Give the whole URI as tracking.uri=URI.")
        uri = from_env
    uri = uri or from_env or "mlflow.db"
    if uri.startswith(SQLITE) or ("://" not in uri and uri.endswith((".db", ".sqlite"))):
        path = Path(unquote(uri.removeprefix(SQLITE))).expanduser().resolve()
        return SQLITE + str(path).replace("%", "%25").replace("?", "%3F")
    try:
        scheme = urlsplit(uri).scheme
    except ValueError:
        scheme = ""
    if not (scheme and ("://" in uri or scheme in ("file", "arn"))) and not uri.startswith("databricks"):
        raise Refused(f"tracking.uri={redact(uri)} is neither a .db file nor a URI. Set tracking.uri=sqlite:///PATH.")
    return uri


def is_server(uri: str) -> bool:
    return urlsplit(uri).scheme in ("http", "https")


def sqlite_path(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix(SQLITE))) if uri.startswith(SQLITE) else None


def import_mlflow() -> ModuleType:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    for name, value in MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)
    import mlflow

    logging.getLogger("alembic").setLevel(logging.WARNING)
    return mlflow


def open_experiment(uri: str, name: str) -> tuple["MlflowClient", str]:
    """A client, and the id of the experiment, which is made if need be."""
    mlflow, path = import_mlflow(), sqlite_path(uri)
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
    # Processes that create one SQLite store at the same time crash in its migrations.
    with filelock.FileLock(f"{path}.lock") if path else nullcontext():
        client = mlflow.MlflowClient(uri)
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            artifacts = (path.parent / "mlartifacts").as_uri() if path else None
            tags = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on its GenAI view
            return client, client.create_experiment(name, artifacts, tags)
    if experiment.lifecycle_stage == "deleted":
        raise Refused(f"The MLflow experiment {name} has been deleted. Restore it, or set tracking.experiment=NAME.")
    return client, experiment.experiment_id


def check(settings: TrackingSettings, folder: Folder | None = None) -> None:
    """Refuse a store that cannot work. A server may only be down for now, so it is not asked."""
    if not settings.enabled:
        return
    uri = locate(settings.uri, folder)
    if is_server(uri):
        return
    try:
        open_experiment(uri, settings.experiment)
    except Refused:
        raise
    except Exception as error:  # MLflow, SQLAlchemy and each driver have their own
        reason = str(error).strip().splitlines()[0]
        raise Refused(redact(f"The MLflow store {uri} cannot be opened: {reason}. Set tracking.uri=URI.")) from None


def link(uri: str, experiment_id: str, run_id: str, children: bool) -> str:
    """Where the UI shows a run, or a sweep's runs, and how to start the UI if that is up to the user."""
    served, base = is_server(uri), f"http://127.0.0.1:{UI_PORT}"
    if served:
        parts = urlsplit(uri)
        base = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")
    query = "workflowType=machine_learning"
    if children:
        query += "&searchFilter=" + quote(f"tags.pronk.sweep = '{run_id}'")
        query += f"&orderByKey={quote('tags.`mlflow.runName`')}&orderByAsc=true"  # by date, children are folded away
    url = f"{base}/#/experiments/{experiment_id}/runs{'' if children else f'/{run_id}'}?{query}"
    if served:
        return url
    elsewhere = sqlite_path(uri) != Path("mlflow.db").resolve()
    return f"{url}  (start it with: pronk ui{f' --uri {shlex.quote(redact(uri))}' if elsewhere else ''})"
