"""A tape of any tensor operations gives autograd's value and gradient, on inputs that it never saw."""

import math
from unittest.mock import patch

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from pronk.algorithms.bases.minibatch import Epochs
from pronk.compiler.guarded_tape import GuardedTape
from pronk.compiler.program import Call
from pronk.compiler.schedule import simplify
from pronk.compiler.trace.trace import Trace
from pronk.compiler.trace.tracer import Tracer

SHAPES = [(1, 1, 2), (3, 5, 2), (2, 8, 16), (1, 130, 72)]


@torch.inference_mode()
def inferred(x):
    """Without autograd, an operation that may be a view or a copy comes whole."""
    return x.transpose(0, 2).reshape(x.shape) + x.transpose(1, 2).contiguous().view(x.shape).double().float()


def in_place(x, y):
    x = x.clone()
    x[:, 1:] += y[:, :-1].detach()
    x[..., 0] = 0.5
    return x.mul_(y).clamp_(-1, 1)


def same_twice(x, y):
    first, second = x * y, x * y
    second[..., 0] += 1
    return first * second


def best(x):
    return x.argmax(-1, keepdim=True)


# Each takes two tensors `[T, B, F]`, and gives one of that shape.
OPERATIONS = {
    "arithmetic": lambda x, y: (2 - x) * y / (y.square() + 1.5) + torch.sub(x, y, alpha=3) / 4 - x.neg().abs(),
    "powers": lambda x, y: (
        x**3 + (y.abs() + 1) ** -0.5 + (y.abs() + 1) ** 1.7 + 2**x + (x * x + 1).rsqrt().reciprocal()
    ),
    "exponentials": lambda x, y: x.exp() + (y * y + 0.1).log() + (x * x).log1p() + y.expm1() + torch.logaddexp(x, y),
    "waves": lambda x, y: (9 * x).sin() + (y * 5).cos() + x.atan() + y.erf() + x.tanh() * y.sigmoid(),
    "activations": lambda x, y: F.relu(x) + F.elu(y, 0.7) + F.silu(x) + F.leaky_relu(y) + F.softplus(x, 2) + F.selu(y),
    "bfloat16": lambda x, y: x * (y.detach().bfloat16() * 3).add_(y.detach().bfloat16(), alpha=0.5).float(),
    "gelu": lambda x, y: F.gelu(x) + F.gelu(y, approximate="tanh") + F.hardtanh(x) + F.relu6(y),
    "bounds": lambda x, y: x.clamp(-0.3, 0.4) + torch.minimum(x, y) * torch.maximum(x, -y) + x.clamp(min=y),
    "conditions": lambda x, y: torch.where((x > y) & ~(y <= 0) | (x == y), x, 0.5 * y).masked_fill(y >= 1, 2.0),
    "rounding": lambda x, y: x * (y.detach().floor() + y.detach().ceil() * y.detach().round() + y.sign()),
    "mixes": lambda x, y: torch.lerp(x, y, 0.3) + x.lerp(y, y.sigmoid()) + torch.addcmul(x, x, y, value=0.5),
    "sums": lambda x, y: x * y.sum(0) + y.mean((0, 2), keepdim=True) + x.mean() + y.sum(-1, keepdim=True),
    "extremes": lambda x, y: x.amax(-1, True) * y - y.min(1, keepdim=True)[0] + x.max() + y.amin((0, 1)),
    "moments": lambda x, y: x * y.var(-1, keepdim=True) + y.std() + x.norm(dim=0) + y.logsumexp(1, True),
    "softmax": lambda x, y: x.log_softmax(-1) * y.softmax(1) + y.softmax(-1),
    "layer norm": lambda x, y: (
        F.layer_norm(x, x.shape[-1:], y[0, 0], y[-1, -1], 0.1) + F.layer_norm(y, y.shape[1:], eps=0.1)
    ),
    "losses": lambda x, y: F.huber_loss(x, y, reduction="none") + F.mse_loss(x, y) + F.smooth_l1_loss(y, x, beta=0.5),
    "products": lambda x, y: (
        x @ (y[0].T @ y[-1] / y.shape[1]) + F.linear(x, y[0, :1], y[0, 0, :1]) + (x[0] @ y[0, 0])[:, None]
    ),
    "a layer": lambda x, y: F.linear(x, y[0].T @ y[0] / y.shape[1], y[0, 0]).tanh(),
    "joins": lambda x, y: torch.cat([x[..., 1:], y[..., :1]], -1) * torch.stack([x, y], 1).sum(1) + y.flip(1, 2),
    "slices": lambda x, y: x[0] * y[:, -1:] + F.pad(y[..., ::2], (0, x.shape[-1] // 2), value=0.3),
    "views": lambda x, y: x.transpose(0, 2).reshape(x.shape) * y.permute(1, 2, 0).flatten().view(x.shape),
    "repeats": lambda x, y: x * y[:1, :1].repeat(len(x), x.shape[1], 1) + y[..., :1].expand_as(x),
    "gathers": lambda x, y: x.gather(-1, best(y)) * y + x.index_select(2, best(y)[0, 0]) + y[..., best(x)[0, 0] - 1],
    "scatters": lambda x, y: x.scatter(-1, best(y), 2.0) + y.scatter_add(-1, best(x), x[..., :1]),
    "types": lambda x, y: (x.double() * (y > 0).long().sum(-1, True) + (y * 3).int() * 0.1).float() * (y < 1).any(0),
    "constants": lambda x, y: (
        x * torch.arange(x.shape[-1]) + torch.tensor([0.5]).add_(y.detach().mean()) + torch.ones_like(y)
    ),
    "spread": lambda x, y: x * y[0, :, :1].clone().expand_as(x[0]).contiguous(),
    "inferred": lambda x, y: x * inferred(y).clone(),
    "in place": in_place,
    "same twice": same_twice,
}
THROUGH_TORCH = {
    "running sums": lambda x, y: x.cumsum(1) * y,
    "sorting": lambda x, y: x.sort(-1)[0] * y.topk(1)[0],
    "batched products": lambda x, y: x @ (y.transpose(1, 2) @ y) / y.shape[1],
    "remainders": lambda x, y: x.clone().remainder_(0.7) * y,
}


def replayed(function, first, second, player):
    """What the tape of `function(*first)` gives for `second`, and whether it calls torch."""
    recording = Trace(Tracer(player.device, player.lowers), [function])
    with recording.running(first, may_change=True):
        recording.keep_outputs(function(*first))
    assert recording.settle() is None
    planned = [(GuardedTape(recording, player.make_tape(recording)), [])]
    outputs = player.play(planned, Epochs(dict(zip("xyw", second, strict=False))), 0).outputs
    return outputs, any(isinstance(one, Call) for one in recording.tracer.statements)


def assert_same_as_autograd(steps, shape, seed, player):
    """Each of `steps` is an operation and the two earlier values that it takes."""

    def function(x, y, weights):
        values = [x.detach().requires_grad_(), y.detach().requires_grad_()]
        for operation, first, second in steps:
            values.append(operation(values[first % len(values)], values[second % len(values)]))
            values[-1] = values[-1].tanh() if len(steps) > 1 else values[-1]
        loss = (values[-1] * weights).sum() + values[0].sum() * values[1].mean()
        return dict(
            zip(("value", "x", "y"), (values[-1].detach(), *torch.autograd.grad(loss, values[:2])), strict=True)
        )

    generator = torch.Generator().manual_seed(seed)
    first, second = ([torch.randn(shape, generator=generator) for _ in range(3)] for _ in range(2))
    ours, calls_torch = replayed(function, first, second, player)
    for name, expected in function(*second).items():
        assert (ours[name] - expected).norm() <= 2e-4 * expected.norm(), name
    return calls_torch


@pytest.mark.parametrize("name", OPERATIONS | THROUGH_TORCH)
@pytest.mark.parametrize(
    "shape", [one if one == (2, 8, 16) else pytest.param(one, marks=pytest.mark.full) for one in SHAPES]
)
def test_each_operation(name, shape, player):
    calls_torch = assert_same_as_autograd([((OPERATIONS | THROUGH_TORCH)[name], 0, 1)], shape, 0, player)
    assert calls_torch == (name in THROUGH_TORCH or name == "gathers")  # the gradient of an index is left to torch


# Where two values tie, rounding decides which an operation picks, and tanh makes ties of large ones.
SMOOTH = [
    one
    for name, one in OPERATIONS.items()
    if name not in ("rounding", "bfloat16", "types", "extremes", "gathers", "scatters")
]
STEPS = st.tuples(st.sampled_from(SMOOTH), st.just(-1), st.integers(0, 1))


@pytest.mark.full
@settings(max_examples=20, phases=[Phase.generate])
@given(steps=st.lists(STEPS, min_size=2, max_size=4), shape=st.sampled_from(SHAPES), seed=st.integers(0, 999))
def test_random_losses(player, steps, shape, seed):
    assert_same_as_autograd(steps, shape, seed, player)


@settings(max_examples=10, phases=[Phase.generate])
@given(steps=st.lists(STEPS, min_size=3, max_size=4), shape=st.sampled_from(SHAPES), seed=st.integers(0, 999))
def test_random_losses_whose_buffers_are_all_used_again(player, steps, shape, seed):
    with patch.object(simplify, "LARGE", 1):
        assert_same_as_autograd(steps, shape, seed, player)


def test_work_done_in_pieces_takes_the_memory_of_one(player):
    def function(x, weight):
        return {"y": torch.cat([((piece * 2) @ weight[0]).tanh().sum(1) for piece in x])}

    def large_buffers(pieces):
        given = [torch.randn(pieces, 512, 512), torch.randn(1, 512, 512) / 50]
        recording = Trace(Tracer(player.device, player.lowers), [function])
        with recording.running(given, may_change=True):
            recording.keep_outputs(function(*given))
        used = {span.buffer for one in simplify.simplified(recording.tracer.statements) for span in one.writes()}
        return sum(one.nbytes >= simplify.LARGE for one in used)

    assert large_buffers(6) == large_buffers(1) > 0


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "tanh", "sigmoid", "sin", "cos", "relu", "sqrt", "sign"])
def test_a_function_is_right_over_all_floats(name, player):
    sizes = torch.cat([torch.logspace(-42, 6, 3000), torch.linspace(0, 90, 3000), torch.tensor([math.inf, math.nan])])
    x = torch.stack([sizes, -sizes])
    ours, _ = replayed(lambda x: {"y": getattr(x, name)()}, [torch.ones_like(x)], [x], player)
    atol = 2e-7 if name in ("sin", "cos") else 3e-38
    torch.testing.assert_close(ours["y"], getattr(x.double(), name)().float(), rtol=1e-6, atol=atol, equal_nan=True)


