from statistics import median

import pytest

from helpers import ALGOS, LOCAL, RAW, ROOT, quick, rows, train


@pytest.mark.parametrize(
    "overrides",
    [
        "algo=impala collection=local_async collection.fixed_lag=3 total_steps=4e5",
        "algo=appo collection=ray_async collection.fixed_lag=1 total_steps=3e5",
        "algo=ppo total_steps=2e5",
        "algo=ppg total_steps=2e5",
        "algo=pqn total_steps=3e5",
        "algo=impala collection=local_sync pipeline=replay pipeline.prioritized=true total_steps=3e5",
    ],
)
def test_cartpole_is_solved_in_a_repeatable_mode(overrides):
    assert train(*overrides.split()).eval_return_mean >= 475


@pytest.mark.full
@pytest.mark.parametrize("algo", ["impala", "appo"])
def test_cartpole_is_solved_free_running(algo):
    """Timing changes the data, so one seed in three may miss."""
    scores = (train(f"algo={algo}", f"seed={seed}").eval_return_mean for seed in range(3))
    assert sum(score >= 475 for score in scores) >= 2


@pytest.mark.parametrize("algo", ALGOS)
def test_a_continuous_action_is_learned(algo):
    """The reward is the sum of the action, whose upper bounds add up to 16."""
    result = quick(
        f"algo={algo}",
        "env.id=toys:Shapes-v0",
        "env.kwargs.act=scaled",
        "algo.gamma=0.1",
        "collection.num_envs=16",
        "total_steps=4000",
        "algo.lr=2e-3",
    )
    assert result.eval_return_mean > 0.9 * 5 * 16


@pytest.mark.full
@pytest.mark.parametrize("algo", ALGOS)
def test_the_noise_shrinks_so_that_the_policy_can_work_beside_a_cliff(algo, monkeypatch):
    """A hot press is safe up to half speed. A policy that stops it altogether gets 50, and the best gets 75."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    job = [f"algo={algo}", "collection=local_sync", "env.id=raw_simulators:Press", "eval.episodes=200"]
    assert median(train(*job, "total_steps=5e5", f"seed={seed}").eval_return_mean for seed in range(3)) > 61


@pytest.mark.parametrize("algo", ["impala", "ppo", "pqn"])
@pytest.mark.parametrize(("ending", "value"), [("max_episode_steps:5", 10), ("ends_after:1", 1)])
def test_truncation_bootstraps_and_both_flags_together_do_not(algo, ending, value):
    task = ["env.id=toys:Constant-v0", f"env.kwargs={{{ending}}}", "algo.gamma=0.9", "total_steps=6000"]
    result = quick(f"algo={algo}", *task, *RAW, "algo.lr=[[0,2e-2],[6000,0]]")
    assert rows(result.run_dir)[-1]["loss/value_mean"] == pytest.approx(value, rel=0.03)


@pytest.mark.parametrize("algo", ["impala", "ppo"])
def test_the_default_critic_learns_returns_near_a_thousand(algo):
    wrappers = "env.wrappers=[gymnasium.wrappers.TimeAwareObservation]"
    task = ["env.id=toys:Constant-v0", "env.kwargs={reward:50,ends_after:50,max_episode_steps:99}", wrappers]
    last = rows(train(f"algo={algo}", *LOCAL, *task, "total_steps=6e4", "eval.episodes=0").run_dir)[-1]
    assert last["loss/explained_variance"] > 0.95
    assert 900 < last["loss/value_mean"] < 1300
