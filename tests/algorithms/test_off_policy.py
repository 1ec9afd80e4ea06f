"""DQN, SAC and TD3 learn known values, in every mode and beside every other feature."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch

import pronk
from helpers import SMALL, Bench, assert_adds_up, checkpoint, configure, rows, train
from pronk.agents.values import option_values
from pronk.cli import main
from pronk.collection.runner import Runner
from pronk.engines import session
from toys import Shapes, trouble

NARROW = ["model.hidden=[32]", "pipeline.warmup=128"]
JOBS = {
    "dqn": ["algo=dqn", "env.id=toys:Chain", "algo.gamma=0.8", "algo.epsilon=0.5", *NARROW],
    "sac": ["algo=sac", "env.id=toys:Aim", "algo.random_steps=128", "algo.minibatch_size=32", *NARROW],
}
BEST = {"dqn": 0.99, "sac": 2.8}
both = pytest.mark.parametrize("algo", JOBS)


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize(
    "changes",
    [
        "algo.n_step=1",
        "algo.n_step=1 algo.double=false algo.dueling=false pipeline.prioritized=true pipeline.capacity=999",
        "algo.n_step=1 engine.backend=torch algo.target_period=20 algo.target_rate=1",
    ],
)
def test_dqn_learns_the_values_of_a_chain_through_its_time_limit(changes):
    """The rewards' scale must settle before the learning rate runs out, or the values are left behind it."""
    result = train(
        *JOBS["dqn"], "total_steps=12e3", "algo.target_rate=0.1", "algo.lr=[[0,5e-3],[12e3,0]]", *changes.split()
    )
    policy, places = pronk.load_policy(result.run_dir), np.arange(4)
    right = 0.8 ** (3 - places)
    assert policy.value(places) == pytest.approx(right, abs=0.02)
    flags = torch.zeros(1, 4, dtype=torch.bool)
    batch = SimpleNamespace(obs={"obs": torch.arange(4)[None]}, starts=flags, state=torch.zeros(1, 4, 0))
    scale = checkpoint(result.run_dir)["policies"]["default"]["rewards"]["scale"]
    left = (option_values(policy.network, batch)[0, :, 0, 0] * scale).tolist()
    assert left == pytest.approx(0.8 * right[np.maximum(places - 1, 0)], abs=0.02)
    assert policy.act(places, greedy=False).tolist() == [1] * 4 == policy.probabilities(places)[:, 1].tolist()


def test_sac_learns_the_best_action_its_value_and_the_entropy_that_it_is_asked_for():
    result = train(
        *JOBS["sac"], "model.hidden=[64,64]", "total_steps=12000", "algo.gamma=0.5", "algo.target_entropy=-2"
    )
    policy, seen = pronk.load_policy(result.run_dir), np.float32([[-0.5, 0], [0, 1], [0.5, 2]])
    assert policy.act(seen)[:, 0] == pytest.approx(3 + seen[:, 0], abs=0.1)
    assert policy.value(seen) == pytest.approx([1.75, 1.5, 1], abs=0.1)
    assert [row["loss/entropy"] for row in rows(result.run_dir) if "loss/entropy" in row][-9] == pytest.approx(
        -2, abs=0.3
    )


def test_the_entropy_bonus_does_not_change_what_it_is_worth_to_go_on():
    """At the target entropy, each step's bonus is 0. Uncentred, it would be -3 temperatures."""
    job = [*JOBS["sac"], "pipeline=transitions", "algo.target_entropy=-3"]
    targets = []
    for centred in (True, False):
        bench = Bench(*job, f"algo.center_entropy={centred}")
        steps = bench.algorithm.transitions(bench.columns())
        targets.append(bench.algorithm.targets(steps, torch.tensor(0.1)))
    torch.testing.assert_close(targets[0] - targets[1], 0.3 * steps.rows.data["discounts"])


@pytest.mark.parametrize(("env", "value"), [("Pendulum-v1", 2.0), ("toys:Aim", 1.5)])
@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_the_critics_are_pessimistic_only_where_episodes_terminate(algo, env, value):
    bench = Bench(f"algo={algo}", f"env.id={env}", "pipeline=transitions")
    bench.algorithm.transitions(bench.columns())
    assert bench.algorithm.pessimistic(torch.tensor([1.0, 3.0]), 0.5) == value


