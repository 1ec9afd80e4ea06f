"""Keep an MLflow run in step with a folder.

The folder is the record. A thread copies what is new in it to MLflow, so a store that is slow or down
costs training nothing, and whatever it missed can be copied later by the same code.
"""

import dataclasses
import json
import logging
import threading
import time
import uuid
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pronk.config.sections import TrackingSettings
from pronk.errors import NotWritten, PronkError
from pronk.internals.mlflow import forget_artifact_place
from pronk.store.folder import Folder
from pronk.store.metrics import read_rows
from pronk.text.redaction import hide_passwords, redact, redacted
from pronk.tracking.display import short
from pronk.tracking.mlflow import curves, mlflow_store, store_file
from pronk.tracking.mlflow.artifacts import upload_files
from pronk.tracking.provenance import as_tags, find_origin

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

log = logging.getLogger("pronk")

LONGEST_VALUE = 500  # characters; every MLflow store takes this many
PAUSE_SECONDS = 5.0  # the shortest pause between uploads
CPU_SHARE = 0.01  # Uploads take at most this share of the time, because they hold the GIL that the learner needs.
ROWS_AT_ONCE = 16  # of metrics.jsonl. They fit in the 1,000 points that MLflow takes in one request.
START_SECONDS = 5.0
PATIENCE_SECONDS = 20.0  # how long the end of a run waits for a store that makes no progress
RETRY_SECONDS = (0.25, 0.5, 1.0, 2.0, 4.0)  # the pause before each further try of the last upload
# After an error with these words, no further try would help so soon.
DOWN = ("Connection refused", "NameResolutionError", "timed out")


