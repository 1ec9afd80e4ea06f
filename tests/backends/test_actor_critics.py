"""The compiled back end against torch, which is the reference, on random shapes, weights and data."""

import dataclasses
from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from cases import ACTIONS, CLOSE, OBSERVATIONS, Case, Side, random_batch
from helpers import ALGOS
from pronk.agents.parts.rewards import RewardScaler
from pronk.compiler.functions import Compiled
from pronk.compiler.play.player import CpuPlayer

COMMON = {
    "entropy_coeff": st.sampled_from([0, 0.05]).map(lambda value: lambda _: value),
    "standardize_advantages": st.booleans(),
    "max_grad_norm": st.sampled_from([None, 0.05]),
    "adam_beta1": st.sampled_from([0.0, 0.9]),
    "lam": st.sampled_from([0.8, 1.0]),
}
VTRACE = {name: st.sampled_from([0.7, 1.0, 1.5]) for name in ("rho_clip", "c_clip", "pg_rho_clip")}
VTRACE |= {"epochs": st.integers(1, 2), "minibatch_size": st.sampled_from([None, 20, 100])}
PPO = {
    "epochs": st.integers(1, 2),
    "minibatch_size": st.sampled_from([17, 64, 5000]),
    "value_clip": st.sampled_from([None, 0.001]),
    "kl_stop": st.sampled_from([None, 1e-9]),
}
OWN = {
    "impala": VTRACE,
    "appo": VTRACE | {"kl_coeff": st.sampled_from([0.0, 0.5]), "kl_target": st.sampled_from([None, 0.01])},
    "ppo": PPO,
    "ppg": PPO
    | {"architecture": st.sampled_from(["dual", "detach"]), "aux_minibatch_size": st.sampled_from([30, 999])},
}


def cases_of(algo):
    return st.builds(
        Case,
        st.just(algo),
        st.fixed_dictionaries(COMMON | OWN[algo]),
        st.sampled_from(list(OBSERVATIONS)),
        st.sampled_from(list(ACTIONS)),
        st.booleans(),
        st.lists(st.sampled_from([1, 7, 16, 64, 83, 150]), max_size=3).map(tuple),
        st.sampled_from(["tanh", "relu", "elu", "silu"]),
        st.booleans(),
        st.booleans(),
        st.booleans(),
        st.sampled_from([(1, 1), (1, 9), (5, 3), (7, 11), (9, 31)]),
        st.integers(0, 999),
        st.booleans(),
    )


CASES = st.sampled_from(ALGOS).flatmap(cases_of)


@pytest.mark.full
@settings(max_examples=14, phases=[Phase.explicit, Phase.generate])  # shrinking takes minutes
@given(case=CASES, alone=st.booleans())
@example(Case(shape=(32, 64)), True)
@example(Case("appo", {"standardize_advantages": True}, shape=(1, 1), seed=4), False)  # an advantage less itself
@example(Case(changes={"minibatch_size": 24}, action="box"), False)  # a layer of 16 rows is worked out transposed
@example(Case("impala", shape=(32, 64), shared=True, action="box"), True)
def test_losses_gradients_and_adam_steps_equal_torchs(player, case, alone):
    reference, compiled = Side(case), Side(case, player, alone)
    for update in range(2):
        batch = random_batch(reference.policy, case.shape, case.seed + update)
        (expected, expected_errors), (metrics, errors) = reference.learn(batch), compiled.learn(batch)
        assert metrics.keys() == expected.keys()
        for name in metrics.keys() - {"explained_variance", "clip_fraction", "grad_norm"}:
            assert metrics[name] == pytest.approx(expected[name], abs=1e-5, rel=1e-5), name
        assert metrics == pytest.approx(expected, abs=1e-3, rel=1e-3)  # those three magnify rounding
        torch.testing.assert_close(errors, expected_errors, **CLOSE)
        torch.testing.assert_close(compiled.flat.weights, reference.flat.weights, **CLOSE)
        torch.testing.assert_close(compiled.flat.moments, reference.flat.moments, **CLOSE)
        compiled.flat.weights.copy_(reference.flat.weights)  # or the next losses would be of other weights


