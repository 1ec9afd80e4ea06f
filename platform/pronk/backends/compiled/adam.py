"""Clipping and Adam as statements, with a loop for each parameter. `backends/optimizer.py` has torch's."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pronk.backends.compiled.lowering import assign
from pronk.backends.compiled.program import Expr, Loop, View, apply, constant, where
from pronk.backends.optimizer import NEGLIGIBLE, StepSettings


class Stepped(NamedTuple):
    """One parameter, and what goes with it. All have its shape."""

    weights: View
    gradient: View | None
    first: View
    second: View
    factor: float  # of the learning rate


def clip_factor(norm: Expr, settings: StepSettings) -> Expr:
    """Give the factor by which clipping multiplies a gradient of that norm."""
    limit = settings.max_grad_norm
    return constant(1, "float32") if limit is None else 1 / apply("max", norm / limit, 1)


def adam(parameters: Sequence[Stepped], steps: View, lr: Expr, settings: StepSettings, norm: View) -> Iterator[Loop]:
    """It sets `norm`, which is the gradient's before clipping."""
    total = constant(0, "float32")
    for gradient in (one.gradient for one in parameters if one.gradient):
        squares = View.dense("float32", ())
        value = gradient.load()
        yield Loop(gradient.shape, [squares.load(gradient.shape)], [value * value], "add", reduces=True)
        total += squares.load()
    length = apply("sqrt", total)
    count = steps.load() + 1
    bias1, bias2 = (1 - apply("pow", beta, count.to("float64")) for beta in (settings.beta1, settings.beta2))
    clip = clip_factor(length, settings)
    shared = [clip, (lr / bias1).to("float32"), (1 / apply("sqrt", bias2)).to("float32")]
    kept = [View.dense("float32", ()) for _ in shared]
    yield Loop((), [view.load() for view in (*kept, steps)], [*shared, count])
    yield assign(norm, length)
    for one in parameters:
        shape = one.weights.shape
        clip, size, unbias = (view.load(shape) for view in kept)
        value = one.gradient.load() * clip if one.gradient else constant(0, "float32")
        first = one.first.load() * settings.beta1 + value * (1 - settings.beta1)
        second = one.second.load() * settings.beta2 + value * value * (1 - settings.beta2)
        size = size if one.factor == 1 else size * one.factor
        weights = one.weights.load() - size * first / (apply("sqrt", second) * unbias + settings.eps)
        moments = [where(apply("abs", moment) < NEGLIGIBLE, 0, moment) for moment in (first, second)]
        yield Loop(shape, [one.weights.load(), one.first.load(), one.second.load()], [weights, *moments])
