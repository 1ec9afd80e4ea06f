"""Costs that grow without bound are learned from, and never change which policy is best."""

from statistics import median
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import pronk
from helpers import LOCAL, RAW, ROOT, Bench, checkpoint, quick, rows, train
from pronk.agents.parts.symlog import Symlog
from pronk.learners.interest import Interest

full = pytest.mark.full


@pytest.fixture(autouse=True)
def simulators(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


def interests(costs, calm_envs=0):
    """Each step's interest in one episode, measured 8 steps at a time beside envs whose cost stays as it began."""
    interest = Interest(torch.device("cpu"), replayed=False)
    costs = torch.tensor(costs, dtype=torch.float32).view(-1, 8, 1)
    weights = []
    for own in costs:
        rewards = -torch.cat([own, costs[0, 0].expand(8, calm_envs)], 1)
        sums, weight = interest.measure(SimpleNamespace(rewards=rewards, valid=torch.ones_like(rewards).bool()), [0])
        interest.add(sums, 0)
        weights += [1] * 8 if weight is None else weight[:, 0].tolist()
    return weights


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    "costs", [1.1 ** np.arange(200), np.arange(1, 201), 1.1 ** np.arange(200) * np.cos(np.arange(200) / 5) ** 2]
)
def test_interest_falls_as_most_steps_costs_grow(costs, unit):
    weights = interests(unit * costs)
    assert weights[0] == 1 > 0.1 > weights[-1] > 0


def test_a_steps_interest_does_not_depend_on_its_own_cost():
    costs = 1.1 ** np.arange(64)
    assert interests([*costs[:-1], 2 * costs[-1]]) == interests(costs)


@pytest.mark.parametrize(
    "costs",
    [
        [1] * 30 + [1e6] + [1] * 9,
        [0] * 8 + [1e3] * 32,  # at a rollout's first step, and it lasts
        [1] * 9 + [50] + [1] * 9 + [400] + [1] * 9 + [3000] + [1] * 10,
        list(-(2.0 ** np.arange(40))),
    ],
)
def test_penalties_and_gains_of_any_size_keep_full_interest(costs):
    assert set(interests(costs)) == {1}


def test_costs_that_grow_in_few_episodes_keep_full_interest():
    costs = 1.3 ** np.arange(24)
    assert set(interests(costs, calm_envs=39)) == {1} != set(interests(costs))


def test_no_reward_is_changed_once_costs_have_run_away():
    bench = Bench("algo=ppo", "env.id=raw_simulators:Reactor", "collection.rollout_length=128", *RAW)
    batch = bench.batch()
    paid = batch.columns["default"].rewards.clone()
    columns = bench.count(batch)
    assert paid.min() < -1e6 and columns.weight[-1].median() < 1e-4
    assert torch.equal(columns.rewards, paid)


def test_a_stretched_value_fits_the_mean_of_its_targets_and_is_the_output_itself_until_then():
    symlog = Symlog()
    outputs = torch.tensor([-9.0, 0.0, 1.5, 9.0])
    assert torch.equal(symlog(outputs), outputs) and (symlog.size(outputs) == 1).all()
    symlog.switch_on(torch.tensor(True))
    assert symlog(outputs).tolist() == pytest.approx([-1 - np.exp(7), 0, 1.5, 1 + np.exp(7)])
    targets = torch.tensor([-1.0] * 99 + [-20_000.0])
    output = torch.zeros(1, requires_grad=True)
    for _ in range(400):
        value = symlog(output)
        (gradient,) = torch.autograd.grad(((value - targets) / symlog.size(value)).square().mean(), output)
        output.data -= 0.1 * gradient.clamp(-1, 1)
    assert symlog(output).item() == pytest.approx(targets.mean().item(), rel=1e-3)


def test_a_saved_policy_gives_the_stretched_values_that_it_learned():
    job = ["algo=dqn", "env.id=hard_tasks:Ramp", "total_steps=2e4", "algo.gamma=0.9", "eval.episodes=1"]
    policy = pronk.load_policy(train(*job).run_dir)
    assert policy.network.symlog.knee.isfinite()
    for start in (0, 16, 28):
        true = -sum(0.9 ** (time - start - 1) * time**2 / 2 for time in range(start + 1, 33))
        assert policy.value(np.float32([start])) == pytest.approx(true, rel=0.15)


