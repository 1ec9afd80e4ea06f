import gymnasium as gym
import numpy as np
import pytest

import toys
from helpers import Bench, quick
from pronk.envs.episodes import EpisodeCounter


@pytest.mark.parametrize("length", [1, 3, 4, 7])
@pytest.mark.parametrize("vectorization", ["python", "native"])
def test_stored_transitions_are_those_of_the_env_stepped_by_hand(vectorization, length):
    """The env also changes its one observation array in place."""
    bench = Bench(
        "env.id=toys:Counting-v0", f"env.vectorization={vectorization}", f"collection.rollout_length={length}"
    )
    rollouts = bench.rollouts(12)
    for column in range(8):
        env, returns, total = toys.Counting(), [], 0
        obs = env.reset()[0].copy()
        for stored in (rollout.columns["default"] for rollout in rollouts):
            for t in np.flatnonzero(stored.valid[:, column]):
                assert (stored.obs["obs"][t, column] == obs).all()
                assert stored.starts[t, column] == (obs[1] == 0)
                after, *outcome, _ = env.step(stored.actions[t, column, 0])
                assert (stored.obs["obs"][t + 1, column] == after).all()
                assert [x[t, column] for x in (stored.rewards, stored.terminated, stored.truncated)] == outcome
                total += outcome[0]
                if any(outcome[1:]):
                    returns, total = [*returns, total], 0
                    env.reset()
                obs = env.state.copy()
        episodes = [rollout.info.episodes for rollout in rollouts]
        assert [r for one in episodes for r in one.returns["default"][one.envs == column]] == returns
        assert len(returns) == 3 * length
    assert all((rollout.info.episodes.lengths == 3).all() for rollout in rollouts)
    assert sum(rollout.info.steps for rollout in rollouts) == 12 * length * 8 * 3 // 4


@pytest.mark.parametrize("algo", ["impala", "appo", pytest.param("ppo", marks=pytest.mark.full)])
def test_reset_filler_reaches_no_loss(algo):
    def losses(spoil):
        bench = Bench(f"algo={algo}", "env.id=toys:Counting-v0")
        columns = bench.columns()
        columns.rewards[~columns.valid] += spoil
        columns.log_probs[~columns.valid] -= spoil
        return [loss.value.item() for loss in bench.update(columns)]

    assert losses(0) == losses(5)


@pytest.mark.parametrize("vectorization", ["python", "native"])
def test_no_two_seeds_workers_or_evaluations_share_an_env_stream(vectorization, monkeypatch):
    from pronk.envs.adapters import vector

    firsts = []
    kind = vector.PythonEnvs if vectorization == "python" else vector.NativeEnvs

    def recorded(self, seed, reset=kind.reset):
        steps = reset(self, seed)
        firsts.extend(map(tuple, steps["default"].obs["obs"].tolist()))
        return steps

    monkeypatch.setattr(kind, "reset", recorded)
    for seed in (0, 1):
        quick(
            f"seed={seed}",
            f"env.vectorization={vectorization}",
            "collection.num_envs=4",
            "collection.workers=2",
            "eval.episodes=4",
        )
    assert len(set(firsts)) == len(firsts) == 16


def test_an_argument_that_only_the_single_env_takes_turns_auto_to_python():
    def plain(power):
        return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: reward * power)

    gym.register("Plain-v0", plain, vector_entry_point="gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv")
    result = quick("env.id=Plain-v0", "env.kwargs.power=3")
    assert result.eval_return_mean == 3 * result.eval_length_mean


def test_episodes_are_added_up_across_rollouts_in_the_order_that_they_end():
    counter = EpisodeCounter(2, ["p"])
    live = np.array([[1, 1], [1, 0], [0, 1], [1, 1]], bool)
    first = counter.add(live, [np.array([[1.0, 10], [2, 0], [0, 20]])])
    assert (first.envs.tolist(), first.lengths.tolist(), first.returns["p"].tolist()) == ([1, 0], [1, 2], [10, 3])
    second = counter.add(np.array([[1, 1], [1, 0]], bool), [np.array([[4.0, 30]])])
    assert (second.lengths.tolist(), second.returns["p"].tolist()) == ([2], [50])
    assert counter.unfinished().returns["p"].tolist() == [4, 0]
