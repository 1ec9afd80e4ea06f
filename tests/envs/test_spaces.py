import numpy as np
import pytest
import torch

import pronk
from helpers import Bench, assert_adds_up, needs_box2d, quick, rows

SHAPES = "env.id=toys:Shapes-v0"
OBSERVATIONS = "scalar matrix discrete binary nested channels_first channels_last grey frames grid mixed"


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("obs", OBSERVATIONS.split())
def test_any_observation_trains_with_no_wrapper(obs):
    assert_adds_up(quick(SHAPES, f"env.kwargs.obs={obs}", "algo=ppo", "algo.epochs=1", "total_steps=100"))


@pytest.mark.parametrize("act", ["discrete", "multi", "binary", "box", "scaled", "whole"])
def test_every_action_sent_is_legal(act):
    """The env asserts it."""
    assert_adds_up(quick(SHAPES, f"env.kwargs.act={act}", *["model.log_std=2"] * (act in ("box", "scaled", "whole"))))


@pytest.mark.parametrize("act", ["discrete", "multi"])
@pytest.mark.parametrize("model", ["mlp", pytest.param("gru", marks=pytest.mark.full)])
def test_a_masked_action_is_never_taken(act, model):
    result = quick(
        SHAPES, "env.kwargs.obs=masked", f"env.kwargs.act={act}", f"model={model}", "algo=appo", "algo.kl_coeff=1"
    )
    assert rows(result.run_dir)[0]["loss/entropy"] < np.log(5)


@pytest.mark.parametrize(
    "env",
    [
        "Blackjack-v1",
        "FrozenLake-v1",
        pytest.param("minigrid", marks=pytest.mark.full),
        pytest.param("box2d", marks=needs_box2d),
        pytest.param("mujoco", marks=pytest.mark.full),
    ],
)
def test_public_envs_train(env):
    assert_adds_up(quick(f"env={env}", "total_steps=200"))


def test_offsets_apply_both_ways():
    result = quick("env.id=toys:Echo-v0", "algo=ppo", "total_steps=1500", "eval.episodes=24")
    assert result.eval_return_mean == 1
    assert pronk.load_policy(result.run_dir).act(np.array([1, 7])).tolist() == [12, -5]


def test_log_probabilities_are_of_the_unclipped_sample():
    bench = Bench(SHAPES, "env.kwargs.act=box", "model.log_std=1")
    columns = bench.columns()
    mean, log_std = bench.policy.dist(columns).parameters.unbind(-1)
    assert columns.actions.abs().max() > 3
    expected = torch.distributions.Normal(mean, log_std.exp()).log_prob(columns.actions).sum(-1)
    torch.testing.assert_close(columns.log_probs, expected)


def test_bounds_are_minus_one_and_one_to_the_policy():
    actions = Bench(SHAPES, "env.kwargs.act=scaled").policy.blueprint.spaces.actions
    assert actions.to_env(np.array([[-1.0, 0], [0.5, 9]])).tolist() == [[[2, -10]], [[5, 10]]]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("obs=text", "observation['inner']['mission'] is a Text"),
        ("obs=graph", "observation[1] is a Graph"),
        ("obs=sequence", "observation['log'] is a Sequence"),
        ("act=dict", "the action space['b'][0] is Text"),
    ],
)
def test_an_unusable_space_is_refused_by_part(key, message, launch_folder):
    with pytest.raises(pronk.Refused) as refusal:
        quick(SHAPES, f"env.kwargs.{key}")
    assert message in str(refusal.value)
    assert not list(launch_folder.iterdir())


def test_atari_frames_stay_bytes_until_the_network():
    bench = Bench("env=atari", "collection.num_envs=2", "collection.rollout_length=4")
    columns = bench.columns()
    assert (columns.obs["obs"].dtype, columns.obs["obs"].shape) == (torch.uint8, (5, 2, 4, 84, 84))
    assert columns.obs["obs"].float().std() > 5
    assert (bench.policy.blueprint.encoder, bench.policy.blueprint.shared) == ("nature_cnn", True)
    assert bench.update(columns)[0].value.isfinite()
