"""Runs that have no score: those that count against their settings, and those that say nothing of them."""

import json
from pathlib import Path

import pytest

import pronk
from helpers import LOCAL, QUIET, SMALL, result_of, stored_run
from pronk.cli import main
from pronk.store.folder import Folder

JOB = [*QUIET, *LOCAL, *SMALL, "env.id=toys:Fragile", "total_steps=128", "sweep.parallel=1", "run_dir=sweep"]


def written(folder="out"):
    return json.loads(Path(folder, "comparison.json").read_text())


@pytest.mark.parametrize("failure", ["diverged", pytest.param("crashed", marks=pytest.mark.full)])
def test_a_setting_cannot_win_on_its_survivors(failure):
    steady = [stored_run(100 + seed, "algo.gamma=0.8", f"seed={seed}") for seed in range(10)]
    risky = [
        stored_run(500 + seed, "algo.gamma=0.9", f"seed={seed}", failure=failure if seed < 6 else None)
        for seed in range(10)
    ]
    comparison = pronk.compare(steady + risky, out="out")
    assert comparison.pairs[0].better is None and comparison.table[1][0] == "gamma=0.8"
    assert f"Ranked last, since they {failure}: 6 of 10 runs of gamma=0.9." in comparison.verdict
    groups = written()["groups"]
    assert [groups[name]["failed"] for name in ("gamma=0.8", "gamma=0.9")] == [0, 6]
    low, high = groups["gamma=0.8"]["interval"]
    assert 100 <= low < 104.5 < high <= 109


@pytest.mark.parametrize(
    ("metric", "best"), [("final", "0.8"), ("steps_to_target", "0.8"), ("pipeline/lag_mean", "0.8")]
)
def test_a_run_that_diverged_is_below_every_other_by_any_measure(metric, best):
    runs = [stored_run(-5, "algo.gamma=0.8", f"seed={seed}") for seed in range(4)]
    runs += [stored_run(900, "algo.gamma=0.9", f"seed={seed}", failure="diverged") for seed in range(4)]
    assert pronk.compare(runs, metric, out="out").pairs[0].better == f"gamma={best}"
    assert {name: group["interval"] for name, group in written()["groups"].items()} == dict.fromkeys(
        written()["groups"]
    )


def test_a_run_that_was_lost_to_the_machine_is_not_ranked():
    runs = [stored_run(9 + seed, "algo.gamma=0.8", f"seed={seed}") for seed in range(5)]
    runs += [stored_run(90 + seed, "algo.gamma=0.9", f"seed={seed}") for seed in range(5)]
    runs += [stored_run(0, "algo.gamma=0.9", "seed=5", failure="lost")]
    comparison = pronk.compare(runs, out="out")
    assert comparison.verdict.startswith("gamma=0.9 is better") and "1 of 11 runs" in comparison.verdict
    assert written()["groups"]["gamma=0.9"]["failed"] == 0
    assert comparison.verdict.endswith("Missing, since their processes were lost: 1 of 6 runs of gamma=0.9.")


def test_a_sweep_runs_a_lost_job_again_and_gives_up_on_one_that_is_always_lost(capsys):
    assert main(["-m", "seed=0,1", "env.kwargs={fate:die,once:died}", *JOB]) == 0
    assert [job.outcome() for job in Folder.open("sweep").jobs] == ["finished"] * 2
    assert main(["-m", "seed=0,1", "env.kwargs.fate=die", *JOB, "run_dir=always"]) == 1
    assert [result_of(job.path)["failure"] for job in Folder.open("always").jobs] == ["lost"] * 2
    assert "Missing, since their processes were lost: 2 of 2 runs of impala." in written("always/report")["verdict"]
    assert written("always/report")["groups"]["impala"]["failed"] == 0
    assert capsys.readouterr().err.count("will be run again") == 1 + 4


def test_a_run_that_diverged_stays_so_until_its_settings_change():
    assert main(["-m", "algo.gamma=0.8,0.9", "env.kwargs.fate=diverge", *JOB]) == 1
    assert written("sweep/report")["groups"]["gamma=0.8"]["failed"] == 1
    before = [path.stat().st_mtime_ns for path in Path().glob("sweep/*/result.json")]
    assert main(["resume=sweep"]) == 1
    assert [path.stat().st_mtime_ns for path in Path().glob("sweep/*/result.json")] == before
    assert main(["resume=sweep", "env.kwargs.fate=null"]) == 0


def test_a_bad_override_fails_its_jobs_with_the_reason_and_is_not_kept(store):
    assert main(["-m", "seed=0,1", "env.kwargs.fate=die", *JOB, *store.overrides]) == 1
    assert main(["resume=sweep", "env.kwargs.gravity=1"]) == 1
    assert all("gravity" in result_of(job.path)["error"] for job in Folder.open("sweep").jobs)
    assert [run.info.status for run in store.runs()] == ["FAILED"] * 3
    assert main(["resume=sweep", "env.kwargs.fate=null"]) == 0
