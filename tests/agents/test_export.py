import gymnasium as gym
import numpy as np
import onnxruntime
import pytest

import pronk
import toys
from helpers import quick
from pronk.cli import main
from pronk.tracking.mlflow.mlflow_store import import_mlflow

KINDS = {
    "discrete": ("vector", "discrete", "auto"),
    "scaled": ("vector", "scaled", "auto"),
    "dict": ("nested", "multi", "auto"),
    "recurrent": ("masked", "discrete", "lstm"),
    "attending": ("vector", "box", "transformer"),
    "pixels": ("mixed", "box", "auto"),
}


@pytest.mark.parametrize(
    "kind", [one if one in ("scaled", "recurrent") else pytest.param(one, marks=pytest.mark.full) for one in KINDS]
)
def test_onnx_and_the_mlflow_model_act_as_load_policy_does(kind, store):
    obs, act, model = KINDS[kind]
    result = quick(
        "env.id=toys:Shapes-v0",
        f"env.kwargs={{obs:{obs},act:{act}}}",
        f"model={model}",
        "total_steps=200",
        *store.overrides,
    )
    assert main(["export", result.mlflow_run_id, "--uri", store.uri, "--onnx", "policy.onnx"]) == 0
    session = onnxruntime.InferenceSession("policy.onnx")
    mlflow = import_mlflow()
    mlflow.set_tracking_uri(store.uri)
    logged = mlflow.pyfunc.load_model(f"runs:/{result.mlflow_run_id}/model")
    mlflow.set_tracking_uri(None)

    for width in (1, 7):
        policies, envs = (
            [pronk.load_policy(result.run_dir) for _ in range(width)],
            [toys.Shapes(obs, act) for _ in range(width)],
        )
        seen = [env.reset(seed=index)[0] for index, env in enumerate(envs)]
        blueprint = policies[0].blueprint
        state = {"state": np.zeros((width, blueprint.state_size), np.float32)} if blueprint.state_size else {}
        for _ in range(4):
            expected = [policy.act(one) for policy, one in zip(policies, seen, strict=True)]
            inputs = {p.name: np.array([p.pick(one) for one in seen], p.dtype) for p in blueprint.spaces.parts} | state
            from_onnx, *after = session.run(None, inputs)
            from_mlflow = logged.predict(inputs if state else inputs.get("obs", inputs))
            if state:
                np.testing.assert_allclose(from_mlflow["next_state"], after[0], atol=1e-5)
                from_mlflow, state = from_mlflow["action"], {"state": after[0]}
            np.testing.assert_allclose(from_onnx, expected, atol=1e-4)
            np.testing.assert_allclose(from_mlflow, expected, atol=1e-4)
            seen = [env.step(action)[0] for env, action in zip(envs, expected, strict=True)]


def test_a_loaded_policy_plays_what_it_learned_and_reset_clears_its_memory():
    task = ["env.id=toys:Recall-v0", "model=gru", "collection.num_envs=32", "total_steps=6000", "algo.lr=5e-3"]
    policy, env = pronk.load_policy(quick(*task).run_dir), gym.make("Recall-v0")
    for seed in range(10):
        obs, _ = env.reset(seed=seed)
        policy.reset()
        for _ in range(3):
            obs, reward, *_ = env.step(policy.act(obs))
        assert reward == 1
    with pytest.raises(ValueError, match=r"must have shape \(1,\)"):
        policy.act([1, 2])


@pytest.mark.parametrize("key", ["action", *(pytest.param(one, marks=pytest.mark.full) for one in ("view", "policy"))])
def test_any_key_of_an_observation_gives_a_model_that_loads(key, store):
    wrapper = f"env.wrappers=[{{_target_:'toys:Keyed',key:{key}}}]"
    result = quick(wrapper, "total_steps=200", *store.overrides)
    assert main(["export", str(result.run_dir), "--onnx", "policy.onnx"]) == 0
    seen = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
    inputs, expected = (
        {"obs.action" if key == "action" else key: seen},
        pronk.load_policy(result.run_dir).act({key: seen}),
    )
    assert onnxruntime.InferenceSession("policy.onnx").run(["action"], inputs)[0].tolist() == expected.tolist()
    model = import_mlflow().pyfunc.load_model(store.runs()[0].info.artifact_uri + "/model")
    assert model.predict(inputs).tolist() == expected.tolist()
