import pytest
import torch

import pronk
from helpers import ALGOS, RAW, Bench, quick, rows
from pronk.agents import policy as network
from pronk.agents.parts.distributions import Categorical, Gaussian
from pronk.agents.parts.layers import Mlp
from pronk.collection.ledger import Ledger
from pronk.data.loader import Loader

SHAPES = "env.id=toys:Shapes-v0"


def trained_a_little(*overrides):
    bench = Bench(SHAPES, *overrides)
    bench.shake()
    bench.count(bench.batch())
    return bench


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(
    "overrides",
    [
        "env.kwargs.obs=nested env.kwargs.act=box",
        "env.kwargs.obs=masked env.kwargs.act=multi model.activation=elu",
        "model=lstm",
        "model=transformer model.memory_steps=3",
        "model=gru model.shared=true",
        "env.kwargs.obs=mixed",
        "env.kwargs.obs=grid",
        "env.kwargs.obs=channels_last model=impala_cnn",
        "model.encoder={_target_:'extensions:Encoder',width:9}",
    ],
)
def test_the_learner_sees_the_probabilities_that_the_worker_acted_with(overrides):
    """Episodes end inside these rollouts, and the later ones start in the middle of an episode."""
    bench = trained_a_little(*overrides.split())
    batches = [Loader(torch.device("cpu"), Ledger())([one]).columns["default"] for one in bench.rollouts(3)]
    for columns in batches:
        again = bench.policy.dist(columns).log_prob(columns.actions)
        torch.testing.assert_close(again, columns.log_probs, atol=2e-3, rtol=1e-3)
    # The critic's memory is carried from one rollout to the next too.
    torch.testing.assert_close(
        bench.policy.values(batches[0])[-1], bench.policy.values(batches[1])[0], atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize(
    ("overrides", "in_pieces"),
    [
        ("env.kwargs.obs=grid", True),
        ("env.kwargs.obs=masked env.kwargs.act=multi", True),
        ("model=lstm", False),
        ("model.encoder={_target_:'extensions:Encoder',width:9}", False),
    ],
)
@torch.no_grad()
def test_a_large_batch_is_encoded_in_pieces_with_the_same_result(overrides, in_pieces, monkeypatch):
    bench = trained_a_little(*overrides.split())
    columns = bench.columns()
    whole = bench.policy.values(columns), bench.policy.dist(columns).log_prob(columns.actions)
    monkeypatch.setattr(network, "PIECE", sum(x[:3].numel() for x in columns.obs.values()))
    sizes = []
    bench.policy.actor.register_forward_hook(lambda module, given, features: sizes.append(len(features)))
    again = bench.policy.values(columns), bench.policy.dist(columns).log_prob(columns.actions)
    torch.testing.assert_close(again, whole)
    assert max(sizes) == (3 if in_pieces else len(columns.starts))


def test_memory_is_reset_after_the_row_that_holds_the_last_observation():
    bench = trained_a_little("model=lstm")
    columns = bench.columns()
    before = bench.policy.values(columns)
    columns.obs["obs"][4] += 1  # the first episode is rows 0 to 4, and row 5 is its last observation
    changed = (bench.policy.values(columns) != before).all(1).tolist()
    assert changed == [False] * 4 + [True] * 2 + [False] * 3


@pytest.mark.parametrize(("algo", "memory"), list(zip(ALGOS, ["lstm", "gru", "gru", "lstm"], strict=True)))
def test_every_algorithm_learns_to_remember(algo, memory):
    task = ["env.id=toys:Recall-v0", "collection.num_envs=32", "total_steps=8000", "eval.episodes=32", "algo.lr=5e-3"]
    assert (
        quick(f"algo={algo}", f"model={memory}", "model.hidden=[16]", "model.memory_size=16", *task).eval_return_mean
        == 1
    )


def test_an_mlp_has_a_second_derivative():
    inputs = torch.linspace(-1, 1, 15, dtype=torch.float64).reshape(3, 5).requires_grad_()
    mlp = Mlp(5, (8,), "tanh").double()
    assert torch.autograd.gradgradcheck(mlp, inputs)
    assert torch.autograd.functional.hessian(lambda x: mlp(x).sum(), inputs).abs().max() > 0.01


def test_distributions_match_torchs():
    torch.manual_seed(0)
    theirs, (a, b) = torch.distributions, torch.randn(2, 6, 3, 2)
    pairs = [
        [(Categorical(x.log_softmax(-1)), theirs.Categorical(logits=x)) for x in (a, b)],
        [(Gaussian(x), theirs.Normal(x[..., 0], x[..., 1].exp())) for x in (a, b)],
    ]
    for (ours, reference), (other, other_reference) in pairs:
        actions = reference.sample()
        torch.testing.assert_close(ours.log_prob(actions), reference.log_prob(actions).sum(-1))
        torch.testing.assert_close(ours.entropy(), reference.entropy().sum(-1))
        torch.testing.assert_close(ours.kl(other), theirs.kl_divergence(reference, other_reference).sum(-1))


def test_workers_sample_with_the_policys_probabilities():
    bench = Bench("env.id=toys:Bandit-v0", "collection.num_envs=500")
    bench.policy.action_head.bias.data[:] = torch.tensor([0.1, 0.3, 0.6]).log()
    bench.policy.action_head.weight.data[:] = 0
    actions = bench.columns().actions.flatten()
    assert (actions.bincount() / len(actions)).tolist() == pytest.approx([0.1, 0.3, 0.6], abs=0.025)


@pytest.mark.parametrize(
    "option", ["engine.precision=bf16", pytest.param("engine.compile=true", marks=pytest.mark.full)]
)
def test_reduced_precision_and_compilation_learn(option):
    assert quick("env.id=toys:Bandit-v0", "algo=appo", option, *RAW).eval_return_mean == 4


def test_torch_compile_is_given_every_tower(monkeypatch):
    compiled = []
    monkeypatch.setattr(torch.nn.Module, "compile", lambda module: compiled.append(module))
    policy = Bench("algo=sac", "env=pendulum", "pipeline=transitions", "engine.compile=true").policy
    assert {policy.tower_of(name).hidden for name in ("action", "q1", "q2")} <= set(compiled)


def test_the_learner_has_the_threads_that_it_is_given():
    class Counts(pronk.Callback):
        def on_batch(self, batch, policy):
            return {"threads": torch.get_num_threads()}

    jobs = ["engine.threads=null"], ["engine.threads=2"], ["engine.backend=torch", "engine.threads=2"]
    assert [rows(quick(*job, callback=Counts()).run_dir)[-1]["custom/threads"] for job in jobs] == [1, 2, 2]
