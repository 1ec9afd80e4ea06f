"""Keep an MLflow run in step with a folder.

The folder is the record. A thread copies what is new in it to MLflow, so a store that is slow or down
costs training nothing, and whatever it missed can be copied later by the same code.
"""

import json
import logging
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pronk.config.sections import TrackingSettings
from pronk.config.values import flatten
from pronk.errors import Refused
from pronk.redaction import redact
from pronk.store.folder import Folder
from pronk.store.metrics import Row, read_rows
from pronk.tracking import mlflow_store
from pronk.tracking.display import short

if TYPE_CHECKING:
    from mlflow import MlflowClient

log = logging.getLogger("pronk")

PACKAGES = ("pronk", "torch", "numpy", "gymnasium", "ray", "mlflow", "hydra-core")
ARTIFACTS = (
    "config.yaml",
    "result.json",
    "changes.jsonl",
    "error.txt",
    "trace.json",
    "metrics.jsonl",
    "policy.pt",
    "checkpoints/best.pt",
    "best.yaml",
)
LONGEST_VALUE = 500  # characters; every MLflow store takes this many
PAUSE_SECONDS = 5.0  # at least, between uploads
CPU_SHARE = 0.01  # at most, because uploading holds the GIL that the learner needs
START_SECONDS = 5.0
PATIENCE_SECONDS = 20.0  # at the end, for a store that makes no progress


class Mirror:
    def __init__(self, folder: Folder, settings: TrackingSettings, params: Callable[[], Mapping[str, Any]]) -> None:
        self._folder, self._settings, self._params = folder, settings, params
        self._uri = mlflow_store.locate(settings.uri, folder)
        self._mlflow = mlflow_store.import_mlflow()
        known = folder.manifest.get("mlflow", {})
        known = known if known.get("uri") == redact(self._uri) else {}
        self.run_id: str | None = known.get("run_id")
        self._uploaded_to: int = known.get("uploaded_to", -1)  # env steps; that row itself may have grown
        self._client: MlflowClient = None  # until the store has answered
        self._experiment_id = ""
        self._offset = 0
        self._sent: Row = {}
        self._rewinds: list[int] = []
        self._status: str | None = None
        self._tried, self._finishing = threading.Event(), threading.Event()
        self._progress_at = 0.0
        self._failing = self._complete = False
        self._thread = threading.Thread(target=self._run, name="pronk-mlflow", daemon=True)

    @property
    def link(self) -> str | None:
        if not (self._complete and self.run_id):
            return None
        return mlflow_store.link(self._uri, self._experiment_id, self.run_id, self._folder.is_sweep)

    def start(self) -> None:
        """Waits for the run to be made, but not long."""
        self._remember()
        self._thread.start()
        self._tried.wait(START_SECONDS)

    def rewind(self, env_steps: int) -> None:
        """`metrics.jsonl` was cut back. MLflow cannot delete points, so the run is tagged instead."""
        self._rewinds.append(env_steps)

    def finish(self, status: str) -> bool:
        """Upload the rest and close the run. Returns whether that worked."""
        self._status, self._progress_at = status, time.monotonic()
        self._finishing.set()
        while self._thread.is_alive() and time.monotonic() - self._progress_at < PATIENCE_SECONDS:
            self._thread.join(1)
        if not self._complete:
            log.warning(
                "MLflow does not have all of this run. Send it later with: pronk upload %s",
                short(self._folder.path),
            )
        return self._complete

    def _run(self) -> None:
        while True:
            last, cpu = self._finishing.is_set(), time.thread_time()
            try:
                self._sync(last)
                self._failing, self._complete = False, last
            except Exception as error:  # whatever the store does, the run goes on
                if not self._failing:
                    reason = redact(" ".join(str(error).split()))[:200]
                    log.warning(
                        "MLflow at %s is not taking data (%s). metrics.jsonl keeps it all.",
                        redact(self._uri),
                        reason,
                    )
                self._failing = True
            if last:
                return
            spent = time.thread_time() - cpu if self._tried.is_set() else 0
            self._tried.set()
            self._finishing.wait(min(max(PAUSE_SECONDS, spent / CPU_SHARE), 60))

    def _sync(self, last: bool) -> None:
        if self._client is None:
            self._client = self._open()
        while self._rewinds:
            self._offset, self._sent = 0, {}
            self._uploaded_to = min(self._uploaded_to, self._rewinds[0])
            self._remember()
            self._client.set_tag(self.run_id, "pronk.resumed_at", self._rewinds[0])
            del self._rewinds[0]
        self._upload_metrics()
        if last:
            self._describe(self._client)
            self._upload_files()
            self._client.set_terminated(self.run_id, str(self._status).upper())

    def _open(self) -> "MlflowClient":
        client, self._experiment_id = mlflow_store.open_experiment(self._uri, self._settings.experiment)
        manifest = self._folder.manifest
        if self.run_id is None:
            # An earlier try may have made the run without learning its id.
            made = client.search_runs([self._experiment_id], f"tags.`pronk.id` = '{manifest['id']}'", max_results=1)
            tags = _clean({"pronk.id": manifest["id"], **provenance()})
            run = (
                made[0] if made else client.create_run(self._experiment_id, tags=tags, run_name=manifest["name"][:250])
            )
            self.run_id = run.info.run_id
            self._remember()
        else:
            client.update_run(self.run_id, status="RUNNING")
        self._describe(client)
        return client

    def _remember(self) -> None:
        known = {
            "uri": self._uri,
            "given": self._settings.uri,
            "run_id": self.run_id,
            "uploaded_to": self._uploaded_to,
        }
        self._folder.update_manifest(mlflow=known)

    def _describe(self, client: "MlflowClient") -> None:
        """Log the params that are new. MLflow refuses to change one, so a changed value becomes a tag."""
        run, params = client.get_run(self.run_id), _clean(self._params())
        logged, self._experiment_id = run.data.params, run.info.experiment_id
        tags = {f"changed.{key}": value for key, value in params.items() if logged.get(key, value) != value}
        tags |= {key: params[key[8:]] for key in run.data.tags if key.startswith("changed.") and key[8:] in params}
        tags["pronk.run_dir"] = str(self._folder.path)
        if self._folder.is_sweep:
            tags["pronk.sweep"] = str(self.run_id)
        elif parent := _parent_run(self._folder):
            tags |= {"mlflow.parentRunId": parent, "pronk.sweep": parent}
        if result := self._folder.read_result():
            named = {name: getattr(result, name) for name in ("stopped_by", "bottleneck", "advice", "error")}
            tags |= {f"pronk.{name}": value for name, value in named.items() if value}
        entities = self._mlflow.entities
        client.log_batch(
            self.run_id,
            params=[entities.Param(key, value) for key, value in params.items() if key not in logged],
            tags=[entities.RunTag(key, value) for key, value in _clean(tags).items()],
        )

    def _upload_metrics(self) -> None:
        rows = read_rows(self._folder.path, self._offset)
        rows = [(offset, row) for offset, row in rows if row["env_steps"] >= self._uploaded_to]
        for start in range(0, len(rows), 16):
            chunk = rows[start : start + 16]
            points = [
                self._mlflow.entities.Metric(_key(name), value, int(row["time"] * 1000), int(row["env_steps"]))
                for _, row in chunk
                for name, value in row.items()
                if name not in ("env_steps", "time")
                and (row["env_steps"], value) != (self._sent.get("env_steps"), self._sent.get(name))
            ]
            if points:
                self._client.log_batch(self.run_id, metrics=points)
            self._offset, self._sent = chunk[-1]
            self._uploaded_to, self._progress_at = int(self._sent["env_steps"]), time.monotonic()
        if rows:
            self._remember()

    def _upload_files(self) -> None:
        path = self._folder.path
        for file in (path / name for name in ARTIFACTS if (path / name).exists()):
            self._client.log_artifact(self.run_id, str(file), None if file.parent == path else file.parent.name)
            self._progress_at = time.monotonic()
        if (path / "report").is_dir():
            self._client.log_artifacts(self.run_id, str(path / "report"), "report")
        if (path / "policy.pt").exists():
            from pronk.tracking.model import save_model

            with tempfile.TemporaryDirectory() as scratch:
                save_model(path / "policy.pt", Path(scratch, "model"))
                self._client.log_artifacts(self.run_id, str(Path(scratch, "model")), "model")


