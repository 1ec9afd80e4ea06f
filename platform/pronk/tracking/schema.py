"""MLflow migrates a database as it opens it, for good, which locks out all who share it with an older MLflow.

So a database is looked at first, and is opened only if it is empty or has this MLflow's schema.
"""

import functools
import shlex
from typing import TYPE_CHECKING

from pronk.errors import Refused
from pronk.redaction import redact

if TYPE_CHECKING:
    from alembic.script import ScriptDirectory


class Outdated(Refused):
    """The database is of an older MLflow."""


@functools.cache
def _migrations() -> "ScriptDirectory":
    from alembic.script import ScriptDirectory
    from mlflow.store.db import utils

    return ScriptDirectory.from_config(utils._get_alembic_config(""))


def newest_version() -> str | None:
    return _migrations().get_current_head()


def require_current(uri: str) -> None:
    import sqlalchemy
    from mlflow.store.db import utils
    from mlflow.store.tracking.dbmodels.models import SqlRun

    engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
    tables = set(sqlalchemy.inspect(engine).get_table_names()) - {"alembic_version"}
    version = utils._get_schema_version(engine)
    if not tables or version == newest_version():
        return
    shown = redact(uri)
    if not tables & {SqlRun.__tablename__, "experiments"}:
        raise Refused(f"{shown} holds tables that are not MLflow's, so pronk adds none. Set tracking.uri to a new one.")
    if version and version not in {one.revision for one in _migrations().walk_revisions()}:
        raise Refused(f"The MLflow store {shown} is of a newer MLflow than this one. Run: pip install --upgrade mlflow")
    raise Outdated(
        f"The MLflow store {shown} cannot be opened: it is of an older MLflow, which could not use it once it was "
        "upgraded. Set tracking.uri to its server or to another store. Or back it up, agree with all who use it, and "
        f"run: mlflow db upgrade {shlex.quote(shown)}"
    )


def upgrade(uri: str) -> None:
    import sqlalchemy
    from mlflow.store.db import utils

    utils._upgrade_db(sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool))
