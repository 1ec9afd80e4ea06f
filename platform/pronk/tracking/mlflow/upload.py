"""Send MLflow what it lacks of a folder that is not running."""

from collections.abc import Mapping, Sequence
from typing import Any

from pronk.config.overrides import resolve
from pronk.config.secrets import fill, unset_variables
from pronk.config.sections import TrackingSettings
from pronk.config.values import flatten
from pronk.errors import Refused
from pronk.store.folder import Folder
from pronk.text.redaction import redacted
from pronk.tracking.mlflow import mlflow_store
from pronk.tracking.mlflow.mirror import Mirror


def upload(folder: Folder, uri: str | None, only_if_behind: bool = False, patient: bool = False) -> str | None:
    """Send a run or a sweep to MLflow, and return its link, or None if it was not sent."""
    runs = folder.jobs if folder.is_sweep else [folder]
    stored = [run.read_config() for run in runs]
    if not stored:
        raise Refused(f"{folder.path} holds no run.")
    tracking = {"tracking": stored[0]["tracking"] | ({"uri": uri} if uri else {})}
    fill(tracking, unset_variables(tracking))
    settings = TrackingSettings(**resolve(tracking)["tracking"] | {"enabled": True})
    mlflow_store.check(settings, folder)
    outcome = folder.sweep_outcome() if folder.is_sweep else folder.outcome()
    status = {"unfinished": "killed", "pruned": "finished"}.get(outcome, outcome)
    mirror = Mirror(folder, settings, common_params([flatten(redacted(one)) for one in stored]))
    if not (only_if_behind and mirror.is_complete(status)):
        mirror.start()
        mirror.finish(status, patient)
    return mirror.link


def common_params(configs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return a sweep's params, which are those that all its jobs share."""
    first, *rest = configs
    return {key: value for key, value in first.items() if all(other.get(key) == value for other in rest)}
