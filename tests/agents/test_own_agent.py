"""An algorithm's own agent acts compiled, and is evaluated, saved, loaded and exported with no more code."""

import logging
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import yaml

import own_agents
import pronk
from helpers import Bench, checkpoint, quick, rows, train
from pronk.cli import main
from pronk.errors import PronkError
from pronk.tracking.model import _load_pyfunc

REINFORCE = ["algo=awr", "algo._target_=own_agents:Reinforce", "~algo.temperature", "~algo.max_weight"]
CLOCK = [*REINFORCE, "env.id=own_agents:Clock", "algo.lr=0.1", "report.every_steps=1"]
full = pytest.mark.full


@pytest.mark.parametrize(
    "job", ["", "collection=ray_sync", pytest.param("engine.backend=torch", marks=full), "env.compile=true"]
)
def test_it_learns_with_its_newest_weights_and_buffers_and_repeats_from_the_seed(job, examples):
    first, again = (quick(*CLOCK, *job.split(), "total_steps=1200") for _ in range(2))
    assert first.eval_return_mean == 5 and first.weights_sha256 == again.weights_sha256
    assert {first.backend, first.acting_backend} == {"torch" if "torch" in job else "compiled"}
    logged = [row for row in rows(first.run_dir) if "loss/kl" in row]
    assert len(logged) > 9 and max(row["loss/behind"] for row in logged) == 0
    assert max(row["loss/kl"] for row in logged) < 1e-5


def test_its_state_begins_each_episode_as_initial_state_gives_it(examples):
    for rollout in Bench(*CLOCK).rollouts(2):
        columns = rollout.columns["default"]
        assert np.array_equal(columns.extras["count"][columns.valid], columns.obs["obs"][:-1][columns.valid] + 7)
        assert len(np.unique(columns.extras["drawn"])) == columns.extras["drawn"].size


def test_it_is_resumed_evaluated_loaded_and_exported(examples):
    result = quick(*CLOCK, "algo.lr=1e-3")
    result = pronk.train([f"resume={result.run_dir}", "total_steps=900"])
    policy = pronk.load_policy(result.run_dir)
    assert policy.network.updates == 2**60 + result.updates
    assert pronk.evaluate(result.run_dir).return_mean == result.eval_return_mean
    assert main(["export", str(result.run_dir), "--onnx", "agent.onnx"]) == 0
    exported = onnxruntime.InferenceSession("agent.onnx")
    model = _load_pyfunc(str(result.run_dir / "policy.pt"))
    state = np.zeros((40, 1), np.float32)
    for step, obs in enumerate(np.random.default_rng(0).normal(2, 9, (3, 40, 1)).astype(np.float32)):
        expected = policy.network.logits({"obs": torch.tensor(obs)}, torch.full((40, 1), 7.0 + step)).argmax(-1).numpy()
        assert np.array_equal(model.predict({"obs": obs, "state": state})["action"], expected)
        actions, state = exported.run(None, {"obs": obs, "state": state})
        assert np.array_equal(actions, expected) and np.array_equal(policy.act(obs), expected)
        assert 0 < expected.mean() < 1
    with pytest.raises(PronkError, match="its own way of acting"):
        policy.probabilities(obs)
    with pytest.raises(pronk.Refused, match="is own_agents:Counting, and Ppo trains the default agent"):
        quick("algo=ppo", "env.id=own_agents:Clock", f"policies.load.default={result.run_dir}")


@pytest.mark.parametrize(
    ("fault", "error", "text"),
    [
        ("flat", pronk.Refused, r"Counting\.act must return actions as a tensor of shape \[2, 1\], not \[2\]"),
        ("drawn", pronk.Refused, "Counting draws level at random in __init__"),
        ("illegal", PronkError, "chose an action that is not legal"),
        ("attribute", PronkError, "attribute level has changed, and only parameters and buffers reach the workers"),
        ("at once", PronkError, "attribute level has changed"),
        ("private", PronkError, "attribute _modes has changed"),
        ("type", PronkError, "updates began as torch.int64 of shape .., and has become torch.float32"),
        ("chances", (PronkError, RuntimeError), "probabilities that are negative, not finite, or all 0"),
    ],
)
def test_a_mistake_in_it_is_named(fault, error, text, examples):
    with pytest.raises(error, match=text):
        quick(*CLOCK, f"algo.fault={fault}", "env.compile=true")


def test_it_may_take_a_view_of_a_weight(examples):
    assert quick(*CLOCK, "algo.fault=view", "engine.backend=compiled").eval_return_mean == 5


def test_a_target_lags_behind_weights_that_are_frozen_between_their_steps():
    job = ["algo=sac", "env=pendulum", "pipeline=transitions", "pipeline.warmup=0", "algo.updates_per_step=0.1"]
    saved = checkpoint(quick(*job, "algo._target_=own_agents:Toggles", "model.hidden=[8]", "total_steps=200").run_dir)
    own = saved["policies"]["default"]["weights"]["q1_head.bias"]
    assert 0 < saved["learners"][0]["algorithms"]["default"]["target"]["q1_head.bias"] / own < 0.5


