from pathlib import Path

import pytest
import yaml

import pronk
from helpers import LOCAL, QUIET, SMALL, configure, result_of
from pronk.cli import main
from pronk.commands import launch
from pronk.store.folder import Folder

JOB = [*LOCAL, *SMALL, "device=cpu", "run_dir=sweep"]
LUCKY = [*QUIET, *JOB, "env.id=toys:Lucky", "total_steps=640", "sweep.parallel=1"]


def jobs():
    return [job.path for job in Folder.open("sweep").jobs]


def test_the_ready_search_leaves_out_a_key_that_the_algorithm_lacks(caplog):
    plan = launch.interpret([*QUIET, "+sweep=search", "algo=dqn"], False, [])
    assert list(plan.axes) == ["algo.lr", "algo.gamma"] and "leaves out algo.entropy_coeff" in caplog.text


def test_a_search_survives_bad_trials_prunes_resumes_and_writes_its_best(capsys):
    space = [
        "algo.lr=1e30,1e-6,0.01",
        "algo.gamma=interval(0.9,0.99)",
        "env.id=CartPole-v1,CartPole-v0,toys:Constant-v0",
    ]
    search = [
        "-m",
        *space,
        "sweep.trials=8",
        "sweep.prune_after=0.2",
        "sweep.parallel=1",
        *QUIET,
        *JOB,
        "total_steps=2000",
    ]
    assert main(search) == 0
    first = [result_of(job) for job in jobs()]
    assert main(["resume=sweep", "sweep.trials=22"]) == 0
    trials = [(Folder(job).read_config(), result_of(job)) for job in jobs()]
    assert len(trials) == 22 and [result for _, result in trials[:8]] == first
    for config, result in trials:
        assert (result["status"] == "failed") == (
            config["algo"]["lr"][0][1] == 1e30 or "Constant" in config["env"]["id"]
        )
    assert {"failed", "pruned", "finished"} == {Folder(job).outcome() for job in jobs()}
    assert Folder.open("sweep").sweep_outcome() == "finished"  # as `pronk ls` and `pronk upload` give it
    assert any("no episode" in (result["error"] or "") for _, result in trials)

    Path("experiments").mkdir()
    Path("sweep/best.yaml").rename("experiments/best.yaml")
    best = configure("+experiment=best")
    top = max(
        result["eval_return_mean"]
        for _, result in trials
        if result["stopped_by"] == "total_steps" and not result["error"]
    )
    assert top in [
        result["eval_return_mean"] for config, result in trials if config["algo"]["gamma"] == best.algo.gamma
    ]
    assert (best.algo.lr(0), best.collection.name, best.total_steps) == (0.01, "local_sync", 2000)


@pytest.mark.full
def test_the_ready_search_runs_in_parallel(store):
    assert main(["+sweep=search", "sweep.trials=3", "sweep.finalists=null", *JOB, *store.overrides]) == 0
    parent, *children = store.runs()
    assert len({run.data.params["algo.lr"] for run in children}) == 3
    assert "best.yaml" in {one.path for one in store.client.list_artifacts(parent.info.run_id)}


@pytest.mark.full
def test_trials_have_several_seeds_any_objective_and_the_best_are_checked_on_fresh_ones(charts):
    axes = ["env.kwargs.bonus=interval(0,100)", "algo.lr=tag(log,interval(1e-4,1e-2))", "seed=3,4"]
    goal = ["sweep.metric=episode/return_mean", "sweep.direction=minimize"]
    found = pronk.sweep([*axes, *goal, "sweep.trials=4", "sweep.finalists=2", "sweep.fresh_seeds=4", *LUCKY])
    bonuses = found.runs.groupby("env.kwargs.bonus")["seed"].apply(sorted)
    assert list(bonuses) == [[3, 4, 5, 6, 7, 8]] * 2 + [[3, 4]] * 2
    assert found.verdict.startswith("On fresh seeds: lr=") and f"bonus={bonuses.index[0]:g}" in found.pairs[0].better
    assert Path("sweep/report/settings.pdf").exists()
    assert {str(Folder(job).read_config()["algo"]["lr"][1]) for job in jobs()} == {"[640, 0.0]"}

    best = yaml.safe_load(Path("sweep/best.yaml").read_text())
    assert (best["total_steps"], list(best["algo"]), best["env"]["kwargs"]) == (
        640,
        ["lr"],
        {"bonus": bonuses.index[0]},
    )
    assert best["algo"]["lr"][1] == ["${total_steps}", 0] and "model" not in best

    assert (main(["resume=sweep"]), len(jobs())) == (0, 16)
    assert main(["resume=sweep", "sweep.metric=auc"]) == main(["resume=sweep", "seed=8,9"]) == 2


def test_a_resume_that_would_spoil_the_trials_is_refused_and_leaves_them_to_be_drawn():
    assert main(["-m", "env.kwargs.bonus=interval(0,9)", "algo.gamma=0.8,0.9", "sweep.trials=2", *LUCKY]) == 0
    for override in ("algo.gamma=0.5", "seed=5", "model.hidden=[8]"):
        assert main(["resume=sweep", "sweep.trials=3", override]) == 2
    assert main(["resume=sweep", "sweep.trials=3"]) == 0
    assert [Folder(job).outcome() for job in jobs()] == ["finished"] * 3


@pytest.mark.parametrize("after", [0.25, 0.65])
@pytest.mark.full
def test_no_trial_is_pruned_before_the_warm_up(after):
    search = ["env.kwargs.bonus=interval(0,100)", "sweep.trials=10", f"sweep.prune_after={after}", "seed=0,1"]
    runs = pronk.sweep([*search, *LUCKY]).runs
    pruned = runs[runs["status"] == "pruned"]
    assert len(pruned) and pruned["env_steps"].min() >= after * 640
    assert len(runs) == 20 - len(pruned)  # a pruned trial's other seed is not run
