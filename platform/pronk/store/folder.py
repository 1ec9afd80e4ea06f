"""A run's or a sweep's folder. `run.json` says which it is, and carries the format's version."""

import functools
import itertools
import json
import logging
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import yaml

from pronk.config.files import read_plain_yaml
from pronk.config.schema import Config
from pronk.config.secrets import stored_form, typed_fingerprints
from pronk.errors import NotWritten, Refused, explain_file_error
from pronk.store import migrations
from pronk.store.files import append_json, check_format, is_whole_archive, write_text, writing
from pronk.store.result import MACHINE_FAULTS, PAUSED, Result
from pronk.text.redaction import redact, redacted

log = logging.getLogger("pronk")

FORMAT = 1
LOCK = ".pronk.lock"
MANIFEST_LOCK = ".run.json.lock"
SAVED = ".pronk.saved"  # an empty file, by which a run whose checkpoints are gone is told from one that never had any
JOB = "[0-9][0-9][0-9][0-9]_*"
STEP = "step-" + "[0-9]" * 15 + ".pt"  # This is exact, so that a user's copy under a like name is left alone.
# A run or a sweep may write only these in its folder. Anything else there is the user's, and is left alone.
WRITTEN = (
    "run.json", "config.yaml", "metrics.jsonl", "result.json", "error.txt", "changes.jsonl", "trace.json", "policy.pt",
    "checkpoints/best.pt", "checkpoints/step-*.pt", "checkpoints/replay", "report/*", "best.yaml", "search.log*", JOB,
    "league/step-*.pt", "league/table.csv", "tensorboard/*.pronk", "earlier/step-*",
)  # fmt: skip
TRAINED = ("metrics.jsonl", "result.json", "policy.pt", "checkpoints")  # Any of these shows that a run has trained.


def slug(text: str) -> str:
    return re.sub(r"[^\w.=,+-]+", "_", text, flags=re.ASCII)[:80].strip("_")


