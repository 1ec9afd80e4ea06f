"""Which runs count as one setting, and what each setting is called."""

import json
import shutil
from pathlib import Path

import pytest

import pronk
from helpers import LOCAL, QUIET, SMALL, configure, quick
from pronk.cli import main
from pronk.commands import launch
from pronk.store.folder import Folder
from pronk.sweeps.grid import Grid

JOB = [*QUIET, *LOCAL, *SMALL, "env.id=toys:Lucky", "total_steps=64"]
STARTS = {
    "scratch": "model: {hidden: [8]}",
    "transfer": "model: {hidden: [16], activation: relu}",
    "frozen": "model: {hidden: [16], activation: relu}\nalgo: {gamma: 0.5}",
}


@pytest.fixture(autouse=True)
def own_group():
    Path("conf/start").mkdir(parents=True)
    for name, text in STARTS.items():
        Path(f"conf/start/{name}.yaml").write_text(f"# @package _global_\n{text}")
    shutil.copytree("conf/start", "experiments")


def planned(*arguments):
    """A sweep's folder, with its jobs made and none of them trained."""
    plan = launch.interpret([*JOB, *arguments], True, [], opens_env=False)
    sweep = Folder.create(None, "sweep", sweep={"settings": vars(plan.settings), "first_looks": None, "retakes": 0})
    Grid(sweep, lambda: plan, plan.settings).add(plan.grid())
    sweep.update_manifest(planned=True)
    return sweep.path


def settings(*folders):
    return pronk.compare(folders).runs["setting"].value_counts().to_dict()


@pytest.mark.parametrize(
    "following",
    [
        ["+env.kwargs.note=${seed}"],
        ["+env.kwargs.note='logs/${seed}/${algo.lr}'"],
        ["+env.kwargs.note=[1,${seed}]", "+env.kwargs.bonus=${env.kwargs.note.1}"],
        ["+env.kwargs.note='${oc.decode:1${seed}}'"],
        ["+env.kwargs.note='rate ${algo.lr}'"],
    ],
    ids=str,
)
def test_a_key_that_follows_others_is_no_axis(following):
    assert settings(planned(*following, "algo.lr=1e-3,1e-4", "seed=0,1,2")) == {"lr=0.001": 3, "lr=0.0001": 3}


def test_two_rules_are_two_settings():
    sweep = planned("+env.kwargs.note='easy ${seed}','hard ${seed}'", "seed=3,4")
    assert settings(sweep) == {"note=easy ${seed}": 2, "note=hard ${seed}": 2}


def test_a_value_that_only_happens_to_equal_the_seed_is_a_setting():
    sweeps = [planned(f"+env.kwargs.bonus={n}", f"seed={n}") for n in (1, 2)]
    assert settings(*sweeps) == {"bonus=1": 1, "bonus=2": 1}


def test_a_sweep_that_follows_the_seed_gets_its_verdict_even_if_its_jobs_did_not_record_that():
    sweep = ["+env.kwargs.note=${seed}", "env.kwargs.bonus=0,50", "sweep.max_seeds=4", "sweep.parallel=1", *JOB]
    found = pronk.sweep(sweep, {"seed": [0]})
    assert found.verdict.startswith("bonus=50 is better than bonus=0")
    for job in Folder.open(found.folder).jobs:
        assert job.read_config()["env"]["kwargs"]["note"] == job.read_config()["seed"]
        job.update_manifest(composed=None)
    assert pronk.compare(found.folder).verdict == found.verdict


def test_separate_runs_and_their_repeats_follow_the_seed_too():
    for seed in (0, 1):
        quick(*JOB, "+start=scratch", "+env.kwargs.note=${seed}", f"seed={seed}", f"run_dir={seed}")
    assert main(["repeat", "0", "seed=2", "run_dir=2"]) == 0
    assert Folder.open("2").read_config()["env"]["kwargs"]["note"] == 2
    quick(*JOB, "+start=frozen", "+env.kwargs.note=${seed}", "run_dir=3")
    assert settings(*"0123") == {"start=scratch": 3, "start=frozen": 1}


@pytest.mark.parametrize("group", ["start", "experiment"])
def test_settings_have_the_names_that_were_chosen(group):
    sweep = planned(f"+{group}=scratch,transfer,frozen", "seed=0,1")
    comparison = pronk.compare(sweep, out="out")
    assert settings(sweep) == {f"{group}={name}": 2 for name in STARTS}
    assert set(comparison.runs[group]) == set(STARTS) and "model.hidden" in comparison.runs
    assert set(json.loads(Path("out/comparison.json").read_text())["groups"]) == set(settings(sweep))


def test_a_name_hides_no_key_that_was_typed_beside_it():
    assert set(settings(planned("+start=scratch,frozen", "algo=ppo,impala"))) == {
        f"start={start},algo={algo}" for start in ("scratch", "frozen") for algo in ("ppo", "impala")
    }
    apart = planned("+start=scratch", "algo.lr=0.1"), planned("+start=frozen", "algo.lr=0.2")
    assert set(settings(*apart)) == {"start=scratch,lr=0.1", "start=frozen,lr=0.2"}
    assert set(settings(planned("model=lstm,gru"))) == {"model=lstm", "model=gru"}


def test_presets_for_several_envs_are_still_pooled_by_algorithm():
    presets = ",".join(f"{env}_{algo}" for env in ("cartpole", "acrobot") for algo in ("ppo", "impala"))
    plan = launch.interpret([f"+experiment={presets}", *QUIET], True, [], opens_env=False)
    sweep = Folder.create(None, "sweep", sweep={"settings": vars(plan.settings), "first_looks": None, "retakes": 0})
    Grid(sweep, lambda: plan, plan.settings).add(plan.grid())
    assert settings(*(job.path for job in sweep.jobs)) == {"algo=ppo": 2, "algo=impala": 2}


@pytest.mark.parametrize(
    ("typed", "paths"),
    [
        ("a,b", ["a", "b"]),
        ("outputs/é 1,~/b", ["outputs/é 1", "~/b"]),
        ("s/0000_lr=0.1,seed=0,s/0001_lr=0.1,seed=1", ["s/0000_lr=0.1,seed=0", "s/0001_lr=0.1,seed=1"]),
        ("wide,_v2,b", ["wide,_v2", "b"]),
        ("a,'b,c'", ["a", "b,c"]),
    ],
)
def test_policies_to_load_are_swept_and_a_comma_within_a_path_stays(typed, paths):
    Path("wide,_v2").mkdir()
    plan = launch.interpret([f"policies.load.default={typed}"], True, [], opens_env=False)
    assert [config.policies.load["default"] for _, config in plan.grid()] == paths
    assert configure(f"policies.load.default={paths[0]}").policies.load == {"default": paths[0]}
