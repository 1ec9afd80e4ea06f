"""An agent's tape acts as the agent does, and draws from the distribution that it reports."""

import pickle

import numpy as np
import pytest
import torch
from torch import distributions

from cases import ACTIONS, CLOSE, OBSERVATIONS, Case, observe, shake
from pronk.agents.actors import tracing
from pronk.agents.actors.tape_actor import TapeActor, named_inputs
from pronk.agents.actors.torch_actor import TorchActor
from pronk.agents.exploration.strategies import DITHER, Dither, explore
from pronk.compiler.functions import Traced
from pronk.compiler.play.function import Function
from pronk.compiler.trace.draws import Draws

CASES = [
    Case(observation="parts", action="mixed", masked=True, hidden=(7,), layer_norm=True),
    Case("sac", action="box", model={"memory": "lstm", "memory_size": 6}),
    Case("dqn", observation="grid", action="several", masked=True, model={"encoder": "grid_cnn"}),
    *(
        Case(observation=observation, action=action, masked=True, activation=activation, critic_only=True)
        for observation, action, activation in zip(
            [*OBSERVATIONS, "vector"], ACTIONS, ["elu", "silu", "relu"] * 2, strict=True
        )
    ),
]


def inputs_of(policy, rows, seed=0):
    rng = np.random.default_rng(seed)
    state = rng.normal(size=(rows, policy.blueprint.state_size)).astype(np.float32)
    return observe(policy, rng, rows), rng.random(rows) < 0.3, state


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("rows", "greedy"), [(5, False), (131, True)])
def test_a_tape_from_another_process_acts_as_torch_does_with_each_new_set_of_weights(case, rows, greedy):
    policy = case.policy()
    actor = TapeActor(pickle.loads(pickle.dumps(tracing.built_in_program(policy.blueprint, rows, greedy))))
    reference = TorchActor(policy.blueprint, "cpu", greedy)
    for seed in range(2):
        shake(policy, seed)
        given = inputs_of(policy, rows, seed)
        for one in (actor, reference):
            one.load(policy.flat_weights())
        ours = actor(*given)
        noise = iter(actor.function.noise)
        with Draws(lambda *_, noise=noise: torch.tensor(next(noise)), reference.generator):
            theirs = reference.on_torch(named_inputs(*given))
        for name, expected in theirs.items():
            np.testing.assert_allclose(ours[name], expected, **CLOSE, err_msg=name)
        space = policy.blueprint.spaces.actions
        for index, (_, leaf, place) in enumerate(space.places):
            assert np.array_equal(ours[f"env.{index}"], leaf.to_env(ours["actions"][:, place]))


def test_choices_come_as_often_as_their_log_probabilities_say_and_are_never_illegal():
    policy = Case(action="several", masked=True, hidden=(7,)).policy()
    shake(policy, 0, size=2)
    obs, starts, state = inputs_of(policy, 1)
    obs["action_mask"][:] = [1, 1, 1, 0, 1, 1, 0, 1]
    actor = TapeActor(tracing.built_in_program(policy.blueprint, 1, False))
    actor.load(policy.flat_weights())
    drawn = [(*(acted := actor(obs, starts, state))["actions"][0], acted["log_probs"][0]) for _ in range(20_000)]
    kinds, counts = np.unique(drawn, axis=0, return_counts=True)
    assert set(kinds[:, 1]) == {0, 2, 3}
    np.testing.assert_allclose(counts / len(drawn), np.exp(kinds[:, -1]), atol=0.01)


def test_a_squashed_policy_has_the_density_of_torchs_own_tanh():
    policy = Case("sac", action="box").policy()
    actor = TorchActor(policy.blueprint, "cpu", False)
    actor.load(policy.flat_weights())
    acted = actor(*inputs_of(policy, 50))
    means, log_stds = torch.from_numpy(acted["outputs"]).double().unbind(-1)
    dist = distributions.TransformedDistribution(
        distributions.Normal(means, log_stds.exp()), distributions.TanhTransform()
    )
    np.testing.assert_allclose(acted["log_probs"], dist.log_prob(torch.tensor(acted["actions"])).sum(-1), atol=2e-3)


