"""DQN, SAC and TD3 on the compiled back end against torch, on random networks and windows."""

import copy
import dataclasses

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from cases import CLOSE, OBSERVATIONS, Case, Side, random_batch

COMMON = {
    "minibatch_size": st.sampled_from([5, 70, 999]),
    "n_step": st.integers(1, 4),
    "target_period": st.integers(1, 3),
    "target_rate": st.sampled_from([0.1, 1.0]),
    "max_grad_norm": st.sampled_from([None, 0.05]),
}
DQN = {"double": st.booleans(), "dueling": st.booleans(), "huber_delta": st.sampled_from([0.3, None])}
SAC = {
    "temperature": st.sampled_from([0.01, 1.0]),
    "critic_lr_factor": st.sampled_from([1.0, 2.0]),
    "target_entropy": st.sampled_from([-1.0, 0.5]),
}


def cases_of(algo, own, actions):
    return st.builds(
        Case,
        st.just(algo),
        st.fixed_dictionaries(COMMON | own),
        st.sampled_from(list(OBSERVATIONS)),
        st.sampled_from(actions),
        st.booleans(),
        st.lists(st.sampled_from([1, 7, 64, 83]), max_size=3).map(tuple),
        st.sampled_from(["tanh", "relu", "elu", "silu"]),
        critic_only=st.booleans() if algo != "dqn" else st.just(False),
        normalize=st.booleans(),
        layer_norm=st.booleans(),
        shape=st.sampled_from([(1, 1), (1, 9), (3, 11), (2, 75)]),
        seed=st.integers(0, 999),
    )


CASES = cases_of("dqn", DQN, ["discrete", "many", "several", "binary"]) | cases_of("sac", SAC, ["box"])
CASES |= cases_of("td3", {"policy_delay": st.integers(1, 3)}, ["box"])


@pytest.mark.full
@settings(max_examples=10, phases=[Phase.generate])
@given(case=CASES, alone=st.booleans())
def test_losses_adam_steps_and_target_networks_equal_torchs(player, case, alone):
    reference, compiled = Side(case), Side(case, player, alone)
    for update in range(2):
        batch = random_batch(reference.policy, case.shape, case.seed + update)
        batch = dataclasses.replace(batch, actions=batch.actions.tanh()) if case.algo != "dqn" else batch
        (expected, expected_errors), (metrics, errors) = reference.learn(batch), compiled.learn(batch)
        assert metrics == pytest.approx(expected, abs=1e-4, rel=1e-4)
        torch.testing.assert_close(errors, expected_errors, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(compiled.flat.weights, reference.flat.weights, **CLOSE)
        torch.testing.assert_close(compiled.flat.moments, reference.flat.moments, **CLOSE)
        states = [copy.deepcopy(side.algorithm.state_dict()) for side in (compiled, reference)]
        torch.testing.assert_close(*states, **CLOSE)
        compiled.flat.weights.copy_(reference.flat.weights)
        compiled.algorithm.load_state_dict(states[1])


@pytest.mark.parametrize(("algo", "action"), [("dqn", "several"), ("sac", "box"), ("td3", "box")])
def test_one_case_of_each_in_every_suite(player, algo, action):
    case = Case(algo, {"minibatch_size": 5, "n_step": 2}, action=action, hidden=(7,), shape=(2, 4))
    test_losses_adam_steps_and_target_networks_equal_torchs.hypothesis.inner_test(player, case, algo != "td3")
