"""EnvPool, and a user's own vector env."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

import pronk
from helpers import Bench, quick, train
from pronk.collection.runner import Runner

POOL, FAST = "env.vectorization=envpool", "env.id=fast_cartpole:FastCartPole"


@pytest.mark.full
@pytest.mark.parametrize("env", [POOL, FAST])
def test_ppo_learns_cartpole_on_it(env, examples):
    assert train("algo=ppo", env, "total_steps=150_000").eval_return_mean > 475


@pytest.mark.parametrize("env", [f"{POOL} env=pendulum", pytest.param(FAST, marks=pytest.mark.full)])
def test_it_repeats_by_seed_on_ray_too(env, examples):
    jobs = [["seed=0"], ["seed=0", "collection=ray_sync"], ["seed=1"]]
    first, same, other = (quick(*env.split(), *job).weights_sha256 for job in jobs)
    assert first == same != other


def test_envpool_keeps_the_last_observation_and_tells_a_time_limit_from_an_end():
    bench = Bench(POOL, "env.kwargs.max_episode_steps=15", "collection.rollout_length=200")
    columns = bench.columns()
    ended, fell = columns.terminated | columns.truncated, columns.obs["obs"][1:, :, 2].abs() > np.radians(12)
    assert (columns.valid[1:] == ~ended[:-1]).all() and (columns.truncated & ~fell).any()
    assert (columns.terminated == fell)[~columns.truncated].all() and not (columns.terminated & ~fell).any()


@pytest.mark.full
def test_envpools_atari_keeps_the_ids_sticky_actions():
    with closing(Runner(Bench(POOL, "env=atari", "collection.num_envs=1").job.plan, 0)) as runner:
        assert runner.envs.copies[0]._pool.config["repeat_action_probability"] == 0.25


def test_the_example_moves_as_gymnasiums_cartpole_does(examples, monkeypatch):
    monkeypatch.syspath_prepend(".")
    from fast_cartpole import FastCartPole

    ours, theirs, rng = FastCartPole(1), gym.make("CartPole-v1").unwrapped, np.random.default_rng(0)
    ours.reset(seed=0), theirs.reset(seed=0)
    theirs.state, over = ours.states[0].copy(), False
    while not over:
        action = rng.integers(2, size=1)
        (obs, reward, ended, _, _), (expected, paid, over, _, _) = ours.step(action), theirs.step(int(action[0]))
        assert (obs[0], reward[0], ended[0]) == (pytest.approx(expected, abs=1e-5), paid, over)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (f"{POOL} env.id=CartPol-v1", "EnvPool has no task CartPol-v1. Did you mean CartPole-v1"),
        (f"{POOL} env.kwargs.batch_size=2", "batch_size cannot be used with EnvPool"),
        (f"{POOL} env.kwargs.gravity=2", "cannot be made: .*gravity"),
        (f"{POOL} env.wrappers=[gymnasium.wrappers.TimeAwareObservation]", "env.wrappers apply to single envs"),
        (f"{POOL} algo=ppo engine=rllib", "engine=rllib needs single envs"),
        (f"{POOL} env.id=TicTacToe-v1", "EnvPool's TicTacToe-v1 is for 2 players"),
    ],
)
def test_what_cannot_work_is_refused(job, message, examples):
    with pytest.raises(pronk.Refused, match=message):
        quick(*job.split())
