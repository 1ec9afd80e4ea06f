"""A run that is not learning says so, and one that is says nothing."""

import gymnasium as gym
import numpy as np
import pytest

import toys
from helpers import LOCAL, result_of, train
from pronk.cli import main


class Alternate(gym.Env):
    """Pays for each change of action, and shows nothing. Only a random policy is paid."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.last, self.t = 0, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward, self.last, self.t = float(self.t > 0 and action != self.last), action, self.t + 1
        return np.zeros(1, np.float32), reward, self.t == 20, False, {}


class Runaway(gym.Env):
    """Costs more with each episode, whatever is done."""

    observation_space, action_space, episodes = gym.spaces.Box(0, np.inf, (1,)), gym.spaces.Discrete(2), 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return np.float32([self.episodes]), {}

    def step(self, action):
        return np.float32([self.episodes]), -self.episodes * self.np_random.uniform(0.9, 1.1), True, False, {}


def test_lucky_early_episodes_are_not_taken_for_a_rise(examples):
    result = train("algo=ppo", "env.id=parking:Parking", "algo.lr=1e-9", "total_steps=5e4")
    assert result.diagnosis[0].startswith("The return began at")


def test_a_return_that_has_fallen_gets_a_lower_rate(monkeypatch):
    monkeypatch.setattr(toys, "Runaway", Runaway, raising=False)
    job = [*LOCAL, "algo=ppo", "env.id=toys:Runaway", "collection.rollout_length=8", "total_steps=1e4"]
    assert "worse than at first, as when a policy outruns its critic. Try algo.lr=0.0003" in train(*job).diagnosis[-1]


@pytest.mark.parametrize(
    ("job", "cause", "override"),
    [
        ("algo.lr=1", "Entropy has collapsed", "algo.lr=0.001"),
        ("pipeline.broadcast_interval=500", "Lag is high", "pipeline.broadcast_interval=1"),
        ("algo.lr=1e-7 algo.value_coeff=0", "The critic explains nothing", "algo.value_coeff=0.5"),
        ("env=toys:Constant-v0 env.kwargs.ends_after=5", "Every episode has the same return", "algo.entropy_coeff="),
    ],
)
def test_the_summary_gives_the_cause_and_an_override(job, cause, override, capsys):
    assert main([*LOCAL, "tracking.enabled=false", "total_steps=8e4", "run_dir=run", *job.split()]) == 0
    assert "Not learning The return" in capsys.readouterr().out
    assert any(cause in line and override in line for line in result_of("run")["diagnosis"])


def test_a_greedy_evaluation_far_below_training_is_named_beside_the_stall(monkeypatch):
    monkeypatch.setattr(toys, "Alternate", Alternate, raising=False)
    job = [*LOCAL, "env.id=toys:Alternate", "total_steps=5e4"]
    assert "eval.greedy=false" in train(*job).diagnosis[-1]
    assert "greedy" not in " ".join(train(*job, "eval.greedy=false").diagnosis)
    lagging = " ".join(train(*job, "total_steps=1e5", "pipeline.broadcast_interval=24").diagnosis)
    assert "The last updates may have undone" in lagging and lagging.count("Lag is high") == 1


@pytest.mark.parametrize("job", ["algo=ppo", "algo=impala", "env=toys:Bandit", "env=toys:Lucky", "total_steps=2e4"])
def test_a_run_that_learns_or_is_too_short_to_says_nothing(job):
    assert train(*LOCAL, "total_steps=6e4", job).diagnosis == []
