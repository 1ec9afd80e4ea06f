"""torch's fused Adam and AdamW as statements, with one loop for each parameter."""

from collections.abc import Iterator, Sequence
from typing import Any

from pronk.compiler.lower.pointwise import NoKernel
from pronk.compiler.program import Expr, Loop, View, apply, constant, where

FUSED_ADAMS = ("_fused_adam_", "_fused_adamw_")
NEGLIGIBLE = 1e-34  # A dead unit's moments would decay into denormals and stay there, which is four times slower.


def lower_adam(name: str, given: Sequence[Any]) -> Iterator[Loop]:
    """Yield the loops of one fused Adam or AdamW step, whose arguments are in the order of its schema."""
    weights, gradients, firsts, seconds, _, counts, lr, beta1, beta2, decay, eps, *others = given
    if any(others) or any(one.dtype != "float32" for one in weights):
        raise NoKernel
    lr = constant(lr.load() if isinstance(lr, View) else lr, "float64")
    scalars = View.dense("float32", (len(counts), 3))
    values = []
    for count in counts:
        bias1, bias2 = (1 - apply("pow", beta, count.load().to("float64")) for beta in (beta1, beta2))
        values += [one.to("float32") for one in (lr / bias1, 1 / apply("sqrt", bias2), 1 - lr * decay)]

    def scalar(index: int, shape: Sequence[int] = ()) -> Expr:
        return View(scalars.buffer, "float32", index, (), ()).load(shape)

    yield Loop((), [scalar(index) for index in range(len(values))], values)
    for index, views in enumerate(zip(weights, gradients, firsts, seconds, strict=True)):
        shape = views[0].shape
        size, unbias, kept = (scalar(3 * index + at, shape) for at in range(3))
        weight, gradient, first, second = (view.load() for view in views)
        targets = [weight, first, second]
        if decay and name == "_fused_adamw_":
            weight = weight * kept
        elif decay:
            gradient = gradient + weight * decay
        first = first * beta1 + gradient * (1 - beta1)
        second = second * beta2 + gradient * gradient * (1 - beta2)
        moments = [where(apply("abs", moment) < NEGLIGIBLE, 0, moment) for moment in (first, second)]
        yield Loop(shape, targets, [weight - size * first / (apply("sqrt", second) * unbias + eps), *moments])
