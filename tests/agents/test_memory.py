import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pronk
from helpers import Bench, checkpoint, quick, train
from pronk.agents.parts.memory import MEMORIES, Memory

RECALL = ["env.id=toys:Recall-v0", "model.hidden=[16]", "model.memory_size=16", "eval.episodes=32"]


@pytest.mark.parametrize("kind", MEMORIES)
@settings(max_examples=15)
@given(length=st.integers(1, 9), steps=st.integers(1, 6), before=st.integers(0, 8), seed=st.integers(0, 99))
def test_an_unroll_is_its_steps_across_episodes_and_rollouts(kind, length, steps, before, seed):
    torch.manual_seed(seed)
    memory = MEMORIES[kind](3, 4, steps).double()
    for one in memory.parameters():
        one.data += torch.randn_like(one)
    state = torch.zeros(5, memory.state_size, dtype=torch.float64)
    for x in torch.randn(before, 5, 3, dtype=torch.float64):
        state = memory.step(x, state)[1].detach()
    given = torch.randn(length, 5, 3, dtype=torch.float64), torch.rand(length, 5) < 0.2, state
    outputs = memory.unroll(*given), Memory.unroll(memory, *given)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(one.sin().sum(), list(memory.parameters())) for one in outputs))


@pytest.mark.parametrize(("kind", "cell"), [("lstm", torch.nn.LSTMCell), ("gru", torch.nn.GRUCell)])
def test_the_cells_are_torchs(kind, cell):
    memory = MEMORIES[kind](3, 4, 1)
    x = torch.randn(5, 3)
    state = torch.randn(5, memory.state_size)
    theirs = (
        torch.cat(cell.forward(memory, x, state.chunk(2, 1)), 1) if kind == "lstm" else cell.forward(memory, x, state)
    )
    torch.testing.assert_close(memory.step(x, state)[1], theirs)


def test_a_transformer_sees_exactly_its_steps():
    torch.manual_seed(0)
    memory = MEMORIES["transformer"](3, 8, 4)
    x = torch.randn(8, 1, 3, requires_grad=True)
    memory.unroll(x, torch.zeros(8, 1, dtype=torch.bool), torch.zeros(1, memory.state_size))[6, 0, 0].backward()
    assert x.grad.any(-1).flatten().tolist() == [False] * 2 + [True] * 5 + [False]


@pytest.mark.sampled(every=3)
@pytest.mark.parametrize(
    "job",
    [
        "algo=ppo model=lstm algo.minibatch_size=24",
        "algo=impala model=transformer model.memory_steps=5",
        "algo=sac env=stateless_pendulum model=gru pipeline=transitions pipeline.warmup=0 algo.updates_per_step=0.05",
        "algo=ppo model.memory={_target_:memories:Stacked} model.shared=true",
        "algo=ppo env.id=toys:Shapes-v0 env.kwargs.obs=grid",
        "algo=ppo env.id=toys:Shapes-v0 env.kwargs.obs=grid model.encoder={_target_:memories:Pooled}",
        "algo=ppo model.memory=auto model.memory_size=8 collection.num_envs=2 collection.rollout_length=70 "
        "algo.minibatch_size=70",
        pytest.param(
            "env.id=toys:Shapes-v0 env.kwargs.obs=grey model=impala_cnn total_steps=1", marks=pytest.mark.full
        ),
        pytest.param("algo=ppg env.id=toys:Shapes-v0 env.kwargs.obs=mixed model.memory=gru", marks=pytest.mark.full),
    ],
)
def test_memories_and_convolutions_learn_on_the_tape_what_they_learn_on_torch(job):
    job = ["total_steps=200", "eval.episodes=0", "algo.adam_eps=1e-3", *job.split()]
    runs = [quick(*job, f"engine.backend={name}") for name in ("compiled", "torch")]
    ours, theirs = (checkpoint(run.run_dir)["policies"]["default"]["weights"] for run in runs)
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-3)


def test_a_memory_of_ones_own_is_one_class_and_a_loaded_policy_carries_its_state():
    own = "model.memory={_target_:memories:Leaky,rate:0.3}"
    result = quick("algo=ppo", own, *RECALL, "collection.num_envs=32", "total_steps=8000", "algo.lr=5e-3")
    assert (result.backend, result.eval_return_mean) == ("compiled", 1)
    policy = pronk.load_policy(result.run_dir)
    for cue in (0, 1):
        policy.reset()
        assert [policy.act(np.float32([x])) for x in (2 * cue - 1, 0, 0)][-1] == cue
    with pytest.raises(pronk.Refused, match="must name a subclass"):
        quick("model.memory={_target_:torch.nn:Linear}")


def test_workers_carry_each_critics_memory_too():
    bench = Bench("algo=sac", "env=stateless_pendulum", "pipeline=transitions", "model=lstm")
    first, second = (one.columns["default"].map(torch.from_numpy) for one in bench.rollouts(2))
    actions = torch.zeros(9, 8, 1)
    for head in ("q1", "q2"):
        before, after = (bench.policy.features(head, one, actions) for one in (first, second))
        torch.testing.assert_close(before[-1], after[0], atol=1e-5, rtol=1e-4)


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(("algo", "memory"), [("sac", "gru"), ("td3", "transformer")])
def test_sac_and_td3_recall_a_cue(algo, memory):
    job = [f"algo={algo}", f"model={memory}", *RECALL, "env.kwargs.box=true", "collection.rollout_length=8"]
    job += ["algo.random_steps=1000", "pipeline.warmup=500", "algo.lr=3e-3", "algo.gamma=0.8", "algo.minibatch_size=64"]
    assert train(*job, "total_steps=3000", "algo.updates_per_step=0.5").eval_return_mean == 1


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.full), pytest.param(2, marks=pytest.mark.full)])
def test_the_automatic_memory_recalls_a_cue_after_thirty_steps(seed):
    job = ["algo=ppo", "model.memory=auto", "env.id=toys:Recall-v0", "env.kwargs.delay=30", "eval.episodes=32"]
    assert train(*job, "total_steps=1e5", "stop.return_mean=0.95", f"seed={seed}").eval_return_mean == 1


@pytest.mark.full
def test_the_transformer_recalls_a_cue_after_fifty_steps():
    job = ["algo=ppo", "model=transformer", "env.id=toys:Recall-v0", "env.kwargs.delay=50", "eval.episodes=32"]
    assert train(*job, "total_steps=4e5", "stop.return_mean=0.95").eval_return_mean == 1