class Mirror:
    """Copies one folder to its MLflow run, on a thread, from `start` until `finish`."""

    def __init__(self, folder: Folder, settings: TrackingSettings, params: Mapping[str, Any]) -> None:
        self._folder = folder
        self._settings = settings
        self.params = params
        self._uri = mlflow_store.locate(settings.uri, folder)
        self._mlflow = mlflow_store.import_mlflow()
        known = folder.manifest.get("mlflow", {})
        known = known if hide_passwords(known.get("uri", "")) == hide_passwords(self._uri) or self._moved(known) else {}
        self.run_id: str | None = known.get("run_id")
        self._uploaded_to: int = known.get("uploaded_to", -1)  # env steps; that row itself may have grown
        self._was_complete: bool = known.get("complete", False)
        self._client: MlflowClient = None  # until the store has answered
        self._experiment_id = ""
        self._offset = 0
        self._has_past = False  # whether MLflow may hold points that the folder no longer has
        self._rewinds: list[int] = []
        self._status: str | None = None
        self._tried = threading.Event()
        self._finishing = threading.Event()
        self._progress_at = 0.0
        self._failing = False
        self._complete = False
        self._patient = False
        self._abandoned = False
        self._thread = threading.Thread(target=self._run, name="pronk-mlflow", daemon=True)

    def _moved(self, known: dict[str, Any]) -> bool:
        path = store_file.path_of(self._uri)
        return path is not None and mlflow_store.has_run(path, known.get("run_id"))

    def is_complete(self, status: str) -> bool:
        """Return whether the store already has all of the folder, and shows that status for it."""
        with suppress(Exception):  # Whatever the store does, an upload can be tried.
            if self._was_complete and (run := self._own_run(mlflow_store.open_client(self._uri))):
                tags = run.data.tags
                placed = (tags.get("mlflow.parentRunId"), tags.get("pronk.run_dir"))
                return run.info.status == status.upper() and placed == (
                    _parent_run(self._folder),
                    str(self._folder.path),
                )
        return False

    @property
    def link(self) -> str | None:
        if not (self._complete and self.run_id):
            return None
        page = mlflow_store.CHARTS
        if self._folder.is_sweep:  # MLflow's own charts leave a sweep's jobs out until they are unfolded.
            page = mlflow_store.REPORT if self._folder.manifest.get("verdict") else ""
        return mlflow_store.link(self._uri, self._experiment_id, self.run_id, page)

    def start(self) -> None:
        """Start the thread, and wait for a few seconds at most while it makes the MLflow run."""
        with suppress(NotWritten):  # The thread tries again.
            self._remember()
        self._thread.start()
        self._tried.wait(START_SECONDS)

    def rewind(self, env_steps: int) -> None:
        """Note that `metrics.jsonl` was cut back to that step."""
        self._rewinds.append(env_steps)

    def finish(self, status: str, patient: bool = False) -> bool:
        """Close the run, upload the rest, and return whether that worked. Only if `patient`, wait for a slow store."""
        self._status = status
        self._patient = patient
        self._progress_at = time.monotonic()
        self._finishing.set()
        while self._thread.is_alive() and (patient or time.monotonic() - self._progress_at < PATIENCE_SECONDS):
            self._thread.join(1)
        if not self._complete:
            warn_of_rest(self._folder)
        return self._complete

    def abandon(self) -> None:
        """Stop copying, because the job has died. Whoever carries the job on has a mirror of their own."""
        self._abandoned = True
        self._finishing.set()

    def _run(self) -> None:
        pauses = iter(RETRY_SECONDS)
        while not self._abandoned:
            last = self._finishing.is_set()
            cpu = time.thread_time()
            try:
                self._sync(last)
                self._failing = False
            except Exception as error:  # Whatever the store does, the run goes on.
                self._client = None  # The run is opened again, since it may have been deleted meanwhile.
                passing = last and not isinstance(error, PronkError) and not any(word in str(error) for word in DOWN)
                if passing and (pause := next(pauses, None)):
                    self._tried.set()
                    time.sleep(pause)
                    continue
                if not self._failing:
                    reason = mlflow_store.explain(error)
                    log.warning(
                        "MLflow at %s is not taking data (%s). metrics.jsonl keeps it all.", redact(self._uri), reason
                    )
                self._failing = True
            if last:
                return
            spent = time.thread_time() - cpu if self._tried.is_set() else 0
            self._tried.set()
            self._finishing.wait(min(max(PAUSE_SECONDS, spent / CPU_SHARE), 60))

    def _sync(self, last: bool) -> None:
        is_opening = self._client is None
        if is_opening:
            self._client = self._open()
        rewinds = list(self._rewinds)
        if rewinds:
            self._has_past = True
            self._offset = 0
            self._uploaded_to = min(self._uploaded_to, *rewinds)
        if self._has_past and (is_opening or rewinds or last):
            self._drop_outdated_points()
        if rewinds:
            self._remember()
            self._client.set_tag(self.run_id, "pronk.resumed_at", rewinds[-1])
            del self._rewinds[: len(rewinds)]
        self._upload_metrics(last)
        if last:
            if (result := self._folder.read_result()) and result.mlflow_run_id != self.run_id:
                self._folder.write_result(dataclasses.replace(result, mlflow_run_id=self.run_id))
            self._describe(self._client)
            # The status goes first, since the files may be slow.
            self._client.set_terminated(self.run_id, str(self._status).upper())
            with mlflow_store.waiting_for_files() if self._patient else nullcontext():
                for _ in upload_files(self._client, str(self.run_id), self._folder):
                    self._progress_at = time.monotonic()
            self._remember(complete=True)
            self._complete = True

    def _open(self) -> "MlflowClient":
        client, experiment = mlflow_store.open_experiment(self._uri, self._settings)
        self._experiment_id = experiment.experiment_id
        if (run := self._own_run(client)) is None:
            self._start_again()
            # An earlier try may have made the run without learning its id.
            wanted = f"tags.`pronk.id` = '{self._folder.manifest['id']}'"
            run = next(iter(client.search_runs([self._experiment_id], wanted, max_results=1)), None)
        if run and self._is_a_copy(run):
            self._folder.update_manifest(id=uuid.uuid4().hex)
            self._start_again()
            run = None
        if run is None:
            manifest = self._folder.manifest
            tags = as_tags(manifest.get("origin") or find_origin())
            tags = _clean(tags | {"pronk.id": manifest["id"], "pronk.run_dir": str(self._folder.path)})
            run = client.create_run(
                self._experiment_id, tags=tags, run_name=manifest.get("title", manifest["name"])[:250]
            )
        else:
            self._has_past = True
            if self._status is None:
                client.update_run(run.info.run_id, status="RUNNING")
        self.run_id = run.info.run_id
        forget_artifact_place(run.info.run_id)
        self._remember()
        self._describe(client)
        return client

    def _own_run(self, client: "MlflowClient") -> "Run | None":
        """Return the folder's run, unless there is none yet, it has been deleted, or its files have moved."""
        try:
            run = client.get_run(self.run_id) if self.run_id else None
        except self._mlflow.exceptions.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        if not run or run.info.lifecycle_stage != "active":
            return None
        path = None if self._settings.artifacts else store_file.path_of(self._uri)
        if path and store_file.has_moved(client.get_experiment(run.info.experiment_id), path):
            return None
        return run if run.data.tags.get("pronk.id") == self._folder.manifest["id"] else None

    def _is_a_copy(self, run: "Run") -> bool:
        """Return whether the folder is a copy of the run's own. A move would have left nothing in the old place."""
        original = Folder(Path(run.data.tags.get("pronk.run_dir", self._folder.path)))
        same_id = original.is_pronks and original.manifest["id"] == self._folder.manifest["id"]
        return same_id and not original.path.samefile(self._folder.path)

    def _remember(self, complete: bool = False) -> None:
        known = {"uri": self._uri, "given": self._settings.uri, "run_id": self.run_id, "uploaded_to": self._uploaded_to}
        self._folder.update_manifest(mlflow=redacted(known) | {"complete": complete})

    def _describe(self, client: "MlflowClient") -> None:
        """Log the params that are new. MLflow refuses to change one, so a changed value becomes a tag."""
        run = client.get_run(self.run_id)
        params = _clean(self.params)
        logged = run.data.params
        self._experiment_id = run.info.experiment_id
        tags = {f"changed.{key}": value for key, value in params.items() if logged.get(key, value) != value}
        tags |= {key: params[key[8:]] for key in run.data.tags if key.startswith("changed.") and key[8:] in params}
        tags |= {key: value for key, value in redacted(self._settings.tags).items() if key != "pronk.id"}
        tags["pronk.run_dir"] = str(self._folder.path)
        if verdict := self._folder.manifest.get("verdict"):
            tags["pronk.verdict"] = verdict
        if self._folder.is_sweep:
            tags["pronk.sweep"] = str(self.run_id)
        elif parent := _parent_run(self._folder):
            tags |= {"mlflow.parentRunId": parent, "pronk.sweep": parent}
        if result := self._folder.read_result():
            named = {name: getattr(result, name) for name in ("stopped_by", "bottleneck", "advice", "error")}
            tags |= {f"pronk.{name}": redact(value) for name, value in named.items() if value}
            for name in (name for name, value in named.items() if not value and f"pronk.{name}" in run.data.tags):
                client.delete_tag(self.run_id, f"pronk.{name}")  # The tag is from before a resume.
        entities = self._mlflow.entities
        client.log_batch(
            self.run_id,
            params=[entities.Param(key, value) for key, value in params.items() if key not in logged],
            tags=[entities.RunTag(key, value) for key, value in _clean(tags).items()],
        )

    def _drop_outdated_points(self) -> None:
        """Replace the run if it has points that the folder has lost, since MLflow has no call that deletes one."""
        old = str(self.run_id)
        if not curves.are_outdated(self._client, old, [row for _, row in read_rows(self._folder.path)]):
            return
        self._start_again()
        self._remember()
        curves.retire(self._client, old)
        self._client = self._open()
        self._client.set_tag(old, "pronk.superseded_by", self.run_id)
        if not self._client.list_artifacts(old, "model"):  # A run with a model is kept, since that may be registered.
            self._client.delete_run(old)

    def _start_again(self) -> None:
        self._offset = 0
        self._uploaded_to = -1

    def _upload_metrics(self, last: bool) -> None:
        """Send the new rows. Unless this is the `last` time, hold back the newest, which may yet be written again."""
        found = read_rows(self._folder.path, self._offset)
        rows = [row for _, row in (found if last else found[:-1]) if row["env_steps"] >= self._uploaded_to]
        for start in range(0, len(rows), ROWS_AT_ONCE):
            chunk = rows[start : start + ROWS_AT_ONCE]
            curves.send(self._client, str(self.run_id), chunk)
            self._uploaded_to = int(chunk[-1]["env_steps"])
            self._progress_at = time.monotonic()
        if rows:
            self._offset = found[-1][0]
            self._remember()


def warn_of_rest(folder: Folder) -> None:
    log.warning("MLflow does not have all of this run. Send it later with: pronk upload %s", short(folder.path))


def _parent_run(folder: Folder) -> str | None:
    parent = Folder(folder.path.parent)
    return parent.mlflow_run_id if parent.is_pronks and parent.is_sweep else None


def _clean(values: Mapping[str, Any]) -> dict[str, str]:
    cleaned = {}
    for key, value in values.items():
        text = hide_passwords(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        note = f"... [shortened from {len(text):,} characters]"
        cleaned[curves.tidy_key(key)] = text if len(text) <= LONGEST_VALUE else text[: LONGEST_VALUE - len(note)] + note
    return cleaned
