"""A memory over a long rollout compiles to as many statements as over a shorter one, and gives autograd's gradients."""

import pytest
import torch
from torch import nn

import memories
import pronk
from helpers import quick
from pronk.agents.parts.memory import Gru, Lstm
from pronk.compiler.guarded_tape import GuardedTape
from pronk.compiler.minibatches import Minibatches
from pronk.compiler.program import Repeat, flattened
from pronk.compiler.trace.trace import Trace
from pronk.compiler.trace.tracer import Tracer


class Swaps(pronk.Memory):
    """Half of its next state is a view of the last, and one of its weights is unused."""

    def __init__(self, inputs, size, steps):
        super().__init__()
        self.state_size = 2 * size
        self.layer = nn.Linear(inputs + size, size)
        self.unused = nn.Parameter(torch.ones(2))

    def step(self, x, state):
        newer, older = state.chunk(2, 1)
        return older, torch.cat([self.layer(torch.cat([x, older], 1)).tanh(), newer], 1)


class Drops(memories.Leaky):
    def step(self, x, state):
        return super().step(nn.functional.dropout(x, 0.5), state)


def traced(memory, length, player):
    def function(x, starts, state):
        x = x.detach().requires_grad_()
        outputs = memory.unroll(x, starts, state[0])
        found = torch.autograd.grad(outputs.sin().sum(), [x, *memory.parameters()], materialize_grads=True)
        return {"outputs": outputs.detach()} | {f"gradient {at}": one for at, one in enumerate(found)}

    first, second = (
        [torch.randn(length, 3, 5), torch.rand(length, 3) < 0.05, torch.randn(1, 3, memory.state_size)]
        for _ in range(2)
    )
    trace = Trace(Tracer(player.device, lowers=True), [function])
    torch.manual_seed(0)
    with trace.running(first, may_change=True):
        trace.keep_outputs(function(*first))
    assert trace.settle() is None
    planned = [(GuardedTape(trace, player.make_tape(trace)), [])]
    torch.manual_seed(0)
    played = player.play(planned, Minibatches(dict(zip("xst", second, strict=True))), 0).outputs
    for ours, given in ((trace.taken.outputs, first), (played, second)):
        torch.manual_seed(0)
        torch.testing.assert_close(ours, function(*given), atol=1e-4, rtol=1e-3)
    return trace.tracer.statements


@pytest.mark.parametrize(
    "kind",
    [Lstm, Swaps, *(pytest.param(one, marks=pytest.mark.full) for one in (Gru, memories.Leaky, memories.Stacked))],
)
def test_a_long_rollout_has_no_more_statements_and_the_same_gradients(kind, player):
    torch.manual_seed(0)
    memory = kind(5, 8, 1)
    short, long = (len(list(flattened(traced(memory, length, player)))) for length in (70, 400))
    assert short == long < 400


def test_a_step_that_draws_random_numbers_is_unrolled(player):
    assert not any(isinstance(one, Repeat) for one in traced(Drops(5, 8, 1), 66, player))


@pytest.mark.parametrize("job", ["algo=ppo model=lstm", pytest.param("algo=impala model=gru", marks=pytest.mark.full)])
def test_a_job_with_a_very_long_rollout_learns_compiled(job):
    shape = [
        "collection.rollout_length=600",
        "collection.num_envs=2",
        "algo.minibatch_size=600",
        "model.memory_size=16",
    ]
    result = quick(*job.split(), *shape, "env.id=toys:Recall-v0", "total_steps=3e4", "eval.episodes=30", "algo.lr=1e-2")
    assert (result.backend, result.eval_return_mean) == ("compiled", 1)


def test_a_hook_on_a_weight_is_applied_once(player):
    memory = memories.Leaky(5, 4, 0)
    memory.layer.weight.register_hook(lambda gradient: gradient / 2)
    assert traced(memory, 66, player)
