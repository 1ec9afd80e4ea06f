"""Runs, grouped over seeds by the settings in which they differ."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pronk.config.values import flatten
from pronk.redaction import redacted
from pronk.store.folder import Folder
from pronk.store.metrics import Row, read_rows
from pronk.store.result import Result
from pronk.sweeps.plan import describe

# Keys that do not change what is learned.
IGNORED = ("seed", "run_dir", "trace", "tracking.", "report.", "checkpoint.", "ray.")


@dataclass
class Record:
    folder: Folder
    params: dict[str, Any]
    result: Result | None
    rows: list[Row]

    @staticmethod
    def read(folder: Folder) -> "Record":
        return Record(
            folder,
            flatten(redacted(folder.read_config())),
            folder.read_result(),
            [row for _, row in read_rows(folder.path)],
        )

    @property
    def score(self) -> float | None:
        """The final evaluation, or without one the last training return. Only a finished run has a score."""
        if self.result is None or self.folder.outcome() != "finished":
            return None
        return self.result.return_mean if self.result.eval_return_mean is None else self.result.eval_return_mean

    def curve(self, x: str) -> np.ndarray:
        """`[2, N]`: the training return against `x`."""
        return (
            np.array([(row[x], row["episode/return_mean"]) for row in self.rows if "episode/return_mean" in row])
            .reshape(-1, 2)
            .T
        )

    def reaches(self, target: float, x: str) -> float:
        """`x` at the first report whose training return is at the target; infinite if none is."""
        xs, returns = self.curve(x)
        return float(min(xs[returns >= target], default=np.inf))

    @property
    def lag(self) -> float:
        lags = [row["pipeline/lag_mean"] for row in self.rows if "pipeline/lag_mean" in row]
        return float(np.mean(lags)) if lags else np.nan


@dataclass
class Group:
    name: str
    runs: list[Record]

    def __post_init__(self) -> None:
        self.scored = [run for run in self.runs if run.score is not None]
        # Runs with one seed are one sample, however often it was run.
        by_seed: dict[Any, list[Any]] = {}
        for run in self.scored:
            by_seed.setdefault(run.params["seed"], []).append(run.score)
        self.scores = np.array([np.mean(scores) for scores in by_seed.values()])


def group_runs(folders: Iterable[Folder]) -> list[Group]:
    records = [Record.read(folder) for folder in folders]
    keys = _telling_keys(records)
    groups: dict[str, list[Record]] = {}
    for record in records:
        point = {key: _text(record.params[key]) for key in keys if key in record.params}
        groups.setdefault(describe(point, keys) or str(record.params["algo.name"]), []).append(record)
    return [Group(name, runs) for name, runs in groups.items()]


def _telling_keys(records: Sequence[Record]) -> list[str]:
    """The fewest keys that tell the settings apart. With `algo` among them, its companions go unsaid."""
    keys = [key for key in dict.fromkeys(k for record in records for k in record.params) if not key.startswith(IGNORED)]
    keys.sort(key=lambda key: not key.endswith((".name", "env.id")))

    def settings(chosen: list[str]) -> int:
        return len({tuple(_text(record.params.get(key)) for key in chosen) for record in records})

    telling: list[str] = []
    for key in keys:
        if settings([*telling, key]) > settings(telling):
            telling.append(key)
    return telling


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    return "null" if value is None else str(value)
