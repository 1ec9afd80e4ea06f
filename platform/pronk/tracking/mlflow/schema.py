"""MLflow migrates a database as it opens it, for good, which locks out all who share it with an older MLflow.

So a database is looked at first, and is opened only if it is empty or has this MLflow's schema.
"""

import subprocess
import sys
from pathlib import Path

from pronk.errors import Refused
from pronk.internals.mlflow import migrations
from pronk.system.platforms import quoted
from pronk.text.redaction import redact


class Outdated(Refused):
    """The database is of an older MLflow."""


def newest_version() -> str | None:
    return migrations().get_current_head()


def require_current(uri: str) -> None:
    import sqlalchemy
    from alembic.runtime.migration import MigrationContext

    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        version = MigrationContext.configure(connection).get_current_revision()
    if version == newest_version():
        return
    if not (tables := set(sqlalchemy.inspect(engine).get_table_names()) - {"alembic_version"}):
        return
    shown = redact(uri)
    if not tables & {"runs", "experiments"}:
        raise Refused(f"{shown} holds tables that are not MLflow's, so pronk adds none. Set tracking.uri to a new one.")
    if version and version not in {one.revision for one in migrations().walk_revisions()}:
        raise Refused(f"The MLflow store {shown} is of a newer MLflow than this one. Run: pip install --upgrade mlflow")
    raise Outdated(
        f"The MLflow store {shown} cannot be opened: it is of an older MLflow, which could not use it once it was "
        "upgraded. Set tracking.uri to its server or to another store. Or back it up, agree with all who use it, and "
        f"run: mlflow db upgrade {quoted(shown)}"
    )


def upgrade(uri: str, original: Path) -> None:
    """Upgrade the store at `uri`, which is a copy of `original`."""
    done = subprocess.run([sys.executable, "-m", "mlflow", "db", "upgrade", uri], capture_output=True, check=False)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Refused(
            f"The MLflow store {original} cannot be opened, since MLflow fails to upgrade it: {reason[:200]} It is as "
            "it was. Set tracking.uri to another store, which pronk upload can fill from your runs' folders."
        )
