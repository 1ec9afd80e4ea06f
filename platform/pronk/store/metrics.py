"""`metrics.jsonl`: one row for each report, with env steps that only rise."""

import json
import logging
import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pronk.errors import NotWritten
from pronk.store.files import writing

log = logging.getLogger("pronk")

FILE = "metrics.jsonl"
RETURN = "episode/return_mean"
Row = dict[str, float]


def read_rows(run_dir: Path, offset: int = 0) -> list[tuple[int, Row]]:
    """Return the whole rows from a byte offset on, each with its own offset. A kill may have cut the last short."""
    rows = []
    if (run_dir / FILE).exists():
        with (run_dir / FILE).open("rb") as file:
            file.seek(offset)
            for line in file:
                with suppress(ValueError):  # A damaged row is left out, and the others are still read.
                    row = json.loads(line)
                    if line.endswith(b"\n") and isinstance(row, dict) and "env_steps" in row:
                        rows.append((offset, row))
                offset += len(line)
    return rows


def last_100_name(name: str) -> str:
    """Return the name of an episode metric's mean over the last 100 episodes."""
    return name.replace("episode/", "episode/last_100/", 1)


def new_episodes(rows: Sequence[Row]) -> list[float]:
    """Return how many episodes each row's means are of. It is 0 for a row that only repeats the one before.

    A row of an earlier release has the means of the last 100 episodes under the plain names, and counts as infinite.
    """
    counts = [row.get("episode/count", 0) for row in rows]
    return [
        count - before if last_100_name(RETURN) in row else math.inf
        for row, count, before in zip(rows, counts, [0, *counts], strict=False)
    ]


def settled(rows: Sequence[Row]) -> Sequence[Row]:
    """Return the rows that make a curve of episodes: the last one, and those before it in which episodes have ended."""
    news = new_episodes(rows)
    return [rows[index] for index in range(first_settled(rows), len(rows)) if news[index] or index == len(rows) - 1]


def first_settled(rows: Sequence[Row]) -> int:
    """Find the first report at which half of all steps are in episodes that have ended, or else the last report.

    All envs start together, so the first episodes to end are the short ones, which may be the lucky ones.
    """
    episodes = 0.0
    their_steps = 0.0
    for index, row in enumerate(rows):
        if "episode/count" in row and "episode/length_mean" in row:
            their_steps += (row["episode/count"] - episodes) * row["episode/length_mean"]
            episodes = row["episode/count"]
        if 2 * their_steps >= row["env_steps"]:
            return index
    return len(rows) - 1 if episodes else 0


def with_last_100_means(row: Row) -> Row:
    """Return a row whose episode metrics are their means over the last 100 episodes."""
    steady = last_100_name("episode/")
    return {name: row.get(last_100_name(name), value) for name, value in row.items() if steady not in name}


class MetricsFile:
    """The writer of a run's `metrics.jsonl`."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self._path = run_dir / FILE
        self._warned = False
        with writing(self._path):
            self._path.touch()
        self._reset(read_rows(run_dir))

    def _reset(self, rows: list[tuple[int, Row]]) -> None:
        # The rows from `_offset` on may be written again: the last one, and any that a full disk refused.
        self._offset, self._tail = (rows[-1][0], [rows[-1][1]]) if rows else (0, [])
        self.last: Row = self._tail[-1] if rows else {}

    def append(self, row: Row) -> None:
        """Add a row, or merge it into the last one if they are at the same step."""
        if self.last.get("env_steps") == row["env_steps"]:
            self.last = self._tail[-1] = self.last | row
        else:
            self.last = {"env_steps": row["env_steps"], "time": round(time.time(), 3)} | row
            self._tail.append(self.last)
        try:
            self._write()
        except NotWritten as error:
            if not self._warned:
                log.warning("%s Its rows are kept for the next try.", error)
            self._warned = True

    def _write(self, sync: bool = False) -> None:
        lines = [json.dumps(row).encode() + b"\n" for row in self._tail]
        with writing(self._path), self._path.open("r+b") as file:
            file.seek(self._offset)
            file.write(b"".join(lines))
            file.truncate()
            if sync:
                os.fsync(file.fileno())
        self._offset += sum(map(len, lines[:-1]))
        del self._tail[:-1]

    def sync(self) -> None:
        self._write(sync=True)

    def cut_back(self, env_steps: int) -> None:
        self._reset([(offset, row) for offset, row in read_rows(self._run_dir) if row["env_steps"] <= env_steps])
        self.sync()