def test_pqn_learns_the_values_of_a_chain_through_its_time_limit():
    job = ["algo=pqn", "env.id=toys:Chain", "algo.gamma=0.8", "algo.epsilon=0.5", "algo.lam=0", "total_steps=6e4"]
    policy = pronk.load_policy(train(*job).run_dir)
    assert policy.value(np.arange(4)) == pytest.approx(0.8 ** (3 - np.arange(4)), abs=0.02)


def test_td3_learns_the_best_action_and_its_value_and_resumes():
    job = [*JOBS["sac"], "algo=td3", "model.hidden=[64,64]", "algo.gamma=0.5", "algo.target_noise=0.05"]
    first = train(*job, "model.layer_norm=true", "total_steps=6000")
    result = pronk.train([f"resume={first.run_dir}", "total_steps=12000"])
    policy = pronk.load_policy(result.run_dir)
    seen = np.float32([[-0.5, 0], [0, 1], [0.5, 2]])
    assert result.backend == "compiled" and policy.act(seen)[:, 0] == pytest.approx(3 + seen[:, 0], abs=0.15)
    assert policy.value(seen) == pytest.approx([1.75, 1.5, 1], abs=0.1)
    steps = {
        name: {*one["steps"].tolist()} for name, one in checkpoint(result.run_dir)["optimizers"]["default"].items()
    }
    assert steps == {"critic": {result.updates}, "main": {result.updates // 2}}


@pytest.mark.sampled(every=3)
@both
@pytest.mark.parametrize(
    "mode",
    [
        "collection=local_sync",
        "collection=local_async collection.workers=2",
        "collection=ray_sync pipeline.prioritized=true",
        "collection=ray_async",
        pytest.param("learners=allreduce", marks=pytest.mark.full),
        pytest.param("learners=ps_sync engine.backend=torch pipeline.prioritized=true", marks=pytest.mark.full),
    ],
)
def test_it_learns_in_every_mode_and_its_steps_add_up(algo, mode):
    steps = 1500 if "learners" in mode and algo == "sac" else 4000
    result = train(*JOBS[algo], f"total_steps={steps}", f"algo.lr=[[0,5e-3],[{steps},0]]", *mode.split())
    assert_adds_up(result)
    assert result.eval_return_mean > BEST[algo] and result.backend == ("torch" if "torch" in mode else "compiled")
    assert result.updates == pytest.approx(steps * (0.25 if algo == "dqn" else 1), rel=0.2)


@pytest.mark.sampled(every=2)
@both
def test_with_a_fixed_lag_it_repeats_bit_for_bit_wherever_workers_run(algo):
    job = [*JOBS[algo], *SMALL, "collection.workers=2", "collection.fixed_lag=1", "pipeline.prioritized=true"]
    local = train(*job, "collection=local_async", "checkpoint.every_steps=100", "engine.threads=2")
    delayed = train(*job, "collection=ray_async", trouble("jitter", seconds=0.01))
    assert (
        local.weights_sha256 == delayed.weights_sha256 != train(*job, "collection=local_async", "seed=1").weights_sha256
    )


def test_dqn_with_memory_recalls_a_cue():
    job = ["algo=dqn", "env.id=toys:Recall-v0", "model=gru", "collection.rollout_length=8", "algo.epsilon=0.3", *NARROW]
    assert train(*job, "total_steps=3000", "algo.updates_per_step=0.1", "algo.lr=5e-3").eval_return_mean == 1


def test_dqn_learns_several_choices_and_several_policies():
    job = ["algo=dqn", "algo.epsilon=0.4", "algo.gamma=0.5", "total_steps=8000", *NARROW]
    assert train(*job, "env.id=toys:Echo-v0").eval_return_mean == 1
    result = train(
        *job, "env.factory=games:Uneven", "policies.mapping={left:a,right:b}", "policies.algo={b:{n_step:1}}"
    )
    assert result.eval_return_mean == 5


@pytest.mark.parametrize("backend", ["compiled", "torch"])
def test_an_empty_mask_is_never_bootstrapped_from(backend):
    job = ["algo=dqn", "env.factory=games:Waiting", f"engine.backend={backend}", "algo.gamma=0.5", *NARROW]
    result = train(*job, "total_steps=2000", "algo.lr=5e-3")
    assert 1 < [row["loss/value_mean"] for row in rows(result.run_dir) if "loss/value_mean" in row][-1] < 2


def test_ape_x_gives_each_env_of_the_job_its_own_epsilon():
    job = ["algo=dqn", "pipeline=transitions", "algo.epsilon=0.4", "algo.epsilon_spread=7", "collection.workers=2"]
    bench, chances = Bench(*job, "collection.rollout_length=200"), []
    for worker in range(2):
        with closing(Runner(bench.job.plan, 0, worker)) as runner:
            chances += np.exp(runner.rollout(bench.policies.snapshot()).columns["default"].log_probs.max(0)).tolist()
    assert chances == pytest.approx(1 - 0.4 ** (1 + np.arange(8)) / 2)


@pytest.mark.sampled(every=4)
@pytest.mark.parametrize(
    ("algo", "obs", "act", "model"),
    [
        ("dqn", "masked", "multi", "auto"),
        ("dqn", "mixed", "discrete", "lstm"),
        ("sac", "nested", "scaled", "auto"),
        ("sac", "grid", "whole", "auto"),
    ],
)
def test_it_trains_resumes_evaluates_and_exports_on_any_spaces(algo, obs, act, model):
    job = [f"algo={algo}", "env.id=toys:Shapes-v0", f"env.kwargs={{obs:{obs},act:{act}}}", f"model={model}", *SMALL]
    first = train(*job, *NARROW, "total_steps=200", "algo.minibatch_size=8", "algo.updates_per_step=0.1")
    result = pronk.train([f"resume={first.run_dir}", "total_steps=400"])
    assert result.updates > first.updates > 0
    assert pronk.evaluate(result.run_dir).return_mean == result.eval_return_mean
    assert main(["export", str(result.run_dir), "--onnx", "policy.onnx"]) == 0
    policy, (seen, _) = pronk.load_policy(result.run_dir), Shapes(obs, act).reset(seed=0)
    inputs = {part.name: np.array([part.pick(seen)], part.dtype) for part in policy.blueprint.spaces.parts}
    inputs |= {policy.blueprint.state_name: np.zeros((1, 128), np.float32)} if model == "lstm" else {}
    assert np.isfinite(policy.value(seen))
    np.testing.assert_allclose(
        onnxruntime.InferenceSession("policy.onnx").run(None, inputs)[0][0], policy.act(seen), 1e-4
    )


@both
def test_a_checkpoint_brings_back_the_target_network_the_temperature_and_the_optimisers(algo):
    first = train(*JOBS[algo], *SMALL, "pipeline.saved_mb=0")
    before = checkpoint(first.run_dir)
    after = checkpoint(pronk.train([f"resume={first.run_dir}", f"total_steps={first.env_steps + 1}"]).run_dir)
    assert after["env_steps"] > before["env_steps"] and before["learners"][0]["algorithms"]["default"]["updates"] > 0
    for state in (before, after):
        for name in ("inputs.mean", "inputs.scale"):
            del state["learners"][0]["algorithms"]["default"]["target"][name]
    for part in ("algorithms", "parameters"):
        torch.testing.assert_close(after["learners"][0][part], before["learners"][0][part], atol=0, rtol=0)
    torch.testing.assert_close(after["optimizers"], before["optimizers"], atol=0, rtol=0)


def test_a_subclass_with_a_target_of_its_own_learns_it():
    result = train(*JOBS["dqn"], "algo._target_=extensions:Hopeless", "total_steps=2000", "algo.lr=5e-3")
    assert result.backend == "compiled"
    assert pronk.load_policy(result.run_dir).value(np.arange(4)) == pytest.approx([0] * 4, abs=0.02)


@pytest.mark.parametrize(
    ("job", "mend"),
    [
        ("algo=dqn env=pendulum", "algo=sac"),
        ("algo=sac", "algo=dqn"),
        ("algo=sac env.id=toys:Shapes-v0 env.kwargs.act=box", "algo=ppo"),
        ("algo=dqn pipeline=direct", "pipeline=transitions"),
        ("algo=dqn pipeline=replay", "pipeline=transitions"),
        ("algo=impala pipeline=transitions", "pipeline=replay"),
        ("algo=dqn learners=ps_async", "learners=allreduce"),
        ("algo=pqn eval.off_policy_episodes=5", "eval.off_policy_episodes=0"),
        ("algo=pqn env=pendulum", "algo=sac"),
        ("algo=dqn eval.off_policy_episodes=5", "eval.off_policy_episodes=0"),
    ],
)
def test_what_makes_no_sense_is_refused_with_the_override_that_mends_it(job, mend):
    with pytest.raises(pronk.Refused, match=f"[Ss]et {mend}"):
        train(*job.split())
    session.check(configure(*job.split(), mend))


def test_a_run_that_ends_within_its_warm_up_says_so(caplog):
    assert train("algo=dqn", *SMALL).updates == 0 and "Nothing will be learned" in caplog.text
