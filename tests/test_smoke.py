"""Short real experiments from `experiments/`, through the command line, checked by what they logged."""

import pytest

from helpers import ALGOS, result_of
from pronk.cli import main

pytestmark = pytest.mark.smoke


@pytest.mark.parametrize("algo", ALGOS)
def test_a_preset_learns_and_logs(algo, store, capsys):
    assert main(["+experiment=smoke", f"algo={algo}", "run_dir=run", *store.overrides]) == 0
    (run,) = store.runs()
    assert (run.info.status, run.data.params["algo.name"]) == ("FINISHED", algo)
    assert run.info.run_id in capsys.readouterr().out
    returns = store.history(run.info.run_id, "episode/return_mean")
    assert returns[-1][0] == result_of("run")["env_steps"] and returns[-1][1] > 4 * returns[0][1]
    names = "eval/return_mean episode/length_mean speed/steps_per_second"
    names += " loss/policy loss/value loss/explained_variance pipeline/lag_mean"
    assert set(names.split()) <= set(run.data.metrics)


@pytest.mark.full
@pytest.mark.parametrize(("preset", "least"), [("cartpole_dqn", 150), ("pendulum_sac", -250)])
def test_an_off_policy_preset_learns(preset, least):
    assert main([f"+experiment={preset}", f"eval.min_return={least}", "tracking.enabled=false"]) == 0


def test_a_smoke_experiment_that_stops_learning_fails():
    assert main(["+experiment=smoke", "algo.lr=1e-9", "tracking.enabled=false"]) == 3


@pytest.mark.parametrize(
    "overrides",
    [["total_steps=6e4", "collection=local_sync", "seed=range(4)"], pytest.param([], marks=pytest.mark.full)],
)
def test_the_main_job_is_one_parent_with_its_children_and_ends_in_a_verdict(overrides, store, capsys):
    assert main(["algo=impala", "+sweep", *store.overrides, *overrides]) == 0
    verdict, (parent, *children) = capsys.readouterr().out.splitlines()[-1], store.runs()
    assert verdict.startswith("broadcast_interval=1 is better than broadcast_interval=16 in mean training return")
    assert parent.data.tags["pronk.verdict"] == verdict
    assert {run.info.status for run in (parent, *children)} == {"FINISHED"}
    assert len({run.info.run_name[:3] for run in children}) == len(children) == (8 if overrides else 12)
    for run in children:
        params = run.data.params
        assert run.info.run_name.endswith(f"={params['pipeline.broadcast_interval']},seed={params['seed']}")
        assert (run.data.tags["mlflow.parentRunId"], params["pipeline.name"]) == (parent.info.run_id, "threaded")