@pytest.mark.sampled(every=6)
@pytest.mark.parametrize(
    ("job", "route"),
    [
        ("algo=ppo total_steps=1e5", "{}"),
        ("algo=impala total_steps=1e5", "{gauge:none}"),
        ("algo=dqn total_steps=3e4", "{gauge:dial}"),
        pytest.param("algo=appo total_steps=2e5", "{}", marks=full),
        pytest.param("algo=ppg total_steps=2e5", "{gauge:dial}", marks=full),
        pytest.param("algo=ppo total_steps=2e5", "{chance:0.3,growth:1.25,toll:5}", marks=full),
        pytest.param("algo=ppo total_steps=3e5", "{chance:0.02,growth:1.35}", marks=full),
        pytest.param("algo=dqn total_steps=5e4", "{chance:1,growth:1.15,toll:3}", marks=full),
        pytest.param("algo=sac total_steps=15000", "{box:true}", marks=full),
    ],
)
def test_a_route_whose_costs_may_grow_is_judged_by_its_true_mean(job, route):
    job = ["env.id=hard_tasks:Shortcut", f"env.kwargs={route}", "collection=local_sync", *job.split()]
    runs = [train(*job, "eval.episodes=1", f"seed={seed}").run_dir for seed in (0, 1)]
    assert all(pronk.load_policy(run).act(np.zeros(3, np.float32)) <= 0 for run in runs)


def test_a_route_whose_costs_may_grow_is_taken_where_it_is_the_better_one():
    job = ["algo=ppo", "env.id=hard_tasks:Shortcut", "env.kwargs.toll=12", "total_steps=1e5", "eval.episodes=1"]
    assert pronk.load_policy(train(*job).run_dir).act(np.zeros(3, np.float32)) == 1


def test_costs_that_always_grow_get_full_interest_in_the_end():
    result = train("algo=ppo", "env.id=hard_tasks:Ramp", "total_steps=2e5")
    shares = [row["algo/runaway_share"] for row in rows(result.run_dir) if "algo/runaway_share" in row]
    assert shares[1] > 0.5 and shares[-1] < 0.05
    true = -sum(0.99 ** (time - 1) * time**2 / 2 for time in range(1, 33))
    assert pronk.load_policy(result.run_dir).value(np.float32([0])) == pytest.approx(true, rel=0.15)


@pytest.mark.parametrize("job", ["algo=ppo env=pendulum", "algo=impala env=acrobot"])
def test_nothing_changes_where_nothing_runs_away(job):
    assert quick(*job.split()).weights_sha256 == quick(*job.split(), "model.tame_runaways=false").weights_sha256


@pytest.mark.parametrize(
    ("env", "job", "least"),
    [
        ("Reactor", "algo=ppo total_steps=3e5", -7),
        pytest.param("Reactor", f"algo=impala {' '.join(LOCAL)} env.kwargs.reward_unit=1e-6", -12e-6, marks=full),
        pytest.param("Reactor", "algo=appo collection=local_sync", -7, marks=full),
        pytest.param("Room", "algo=ppo", -40, marks=full),
        pytest.param("Warehouse", "algo=ppo", -22_000, marks=full),
        pytest.param("Cart", "algo=dqn env.kwargs.levels=11 total_steps=5e4", -20, marks=full),
        pytest.param("Stage", "algo=ppo total_steps=2e5 env.kwargs.reward_unit=1e6", -15e6, marks=full),
    ],
)
def test_the_defaults_come_near_the_best_controller(env, job, least):
    assert train(f"env.id=raw_simulators:{env}", *job.split(), "eval.episodes=64").eval_return_mean > least


@full
def test_sac_holds_the_cart_on_every_seed_and_its_median_is_near_the_best_controller():
    job = ["env.id=raw_simulators:Cart", "algo=sac", "total_steps=15000", "eval.episodes=64"]
    returns = [train(*job, f"seed={seed}").eval_return_mean for seed in range(7)]
    assert min(returns) > -130  # random play has -13,000
    assert median(returns) > -10


@full
def test_appo_holds_the_cart_on_every_seed():
    job = ["env.id=raw_simulators:Cart", "algo=appo", "collection=local_async", "collection.fixed_lag=2"]
    assert min(train(*job, f"seed={seed}").eval_return_mean for seed in range(101, 109)) > -15


def test_a_run_that_has_run_away_is_never_called_sound_and_resumes_as_it_was():
    job = ["algo=ppo", "env.id=raw_simulators:Reactor", "total_steps=6e4", "algo.lr=1e-9"]
    result = train(*job)
    assert "Costs have run away" in result.diagnosis[1] and "look sound" not in " ".join(result.diagnosis)
    assert "model.tame_runaways=true" in " ".join(train(*job, "model.tame_runaways=false").diagnosis)
    base = checkpoint(result.run_dir)["policies"]["default"]["interest"]["base"]
    pronk.train([f"resume={result.run_dir}", "total_steps=62000"])
    after = checkpoint(result.run_dir)["policies"]["default"]["interest"]
    assert after["active"] and after["base"] >= base > 30
