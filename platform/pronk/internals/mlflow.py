"""MLflow: its migrations, what it keeps for a process's life, and a Databricks workspace's own address."""

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from alembic.script import ScriptDirectory


@functools.cache
def migrations() -> "ScriptDirectory":
    from alembic.script import ScriptDirectory
    from mlflow.store.db import utils

    return ScriptDirectory.from_config(utils._get_alembic_config(""))


def sql_store() -> Any:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    return SqlAlchemyStore


def disconnect(uri: str) -> None:
    if engine := sql_store()._engine_map.get(uri):
        engine.dispose()


def forget_artifact_place(run_id: str) -> None:
    """Drop a run's cached artifact location, which MLflow keeps for the process's life even if the store moves."""
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    _artifact_repos_cache.pop(run_id, None)


def workspace_login(uri: str) -> Any:
    from mlflow.utils.databricks_utils import get_databricks_host_creds

    return get_databricks_host_creds(uri)


def ask_workspace(uri: str, path: str) -> Any:
    from mlflow.utils.rest_utils import http_request

    return http_request(workspace_login(uri), path, "GET")
