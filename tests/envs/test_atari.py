import numpy as np
import pytest

import pronk
from helpers import Bench

FEW = ["collection.num_envs=1", "collection.rollout_length=4"]
SIGN = "env.wrappers=[{_target_:gymnasium.wrappers.ClipReward,min_reward:-1,max_reward:1}]"


def shape_of(*overrides):
    return tuple(Bench(*FEW, *overrides).columns().obs["obs"].shape[2:])


@pytest.mark.parametrize(
    "job",
    [
        pytest.param(f"env=ALE/Pong-v5 {SIGN}", marks=pytest.mark.full),
        f"env=atari env.vectorization=native {SIGN}",
        pytest.param("env=atari env.vectorization=python", marks=pytest.mark.full),
        pytest.param("env=atari env.kwargs.max_episode_steps=9", marks=pytest.mark.full),
        pytest.param("env=PongNoFrameskip-v4", marks=pytest.mark.full),
        pytest.param(f"env=Pong-v4 {SIGN}", marks=pytest.mark.full),
    ],
)
def test_the_preprocessing_stays(job):
    assert shape_of(*job.split()) == (4, 84, 84)


@pytest.mark.full
def test_raw_frames_have_to_be_asked_for():
    with pytest.raises(pronk.Refused, match=r"env\.kwargs\.difficulty is not an argument.*env\.preprocess=false"):
        shape_of("env=atari", "env.kwargs.difficulty=1")
    assert shape_of("env=atari", "env.kwargs.difficulty=1", "env.preprocess=false") == (210, 160, 3)
    assert shape_of("env=atari", "env.kwargs.obs_type=ram") == (128,)
    assert shape_of("env=atari", SIGN, "env.preprocess=false") == (210, 160, 3)


def test_an_older_id_skips_frames_and_has_no_sticky_actions():
    kwargs = Bench(*FEW, "env=BreakoutNoFrameskip-v4").job.plan.recipe.source.kwargs
    assert (kwargs["frameskip"], kwargs["repeat_action_probability"]) == (4, 0)


@pytest.mark.parametrize("vectorization", ["native", pytest.param("python", marks=pytest.mark.full)])
def test_a_lost_life_ends_bootstrapping_but_returns_are_of_whole_games(vectorization):
    job = [*FEW, "env=ALE/Breakout-v5", f"env.vectorization={vectorization}", "collection.rollout_length=700"]
    job += ["model=mlp", "model.hidden=[]", "env.kwargs={img_height:8,img_width:8}"]
    (whole,), (lives,) = (Bench(*job, f"env.kwargs.episodic_life={flag}").rollouts() for flag in (False, True))
    games = whole.info.episodes
    assert len(games.lengths) >= 2 and games.returns["default"].sum() > 0
    assert np.array_equal(lives.info.episodes.returns["default"], games.returns["default"])
    assert np.array_equal(lives.info.episodes.lengths, games.lengths)
    first_game = slice(int(games.lengths[0]))
    assert [one.columns["default"].terminated[first_game].sum() for one in (whole, lives)] == [1, 5]
