"""The files of a folder that go to MLflow."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pronk.store.folder import Folder, yaml_text
from pronk.text.redaction import hide_passwords, redact, redacted, remember

if TYPE_CHECKING:
    from mlflow import MlflowClient

ARTIFACTS = (
    "run.json",
    "config.yaml",
    "result.json",
    "changes.jsonl",
    "error.txt",
    "trace.json",
    "metrics.jsonl",
    "policy.pt",
    "checkpoints/best.pt",
    "best.yaml",
    "league/table.csv",
)
# These files may repeat what the config has, secrets included.
QUOTING = ("run.json", "result.json", "changes.jsonl", "error.txt", "best.yaml")


def upload_files(client: "MlflowClient", run_id: str, folder: Folder) -> Iterator[None]:
    """Upload the folder's records and its model, and yield after each one."""
    path = folder.path
    for file in (path / name for name in ARTIFACTS if (path / name).exists()):
        if (text := _without_secrets(folder, file)) is not None:
            client.log_text(run_id, text, file.name)
        else:
            client.log_artifact(run_id, str(file), None if file.parent == path else file.parent.name)
        yield
    if (path / "report").is_dir():
        client.log_artifacts(run_id, str(path / "report"), "report")
        yield
    if (path / "policy.pt").exists():
        from pronk.tracking.model import save_model

        with tempfile.TemporaryDirectory() as scratch:
            save_model(path / "policy.pt", Path(scratch, "model"))
            client.log_artifacts(run_id, str(Path(scratch, "model")), "model")


def _without_secrets(folder: Folder, file: Path) -> str | None:
    """Return a file's text with its secrets hidden, or None if it has none. An edit or a release may have left one."""
    if file.name == "config.yaml":
        config = folder.read_config()
        remember(config)
        return None if config == redacted(config) else yaml_text(config)
    if file.name not in QUOTING:
        return None
    text = file.read_text("utf-8", "replace")
    # Only passwords are hidden in the other files, since a secret's digits may be part of a number.
    hidden = redact(text) if file.suffix == ".txt" else hide_passwords(text)
    return None if hidden == text else hidden
