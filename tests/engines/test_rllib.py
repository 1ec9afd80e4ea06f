import sys
import threading

import pytest

import pronk
from helpers import assert_adds_up, needs_rllib, rows, train

pytestmark = needs_rllib

JOB = ["collection.num_envs=16", "collection.rollout_length=16", "total_steps=3000", "eval.episodes=4"]
SHARED = "episode/return_mean episode/length_mean eval/return_mean speed/steps_per_second"
SHARED += " loss/total loss/policy loss/value loss/entropy pipeline/sampled"


@pytest.mark.full
@pytest.mark.parametrize(
    "algo", [pytest.param("impala", marks=pytest.mark.full), "ppo", pytest.param("appo", marks=pytest.mark.full)]
)
def test_rllib_learns_the_same_job_under_the_same_names(algo, store):
    result = train("engine=rllib", f"algo={algo}", "env.id=toys:Bandit-v0", *JOB, "total_steps=6000", *store.overrides)
    assert_adds_up(result)
    assert not [thread for thread in threading.enumerate() if type(thread).__name__ == "_LearnerThread"]
    assert result.eval_return_mean == 4 and result.return_mean > 3
    assert set(SHARED.split()) <= set(store.runs()[0].data.metrics)
    assert (result.steps["replayed"] > 0) == (algo == "appo")
    assert pronk.load_policy(result.run_dir).act([1.0]) == 2


@pytest.mark.parametrize("env", [pytest.param("cartpole", marks=pytest.mark.full), "pendulum"])
def test_returns_are_raw_and_steps_are_counted_as_ours(env):
    searched = len(sys.path)
    result = train("engine=rllib", "algo=ppo", f"env={env}", *JOB, "total_steps=4000")
    assert len(sys.path) <= searched + 8  # the launch folder, and what Ray adds
    last = rows(result.run_dir)[-1]
    assert result.env_steps == pytest.approx(256 * result.updates, rel=0.06)
    assert (
        last["episode/return_mean"] == last["episode/length_mean"]
        if env == "cartpole"
        else last["episode/return_mean"] < -500
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algo=ppg", "has no algo=ppg"),
        ("pipeline=replay", "cannot run pipeline=replay. Set pipeline=threaded"),
        ("collection.fixed_lag=1", "Set collection.fixed_lag=null"),
        ("algo.lam=0.9", "Set algo.lam=1.0"),
        ("model=lstm", "Set model.memory=none"),
        ("learners=allreduce", "Set learners=single"),
        ("engine.compile=true", "no effect under engine=rllib"),
        ("env.wrappers=[quirks:Numbered]", "cannot give each env an env_index"),
        ("env.id=toys:Echo-v0", "needs Discrete actions"),
    ],
)
def test_what_rllib_cannot_do_is_refused_by_key(overrides, message):
    with pytest.raises(pronk.Refused, match=message):
        train("engine=rllib", *overrides.split())