def upload(folder: Folder, uri: str | None) -> str | None:
    """Send what MLflow lacks of a run or sweep that is not running. Returns its link, or None on failure."""
    runs = folder.jobs if folder.is_sweep else [folder]
    configs = [flatten(run.read_config()) for run in runs]
    if not configs:
        raise Refused(f"{folder.path} holds no run.")
    settings = TrackingSettings(
        enabled=True, uri=uri or configs[0]["tracking.uri"], experiment=configs[0]["tracking.experiment"]
    )
    mlflow_store.check(settings, folder)
    statuses = {result.status if (result := run.read_result()) else "killed" for run in runs}
    mirror = Mirror(folder, settings, lambda: common_params(configs))
    mirror.start()
    mirror.finish(next(status for status in ("killed", "failed", "finished") if status in statuses))
    return mirror.link


def common_params(configs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A sweep's params are those that all its jobs share."""
    first, *rest = configs
    return {key: value for key, value in first.items() if all(other.get(key) == value for other in rest)}


def _parent_run(folder: Folder) -> str | None:
    parent = Folder(folder.path.parent)
    if (parent.path / "run.json").exists() and parent.is_sweep:
        return parent.manifest.get("mlflow", {}).get("run_id")
    return None


def provenance() -> dict[str, str]:
    """Package versions, and the commit of the launch folder's repository or else of pronk's checkout."""
    tags = {"mlflow.source.name": "pronk"}
    for package in PACKAGES:
        try:
            tags[f"version.{package}"] = metadata.version(package)
        except metadata.PackageNotFoundError:
            continue
    source = Path(__file__).resolve().parents[2]
    for folder in (Path.cwd(), *([source] if source.name == "platform" else [])):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        try:
            described = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True, timeout=10)
        except (OSError, subprocess.SubprocessError):
            continue
        commit, _, dirty = described.stdout.strip().partition("-")
        return tags | {"mlflow.source.git.commit": commit, "pronk.git_dirty": str(bool(dirty))}
    return tags


def _key(name: str) -> str:
    """MLflow takes few characters in a key, and only keys that are tidy as paths."""
    parts = re.sub(r"[^\w\-. /]", "_", name).split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)[:240]


def _clean(values: Mapping[str, Any]) -> dict[str, str]:
    cleaned = {}
    for key, value in values.items():
        text = redact(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        note = f"... [shortened from {len(text):,} characters]"
        cleaned[_key(key)] = text if len(text) <= LONGEST_VALUE else text[: LONGEST_VALUE - len(note)] + note
    return cleaned
