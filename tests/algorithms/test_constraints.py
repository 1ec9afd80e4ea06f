"""`algo.constraints` keeps budgets at any scale, and runs and sweeps say who has kept them."""

import dataclasses

import numpy as np
import pytest

import pronk
from helpers import checkpoint, configure, quick, rows, stored_run, train
from pronk.algorithms.companions.multiplier import Multiplier
from pronk.commands import launch
from pronk.errors import EnvFault
from pronk.store import archive
from pronk.store.folder import Folder

THROTTLE = "env.id=toys:Throttle"
LAGGED = "collection=local_async collection.fixed_lag=1 total_steps=3e5"
full = pytest.mark.full


@pytest.mark.parametrize(
    ("job", "unit"),
    [
        ("algo=ppo total_steps=2e5", 1e4),
        (f"algo=impala {LAGGED}", 1e-3),
        pytest.param("algo=sac total_steps=15000", 1, marks=full),
        pytest.param(f"algo=appo {LAGGED}", 1, marks=full),
        pytest.param("algo=ppg total_steps=3e5", 1, marks=full),
    ],
)
def test_two_budgets_are_kept_at_nearly_the_best_return(job, unit):
    """The best opens the throttles to 0.3 and 0.6, and earns 10 * (0.51 + 0.84)."""
    budgets = f"algo.constraints={{fuel:{3 * unit},wear:{6 * unit}}}"
    result = train(*job.split(), THROTTLE, f"env.kwargs.unit={unit}", budgets)
    assert result.backend == "compiled" and not result.over_budget
    assert result.eval_return_mean > 0.9 * 13.5
    assert all(one["cost"] > 0.8 * one["budget"] for one in result.budgets.values())
    assert min(rows(result.run_dir)[-2][f"algo/{key}_multiplier"] for key in ("fuel", "wear")) > 0


def test_a_budget_that_the_best_policy_keeps_changes_nothing():
    job = ["algo=ppo", THROTTLE, "algo.settings=basic"]
    assert quick(*job, "algo.constraints={fuel:20}").weights_sha256 == quick(*job).weights_sha256


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_multiplier_settles_on_a_slow_plant_at_any_scale_and_with_rare_costs(unit):
    rng = np.random.default_rng(0)
    multiplier = Multiplier()
    chance = 0.9
    chances = []
    for batch in range(1000):
        multiplier.update(unit * (rng.random(30) < chance), np.full(30, 50), 0.05 * unit, batch / 1000, True)
        chance += 0.1 * (0.9 / (1 + 5 * multiplier.value) - chance)
        chances.append(chance)
    assert 0.035 < np.mean(chances[500:]) < 0.05


def test_the_multiplier_and_the_critic_are_resumed_and_only_a_budget_can_change():
    first = quick("algo=ppo", THROTTLE, "algo.constraints={fuel:1}")
    before = checkpoint(first.run_dir)["learners"][0]["constraints"]["default/constraints"]["multipliers"]["fuel"]
    for other_keys in ("algo.constraints.wear=1", "algo.constraints={}"):
        with pytest.raises(pronk.Refused, match="can change its budgets, but not its keys"):
            pronk.train([f"resume={first.run_dir}", other_keys])
    later = pronk.train([f"resume={first.run_dir}", "total_steps=900", "algo.constraints.fuel=0.5"])
    after = checkpoint(first.run_dir)["learners"][0]["constraints"]["default/constraints"]["multipliers"]["fuel"]
    assert after["integral"] > before["integral"] > 3 and later.budgets["fuel"]["budget"] == 0.5


def test_a_run_that_ends_over_says_so_and_its_best_checkpoint_is_the_best_within(capsys):
    job = ["algo=ppo", THROTTLE, "algo.constraints={fuel:6}", "algo.lr=0.005", "eval.every_steps=128"]
    # The budget comes too late to hold the policy back.
    result = quick(
        *job,
        "total_steps=2000",
        "changes=[{step:1,key:algo.constraints.fuel,value:99},{step:1900,key:algo.constraints.fuel,value:6}]",
        "report.progress=true",
    )
    assert result.over_budget == ["fuel"] and "Over budget  fuel " in capsys.readouterr().out
    held = quick(*job, "total_steps=2000", "algo.constraints.fuel=5.5")
    evaluated = [
        (row["eval/return_mean"], row["eval/fuel_sum"]) for row in rows(held.run_dir) if "eval/fuel_sum" in row
    ]
    best = archive.read(held.run_dir / "checkpoints" / "best.pt")
    assert (best["score"], best["costs"]["fuel"]) == max(one for one in evaluated if one[1] <= 5.5) < max(evaluated)


def test_a_cost_that_never_comes_is_an_error_and_what_cannot_work_is_refused():
    with pytest.raises(EnvFault, match="names feul, but no episode's info has had that key"):
        quick("algo=ppo", THROTTLE, "algo.constraints={feul:1}")
    with pytest.raises(pronk.Refused, match=r"algo\.constraints\.fuel must be a"):
        configure("algo.constraints={fuel:low}")


def test_ppos_defaults_for_a_budget_give_way_to_what_is_typed():
    job = ["algo=ppo", THROTTLE, "algo.constraints={fuel:1}"]
    usual, typed = configure(*job), configure(*job, "collection.rollout_length=16", "model.log_std=0")
    assert (usual.collection.rollout_length, usual.model.log_std, usual.env.sums) == (128, -1, ("fuel",))
    assert (typed.collection.rollout_length, typed.model.log_std) == (16, 0)
    assert [configure(*job, f"total_steps={steps}").collection.num_envs for steps in (3e5, 3e6)] == [16, 64]


def test_each_job_of_a_sweep_has_the_defaults_for_its_own_length():
    plan = launch.interpret(["algo=ppo", THROTTLE, "algo.constraints={fuel:1}", "total_steps=3e5,3e6"], True, [])
    assert {(one.total_steps, one.collection.num_envs) for _, one in plan.grid()} == {(3e5, 16), (3e6, 64)}


def test_a_sweep_ranks_runs_over_their_budget_after_those_within_it():
    runs = []
    for lr, score, cost in ((0.1, 90, 2), (0.2, 10, 1), (0.3, 50, 0.5)):
        folder = Folder.open(stored_run(score, f"algo.lr={lr}"))
        budgets = {"fuel": {"cost": cost, "budget": 1}}
        folder.write_result(dataclasses.replace(folder.read_result(), budgets=budgets))
        runs.append(folder.path)
    compared = pronk.compare(runs, out="out")
    assert [(row[0], row[2]) for row in compared.table[1:]] == [
        ("lr=0.3", "50.0"),
        ("lr=0.2", "10.0"),
        ("lr=0.1", "over budget"),
    ]
    assert "ended over their budget: 1 of 1 runs of lr=0.1" in compared.verdict