def test_an_index_out_of_range_is_an_error_and_no_wrong_number(player):
    x, index = torch.ones(1, 4), torch.zeros(1, 4, dtype=torch.int64)
    with pytest.raises(IndexError, match="out of range"):
        replayed(lambda x, index: {"y": x.gather(1, index)}, [x, index], [x, index + 4], player)


SIDES = st.sampled_from([1, 2, 7, 8, 16, 24, 32, 64, 72, 136])


@settings(max_examples=25, phases=[Phase.generate])
@given(rows=SIDES, inputs=SIDES, outputs=SIDES, flipped=st.lists(st.booleans(), min_size=2, max_size=2))
def test_a_layer_of_any_size_and_layout(player, rows, inputs, outputs, flipped):
    def function(*given):
        x, weight, bias = leaves = [one[0, 0].detach().requires_grad_() for one in given]
        pairs = zip((x, weight), flipped, strict=True)
        out = F.linear(*(one.reshape(one.shape[::-1]).T if flip else one for one, flip in pairs), bias)
        gradients = torch.autograd.grad(out.square().sum(), leaves)
        return dict(zip("oxwb", (out.detach(), *gradients), strict=True))

    generator = torch.Generator().manual_seed(0)
    shapes = [(rows, inputs), (outputs, inputs), (outputs,)]
    first, second = ([torch.randn(1, 1, *shape, generator=generator) for shape in shapes] for _ in range(2))
    ours, _ = replayed(function, first, second, player)
    for name, expected in function(*second).items():
        assert (ours[name] - expected).norm() <= 1e-4 * expected.norm(), name


