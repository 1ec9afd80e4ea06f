"""The file of a SQLite store: it is created whole or not at all, and is upgraded only as a copy.

Nothing here knows MLflow's tables. What is in the file is read and written through MLflow's client alone.
"""

import logging
import os
import shutil
import sqlite3
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import filelock

from pronk.internals.mlflow import disconnect
from pronk.store.files import replacing
from pronk.tracking.mlflow import schema

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

log = logging.getLogger("pronk")

PREFIX = "sqlite:///"
DEFAULT = Path("mlflow.db")  # in the launch folder
ARTIFACTS = "mlartifacts"  # the folder beside the file that has its runs' files
MOVED = "pronk.moved"  # the tag of an experiment whose runs' files are no longer where MLflow has them down

Opener = Callable[[str], "MlflowClient"]


def uri_of(path: Path) -> str:
    return PREFIX + str(path).replace("%", "%25").replace("?", "%3F")


def path_of(uri: str) -> Path | None:
    """Return the file that a store's URI names, or None for any other kind of store."""
    return Path(unquote(uri.removeprefix(PREFIX))) if uri.startswith(PREFIX) else None


@contextmanager
def prepared(path: Path, open_store: Opener) -> Iterator[None]:
    """Create or upgrade the store, and hold its lock. Processes that set one store up together crash in MLflow."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{path}.lock", mode=0o666):
        if not path.exists() or not path.stat().st_size:
            _create(path, open_store)
        try:
            schema.require_current(uri_of(path))
        except schema.Outdated:
            if path != DEFAULT.resolve() or not _upgrade_if_own(path, open_store):
                raise
        open_store(uri_of(path))
        if not (artifacts := path.parent / ARTIFACTS).exists():
            artifacts.mkdir()
            artifacts.chmod(path.parent.stat().st_mode & 0o7777)  # All who share the store can then add to it.
        yield


def require_current(path: Path, open_store: Opener) -> None:
    """Check the store's schema. Take its lock, which a reader may have no right to make, only to upgrade it."""
    try:
        schema.require_current(uri_of(path))
    except schema.Outdated:
        if path != DEFAULT.resolve() or not os.access(path.parent, os.W_OK):
            raise
        with prepared(path, open_store):
            pass


def has_moved(experiment: "Experiment", path: Path) -> bool:
    """Say whether an experiment's files were beside its store, and have been moved or copied here with it."""
    location = urlsplit(experiment.artifact_location)
    old = Path(url2pathname(location.path))
    new = path.parent / ARTIFACTS
    if location.scheme != "file" or old.name != ARTIFACTS or old == new:
        return False
    if MOVED in experiment.tags or not old.exists():
        return True
    is_copied = any((old / run.name).exists() for run in new.glob("*"))
    return is_copied and not old.samefile(new)  # A link or a second mount may reach the same folder.


def _create(path: Path, open_store: Opener) -> None:
    for left in path.parent.iterdir():
        if left.name.startswith(f".{path.name}.making-"):  # A kill has left it.
            left.unlink()
    partial = path.with_name(f".{path.name}.making-{uuid.uuid4().hex}")
    try:
        open_store(uri_of(partial))
        disconnect(uri_of(partial))
        partial.replace(path)
    finally:
        with suppress(OSError):  # On a full disk, a partial file would keep the last of the space.
            partial.unlink()
    disconnect(uri_of(path))  # MLflow may still be connected to an earlier file of that name.


def _upgrade_if_own(path: Path, open_store: Opener) -> bool:
    """Upgrade a copy of the store, and put it in the store's place if it has runs and pronk has made them all."""
    with tempfile.TemporaryDirectory() as scratch:
        upgraded = Path(scratch, "upgraded.db")
        _copy(path, upgraded)
        schema.upgrade(uri_of(upgraded), path)
        is_own = set(_is_pronks(open_store(uri_of(upgraded)))) == {True}
        disconnect(uri_of(upgraded))
        if not is_own:
            return False
        kept = path.with_name(f"{path.name}.before-upgrade-{uuid.uuid4().hex[:6]}")
        _copy(path, kept)
        with replacing(path) as partial:
            shutil.copy(upgraded, partial)
            shutil.copymode(path, partial)
    disconnect(uri_of(path))
    log.warning("%s was of an older MLflow, and has been upgraded. %s is as it was.", path, kept.name)
    return True


def _is_pronks(client: "MlflowClient") -> Iterator[bool]:
    """Say of each run in a store, deleted or not, whether pronk has made it."""
    from mlflow.entities import ViewType

    for experiment in client.search_experiments(ViewType.ALL, max_results=50_000):
        token = None
        while True:
            page = client.search_runs([experiment.experiment_id], run_view_type=ViewType.ALL, page_token=token)
            yield from ("pronk.id" in run.data.tags for run in page)
            if not (token := page.token):
                break


def _copy(path: Path, copy: Path) -> None:
    """Copy a database through SQLite, which includes what is still in its journal."""
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)
