"""The last action and reward as a memory's inputs."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch

import pronk
from helpers import Bench, quick, train
from pronk.cli import main
from pronk.store.folder import Folder
from toys import Shapes

AUTO = ["model.memory=auto", "model.memory_size=8", "model.hidden=[16]"]


class HiddenArm(gym.Env):
    """It shows nothing, so only its rewards tell which of two arms pays."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.arm = self.np_random.integers(2)
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return 0, float(action == self.arm), self.t == 6, False, {}


@pytest.mark.parametrize(
    "job",
    [
        "env.id=toys:Shapes-v0 env.kwargs.act=multi",
        "env.id=toys:Shapes-v0 env.kwargs.act=scaled",
        "algo=pqn env.id=toys:Chain env.compile=true",
        "env.factory=games:Scripted",
        "env.factory=games:Relay",
        "env.id=batches:Walks env.vectorization=batched env.kwargs.resets=same",
        "env.id=batches:Walks env.vectorization=batched env.kwargs.resets=next",
    ],
)
def test_each_observation_has_the_step_that_led_to_it_and_an_episodes_first_has_none(job):
    bench = Bench(*AUTO, *job.split(), "collection.rollout_length=4")
    name = "previous.choices" if bench.policy.choices else "previous.numbers"
    every = [rollout.columns["default"] for rollout in bench.rollouts(6)]
    for columns in every:
        shown = np.concatenate([columns.obs[name] - bool(bench.policy.choices), columns.obs["previous.reward"]], -1)
        taken = np.concatenate([columns.actions, columns.rewards[..., None]], -1)
        np.testing.assert_array_equal(shown[1:][columns.valid], taken[columns.valid])
        assert not columns.obs[name][columns.starts].any() and not columns.obs["previous.reward"][columns.starts].any()
        if bench.policy.choices:  # A rollout's first row has the last one's action.
            assert columns.obs[name][:-1][columns.valid & ~columns.starts[:-1]].all()
    assert sum(columns.valid.sum() for columns in every) > 40


def test_a_policy_learns_from_its_rewards_within_an_episode_wherever_it_is_played():
    job = ["algo=ppo", *AUTO, f"env.id={__name__}:HiddenArm", "collection.rollout_length=16", "eval.episodes=32"]
    result = train(*job, "total_steps=15000", "algo.minibatch_size=64", "algo.lr=5e-3")
    assert result.eval_return_mean > 5.2  # The best loses at most its first step, and a blind policy gets 3.
    judged = pronk.evaluate(result.run_dir, against=[lambda obs: 0])
    assert min(judged.figures["policy"]["return"]) == 5
    policy = pronk.load_policy(result.run_dir)
    first = policy.act(0)
    assert policy.probabilities(0, reward=1).argmax() == first != policy.probabilities(0, reward=0).argmax()
    with pytest.raises(ValueError, match="Give reward="):
        policy.act(0)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize("act", ["multi", "scaled"])
def test_a_loaded_and_an_exported_policy_carry_their_last_action(act):
    result = quick("algo=ppo", *AUTO, "env.id=toys:Shapes-v0", f"env.kwargs.act={act}", "algo.lr=0.02")
    assert pronk.evaluate(result.run_dir).return_mean == result.eval_return_mean
    assert main(["export", str(result.run_dir), "--onnx", "policy.onnx"]) == 0
    session = onnxruntime.InferenceSession("policy.onnx")
    assert [one.name for one in session.get_inputs()] == ["obs", "previous.reward", "state"]
    policy = pronk.load_policy(result.run_dir)
    env = Shapes(act=act)
    obs, _ = env.reset(seed=0)
    reward = 0.0
    state = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32)
    for _ in range(5):
        assert np.isfinite(policy.value(obs, reward=reward))
        (exported,), state = session.run(None, {"obs": obs[None], "previous.reward": [[reward]], "state": state})
        action = policy.act(obs, reward=reward)
        np.testing.assert_allclose(exported, action, rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(state, policy._state, rtol=1e-4, atol=1e-4)
        obs, reward, *_ = env.step(action)
    if act == "multi":
        assert state[0, -2:].tolist() == (action - env.action_space.start + 1).tolist()


def test_what_a_worker_has_seen_is_what_the_learner_sees():
    bench = Bench("algo=ppo", *AUTO, "env.id=toys:Shapes-v0")
    bench.shake(size=0.5)
    columns = bench.rollouts(2)[1].columns["default"].map(torch.from_numpy)
    again = bench.policy.dist(columns).log_prob(columns.actions)
    torch.testing.assert_close(again[columns.valid], columns.log_probs[columns.valid], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("retyped", [[], ["model.memory=auto"]])
def test_a_run_that_loads_such_a_policy_has_its_model_and_its_long_rollouts(retyped):
    first = quick(*AUTO, "total_steps=64")
    second = train("algo=ppo", f"policies.load.default={first.run_dir}", "total_steps=1", "eval.episodes=0", *retyped)
    stored = Folder(second.run_dir).read_config()
    assert stored["collection"]["rollout_length"] == 128
    assert (stored["model"]["memory_size"], stored["model"]["hidden"]) == (8, [16])
    assert stored["model"]["memory"] == "auto" if retyped else stored["model"]["last_reward"]
    actions, state = pronk.load_policy(second.run_dir).act_batch({"obs": np.zeros((3, 4))}, None)
    assert state[:, -1].tolist() == (actions + 1).tolist()


def test_each_input_can_be_left_out_and_needs_a_memory():
    assert [one.name for one in Bench(*AUTO, "model.last_reward=false").policy.blueprint.spaces.fed_back] == [
        "previous.choices"
    ]
    assert not Bench("model=lru").policy.blueprint.spaces.fed_back
    with pytest.raises(pronk.Refused, match=r"Set model\.memory=auto"):
        quick("model.last_reward=true")
