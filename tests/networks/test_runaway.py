"""The defaults on simulators as people first write them."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import pronk
from helpers import LOCAL, ROOT, checkpoint, quick, rows, train
from pronk.networks.runaway import RunawayGuard


@pytest.fixture(autouse=True)
def simulators(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


def seen(costs, length=8):
    """One episode, a rollout at a time. Returns the guard, and each step's weight."""
    guard = RunawayGuard(torch.device("cpu"), replayed=False)
    weights = []
    for rewards in -torch.tensor(costs, dtype=torch.float32).view(-1, length, 1):
        everything = torch.ones_like(rewards)
        found = guard.measure(SimpleNamespace(rewards=rewards, valid=everything.bool(), weight=everything), [0])
        guard.add(found.sums, 0)
        weights += found.weight.flatten().tolist()
    return guard, weights


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    "costs", [1.1 ** np.arange(200), np.arange(1, 201), 1.1 ** np.arange(200) * np.cos(np.arange(200) / 5) ** 2]
)
def test_costs_that_grow_are_tamed_in_their_order_and_small_ones_stay(costs, unit):
    guard, weights = seen(unit * costs)
    rewards = -unit * torch.tensor([-1e9, 0, 1, 2, 1e2, 1e4, 1e8])
    tamed = guard(rewards)
    assert torch.equal(tamed[:4], rewards[:4]) and (tamed.diff() < 0).all() and tamed[-1] > -500 * unit
    assert weights[0] == 1 > 0.1 > weights[-1] > 0


@pytest.mark.parametrize(
    "costs",
    [
        [1] * 30 + [1e6] + [1] * 9,
        [0] * 8 + [1e3] * 32,  # at a rollout's first step, and it lasts
        [1] * 9 + [50] + [1] * 9 + [400] + [1] * 9 + [3000] + [1] * 10,
        list(-(2.0 ** np.arange(40))),
    ],
)
def test_penalties_and_gains_of_any_size_are_left_alone(costs):
    guard, weights = seen(costs)
    rewards = -torch.tensor(costs, dtype=torch.float32)
    assert torch.equal(guard(rewards), rewards) and set(weights) == {1}


def test_a_penalty_beside_a_runaway_keeps_its_size():
    guard, _ = seen([1, 1, 5000, 1, *1.3 ** np.arange(76)])
    assert guard.alarmed and guard(torch.tensor(-5000.0)) == -5000


def test_costs_that_always_grow_are_learned_as_they_are_in_the_end():
    result = train("algo=ppo", "env.id=hard_tasks:Ramp", "total_steps=2e5")
    shares = [row["algo/runaway_share"] for row in rows(result.run_dir) if "algo/runaway_share" in row]
    assert shares[1] > 0.7 and shares[-1] < 0.05
    true = -sum(0.99 ** (time - 1) * time**2 / 2 for time in range(1, 33))
    assert pronk.load_policy(result.run_dir).value(np.float32([0])) == pytest.approx(true, rel=0.15)


@pytest.mark.parametrize("job", ["algo=ppo env=pendulum", "algo=impala env=acrobot"])
def test_nothing_changes_where_nothing_runs_away(job):
    assert quick(*job.split()).weights_sha256 == quick(*job.split(), "model.tame_runaways=false").weights_sha256


@pytest.mark.parametrize(
    ("env", "job", "least"),
    [
        ("Reactor", "algo=ppo total_steps=3e5", -7),
        ("Reactor", f"algo=impala {' '.join(LOCAL)} env.kwargs.reward_unit=1e-6", -12e-6),
        ("Warehouse", "algo=ppo", -22_000),
        ("Cart", "algo=dqn env.kwargs.levels=11 total_steps=5e4", -20),
        ("Stage", "algo=ppo total_steps=2e5 env.kwargs.reward_unit=1e6", -15e6),
    ],
)
def test_the_defaults_come_near_the_best_controller(env, job, least):
    assert train(f"env.id=raw_simulators:{env}", *job.split(), "eval.episodes=64").eval_return_mean > least


def test_sac_always_holds_the_cart_and_on_some_seeds_comes_near_the_best_controller():
    """About two seeds in three come near, and another CPU's rounding acts as another seed."""
    for seed in range(6):
        result = train(
            "env.id=raw_simulators:Cart", "algo=sac", "total_steps=15000", "eval.episodes=64", f"seed={seed}"
        )
        assert result.eval_return_mean > -130  # random play has -13,000
        if result.eval_return_mean > -10:
            break
    assert result.eval_return_mean > -10


@pytest.mark.parametrize(("env", "changes"), [("raw_simulators:Reactor", True), ("toys:Aim", False)])
def test_appo_shortens_its_horizon_only_where_costs_run_away(env, changes):
    job = ["algo=appo", f"env.id={env}", "collection=local_sync", "total_steps=1e4", "eval.episodes=0"]
    short, long = (train(*job, f"algo.runaway_gamma={gamma}").weights_sha256 for gamma in (0.98, 0.99))
    assert (short != long) == changes


def test_a_run_that_has_run_away_is_never_called_sound_and_resumes_alarmed():
    job = ["algo=ppo", "env.id=raw_simulators:Reactor", "total_steps=6e4", "algo.lr=1e-9"]
    result = train(*job)
    assert "Costs have run away" in result.diagnosis[1] and "look sound" not in " ".join(result.diagnosis)
    assert "model.tame_runaways=true" in " ".join(train(*job, "model.tame_runaways=false").diagnosis)
    knee = checkpoint(result.run_dir)["policies"]["default"]["runaways"]["knee"]
    pronk.train([f"resume={result.run_dir}", "total_steps=62000"])
    assert checkpoint(result.run_dir)["policies"]["default"]["runaways"]["knee"] >= knee > 100