DRAWS = {
    "rand": lambda x: torch.rand(x.shape) + torch.rand_like(x),
    "randn": lambda x: torch.randn(x.shape) * torch.randn_like(x) + torch.normal(x, 2.0),
    "in place": lambda x: x.clone().uniform_(-3, 1) + x.clone().normal_(1, 2) + x.clone().exponential_(2),
    "coins": lambda x: torch.bernoulli(x) + torch.nn.functional.dropout(x, 0.2) + torch.randint(2, 5, x.shape),
    "categorical": lambda x: distributions.Categorical(torch.stack([x, 0 * x, 3 * x], -1)).sample().float(),
    "gumbel": lambda x: torch.nn.functional.gumbel_softmax(torch.stack([x, -x], -1))[:, 0],
    "beta": lambda x: distributions.Beta(x, 2 * x).sample(),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_compiled_draw_has_torchs_distribution_and_repeats_from_its_seed(name):
    given = {"x": np.full(40_000, 0.3, np.float32)}
    generator = torch.Generator()
    traced = Traced(lambda inputs: {"y": DRAWS[name](inputs["x"])}, given, [], generator)
    function = Function(traced.program)
    assert traced.program.calls_torch == (name == "beta")
    each = []
    for seed in (0, 1, 0):
        function.seed(seed)
        generator.manual_seed(seed)
        assert function(given)
        each.append(function.outputs["y"].copy())
    assert np.array_equal(each[0], each[2]) and not np.array_equal(each[0], each[1])
    torch.manual_seed(0)
    expected = DRAWS[name](torch.from_numpy(given["x"])).numpy()
    assert [each[0].mean(), each[0].std()] == pytest.approx(
        [expected.mean(), expected.std()], abs=0.03 * float(expected.std())
    )


def test_a_worker_whose_tape_goes_stale_says_so_and_acts_on_torch(monkeypatch):
    monkeypatch.setattr(tracing, "CHECK_INTERVAL", 2)
    policy = Case(hidden=(8,), model={"encoder": {"_target_": "own_agents:Flat"}}).policy()
    actor = tracing.GuardedActor(policy.blueprint, greedy=True)
    actor.load(policy.flat_weights())
    given = inputs_of(policy, 5)
    before = [actor(*given)["outputs"].copy() for _ in range(6)][-1]
    assert actor.function and not actor.fallback
    monkeypatch.setattr(torch.nn.Linear, "forward", lambda self, x: -(x @ self.weight.T))
    after = [actor(*given)["outputs"] for _ in range(6)][-1]
    assert "other numbers than torch" in actor.fallback and not np.allclose(after, before)


@pytest.mark.parametrize("compiled", [True, False])
def test_a_dithered_choice_comes_as_often_as_its_log_probability_says_and_is_never_illegal(compiled):
    policy = Case("dqn", action="several", masked=True, hidden=(7,)).policy()
    shake(policy, 0)
    obs, starts, state = inputs_of(policy, 9000)
    obs = {name: x[:1].repeat(9000, 0) for name, x in obs.items()}
    obs["action_mask"][:] = [1, 1, 1, 0, 1, 1, 0, 1]
    actor = TapeActor(tracing.built_in_program(policy.blueprint, 9000, False, dithers=True))
    actor.load(policy.flat_weights())
    acted = actor(obs | {DITHER: np.full((9000, 1), 0.4 if compiled else -1)}, starts, state)
    actions, log_probs = acted["actions"], acted["log_probs"]
    if not compiled:
        assert len(np.unique(actions, axis=0)) == 1
        actions, log_probs = explore(Dither(0.4), policy.blueprint.spaces.actions, acted, np.random.default_rng(0))
    kinds, counts = np.unique(np.column_stack([actions, log_probs]), axis=0, return_counts=True)
    assert set(kinds[:, 1]) == {0, 2, 3} and counts.max() > 4000
    np.testing.assert_allclose(counts / 9000, np.exp(kinds[:, -1]), atol=0.015)
