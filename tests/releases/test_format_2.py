"""The second release's stored runs keep opening. Everything in `format_2/` was written by it: never regenerate it."""

import shutil
from pathlib import Path

import pytest

import pronk
from helpers import assert_adds_up, result_of, rows
from pronk.cli import main
from pronk.store.folder import Folder

STORED = Path(__file__).with_name("format_2")


def copy(name):
    return Path(shutil.copytree(STORED / name, name))


@pytest.mark.parametrize("name", ["dqn", "dqn_no_buffer", "sac", "impala", "qlearning"])
def test_a_stored_run_evaluates_as_it_did_and_trains_on_under_its_own_settings(name, examples):
    run_dir = copy(name)
    stored = result_of(run_dir)
    assert pronk.evaluate(run_dir).return_mean == pytest.approx(stored["eval_return_mean"], rel=1e-4)
    assert pronk.train([f"resume={run_dir}"]).weights_sha256 == stored["weights_sha256"]
    for steps in (640, 800):
        longer = pronk.train([f"resume={run_dir}", f"total_steps={steps}"])
    assert_adds_up(longer)
    assert longer.updates > stored["updates"] and longer.weights_sha256 != stored["weights_sha256"]
    config = Folder(run_dir).read_config()
    assert (config["model"]["reward_limit"], config["algo"].get("huber_delta", 1)) == (10, 1)


def test_a_buffer_that_was_in_the_checkpoint_moves_beside_it_whole():
    run_dir = copy("sac")
    before = rows(run_dir)[-1]["pipeline/replay_rows"]
    for added, steps in ((32, 350), (64, 380)):
        pronk.train([f"resume={run_dir}", f"total_steps={steps}"])
        assert rows(run_dir)[-1]["pipeline/replay_rows"] == before + added
    assert list(run_dir.glob("checkpoints/replay/*.pt"))


def test_a_stored_sweep_keeps_the_direction_that_it_had_and_grows(store):
    sweep = copy("sweep")
    assert pronk.compare(sweep).analysis.measure.sign == 1
    assert main([f"resume={sweep}", "seed=2", "total_steps=400", *store.overrides]) == 0
    assert [job.outcome() for job in Folder.open(sweep).jobs] == ["finished"] * 6
    assert [run.info.status for run in store.runs()] == ["FINISHED"] * 7


def test_settings_that_were_stored_as_one_hidden_value_are_told_apart():
    runs = pronk.compare(copy("tokens")).runs
    assert runs.groupby("setting")["seed"].apply(sorted).tolist() == [[0, 1], [0, 1]]


def test_a_stored_search_goes_on():
    search = copy("search")
    before = [result_of(job.path) for job in Folder.open(search).jobs]
    assert main([f"resume={search}", "sweep.trials=3"]) == 0
    *earlier, new = (result_of(job.path) for job in Folder.open(search).jobs)
    assert earlier == before and new["status"] == "finished"