@pytest.mark.full
@settings(max_examples=6, phases=[Phase.generate])
@given(case=CASES)
def test_the_gradient_itself_equals_autograds(player, case):
    """With no momentum and no clipping, Adam's first moment is the last gradient."""
    plain = {"adam_beta1": 0.0, "max_grad_norm": None, "lr": lambda _: 0.0}
    sides = Side(case := dataclasses.replace(case, changes=case.changes | plain)), Side(case, player)
    for side in sides:
        side.learn(random_batch(sides[0].policy, case.shape, case.seed))
    torch.testing.assert_close(*(side.flat.moments["main"]["first"] for side in sides), **CLOSE)


@pytest.mark.parametrize(
    ("case", "alone"),
    [
        (Case("appo", {"kl_coeff": 0.5}, "parts", "mixed", masked=True, hidden=(7,), layer_norm=True), True),
        (Case("ppg", {"epochs": 1}, hidden=(16,), activation="relu"), False),
    ],
)
def test_two_such_cases_in_every_suite(player, case, alone):
    test_losses_gradients_and_adam_steps_equal_torchs.hypothesis.inner_test(player, case, alone)


@pytest.mark.parametrize(
    ("algo", "shared"),
    [("impala", False), *(pytest.param(algo, algo != "ppo", marks=pytest.mark.full) for algo in ALGOS[1:])],
)
def test_any_number_of_threads_gives_the_same_bits(algo, shared, player):
    case = Case(algo, shared=shared, action="mixed", shape=(32, 65))
    with closing(CpuPlayer(1)) as none:
        sides = Side(case, none), Side(case, player)
        for batch in [random_batch(sides[0].policy, case.shape, seed) for seed in range(2)] * 3:
            assert sides[0].learn(batch)[0] == sides[1].learn(batch)[0]
    assert torch.equal(sides[0].flat.weights, sides[1].flat.weights)


@pytest.mark.parametrize("activation", ["tanh", "relu", "elu", "silu"])
def test_no_activation_hides_a_nan(activation, player):
    side = Side(Case(activation=activation), player)
    batch = random_batch(side.policy, (8, 8), 0)
    side.learn(batch)
    for tower, named in (("critic", "value"), ("actor", "policy")):
        getattr(side.policy, tower).hidden[0].weight.data[0, 0] = np.nan
        assert np.isnan(side.learn(batch)[0][named])


def test_a_deviation_at_its_bound_gets_no_gradient(player):
    side = Side(Case(action="box"), player)
    side.policy.log_std.data[:] = torch.tensor([3.0, 0, 0])
    side.learn(random_batch(side.policy, (8, 8), 0))
    assert (side.policy.log_std.data == torch.tensor([3.0, 0, 0])).tolist() == [True, False, False]


@settings(max_examples=6, phases=[Phase.generate])
@given(case=CASES, sources=st.sampled_from([1, 2]))
def test_the_normalisers_compiled_sums_equal_torchs(case, sources):
    policy = case.policy()
    rewards, compiled = (RewardScaler("scaled", 0.9, torch.device("cpu")) for _ in range(2))
    compiled.discounted, sums = Compiled(compiled.discounted), Compiled(policy.inputs.sums)
    for update in range(3):
        batch = random_batch(policy, (case.shape[0], sources * case.shape[1]), update)
        ours, theirs = (one.measure(batch, range(sources)) for one in (compiled, rewards))
        assert list(map(float, ours)) == pytest.approx(list(map(float, theirs)))
        if policy.blueprint.normalized:
            torch.testing.assert_close(*(policy.inputs.measure(batch.obs, batch.valid, one) for one in (sums, None)))
    assert all(function for _, function in (*sums._by_shapes.values(), *compiled.discounted._by_shapes.values()))
