"""A replay buffer is stored once, beside the checkpoints, and added to."""

import pytest

import pronk
from helpers import checkpoint, quick, rows
from pronk.data.replay import pieces
from pronk.store.checkpoints import Checkpoints

DQN = ["algo=dqn", "pipeline=transitions", "pipeline.warmup=0", "model.hidden=[8]", "report.every_steps=1"]
OFTEN = ["checkpoint.every_steps=100", "checkpoint.keep=2"]


def files(run_dir):
    return {path.name: path.stat().st_mtime_ns for path in (run_dir / "checkpoints/replay").iterdir()}


def held(run_dir):
    return [row["pipeline/replay_rows"] for row in rows(run_dir) if "pipeline/replay_rows" in row]


def test_any_size_is_saved_by_default_and_no_row_is_written_twice(monkeypatch):
    monkeypatch.setattr(pieces, "MOST_BYTES", 1000)
    first = quick(*DQN, *OFTEN)
    before = files(first.run_dir)
    pronk.train([f"resume={first.run_dir}", "total_steps=1200"])
    assert before.items() < files(first.run_dir).items()
    assert held(first.run_dir) == sorted(held(first.run_dir)) and held(first.run_dir)[-1] >= 1200
    state = checkpoint(first.run_dir)
    stored = state["learners"][0]["replay"]["rings"]["default"]["pieces"]
    assert all("data" not in piece for piece in stored) and len(stored) == len(files(first.run_dir))


@pytest.mark.parametrize("job", [DQN, ["pipeline=replay", "pipeline.warmup=0", "pipeline.prioritized=true"]])
def test_a_full_buffer_keeps_only_the_files_that_it_needs_and_all_its_rows(job):
    run_dir = quick(*job, *OFTEN, "pipeline.capacity=256", "total_steps=2000").run_dir
    pronk.train([f"resume={run_dir}", "total_steps=2001"])
    state = checkpoint(run_dir)
    Checkpoints(run_dir).replay.fill(state)
    (ring,) = state["learners"][0]["replay"]["rings"].values()
    assert len(files(run_dir)) <= 5 and ring["priorities"].shape[-1] == 256 // 8


def test_a_damaged_piece_costs_only_its_own_rows(caplog):
    first = quick(*DQN, *OFTEN)
    piece = checkpoint(first.run_dir)["learners"][0]["replay"]["rings"]["default"]["pieces"][1]
    (first.run_dir / f"checkpoints/replay/{piece['name']}.pt").write_bytes(b"torn")
    before = held(first.run_dir)[-1]
    assert pronk.train([f"resume={first.run_dir}", f"total_steps={first.env_steps + 1}"]).status == "finished"
    assert "goes on without its rows" in caplog.text
    assert held(first.run_dir)[-1] == before - 8 * piece["slots"] + 64
