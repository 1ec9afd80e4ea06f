"""The MLflow store that is one SQLite file: made whole or not at all, and at home wherever it is moved."""

import logging
import shutil
import sqlite3
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import filelock

from pronk.internals.mlflow import disconnect
from pronk.store.files import replacing
from pronk.tracking import schema

log = logging.getLogger("pronk")

PREFIX = "sqlite:///"
DEFAULT = Path("mlflow.db")  # in the launch folder
ARTIFACTS = "mlartifacts"  # beside the file
BARE_TABLES = ("alembic_version", "experiments", "workspaces", "_alembic_tmp_experiments")  # a new store has rows there

Point = tuple[str, float, int, int]  # of a metric: its key, value, milliseconds and step


def uri_of(path: Path) -> str:
    return PREFIX + str(path).replace("%", "%25").replace("?", "%3F")


def path_of(uri: str) -> Path | None:
    return Path(unquote(uri.removeprefix(PREFIX))) if uri.startswith(PREFIX) else None


@contextmanager
def prepared(path: Path, open_store: Callable[[str], object]) -> Iterator[None]:
    """Holds the store's lock, since processes that set one store up at the same time crash in its migrations."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{path}.lock", mode=0o666):
        if not path.exists() or not path.stat().st_size:
            _create(path, open_store)
        _make_current(path, open_store)
        open_store(uri_of(path))
        if not (artifacts := path.parent / ARTIFACTS).exists():
            artifacts.mkdir()
            artifacts.chmod(path.parent.stat().st_mode & 0o7777)  # so that all who share the store can add to it
        follow_move(path)
        yield


def require_current(path: Path, open_store: Callable[[str], object]) -> None:
    """For a reader, who may have no right to make a lock."""
    try:
        schema.require_current(uri_of(path))
    except schema.Outdated:
        if not _is_own(path):
            raise
        with prepared(path, open_store):
            pass


def _make_current(path: Path, open_store: Callable[[str], object]) -> None:
    try:
        schema.require_current(uri_of(path))
    except schema.Outdated:
        if path == DEFAULT.resolve() and _is_half_made(path):
            aside = path.rename(path.with_name(f"{path.name}.half-made-{uuid.uuid4().hex[:6]}"))
            log.warning(
                "%s was never finished, and holds no run. It is now %s, and a new one is made.", path, aside.name
            )
            _create(path, open_store)
        elif _is_own(path):
            _upgrade(path)
        else:
            raise


def _is_own(path: Path) -> bool:
    """Whether it is the launch folder's store, and pronk has made every run in it."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as store:
        (runs,) = store.execute("SELECT count(*) FROM runs").fetchone()
        (own,) = store.execute("SELECT count(*) FROM tags WHERE key = 'pronk.id'").fetchone()
        return path == DEFAULT.resolve() and 0 < runs == own
    return False


def _upgrade(path: Path) -> None:
    """A copy is upgraded, so that a kill part way leaves the store as it was."""
    kept = path.with_name(f"{path.name}.before-upgrade-{uuid.uuid4().hex[:6]}")
    with closing(sqlite3.connect(path)) as store, closing(sqlite3.connect(kept)) as copy:
        store.backup(copy)
    with replacing(path) as partial:
        shutil.copy(kept, partial)
        shutil.copymode(path, partial)
        schema.upgrade(uri_of(partial))
    disconnect(uri_of(path))
    log.warning("%s was of an older MLflow, and has been upgraded. %s is as it was.", path, kept.name)


def _create(path: Path, open_store: Callable[[str], object]) -> None:
    for left in path.parent.iterdir():
        if left.name.startswith(f".{path.name}.making-"):  # by a kill
            left.unlink()
    partial = path.with_name(f".{path.name}.making-{uuid.uuid4().hex}")
    try:
        open_store(uri_of(partial))
        disconnect(uri_of(partial))
        partial.replace(path)
    finally:
        with suppress(OSError):  # on a full disk, it would keep the last of the space
            partial.unlink()
    disconnect(uri_of(path))  # from an earlier file of that name


def _is_half_made(path: Path) -> bool:
    with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as store:
        tables = [name for (name,) in store.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        rows = {name: store.execute(f'SELECT count(*) FROM "{name}"').fetchone()[0] for name in tables}
        bare = all(count <= (name in BARE_TABLES) for name, count in rows.items())
        return bare and (not tables or "experiments" in tables)
    return False


def add_points(path: Path, run_id: str, points: Sequence[Point]) -> bool:
    """To a run's curves, but not its latest values. Through MLflow, that takes as long as a short job's start-up."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=30)) as store:
        with store:
            store.executemany(
                "INSERT INTO metrics (key, value, timestamp, step, run_uuid, is_nan) VALUES (?, ?, ?, ?, ?, 0) "
                "ON CONFLICT DO NOTHING",
                [(*point, run_id) for point in points],
            )
        return True
    return False


def delete_reports(path: Path, run_id: str, clock: str) -> bool:
    """Delete the points that were logged together with a point of `clock`. Any others are not pronk's."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=30)) as store:
        with store:
            for table in ("latest_metrics", "metrics"):
                store.execute(
                    f"DELETE FROM {table} WHERE run_uuid = :run AND (step, timestamp) IN "
                    "(SELECT step, timestamp FROM metrics WHERE run_uuid = :run AND key = :clock)",
                    {"run": run_id, "clock": clock},
                )
        return True
    return False


def has_run(path: Path, run_id: str | None) -> bool:
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as store:
        return bool(store.execute("SELECT 1 FROM runs WHERE run_uuid = ?", [run_id]).fetchone())
    return False


def follow_move(path: Path) -> None:
    """MLflow stores where artifacts are as absolute paths, and has no call to change them."""
    here = path.parent / ARTIFACTS
    with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=30)) as store, store:
        query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE ?"
        for (old,) in store.execute(query, [f"file:///%/{ARTIFACTS}"]).fetchall():
            was = Path(url2pathname(urlsplit(old).path))
            if was == here or (was.exists() and not _copied(store, old, here)):
                continue
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                store.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                    {"old": old, "new": here.as_uri()},
                )


def _copied(store: sqlite3.Connection, old: str, here: Path) -> bool:
    """Whether the artifacts came along, although they are still in their old place too."""
    runs = store.execute("SELECT run_uuid FROM runs WHERE instr(artifact_uri, ?) = 1", [old + "/"])
    return any((here / run_id).exists() for (run_id,) in runs)
