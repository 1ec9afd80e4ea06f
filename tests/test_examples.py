"""Each example agent is short, uses public names alone, runs compiled, and learns."""

import re
from pathlib import Path
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch

import pronk
from helpers import train
from pronk.compiler.play.tape import Code

# What each must score with the command in its docstring. Depot's best is 4.36, and the priciest parcel's 3.81.
SCORES = {"c51": 400, "own_critic": -250, "dependent_actions": 4.0, "planner": -250}
pytestmark = pytest.mark.usefixtures("examples")


def command_of(name):
    return Path(f"{name}.py").read_text().split('"""')[1].partition("\npronk ")[2].replace("\\", "").split()


def learned(name, *changes):
    with mock.patch.object(Code, "_callback", side_effect=AssertionError("A tape calls back into torch.")):
        result = train(*command_of(name), "engine.backend=compiled", *changes)
    assert (result.backend, result.acting_backend) == ("compiled", "compiled")
    return result


@pytest.mark.parametrize("name", SCORES)
def test_it_is_short_and_uses_public_names_alone(name):
    text = Path(f"{name}.py").read_text()
    assert len(text.splitlines()) < 150 and "from pronk" not in text
    assert {*re.findall(r"\bpronk\.(\w+)", text)} <= {*pronk.__all__}


@pytest.mark.full
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", SCORES)
def test_its_own_command_learns(name, seed):
    episodes = 300 if name == "dependent_actions" else 20
    assert learned(name, f"seed={seed}", f"eval.episodes={episodes}").eval_return_mean > SCORES[name]


def test_c51_learns_a_chain():
    result = learned("c51", "env.id=toys:Chain", "algo.gamma=0.8", "algo.epsilon=0.5", "total_steps=4000")
    assert result.eval_return_mean > 0.99


def test_the_own_critic_learns_to_aim_and_keeps_its_weights_at_unit_length():
    result = learned("own_critic", "env.id=toys:Aim", "algo.minibatch_size=32", "algo.gamma=0.5", "total_steps=3000")
    lengths = pronk.load_policy(result.run_dir).network.critics[1][3].weight.norm(dim=1)
    assert result.eval_return_mean > 2.8 and torch.allclose(lengths, torch.ones(64))


def test_dependent_actions_learn_and_stay_legal_when_they_are_loaded():
    result = learned("dependent_actions", "total_steps=1e5", "eval.episodes=100")
    assert result.eval_return_mean > 3.8
    env = gym.make(gym.envs.registration.EnvSpec("Depot", "dependent_actions:Depot"), disable_env_checker=True)
    seen = [env.reset(seed=seed)[0] for seed in range(200)]
    actions = pronk.load_policy(result.run_dir).act(seen, greedy=False)
    assert np.all([obs["fits"][parcel, van] for obs, (parcel, van) in zip(seen, actions, strict=True)])


def test_the_planner_swings_the_pendulum_up():
    assert learned("planner", "total_steps=3500", "eval.episodes=4").eval_return_mean > -400
