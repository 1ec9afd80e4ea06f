"""What `chaos.py` does to a run's folder, and what it then expects of it."""

import json
import shutil
from itertools import pairwise
from pathlib import Path

from common import result_of, rows
from pronk.store.metrics import Row

BATCH = 2048
STEPS = 40_000


def do_harm(run: Path, harm: str, part: str) -> None:
    for path in sorted(run.glob("checkpoints/step-*"))[-1:] if "newest" in part else list(run.glob(part)):
        if harm == "deleted":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        else:
            data = path.read_bytes()
            path.write_bytes(data + data[:30] if harm == "torn" else data[: len(data) // 2])


def contents(runs: list[Path]) -> dict[Path, bytes]:
    return {path: path.read_bytes() for run in runs for path in run.rglob("[!.]*") if path.is_file()}


def saved_rows(run: Path) -> list[Row]:
    """The reports up to the newest checkpoint."""
    steps = max((int(file.stem.removeprefix("step-")) for file in run.glob("checkpoints/step-*.pt")), default=0)
    return [row for row in rows(run) if row["env_steps"] <= steps]


def check_folder(run: Path, kept: list[Row], has_own_curve: bool) -> None:
    result = result_of(run)
    reports = rows(run)
    steps = result["steps"]
    assert result["status"] == "finished" and result["env_steps"] >= STEPS
    assert steps["sampled"] == steps["trained"] + steps["dropped"] + steps["in_flight"]
    marks = [0, *(row["env_steps"] for row in reports)]
    widest = BATCH if has_own_curve else marks[-1]
    assert all(0 < after - before <= widest for before, after in pairwise(marks)), "a gap or a repeat"
    assert marks[-1] == result["env_steps"]
    assert reports == [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    # A run that goes on from its very last report adds its evaluation to that row.
    assert reports[: len(kept)][:-1] == kept[:-1], "steps that had been saved were taken again"
    assert not list(run.rglob("*.partial")), "a part of a file was left"
