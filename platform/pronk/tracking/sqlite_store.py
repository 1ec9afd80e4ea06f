"""The MLflow store that is one SQLite file: made whole or not at all, and at home wherever it is moved."""

import logging
import sqlite3
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import filelock

log = logging.getLogger("pronk")

PREFIX = "sqlite:///"
ARTIFACTS = "mlartifacts"  # beside the file
BARE_TABLES = ("alembic_version", "experiments", "workspaces", "_alembic_tmp_experiments")  # a new store has rows there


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
        try:
            open_store(uri_of(path))
        except Exception:  # MLflow and SQLAlchemy each have their own
            if not _is_half_made(path):
                raise
            aside = path.rename(path.with_name(f"{path.name}.half-made-{uuid.uuid4().hex[:6]}"))
            log.warning(
                "%s was never finished, and holds no run. It is now %s, and a new one is made.", path, aside.name
            )
            _create(path, open_store)
        if not (artifacts := path.parent / ARTIFACTS).exists():
            artifacts.mkdir()
            artifacts.chmod(path.parent.stat().st_mode & 0o7777)  # so that all who share the store can add to it
        follow_move(path)
        yield


def _create(path: Path, open_store: Callable[[str], object]) -> None:
    for left in path.parent.iterdir():
        if left.name.startswith(f".{path.name}.making-"):  # by a kill
            left.unlink()
    partial = path.with_name(f".{path.name}.making-{uuid.uuid4().hex}")
    open_store(uri_of(partial))
    _disconnect(partial)
    partial.replace(path)
    _disconnect(path)  # from an earlier file of that name


def _disconnect(path: Path) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    if engine := SqlAlchemyStore._engine_map.get(uri_of(path)):
        engine.dispose()


def _is_half_made(path: Path) -> bool:
    with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as store:
        tables = [name for (name,) in store.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        rows = {name: store.execute(f'SELECT count(*) FROM "{name}"').fetchone()[0] for name in tables}
        bare = all(count <= (name in BARE_TABLES) for name, count in rows.items())
        return bare and (not tables or "experiments" in tables)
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