def test_one_that_cannot_be_compiled_acts_on_torch_and_the_summary_names_its_line(examples, capsys):
    result = quick(*CLOCK, "algo.fault=item", "report.progress=true")
    assert (result.backend, result.acting_backend, result.eval_return_mean) == ("compiled", "torch", 5)
    line = re.search(r"Acting +torch, since \S*own_agents\.py:(\d+) reads a tensor's value", capsys.readouterr().out)[1]
    assert ".item()" in Path(own_agents.__file__).read_text().splitlines()[int(line) - 1]
    with pytest.raises(pronk.Refused, match="cannot run this job's acting"):
        quick(*CLOCK, "algo.fault=item", "engine.backend=compiled")


@pytest.mark.parametrize("job", ["algo=ppo algo.epochs=1 algo.minibatch_size=64", "algo=dqn pipeline=transitions"])
def test_every_parameter_and_buffer_arrives_unchanged(job):
    job = [*job.split(), *["pipeline.warmup=0"] * ("dqn" in job), "model.encoder={_target_:own_agents:Odd}"]
    result = quick(*job, "report.every_steps=1")
    assert max(row.get("loss/kl", 0) for row in rows(result.run_dir)) < 1e-7
    first = Bench(*job).policy.actor.encoder.state_dict()
    saved = pronk.load_policy(result.run_dir).network.actor.encoder.state_dict()
    constants = [{name: one for name, one in each.items() if "layer" not in name} for each in (saved, first)]
    assert len(constants[0]) == 6 and result.backend == "compiled"
    torch.testing.assert_close(*constants, atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize("kind", ["batch_norm", pytest.param("dropout", marks=full)])
def test_dqn_finds_the_true_values_through_a_layer_that_has_a_training_mode(kind):
    encoder = f"model.encoder={{_target_:own_agents:Layered,kind:{kind}}}"
    rows = "algo.minibatch_size=1024"  # With 64, the noise of a batch's statistics moves the last value by up to 1.2.
    result = train("algo=dqn", "env.id=own_agents:Walk", "total_steps=20000", encoder, rows, "engine.backend=compiled")
    values = pronk.load_policy(result.run_dir).value(np.float32([[0], [3], [9]]))
    assert result.eval_return_mean == -10 and values.tolist() == pytest.approx([-9.56, -6.79, -1], abs=0.8)


def test_policies_load_brings_an_algorithms_modules_and_records_the_model(caplog):
    job = ["algo=ppo", "algo._target_=own_agents:WithCritic"]
    first = quick(*job, "model.hidden=[9]")
    second = quick(*job, "seed=1", f"policies.load.default={first.run_dir}")
    before, after = (checkpoint(run.run_dir)["policies"]["default"]["modules"] for run in (first, second))
    assert {"level", "critics.0.1.running_var"} < before.keys() and not caplog.text
    torch.testing.assert_close(before, after, atol=0, rtol=0)
    assert yaml.safe_load((second.run_dir / "config.yaml").read_text())["model"]["hidden"] == [9]
    with caplog.at_level(logging.WARNING):
        quick("algo=ppo", f"policies.load.default={first.run_dir}")
    assert "leaves out the saved critics of default" in caplog.text


@pytest.mark.parametrize(
    ("job", "text"),
    [
        ("algo=ppo algo._target_=own_agents:Unweighed", "must return log_probs among its extras. It returns count"),
        (f"{' '.join(CLOCK)} model.hidden=[8]", "model.hidden has no effect on an algorithm's own agent"),
        (f"{' '.join(CLOCK)} pipeline=replay pipeline.prioritized=true", "Give one Loss `errors`"),
        (
            "algo=sac env=pendulum pipeline=transitions pipeline.warmup=0 algo._target_=own_agents:Misdirected",
            "names the optimizer main, and depends on none of that group's parameters. It would train critic",
        ),
    ],
)
def test_a_job_that_would_learn_nothing_or_wrongly_says_why(job, text, examples):
    with pytest.raises(PronkError, match=text):
        quick(*job.split())


def test_weights_that_do_not_fit_are_refused_before_a_folder_is_made(examples):
    job = ["algo=dqn", "algo._target_=c51:C51", "pipeline=transitions"]
    first = quick(*job, "total_steps=1")
    with pytest.raises(pronk.Refused, match="do not fit C51Agent as it is now: size mismatch"):
        quick(*job, "algo.atoms=9", f"policies.load.default={first.run_dir}", "run_dir=second")
    assert not Path("second").exists()


def test_a_distribution_of_its_own_learns_a_box_of_actions_under_ppos_defaults():
    job = ["algo=ppo", "algo._target_=own_agents:BetaPpo", "env.id=toys:Aim", "engine.backend=torch"]
    untrained, trained = (quick(*job, f"algo.lr={lr}") for lr in (1e-9, 0.1))
    assert trained.eval_return_mean > untrained.eval_return_mean + 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_evaluating_reaches_a_scripted_module():
    agent = Bench("algo=ppo").policy
    agent.dropout = torch.jit.script(torch.nn.Dropout(0.5))
    with agent.evaluating():
        assert agent.dropout(torch.ones(64)).all()
    assert not agent.dropout(torch.ones(64)).all()
