"""A user's vector env trains on the right transitions, however it resets and whatever it says of that."""

import re

import pytest

import pronk
from helpers import Bench, quick, rows
from pronk.cli import main
from pronk.errors import EnvFault

TICKS = "env.id=vectors:Ticks"
TORCH_TICKS = ["env.id=vectors:TorchTicks", "env.vectorization=batched"]
KINDS = {  # whether its envs are stepped together
    "resets:next,says:NEXT_STEP": True,
    "resets:next": True,
    "resets:next,sparse:true": False,  # nothing tells its reset from a first step
    "resets:same": False,
    "resets:same,sparse:true": False,
    "resets:same,says:SAME_STEP": False,
    "resets:same,says:SAME_STEP,final:final_obs": False,
    "resets:same,says:NEXT_STEP": False,
    "resets:same,says:NEXT_STEP,sparse:true": False,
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
    assert columns.obs["obs"][:-1, 0, 0][columns.valid[:, 0]].tolist() == [*range(last)] * 3


@pytest.mark.parametrize("env", [[TICKS], TORCH_TICKS])
@pytest.mark.parametrize("length", [3, 10, 33])
@pytest.mark.parametrize("truncates", [True, False])
def test_a_cut_off_step_whose_outcome_is_withheld_counts_in_the_return_and_not_in_the_loss(env, length, truncates):
    rollouts = Bench(*env, f"env.kwargs.truncates={truncates}", f"collection.rollout_length={length}").rollouts(12)
    learned = set()
    for columns in (rollout.columns["default"] for rollout in rollouts):
        seen = columns.obs["obs"][..., 0]
        bootstraps = columns.valid & ~columns.terminated
        assert (seen[1:] == seen[:-1] + 1)[bootstraps].all() and (columns.weight == columns.valid).all()
        assert (columns.truncated[:-1] | columns.valid[1:])[bootstraps[:-1]].all()  # no trace reaches the lost step
        learned |= set(seen[:-1][columns.valid].tolist())
    assert learned == set(range(9 if truncates else 10))
    ended = [rollout.info.episodes for rollout in rollouts]
    assert {x for one in ended for x in zip(one.lengths, one.returns["default"], strict=True)} == {(10, 10)}


@pytest.mark.parametrize("kind", ["resets:same", "resets:same,sparse:true", "resets:next", "resets:next,sparse:true"])
def test_a_batched_envs_claim_to_reset_on_the_next_step_is_checked(kind):
    bench = Bench(*TORCH_TICKS, f"env.kwargs={{{kind},says:NEXT_STEP}}", "collection.rollout_length=33")
    assert bench.job.env.recipe.next_step == ("next" in kind)
    columns = bench.columns()
    assert columns.obs["obs"][:-1, 0, 0][columns.valid[:, 0]].tolist() == [*range(10)] * 3


@pytest.mark.parametrize(
    "env", [["env.id=vectors:Late"], [*TORCH_TICKS, "env.kwargs={resets:next,says:NEXT_STEP,sloppy:true}"]]
)
def test_a_reward_on_a_step_that_was_said_to_be_a_reset_stops_the_run(env):
    with pytest.raises(EnvFault, match="paid a reward on the step after an episode's end"):
        Bench(*env, "collection.rollout_length=600").rollouts(2)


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
