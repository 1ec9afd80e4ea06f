"""A Databricks workspace as the store. Its experiments are files in its folders, and its UI has links of its own."""

import logging

from pronk.internals.mlflow import ask_workspace, workspace_login

log = logging.getLogger("pronk")


def is_workspace(uri: str) -> bool:
    return uri.partition("://")[0] == "databricks"


def experiment_path(uri: str, name: str) -> str:
    """Return an experiment's path in the workspace. A plain name goes in the user's own folder."""
    if name.startswith("/"):
        return name
    answer = ask_workspace(uri, "/api/2.0/preview/scim/v2/Me")
    if answer.status_code in (403, 404):
        log.warning("The workspace does not say who you are, so the experiment is /Shared/%s.", name)
        return f"/Shared/{name}"
    answer.raise_for_status()
    return f"/Users/{answer.json()['userName']}/{name}"


def link(uri: str, experiment_id: str, run_id: str) -> str:
    return f"{workspace_login(uri).host.rstrip('/')}/ml/experiments/{experiment_id}/runs/{run_id}"
