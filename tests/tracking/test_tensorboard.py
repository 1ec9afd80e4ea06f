from collections import defaultdict

import numpy as np
import pytest
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboardX.event_file_writer import EventsWriter

import pronk
from helpers import LOCAL, QUIET, SMALL, quick, rows
from pronk.store.folder import Folder


def assert_agrees(run_dir):
    events = EventAccumulator(str(run_dir / "tensorboard"), {"scalars": 0}, purge_orphaned_data=False).Reload()
    curves = defaultdict(list)
    for row in rows(run_dir):
        for name in row.keys() - {"env_steps", "time"}:
            curves[name].append((row["env_steps"], np.float32(row[name])))
    assert {"loss/total", "episode/return_mean", "eval/return_mean"} < curves.keys() == {*events.Tags()["scalars"]}
    for name, points in curves.items():
        assert [(one.step, one.value) for one in events.Scalars(name)] == points


def test_events_have_every_metric_once_even_after_a_resume_from_an_earlier_checkpoint():
    run_dir = quick("tracking.tensorboard=true", "checkpoint.every_steps=300", "eval.every_steps=200").run_dir
    assert_agrees(run_dir)
    max(run_dir.glob("checkpoints/step-*")).unlink()
    pronk.train([f"resume={run_dir}", "total_steps=900"])
    assert_agrees(run_dir)


def test_an_open_tensorboard_follows_each_resume():
    run_dir = quick("tracking.tensorboard=true", "checkpoint.every_steps=300").run_dir
    board = plugin_event_accumulator.EventAccumulator(str(run_dir / "tensorboard")).Reload()
    max(run_dir.glob("checkpoints/step-*")).unlink()
    for steps in (700, 800):
        pronk.train([f"resume={run_dir}", f"total_steps={steps}"])
        assert [one.step for one in board.Reload().Tensors("loss/total")] == [row["env_steps"] for row in rows(run_dir)]


def test_a_resume_can_write_them_for_a_run_that_had_none():
    run_dir = quick().run_dir
    assert not (run_dir / "tensorboard").exists()
    pronk.train([f"resume={run_dir}", "tracking.tensorboard=true"])
    assert_agrees(run_dir)


@pytest.mark.full
def test_so_can_a_resume_of_a_sweep_whose_jobs_have_finished():
    pronk.sweep([*QUIET, *LOCAL, *SMALL, "run_dir=sweep", "sweep.parallel=1"], {"seed": [0, 1]})
    pronk.sweep(["resume=sweep", "tracking.tensorboard=true"])
    for job in Folder.open("sweep").jobs:
        assert_agrees(job.path)


def test_a_full_disk_costs_only_the_events(monkeypatch, caplog):
    def flush(writer):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(EventsWriter, "flush", flush)
    assert quick("tracking.tensorboard=true").status == "finished"
    assert caplog.text.count("TensorBoard") == 1
