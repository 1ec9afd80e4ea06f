"""What `env.sums` names, and what an agent keeps, reaches the loss. Replayed sequences run on across rollouts."""

import numpy as np
import pytest
import torch

import pronk
from helpers import Bench, quick, rows
from own_agents import Keeps
from pronk.errors import EnvFault

CLOCK = ["env.id=own_agents:Clock-v0", "env.sums=[cost]"]
REPLAY = ["algo=dqn", "pipeline=transitions", "pipeline.warmup=0", "algo._target_=own_agents:Keeps"]
SEEN = Keeps.batches


def expected_costs(columns):
    time = columns.obs["obs"][:-1, :, 0]
    return 10 * time * (time != 2) * columns.valid


@pytest.mark.parametrize("job", ["env.vectorization=python", "env.vectorization=native", "env.compile=true"])
def test_each_step_has_its_own_cost_and_each_episode_its_sum(job):
    for rollout in Bench(*CLOCK, job).rollouts(4):
        columns = rollout.columns["default"]
        assert np.array_equal(columns.extras["cost"], expected_costs(columns))
    last = {key: value for row in rows(quick(*CLOCK, job).run_dir) for key, value in row.items() if "cost" in key}
    assert last == {"episode/cost_sum": 80, "episode/last_100/cost_sum": 80, "eval/cost_sum": 80}


@pytest.mark.parametrize("game", ["CostlyGame", "CostlyTurns"])
def test_each_agent_has_its_own_cost(game):
    bench = Bench(f"env.factory=own_agents:{game}", "env.sums=[cost]")
    for rollout in bench.rollouts(3):
        columns = rollout.columns["default"]
        seats = np.arange(columns.valid.shape[1]) % len(bench.job.env.agents)
        assert np.array_equal(columns.extras["cost"], (10 * seats + columns.actions[..., 0]) * columns.valid)


@pytest.mark.parametrize("compiles", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_cost_that_is_no_number_is_an_error(compiles):
    with pytest.raises(EnvFault, match=r"env\.sums names cost, but .* gave 'high'"):
        quick("env.id=own_agents:Clock", "env.sums=[cost]", "env.kwargs.cost=high", f"env.compile={compiles}")


def test_a_key_that_never_comes_is_reported(caplog):
    quick("env.id=own_agents:Clock", "env.sums=[csot]")
    assert "env.sums names csot, but no episode's info has had that key" in caplog.text


def drawn(*job, resumes=False):
    SEEN.clear()
    result = quick(*CLOCK, *REPLAY, "env.vectorization=python", "engine.backend=torch", *job)
    if resumes:
        SEEN.clear()
        pronk.train([f"resume={result.run_dir}", f"total_steps={result.env_steps + 100}"])
    return SEEN[0 if resumes else -1]


def test_extras_go_through_replay_and_a_resume():
    batch = drawn(resumes=True)
    assert batch.extras["cost"].any() and torch.equal(batch.extras["cost"] * batch.valid, expected_costs(batch))


@pytest.mark.parametrize(
    "job", ["", "pipeline.capacity=200", pytest.param("collection.workers=2", marks=pytest.mark.full), "resumes"]
)
def test_a_sequence_spans_rollouts_and_its_burn_in_is_not_learned_from(job):
    shape = [
        "model=gru",
        "algo.sequence_length=20",
        "algo.burn_in=5",
        "env.kwargs.length=90",
        "algo.updates_per_step=0.03",
        "algo.minibatch_size=2000",
    ]
    batch = drawn(*shape, *[job] * ("=" in job), resumes=job == "resumes")
    time = batch.obs["obs"][..., 0]
    assert batch.valid.shape[0] == 25 and not batch.valid[:5].any() and not batch.weight[:5].any()
    assert batch.valid[5:].all(0).any() and (batch.state[0, time[0] > 0] != 0).any(-1).all()
    assert (time[1:] - time[0] == torch.arange(1, 26)[:, None])[batch.valid].all()
    assert torch.equal(batch.extras["cost"] * batch.valid, expected_costs(batch))


def test_without_memory_a_sequence_begins_anywhere_and_ends_with_its_episode():
    batch = drawn("algo.sequence_length=12", "env.kwargs.length=14", "algo.updates_per_step=1")
    first = batch.obs["obs"][0, :, 0]
    assert len(first.unique()) == 14 and (batch.valid.sum(0) <= (14 - first).clamp(max=12)).all()
    assert (batch.valid.sum(0) == (14 - first).clamp(max=12)).float().mean() > 0.8


@pytest.mark.parametrize(
    ("job", "text"),
    [("algo.burn_in=4", "the agent has none"), ("model=gru algo.sequence_length=4", "never reach some")],
)
def test_a_sequence_that_could_not_work_is_refused(job, text):
    with pytest.raises(pronk.Refused, match=text):
        quick(*CLOCK, *REPLAY, *job.split())


@pytest.mark.full
def test_a_memory_learns_a_delay_that_is_longer_than_a_rollout():
    job = ["algo=dqn", "pipeline=transitions", "model=gru", "env.id=toys:Recall-v0", "env.kwargs.delay=7"]
    job += ["collection.rollout_length=2", "algo.sequence_length=12", "algo.burn_in=2", "algo.minibatch_size=192"]
    result = quick(*job, "total_steps=8000", "algo.epsilon=0.3", "eval.episodes=40")
    assert (result.eval_return_mean, result.backend) == (1, "compiled")
