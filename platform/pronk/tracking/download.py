"""From an MLflow run id back to a folder."""

import json
import shutil
from pathlib import Path

from pronk.errors import Refused
from pronk.redaction import redact
from pronk.store.folder import Folder
from pronk.tracking import mlflow_store


def fetch(run_id: str, uri: str, scratch: Path) -> Folder:
    """The run's own folder if this machine has it. Otherwise a copy under `scratch`, from its artifacts."""
    if (path := mlflow_store.sqlite_path(uri)) and not path.exists():
        raise Refused(f"{run_id} is not a folder, and there is no MLflow store at {path}. Give --uri.")
    mlflow = mlflow_store.import_mlflow()
    try:
        mlflow.set_tracking_uri(uri)  # a server's artifacts are found through it
        client = mlflow.MlflowClient(uri)
        run = client.get_run(run_id)
        own = Path(run.data.tags.get("pronk.run_dir", scratch))
        if (own / "run.json").exists() and json.loads((own / "run.json").read_bytes())["id"] == run.data.tags[
            "pronk.id"
        ]:
            return Folder.open(own)
        is_sweep = run.data.tags.get("pronk.sweep") == run_id
        folder = Folder.create(str(scratch / run_id), run.info.run_name, **({"sweep": {}} if is_sweep else {}))
        if is_sweep:
            for child in client.search_runs([run.info.experiment_id], f"tags.mlflow.parentRunId = '{run_id}'"):
                shutil.copytree(fetch(child.info.run_id, uri, scratch).path, folder.path / child.info.run_id)
            return folder
        client.download_artifacts(run_id, "", str(folder.path))
    except mlflow.exceptions.MlflowException as error:
        raise Refused(redact(f"Run {run_id} cannot be read from {uri}: {error.message}")) from None
    if not (folder.path / "config.yaml").exists():
        raise Refused(f"MLflow has no files of run {run_id}, and its folder is not on this machine.")
    return folder
