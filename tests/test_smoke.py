"""Short real experiments from `experiments/`, through the command line, checked by what they logged."""

import pytest

from helpers import ALGOS, result_of
from pronk.cli import main

pytestmark = pytest.mark.smoke


@pytest.mark.parametrize("algo", ALGOS)
def test_a_preset_learns_and_logs(algo, store, capsys):
    assert main([f"+experiment=cartpole_{algo}", "total_steps=6e4", "run_dir=run", *store.overrides]) == 0
    (run,) = store.runs()
    assert (run.info.status, run.data.params["algo.name"]) == ("FINISHED", algo)
    assert run.info.run_id in capsys.readouterr().out
    returns = store.history(run.info.run_id, "episode/return_mean")
    assert returns[-1][0] == result_of("run")["env_steps"] and returns[-1][1] > 4 * returns[0][1]
    names = "eval/return_mean episode/length_mean speed/steps_per_second"
    names += " loss/policy loss/value loss/explained_variance pipeline/lag_mean"
    assert set(names.split()) <= set(run.data.metrics)


@pytest.mark.parametrize(
    ("overrides", "least"),
    [(["total_steps=6e4", "collection.fixed_lag=1"], 100), pytest.param([], 475, marks=pytest.mark.full)],
)
def test_the_main_job_is_one_parent_with_six_children_that_learn(overrides, least, store):
    """A random policy scores about 22. A free run at the longer interval may miss the top mark."""
    assert main(["algo=impala", "+sweep", *store.overrides, *overrides]) == 0
    parent, *children = store.runs()
    assert {run.info.status for run in (parent, *children)} == {"FINISHED"}
    assert sorted(run.info.run_name for run in children) == [
        f"broadcast_interval={i},seed={s}" for i in (1, 4) for s in range(3)
    ]
    for run in children:
        params = run.data.params
        assert (run.data.tags["mlflow.parentRunId"], params["collection.name"], params["pipeline.name"]) == (
            parent.info.run_id,
            "ray_async",
            "threaded",
        )
        assert run.data.metrics["eval/return_mean"] >= (least if params["pipeline.broadcast_interval"] == "1" else 100)
