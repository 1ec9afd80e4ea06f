"""A run's or a sweep's folder. `run.json` says which it is, and carries the format's version."""

import dataclasses
import itertools
import json
import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import yaml
from omegaconf import OmegaConf

from pronk.config.files import read_yaml
from pronk.config.schema import Config
from pronk.config.values import dump, merged
from pronk.errors import Refused
from pronk.redaction import redacted

FORMAT = 1
# For a stored config that lacks the key, where its default would change what the run did.
EARLIER_VALUES = {"env": {"find_masks": False, "strict": False, "preprocess": None}}


def check_format(stored: Any, path: Path, newest: int = FORMAT) -> None:
    if stored not in range(1, newest + 1):
        raise Refused(f"{path} has format {stored}, and this pronk reads up to {newest}. Upgrade pronk.")


@contextmanager
def replacing(path: Path) -> Iterator[Any]:
    """A binary file that takes `path`'s place only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def slug(text: str) -> str:
    return re.sub(r"[^\w.=,+-]+", "_", text, flags=re.ASCII)[:80].strip("_")


@dataclass
class Result:
    """How a run ended, as in `result.json`."""

    run_dir: Path
    status: str = "failed"
    env_steps: int = 0
    updates: int = 0
    train_seconds: float = 0.0
    steps_per_second: float = 0.0
    eval_return_mean: float | None = None
    eval_length_mean: float | None = None
    steps: dict[str, int] = dataclasses.field(
        default_factory=lambda: dict.fromkeys(("sampled", "trained", "dropped", "in_flight", "replayed"), 0)
    )
    lag_max: int = 0
    worker_restarts: int = 0
    weights_sha256: str = ""
    mlflow_run_id: str | None = None
    policies: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    return_mean: float | None = None  # of the last 100 training episodes
    eval_capped: int = 0  # evaluation episodes cut short at eval.max_steps
    stopped_by: str | None = None
    bottleneck: str | None = None
    advice: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class Folder:
    path: Path

    @staticmethod
    def create(run_dir: str | None, name: str, **manifest: Any) -> "Folder":
        """The given folder, unless it holds a run; or else a fresh one under `outputs/`."""
        try:
            path = _fresh(name) if run_dir is None else Path(run_dir).expanduser().resolve()
            path.mkdir(parents=True, exist_ok=True)
            folder = Folder(path)
            with folder.locked():
                if taken := [file for file in ("run.json", "config.yaml", "metrics.jsonl") if (path / file).exists()]:
                    raise Refused(
                        f"run_dir={run_dir} already holds {taken[0]}. Carry a run on with resume={run_dir}, "
                        "or choose another folder."
                    )
                folder._write_manifest({"format": FORMAT, "id": uuid.uuid4().hex, "name": name, **manifest})
        except (OSError, RuntimeError) as error:
            raise Refused(f"The run's folder cannot be made: {error}. Set run_dir=FOLDER.") from error
        return folder

    @staticmethod
    def open(path: str | Path) -> "Folder":
        folder = Folder(Path(path).expanduser().resolve())
        try:
            check_format(folder.manifest["format"], folder.path)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Refused(f"{path} is not the folder of a run or a sweep: it has no readable run.json.") from error
        return folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The operating system holds the lock, so it goes with its process, however that ends."""
        lock = filelock.FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise Refused(f"{self.path} is in use by a running job. Wait for it, or stop it first.") from None
        try:
            yield
        finally:
            lock.release()

    @property
    def manifest(self) -> dict[str, Any]:
        return json.loads((self.path / "run.json").read_bytes())

    def update_manifest(self, **changes: Any) -> None:
        self._write_manifest(self.manifest | changes)

    def _write_manifest(self, manifest: dict[str, Any]) -> None:
        write_text(self.path / "run.json", json.dumps(redacted(manifest), indent=2) + "\n")

    @property
    def is_sweep(self) -> bool:
        return "sweep" in self.manifest

    @property
    def jobs(self) -> list["Folder"]:
        """A sweep's runs, in order."""
        return [Folder(file.parent) for file in sorted(self.path.glob("*/config.yaml"))]

    def write_config(self, config: Config) -> None:
        write_text(self.path / "config.yaml", config_text(config))

    def read_config(self) -> dict[str, Any]:
        stored: Any = OmegaConf.to_container(read_yaml(self.path / "config.yaml")[0])
        return merged(stored, merged(EARLIER_VALUES, stored))

    def record_changes(self, env_steps: int, changes: dict[str, Any], by: str) -> None:
        with (self.path / "changes.jsonl").open("a") as file:
            for key, value in redacted(changes).items():
                print(json.dumps({"env_steps": env_steps, "key": key, "value": value, "by": by}), file=file)

    def write_result(self, result: Result) -> None:
        fields = {key: value for key, value in vars(result).items() if key != "run_dir"}
        write_text(self.path / "result.json", json.dumps({"format": FORMAT} | redacted(fields), indent=2) + "\n")

    def outcome(self) -> str:
        result = self.read_result()
        return "unfinished" if result is None else "pruned" if result.stopped_by == "pruned" else result.status

    def read_result(self) -> Result | None:
        """None while the run goes on, or after SIGKILL."""
        path = self.path / "result.json"
        if not path.exists():
            return None
        fields = json.loads(path.read_bytes())
        check_format(fields.pop("format"), path)
        return Result(self.path, **fields)


def config_text(config: Config) -> str:
    return yaml_text(dump(config))


def yaml_text(tree: dict[str, Any]) -> str:
    return yaml.dump(redacted(tree), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class _Dumper(yaml.SafeDumper):
    """Lists on one line, and quotes around text such as 1e3, which OmegaConf would read as a number."""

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
