"""The first release's programs keep working, and its stored runs keep opening.

Everything in `format_1/` was written by that release, and must never be regenerated. `surface.json` lists its commands,
keys, metrics and Python names. `actions.json` has what its stored policies did with some observations.
"""

import functools
import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import pronk
from helpers import SMALL, assert_adds_up, checkpoint, configure, result_of, rows, train
from pronk.cli import main
from pronk.config.compose import Composer
from pronk.config.values import dump, flatten
from pronk.store.folder import Folder
from pronk.tracking.mlflow.mlflow_store import import_mlflow

STORED = Path(__file__).with_name("format_1")
SURFACE, ACTIONS = (json.loads((STORED / f"{name}.json").read_text()) for name in ("surface", "actions"))


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_a_command_has_its_options(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    words = capsys.readouterr().out.replace("[", " ").replace(",", " ").split()
    assert set(SURFACE["commands"][command]) <= set(words)


def test_every_group_has_its_options_and_every_option_its_keys():
    for group, options in SURFACE["options"].items():
        assert set(options) <= set(Composer().options(group))
    for choice, keys in SURFACE["keys"].items():
        assert set(keys) <= set(flatten(dump(configure(*choice.split())))), choice


@pytest.mark.parametrize("name", SURFACE["python"])
def test_a_python_name_takes_its_arguments_in_their_order_and_needs_no_more(name):
    released = SURFACE["python"][name]
    parameters = inspect.signature(functools.reduce(getattr, name.split("."), pronk)).parameters
    assert list(parameters)[: len(released)] == released
    assert all(one.default is not one.empty for one in list(parameters.values())[len(released) :])


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("job", SURFACE["metrics"])
def test_a_job_logs_its_metrics_and_result_fields(job):
    class Custom(pronk.Callback):
        def on_batch(self, batch, policy):
            return {"mine": 1.0}

    result = train(*SMALL, *job.split(), callback=Custom())
    assert set(SURFACE["metrics"][job]) <= {name for row in rows(result.run_dir) for name in row}
    assert set(SURFACE["result"]) <= set(result_of(result.run_dir))


@pytest.mark.parametrize("source", ACTIONS)
def test_a_stored_policy_acts_as_it_did(source):
    run, _, name = source.partition("#")
    for path in (STORED / run, STORED / run / "policy.pt"):
        actions = pronk.load_policy(path, policy=name or None).act_batch(ACTIONS[source]["obs"], None)[0]
        np.testing.assert_allclose(actions, ACTIONS[source]["actions"], atol=1e-4)


def test_a_stored_mlflow_model_acts_as_it_did():
    model = import_mlflow().pyfunc.load_model(str(STORED / "model"))
    for name in "ab":
        expected = ACTIONS[f"policies#{name}"]
        assert model.predict(expected["obs"] | {"policy": name}).tolist() == expected["actions"]


@pytest.mark.parametrize("name", ["ppg", "appo_lstm", "policies", "awr", "learners", "grid"])
def test_a_stored_run_evaluates_as_it_did_and_trains_on(name, examples):
    run_dir = shutil.copytree(STORED / name, "run")
    stored, before = result_of(run_dir), checkpoint(run_dir)
    assert main(["eval", run_dir, "--checkpoint", "last" if name == "awr" else "best"]) == 0
    again = pronk.train([f"resume={run_dir}"])
    assert again.weights_sha256 == stored["weights_sha256"]
    assert again.eval_return_mean == pytest.approx(stored["eval_return_mean"], rel=1e-4)
    longer = pronk.train([f"resume={run_dir}", f"total_steps={2 * stored['env_steps']}"])
    assert_adds_up(longer)
    assert longer.updates > stored["updates"] and longer.weights_sha256 != stored["weights_sha256"]
    policy = next(iter(before["policies"]))
    was, now = (state["policies"][policy]["rewards"]["count"] for state in (before, checkpoint(run_dir)))
    assert now - was == longer.env_steps - stored["env_steps"] and was > 0


def test_ppgs_stored_aux_head_and_its_moments_are_carried_over():
    import torch

    (path,) = (STORED / "learners").glob("checkpoints/step*")
    raw = torch.load(path)
    run_dir = shutil.copytree(STORED / "learners", "run")
    pronk.train([f"resume={run_dir}"])
    (resaved,) = (torch.load(path) for path in Path("run").glob("checkpoints/step*"))
    weights, old = resaved["policies"]["default"]["weights"], raw["learners"][0]["algorithms"]["default"]["aux_head"]
    assert old.any() and torch.equal(torch.cat([weights["aux_head.weight"][0], weights["aux_head.bias"]]), old)
    for name, spare in (("aux", 0), ("main", len(old))):
        ours, theirs = (state["optimizers"]["default"][name]["second"] for state in (resaved, raw))
        assert torch.equal(ours, theirs[: len(theirs) - spare])


def test_a_stored_sweep_is_compared_uploaded_and_grown(store, capsys):
    shutil.copytree(STORED / "sweep", "sweep")
    assert main(["compare", "sweep"]) == 0
    assert "algo=impala" in capsys.readouterr().out
    assert main(["resume=sweep", "total_steps=640", *store.overrides]) == 0
    assert [result_of(job.path)["env_steps"] >= 640 for job in Folder.open("sweep").jobs] == [True, True]
    assert [run.info.status for run in store.runs()] == ["FINISHED"] * 3


def test_a_stored_search_goes_on():
    shutil.copytree(STORED / "search", "search")
    before = [result_of(job.path) for job in Folder.open("search").jobs]
    assert main(["resume=search", "sweep.trials=3"]) == 0
    *earlier, new = (result_of(job.path) for job in Folder.open("search").jobs)
    assert earlier == before and new["status"] == "finished"
