"""From an MLflow run id back to a folder."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pronk.errors import Refused
from pronk.store.folder import Folder
from pronk.text.redaction import redact
from pronk.tracking.mlflow import mlflow_store, store_file

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

PAGE = 1000  # runs


def fetch(run_id: str, uri: str, scratch: Path) -> Folder:
    """Return the run's own folder if this machine has it, or else a copy under `scratch`, made from its artifacts."""
    if (path := store_file.path_of(uri)) and not path.exists():
        raise Refused(f"{run_id} is not a folder, and there is no MLflow store at {path}. Give --uri.")
    mlflow = mlflow_store.import_mlflow()
    mlflow.set_tracking_uri(uri)  # MLflow finds a server's artifacts through the global URI.
    with mlflow_store.refusing_faults(uri):
        client = mlflow_store.open_client(uri)
    try:
        run = client.get_run(run_id)
        own = Folder(Path(run.data.tags.get("pronk.run_dir", scratch)))
        if own.is_pronks and own.manifest["id"] == run.data.tags["pronk.id"]:
            return Folder.open(own.path)
        is_sweep = run.data.tags.get("pronk.sweep") == run_id
        folder = Folder.create(str(scratch / run_id), run.info.run_name, **({"sweep": {}} if is_sweep else {}))
        # A store that has moved still names the place where its files were.
        beside = path and path.parent / store_file.ARTIFACTS / run_id / "artifacts"
        if is_sweep:
            if beside and (beside / "run.json").exists():
                shutil.copy(beside / "run.json", folder.path)
            elif any(file.path == "run.json" for file in client.list_artifacts(run_id)):
                client.download_artifacts(run_id, "run.json", str(folder.path))
            for index, child in enumerate(_children(client, run)):
                shutil.copytree(fetch(child, uri, scratch).path, folder.path / f"{index:04d}_{child}")
            return folder
        if beside and beside.is_dir():
            shutil.copytree(beside, folder.path, dirs_exist_ok=True)
        else:
            client.download_artifacts(run_id, "", str(folder.path))
    except mlflow.exceptions.MlflowException as error:
        raise Refused(redact(f"Run {run_id} cannot be read from {uri}: {error.message}")) from None
    if not (folder.path / "config.yaml").exists():
        raise Refused(f"MLflow has no files of run {run_id}, and its folder is not on this machine.")
    return folder


def _children(client: "MlflowClient", parent: "Run") -> Iterator[str]:
    token = None
    wanted = f"tags.mlflow.parentRunId = '{parent.info.run_id}'"
    while True:
        page = client.search_runs([parent.info.experiment_id], wanted, max_results=PAGE, page_token=token)
        yield from (child.info.run_id for child in page)
        if not (token := page.token):
            return