@pytest.mark.full
@settings(max_examples=12, phases=[Phase.generate])
@given(
    sizes=st.tuples(*map(st.sampled_from, ([1, 5], [1, 3, 16], [1, 8, 20, 64], [8, 11], [8, 13]))),
    window=st.tuples(st.integers(1, 4), st.integers(1, 5)),
    stride=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    padding=st.tuples(st.integers(0, 3), st.integers(0, 1)),
    channels_last=st.booleans(),
)
def test_a_convolution_of_any_shape(player, sizes, window, stride, padding, channels_last):
    def function(*given):
        x, weight, bias = leaves = [one[0, 0].detach().requires_grad_() for one in given]
        if channels_last:
            x, weight = (one.contiguous(memory_format=torch.channels_last) for one in (x, weight))
        out = F.conv2d(x, weight, bias, stride, padding)
        return dict(zip("oxwb", (out.detach(), *torch.autograd.grad(out.square().sum(), leaves)), strict=True))

    rows, inputs, outputs, *sides = sizes
    generator = torch.Generator().manual_seed(0)
    shapes = [(rows, inputs, *sides), (outputs, inputs, *window), (outputs,)]
    first, second = ([torch.randn(1, 1, *shape, generator=generator) for shape in shapes] for _ in range(2))
    ours, calls_torch = replayed(function, first, second, player)
    assert not calls_torch
    for name, expected in function(*second).items():
        assert (ours[name] - expected).norm() <= 1e-4 * expected.norm(), name


def test_one_convolution_in_every_suite(player):
    test_a_convolution_of_any_shape.hypothesis.inner_test(player, (5, 3, 20, 11, 8), (3, 2), (2, 1), (1, 0), True)
