"""A run's metrics as MLflow's curves, which must have each step once, with the value that `metrics.jsonl` has."""

import functools
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pronk.store.metrics import Row
from pronk.tracking.mlflow import mlflow_store

if TYPE_CHECKING:
    from mlflow import MlflowClient

CLOCK = "train_seconds"  # Every report has this metric, and no two reports have the same value.


@functools.lru_cache(maxsize=4096)
def tidy_key(name: str) -> str:
    """Turn a name into a key. MLflow takes few characters in one, and only keys that are tidy as paths."""
    parts = re.sub(r"[^\w\-. /]", "_", name).split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)[:240]


def send(client: "MlflowClient", run_id: str, rows: Sequence[Row]) -> None:
    """Add rows to a run's curves."""
    points = [
        (tidy_key(name), value, int(row["time"] * 1000), int(row["env_steps"]))
        for row in rows
        for name, value in row.items()
        if name not in ("env_steps", "time")
    ]
    if points:
        metric = mlflow_store.import_mlflow().entities.Metric
        client.log_batch(run_id, metrics=[metric(*one) for one in points])


def are_outdated(client: "MlflowClient", run_id: str, rows: Sequence[Row]) -> bool:
    """Tell whether MLflow has a point that the rows have lost, as when a resume goes back or evaluates again."""
    by_step = {row["env_steps"]: row for row in rows}
    names = {tidy_key(name): name for row in rows for name in row}
    for key in client.get_run(run_id).data.metrics:
        if key == CLOCK or (key in names and "eval/" in key):
            for point in client.get_metric_history(run_id, key):
                value = by_step.get(point.step, {}).get(names.get(key, key), math.nan)
                if not math.isclose(point.value, value):
                    return True
    return False


def retire(client: "MlflowClient", run_id: str) -> None:
    """Set a run aside, so that its folder gets a new one."""
    run = client.get_run(run_id)
    tags = run.data.tags
    for tag in tags.keys() & {"mlflow.parentRunId", "pronk.sweep"}:
        client.delete_tag(run_id, tag)
    client.update_run(run_id, status="KILLED", name=f"{run.info.run_name[:230]} (superseded)")
    client.set_tag(run_id, "pronk.id", f"{tags['pronk.id']}-superseded")
