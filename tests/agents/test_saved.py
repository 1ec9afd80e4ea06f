"""A loaded policy."""

import numpy as np
import onnxruntime
import pytest

import pronk
import quirks
from helpers import quick
from pronk.cli import main

LEARN = ["algo=ppo", "algo.lr=[[0,1e-2],[4000,0]]", "total_steps=4000"]
EYE = np.eye(3, dtype=np.float32)


def test_samples_follow_the_probabilities_for_one_observation_or_a_batch():
    policy = pronk.load_policy(quick("env.id=quirks:Doors").run_dir)
    chances = policy.probabilities(EYE)
    np.testing.assert_allclose(chances, [policy.probabilities(one) for one in EYE], atol=1e-6)
    assert policy.act(EYE).tolist() == [policy.act(one) for one in EYE] == chances.argmax(1).tolist()
    policy.reset(seed=0)
    sampled = policy.act(np.repeat(EYE[:1], 9000, 0), greedy=False)
    assert 0.1 < chances[0].max() < 0.9 and np.bincount(sampled) / 9000 == pytest.approx(chances[0], abs=0.02)
    policy.reset(seed=0)
    assert policy.act(EYE[0], greedy=False) == sampled[0]
    masked = policy.probabilities(EYE[0], mask=[0, 1, 1])
    assert masked == pytest.approx([0, *chances[0, 1:] / chances[0, 1:].sum()])
    assert policy.act(EYE, mask=EYE[::-1]).tolist() == [2, 1, 0]
    with pytest.raises(ValueError, match="allows no action"):
        policy.act(EYE[0], mask=[0, 0, 0])


def test_values_are_in_the_envs_units():
    task = ["env.id=toys:Constant-v0", "env.kwargs={reward:30,max_episode_steps:5}", "algo.gamma=0.5"]
    policy = pronk.load_policy(quick(*task, *LEARN).run_dir)
    assert policy.value([1.0]) == pytest.approx(60, rel=0.03)
    assert policy.value([[1.0]] * 2).tolist() == pytest.approx([60, 60], rel=0.03)


def test_a_policy_whose_mask_comes_apart_takes_it_as_an_argument_and_as_an_input():
    run_dir = quick("env.id=quirks:Locked").run_dir
    policy = pronk.load_policy(run_dir)
    assert [policy.act(EYE[0], mask=only) for only in EYE] == [0, 1, 2]
    with pytest.warns(UserWarning, match="trained with action masks"):
        policy.act(EYE[0])
    assert main(["export", str(run_dir), "--onnx", "policy.onnx"]) == 0
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": EYE, "action_mask": EYE[::-1] > 0})
    assert actions.tolist() == [2, 1, 0]


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("model", ["mlp", "gru"])
def test_only_the_critic_sees_its_own_parts_and_the_policy_acts_without_them(model):
    job = ["env.id=quirks:Secretive", "model.critic_only=[state]", "algo.gamma=0.01", f"model={model}"]
    run_dir = quick(*job, *LEARN).run_dir
    policy = pronk.load_policy(run_dir)
    poor, rich = ({"doors": EYE[2], "state": {"secret": secret}} for secret in (0, 1))
    assert policy.value([poor, rich]) == pytest.approx([1, 11], abs=0.7)
    assert policy.probabilities(poor).tolist() == policy.probabilities(rich).tolist()
    assert policy.act({"doors": EYE}).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match=r"lacks state\.secret"):
        policy.value({"doors": EYE})
    assert main(["export", str(run_dir), "--onnx", "policy.onnx"]) == 0
    inputs = {"doors": EYE} | ({"state": np.zeros((3, 128), np.float32)} if model == "gru" else {})
    assert onnxruntime.InferenceSession("policy.onnx").run(None, inputs)[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.critic_only=[stat]", "has only doors, state.secret"),
        ("model.critic_only=[state,doors]", "nothing to see"),
        ("model.critic_only=[state] model.shared=true", "needs a critic with a network of its own"),
        ("model.critic_only=[state] algo=ppg algo.architecture=detach", "needs a critic with a network of its own"),
    ],
)
def test_a_critics_parts_that_cannot_be_kept_from_the_policy_are_refused(overrides, message):
    with pytest.raises(pronk.Refused, match=message):
        quick("env.id=quirks:Secretive", *overrides.split())


def test_a_nested_action_is_the_same_from_the_policy_onnx_and_mlflow(store):
    from pronk.tracking.mlflow.mlflow_store import import_mlflow

    result = quick("env.id=quirks:Controls", *store.overrides)
    policy, mask = pronk.load_policy(result.run_dir), np.tile(np.arange(7) != 6, (3, 1))
    assert quirks.Controls.action_space.contains(policy.act(EYE[0], greedy=False, mask={"gear": [1, 0]}))
    actions = policy.act(EYE, mask=mask)
    expected = {"action.arm.0": actions["arm"][0], "action.arm.1": actions["arm"][1], "action.door": actions["door"]}
    assert main(["export", str(result.run_dir), "--onnx", "policy.onnx"]) == 0
    inputs = {"obs": EYE, "action_mask": mask}
    exported = onnxruntime.InferenceSession("policy.onnx").run(list(expected), inputs)
    logged = import_mlflow().pyfunc.load_model(store.runs()[0].info.artifact_uri + "/model").predict(inputs)
    for (name, own), theirs in zip(expected.items(), exported, strict=True):
        np.testing.assert_allclose([theirs, logged[name]], [own, own], atol=1e-5)
