"""A user's vector env trains on the right transitions, however it resets and whatever it says of that."""

import re

import pytest

import pronk
from helpers import Bench, quick, rows
from pronk.cli import main

TICKS = "env.id=vectors:Ticks"
KINDS = {  # whether its envs are stepped together
    "resets:next,says:NEXT_STEP": True,
    "resets:next": True,
    "resets:next,sparse:true": False,  # nothing tells its reset from a first step
    "resets:same": False,
    "resets:same,sparse:true": False,
    "resets:same,says:SAME_STEP": False,
    "resets:same,says:SAME_STEP,final:final_obs": False,
    "resets:same,says:NEXT_STEP": False,
    "resets:never,says:DISABLED": False,
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_episode_has_all_its_steps(kind, caplog):
    job = [TICKS, f"env.kwargs={{{kind}}}"]
    result = quick(*job)
    assert {(row["episode/return_mean"], row["episode/length_mean"]) for row in rows(result.run_dir)[2:]} == {(10, 10)}
    assert (result.eval_return_mean, result.eval_length_mean) == (10, 10)
    assert ("autoreset_mode" not in caplog.text) == KINDS[kind]
    columns = Bench(*job, "collection.rollout_length=33").columns()
    assert columns.obs["obs"][:-1, 0, 0][columns.valid[:, 0]].tolist() == [*range(10)] * 3


@pytest.mark.parametrize(
    ("kind", "last"),
    [("final:final_obs", 10), ("final:final_observation", 10), ("says:DISABLED,resets:never", 10), ("final:null", 9)],
)
def test_a_time_limit_is_never_valued_by_the_next_episodes_start(kind, last):
    columns = Bench(TICKS, f"env.kwargs={{truncates:true,{kind}}}", "collection.rollout_length=33").columns()
    assert columns.obs["obs"][1:][columns.truncated].unique().tolist() == [last]


def test_the_last_info_and_a_curriculum_reach_an_env_that_resets_in_the_same_step():
    last = rows(quick(TICKS, "env.kwargs.final=final_obs", "env.schedule.bonus=2").run_dir)[-1]
    assert (last["episode/success_rate"], last["episode/return_mean"]) == (1, 30)


def test_check_sees_it_and_its_advice_works(capsys):
    assert main(["check", TICKS]) == 0
    printed = "".join(capsys.readouterr())
    assert "of mean length 10" in printed and "Nothing is wrong" not in printed
    mode = re.search(r"AutoresetMode\.(\w+)", printed)[1]
    assert main(["check", TICKS, f"env.kwargs={{resets:next,says:{mode}}}"]) == 0
    assert "Nothing is wrong" in capsys.readouterr().out


@pytest.mark.parametrize("resets", ["next", "same"])
@pytest.mark.parametrize(
    ("override", "length"),
    [
        ("env.vectorization=python", 10),
        ("env.kwargs.max_episode_steps=4", 4),
        ("env.wrappers=[{_target_:gymnasium.wrappers.TimeLimit,max_episode_steps:3}]", 3),
    ],
)
def test_what_is_advised_for_single_envs_works_on_a_vector_env(resets, override, length):
    assert quick(TICKS, f"env.kwargs.resets={resets}", override).eval_length_mean == length


@pytest.mark.parametrize("kind", ["rows:zeros", "rows:none", "resets:same"])
def test_an_env_that_gives_no_mask_may_take_any_action(kind):
    columns = Bench("env.id=vectors:SomeMasks", f"env.kwargs={{{kind}}}", "collection.rollout_length=40").columns()
    odd = columns.obs["obs"][:-1, :, 0] % 2 == 1
    (masks,) = (part[:-1] for name, part in columns.obs.items() if name != "obs")
    assert masks[odd & columns.valid].all() and columns.actions[odd & columns.valid].unique().tolist() == [0, 1, 2]
    assert columns.actions[~odd & columns.valid].unique().tolist() == [2]


def test_an_argument_that_it_does_not_take_is_named():
    with pytest.raises(pronk.Refused, match="gravity"):
        quick(TICKS, "env.kwargs.gravity=1")