@dataclass(frozen=True)
class Folder:
    """The folder of a run or a sweep, through which its manifest, config and result are read and written."""

    path: Path

    @staticmethod
    def create(run_dir: str | None, name: str, **manifest: Any) -> "Folder":
        """Start in `run_dir`, unless it holds a file that a run would write. With none, make one under `outputs/`."""
        name = redact(name)
        try:
            path = _fresh(name) if run_dir is None else Path(run_dir).expanduser().resolve()
            path.mkdir(parents=True, exist_ok=True)
            folder = Folder(path)
            folder._refuse_if_taken(run_dir)  # Check before locking too, since the lock is itself a file.
            with folder.locked():
                folder._refuse_if_taken(run_dir)
                folder._clear_unstarted_jobs()
                folder._write_manifest({"format": FORMAT, "id": uuid.uuid4().hex, "name": name, **manifest})
        except NotWritten as error:
            raise Refused(str(error)) from error
        except (OSError, RuntimeError) as error:
            raise Refused(f"The run's folder cannot be made: {error}. Set run_dir=FOLDER.") from error
        return folder

    def _refuse_if_taken(self, run_dir: str | None) -> None:
        if self.is_pronks:
            if self.has_begun:
                raise Refused(
                    f"run_dir={run_dir} holds a run. Carry it on with resume={run_dir}, or choose another folder."
                )
        elif taken := next((file for pattern in WRITTEN for file in self.path.glob(pattern)), None):
            raise Refused(
                f"run_dir={run_dir} holds {taken.relative_to(self.path)}, which pronk did not write and might replace. "
                "Choose another folder."
            )

    def _clear_unstarted_jobs(self) -> None:
        """Remove the job folders of a sweep that was killed while it made them."""
        for job in self.path.glob(JOB) if self.is_pronks else ():
            for name in ("config.yaml", "run.json", LOCK, MANIFEST_LOCK, ".config.yaml.partial", ".run.json.partial"):
                (job / name).unlink(missing_ok=True)
            job.rmdir()

    @staticmethod
    def open(path: str | Path) -> "Folder":
        folder = Folder(Path(path).expanduser().resolve())
        if not (folder.path / "run.json").exists():
            raise Refused(f"{path} is not the folder of a run or a sweep: it has no run.json.")
        check_format(folder.manifest["format"], folder.path, FORMAT)
        if not folder.has_begun:
            raise Refused(f"{path} was stopped before it began. Start it again with the same command.")
        return folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder. The operating system holds the lock, so it goes with its process, however that ends."""
        lock = filelock.FileLock(self.path / LOCK)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise Refused(f"{self.path} is in use by a running job. Wait for it, or stop it first.") from None
        except OSError as error:
            raise Refused(explain_file_error(error, self.path)) from error
        try:
            yield
        finally:
            lock.release()

    @property
    def manifest(self) -> dict[str, Any]:
        path = self.path / "run.json"
        try:
            manifest = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            manifest = None
        except OSError as error:
            raise Refused(explain_file_error(error, path, "read")) from error
        if not (isinstance(manifest, dict) and {"format", "id", "name"} <= manifest.keys()):
            fault = "damaged, or is not pronk's" if path.exists() else "missing"
            raise Refused(
                f"{path} is {fault}. Restore it; for one run, "
                f'{{"format": 1, "id": "{uuid.uuid4().hex}", "name": "NAME"}} will do.'
            )
        return migrations.migrate_manifest(manifest)

    @property
    def is_pronks(self) -> bool:
        try:
            return bool(self.manifest)
        except Refused:
            return False

    @property
    def has_begun(self) -> bool:
        """Return whether there is anything to resume. If not, the folder may be started in again."""
        begun = self.manifest.get("planned") if self.is_sweep else (self.path / "config.yaml").exists()
        return bool(begun) or any(Folder(path).has_trained for path in (self.path, *self.path.glob(JOB)))

    @property
    def has_trained(self) -> bool:
        return any((self.path / name).exists() for name in TRAINED)

    @property
    def has_checkpoint(self) -> bool:
        """Return whether any of the run's checkpoints is whole."""
        return any(map(is_whole_archive, sorted(self.path.glob(f"checkpoints/{STEP}"), reverse=True)))

    def update_manifest(self, **changes: Any) -> None:
        """Change keys of `run.json` under a lock, since the tracker's process updates it too."""
        with writing(self.path / "run.json"), filelock.FileLock(self.path / MANIFEST_LOCK):
            self._write_manifest(self.manifest | changes)

    def _write_manifest(self, manifest: dict[str, Any]) -> None:
        write_text(self.path / "run.json", json.dumps(manifest, indent=2) + "\n")

    @property
    def is_sweep(self) -> bool:
        return "sweep" in self.manifest

    @property
    def mlflow_run_id(self) -> str | None:
        return self.manifest.get("mlflow", {}).get("run_id")

    @property
    def jobs(self) -> list["Folder"]:
        """List a sweep's runs in order. One that has trained is listed whatever it lacks, so none is silently lost."""
        return [
            job
            for job in map(Folder, sorted(self.path.glob(JOB)))
            if all((job.path / name).exists() for name in ("run.json", "config.yaml")) or job.has_trained
        ]

    @property
    def index(self) -> int:
        """Return the number of a sweep's job, or of its trial."""
        return int(self.path.name.partition("_")[0])

    @property
    def is_in_use(self) -> bool:
        try:
            with self.locked():
                return False
        except Refused as refusal:
            return "in use" in str(refusal)

    def write_config(self, config: Config) -> None:
        manifest = self.manifest
        # The stored fingerprints win, since a renewed secret is not a new setting.
        notes = {"hidden": typed_fingerprints(config) | manifest.get("hidden", {})}
        notes |= {name: value for name in ("tied", "suited", "detours") if (value := getattr(config, name))}
        if any(manifest.get(name, {}) != value for name, value in notes.items()):
            self.update_manifest(**notes)
        write_text(self.path / "config.yaml", config_text(config))

    def read_config(self) -> dict[str, Any]:
        path = self.path / "config.yaml"
        if not path.exists():
            raise Refused(f"{path} is missing. Restore it, from MLflow's copy if need be.")
        try:
            stored: Any = read_plain_yaml(path)
            if lacking := [key for key in migrations.SECTIONS if not isinstance(stored.get(key), dict)]:
                raise Refused(f"It has no {lacking[0]} section.")
        except Refused as error:
            reason = str(error).replace(str(path), "It", 1).rstrip(".")
            raise Refused(f"{path} is damaged. {reason}. Restore it, from MLflow's copy if need be.") from error
        return migrations.migrate_config(stored)

    def record_changes(self, env_steps: int, changes: dict[str, Any], by: str) -> None:
        entries = [{"env_steps": env_steps, "key": key, "value": value, "by": by} for key, value in changes.items()]
        append_json(self.path / "changes.jsonl", entries)

    def read_changes(self) -> list[dict[str, Any]]:
        """Return the whole lines of `changes.jsonl`."""
        path = self.path / "changes.jsonl"
        changes = []
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError):
                changes.append(json.loads(line))
        return [one for one in changes if isinstance(one, dict) and {"key", "by"} <= one.keys()]

    def write_result(self, result: Result) -> None:
        fields = {key: value for key, value in vars(result).items() if key != "run_dir"}
        fields["error"] = result.error and redact(result.error)
        write_text(self.path / "result.json", json.dumps({"format": FORMAT} | fields, indent=2) + "\n")

    def outcome(self) -> str:
        result = self.read_result()
        if result is None or (result.stopped_by == PAUSED and result.status == "finished"):
            return "unfinished"
        return "pruned" if result.stopped_by == "pruned" else result.status

    @property
    def was_cut_short(self) -> bool:
        """Return whether the run lacks a result for a reason outside its settings, such as a kill or a full disk."""
        result = self.read_result()
        return result is None or result.status == "killed" or result.failure in MACHINE_FAULTS

    def sweep_outcome(self) -> str:
        """Return the outcome of the sweep's worst job. A search or a population expects some settings to fail."""
        manifest = self.manifest
        outcomes = {job.outcome() for job in self.jobs}
        if not outcomes or (manifest.get("verdict", "") is None and "killed" not in outcomes):
            return "unfinished"  # The sweep is between two jobs, or was stopped there.
        explores = any(map(manifest["sweep"]["settings"].get, ("trials", "population")))
        if explores and "finished" in outcomes and not any(job.was_cut_short for job in self.jobs):
            outcomes.discard("failed")
        return next((one for one in ("unfinished", "killed", "failed") if one in outcomes), "finished")

    def read_result(self) -> Result | None:
        """Return the run's result, or None while the run goes on, after SIGKILL, or if the file is damaged."""
        path = self.path / "result.json"
        if not path.exists():
            return None
        try:
            fields = json.loads(path.read_bytes())
            check_format(fields.pop("format"), path, FORMAT)
            return Result(self.path, **migrations.migrate_result(fields))
        except (ValueError, KeyError, TypeError, AttributeError):
            _warn_of_damage(path, path.stat().st_mtime_ns)
            return None


@functools.lru_cache
def _warn_of_damage(path: Path, _modified: int) -> None:
    """Warn once of a damaged result, however often it is read."""
    log.warning("%s is damaged, so the run counts as unfinished. Resuming the run writes it again.", path)


def config_text(config: Config) -> str:
    return yaml_text(stored_form(config))


def yaml_text(tree: dict[str, Any]) -> str:
    return yaml.dump(redacted(tree), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class _Dumper(yaml.SafeDumper):
    """A dumper that puts lists on one line, and quotes text such as 1e3, which OmegaConf would read as a number."""

    def represent_list(self, data: Any) -> Any:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)

    def represent_str(self, data: str) -> Any:
        style = "'" if re.fullmatch(r"[-+.\d_]+[eE][-+]?\d+", data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(str, _Dumper.represent_str)


def _fresh(name: str) -> Path:
    stem = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{slug(name)}"
    Path("outputs").mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        path = Path("outputs", stem if attempt == 1 else f"{stem}_{attempt}").resolve()
        try:
            path.mkdir()
        except FileExistsError:
            continue
        break
    return path
