"""A user's env works as they wrote it, or the run stops and says why."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import pronk
from helpers import LOCAL, QUIET, SMALL, TAXI, Bench, checkpoint, quick, result_of, rows
from pronk.cli import main
from pronk.errors import EnvFault
from pronk.store.folder import Folder

MODES = ["local_sync", "local_async collection.fixed_lag=0", "ray_sync"]
LEARN = ["algo=ppo", "total_steps=3000", "algo.lr=5e-3", "algo.gamma=0.5"]


@pytest.mark.parametrize("maker", ["Paid", "paid"])
def test_a_class_or_function_needs_no_registering_and_each_copy_gets_its_own_kwargs(maker):
    result = quick(f"env=quirks:{maker}", "env.kwargs={settings:{prize:7},max_episode_steps:3}", "collection=ray_sync")
    assert result.return_mean == result.eval_return_mean == 21
    assert Folder(result.run_dir).read_config()["env"]["kwargs"]["settings"] == {"prize": 7}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.id=quirks:Dors", "no class or function of quirks. Did you mean Doors?"),
        ("env.id=games:Together", "Set env.factory=games:Together"),
        ("env.factory=quirks:Doors", "set env.id=quirks:Doors"),
        ("env.id=builtins:dict", "gives a dict. It must extend gymnasium.Env"),
    ],
)
def test_what_makes_no_env_is_refused(override, message):
    with pytest.raises(pronk.Refused) as refusal:
        quick(override)
    assert message in str(refusal.value)


def test_the_seed_reaches_the_global_generators_wherever_envs_run():
    job = ["env.id=quirks:Dice", "collection.workers=2"]
    results = [quick(*job, *f"collection={mode}".split()) for mode in MODES]
    results.append(quick(*job, "collection=local_async", "collection.fixed_lag=0", "eval.every_steps=100"))
    assert len({(result.weights_sha256, result.eval_return_mean) for result in results}) == 1
    assert pronk.evaluate(results[0].run_dir).return_mean == results[0].eval_return_mean
    first, second = (Bench(*job).columns(seed).obs["obs"] for seed in (0, 1))
    assert (first != second).any()


@pytest.mark.parametrize(
    ("case", "message", "vector_too"),
    [
        ("short", "(obs) with shape (1,), but its space has shape (3,)", False),
        ("scalar", "(obs) with shape (), but its space has shape (3,)", False),
        ("nothing", "(obs) as None", False),
        ("far", "(obs) 255, far outside its space Box(0.0, 1.0, (3,), float32)", True),
        ("fraction", "(obs) with the float64 value 0.5, but its space has dtype uint8", True),
        ("overflow", "(obs) with the int64 value 300, but its space has dtype uint8", True),
        ("option", "(obs) 0, which is not in its space Discrete(3, start=1)", True),
        ("half_option", "(obs) with the float64 value 1.5", True),
        ("options", "(obs) 2, which is not in its space MultiDiscrete([2 5])", True),
        ("binary", "(obs) 2, which is not in its space MultiBinary(2)", True),
        ("key", "an observation that lacks b", False),
        ("nested", "(a.0) with shape (1,), but its space has shape (2,)", False),
    ],
)
def test_an_observation_that_breaks_its_space_stops_the_run_by_name(case, message, vector_too):
    for vectorization in ["python", "native"][: 1 + vector_too]:
        with pytest.raises(EnvFault) as fault:
            quick("env.id=quirks:Strays-v0", f"env.kwargs.case={case}", f"env.vectorization={vectorization}")
        assert message in str(fault.value)


def test_a_vector_env_that_would_be_broadcast_is_stopped():
    with pytest.raises(EnvFault, match=r"with shape \(8, 1\), but its space has shape \(8, 3\)"):
        quick("env.id=quirks:Strays-v0", "env.kwargs.case=short", "env.vectorization=native")


@pytest.mark.parametrize("job", ["near", "list", "whole", "far env.strict=false"])
@pytest.mark.parametrize("vectorization", ["python", "native"])
def test_what_can_be_read_without_loss_trains(job, vectorization):
    result = quick("env.id=quirks:Strays-v0", f"env.vectorization={vectorization}", *f"env.kwargs.case={job}".split())
    assert result.status == "finished"


def test_a_reward_is_one_number_however_it_is_wrapped():
    results = [quick("env.id=quirks:Rewarded", f"env.kwargs.form={form}") for form in ("plain", "array", "list")]
    assert len({result.weights_sha256 for result in results}) == 1
    for form in ("pair", "none"):
        with pytest.raises(EnvFault, match=r"gave the reward .* which is not one number"):
            quick("env.id=quirks:Rewarded", f"env.kwargs.form={form}")


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
def test_a_wrapper_with_running_statistics_is_refused_by_name_wherever_it_was_put_on(wrapper):
    gym.register(
        f"{wrapper}-v0", lambda: gym.wrappers.TimeLimit(getattr(gym.wrappers, wrapper)(gym.make("CartPole-v1")), 9)
    )
    for override in (f"env.wrappers=[gymnasium.wrappers.{wrapper}]", f"env.id={wrapper}-v0"):
        with pytest.raises(pronk.Refused, match=f"wrapped in {wrapper}.*model.normalize_"):
            quick(override)


@pytest.mark.parametrize("wrappers", ["[]", "[gymnasium.wrappers.FlattenObservation]"])
@pytest.mark.parametrize("part", ["step", "reset", "seed"])
def test_the_old_gym_api_is_named_with_what_to_write(part, wrappers, capsys):
    assert main([*QUIET, *LOCAL, "env.id=quirks:Old", f"env.kwargs.part={part}", f"env.wrappers={wrappers}"]) > 0
    (line,) = capsys.readouterr().err.splitlines()
    assert "old Gym API" in line and ("terminated, truncated" if part == "step" else "(observation, info)") in line


@pytest.mark.parametrize(
    ("when", "collection"), [("init", "local_sync"), ("step", "local_async"), ("step", "ray_sync")]
)
def test_an_error_in_the_users_env_shows_their_frames_and_no_others(when, collection, capsys):
    assert main([*QUIET, *SMALL, f"collection={collection}", "env.id=quirks:Buggy", f"env.kwargs.when={when}"]) > 0
    printed = capsys.readouterr().err
    files = [line for line in printed.splitlines() if line.startswith('  File "')]
    assert all("quirks.py" in line for line in files) and files[-1].endswith("in simulate")
    assert "TypeError: object of type 'NoneType' has no len()" in printed


@pytest.mark.parametrize(("code", "shown"), [("import nowhere", "line 2, in <module>"), ("def broken(:", "line 2")])
def test_an_error_while_the_users_module_is_imported_shows_its_line(code, shown):
    Path("faulty.py").write_text(f"import os\n{code}\n")
    with pytest.raises(pronk.Refused, match=rf'faulty.py", {shown}'):
        quick("env.id=faulty:Env")


@pytest.mark.parametrize(
    "job",
    [
        "collection.num_envs=1",
        pytest.param("collection.num_envs=1 eval.every_steps=50", marks=pytest.mark.full),
        pytest.param(
            "collection=ray_sync collection.num_envs=2 collection.workers=2 env.kwargs.ever=true",
            marks=pytest.mark.full,
        ),
    ],
)
def test_a_simulator_that_allows_one_instance_in_a_process_trains_and_is_evaluated(job, monkeypatch):
    monkeypatch.setattr("quirks.Sole.opened", False)
    result = quick("env.id=quirks:Sole", "total_steps=80", *job.split())
    assert result.eval_length_mean == 5
    assert sum("eval/return_mean" in row for row in rows(result.run_dir)) == 1 + ("every_steps" in job)


def test_too_many_instances_for_a_process_get_the_way_out():
    with pytest.raises(pronk.Refused, match=r"(?s)opened once in this process, but not 8 times.*simulator is running"):
        quick("env.id=quirks:Sole")


@pytest.mark.full
def test_each_live_copy_has_an_index_of_its_own_over_workers_learners_and_evaluation():
    job = ["collection=ray_sync", "collection.workers=2", "collection.num_envs=4", "learners=allreduce"]
    quick("env.id=quirks:PortersChild", *job, "eval.every_steps=200")
    assert {int(line.split()[0]) for line in Path("ports.log").read_text().splitlines()} == set(range(8 + 2))
    assert not list(Path().glob("port-*"))


@pytest.mark.parametrize(
    "job",
    [
        "env.id=quirks:Locked env.kwargs={where:method,key:action_masks,max_episode_steps:9}",
        pytest.param(
            "env.id=quirks:Locked env.kwargs={where:method,key:open_doors} env.mask_key=open_doors model=gru",
            marks=pytest.mark.full,
        ),
        "env.id=quirks:Locked collection=ray_sync",
        "env.id=quirks:Locked-v0 env.vectorization=native",
        "env.id=quirks:Locked env.kwargs.key=open env.mask_key=open",
        "env.id=quirks:Locked env.kwargs={where:obs,key:open} env.mask_key=open",
    ],
)
def test_no_illegal_action_is_taken_wherever_the_mask_is(job):
    """The env asserts it. Its last observation has an empty mask."""
    result = quick(*job.split(), *LEARN)
    assert result.eval_return_mean == 5
    assert rows(result.run_dir)[0]["loss/entropy"] <= np.log(2)


@pytest.mark.parametrize("where", ["obs", "info", "method"])
def test_what_looks_like_a_mask_gets_a_warning_with_the_mend(where, caplog):
    with pytest.raises(AssertionError, match="locked door"):
        quick("env.id=quirks:Locked", f"env.kwargs={{where:{where},key:valid_action_mask}}")
    assert "looks like an action mask" in caplog.text and "env.mask_key=valid_action_mask" in caplog.text


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("env.kwargs.shut_at=2", r"mask, info\['action_mask'\], allows no action"),
        ("env.kwargs={where:obs,shut_at:0}", r"mask, observation\['action_mask'\], allows no action"),
        ("env.kwargs.silent_at=2", "gave no action mask"),
        ("env.kwargs.silent_at=0", "in the info of step, but not of reset"),
    ],
)
def test_a_mask_that_is_empty_or_missing_is_an_error(job, message):
    with pytest.raises(EnvFault, match=message):
        quick("env.id=quirks:Locked", *job.split())


def test_a_mask_key_that_names_nothing_is_refused():
    with pytest.raises(pronk.Refused, match="Did you mean action_mask"):
        quick("env.id=quirks:Locked", "env.mask_key=actoin_mask")


def test_a_run_stored_before_masks_were_found_in_info_goes_on_without_them():
    run_dir = quick(f"env={TAXI}", "env.find_masks=false").run_dir
    config = Folder(run_dir).read_config()
    del config["env"]["find_masks"]
    (run_dir / "config.yaml").write_text(json.dumps(config))
    before = result_of(run_dir)["eval_return_mean"]
    assert pronk.train([f"resume={run_dir}"]).eval_return_mean == before
    assert pronk.load_policy(run_dir).blueprint.spaces.mask is None
    assert pronk.load_policy(quick(f"env={TAXI}", f"policies.load.default={run_dir}").run_dir).blueprint.spaces.mask


@pytest.mark.parametrize(
    "job",
    [
        "algo=ppg algo.policy_iterations=8",
        pytest.param("algo=appo algo.kl_coeff=0.01 collection=ray_sync model=gru", marks=pytest.mark.full),
    ],
)
def test_nested_and_mixed_actions_are_legal_and_learned(job):
    result = quick("env.id=quirks:Controls", *LEARN, *job.split(), "total_steps=5000")
    assert result.eval_return_mean > 0.95 * 15
    assert len(checkpoint(result.run_dir)["policies"]["default"]["weights"]["log_std"]) == 1


def test_none_in_a_tuple_of_masks_allows_every_option():
    assert quick("env.id=quirks:Gears").status == "finished"  # the env checks each action
