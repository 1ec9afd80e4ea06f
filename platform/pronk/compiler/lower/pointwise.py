"""torch's elementwise operations as expressions. Each takes its arguments in the order of its schema."""

import functools
import math
from collections.abc import Callable
from typing import Any

from pronk.compiler.program import Expr, apply, where


class NoKernel(Exception):
    """The signal that an operation, or this use of it, has no kernel and must run through torch."""


def _scaled(x: Expr, factor: Expr) -> Expr:
    return x if factor.op == "constant" and factor.value == 1 else x * factor


def _div(x: Expr, y: Expr, rounding_mode: str | None = None) -> Expr:
    if rounding_mode:
        raise NoKernel
    return x * (1 / y.value) if y.op == "constant" and y.value and abs(math.frexp(y.value)[0]) == 0.5 else x / y


def _pow(x: Expr, exponent: Expr) -> Expr:
    power = exponent.value if exponent.op == "constant" else None
    if power in (1, 2, 3, 4):
        return functools.reduce(Expr.__mul__, [x] * int(power))
    if not x.dtype.startswith("float"):
        raise NoKernel
    if power in (0.5, -0.5):
        return apply("sqrt", x) if power > 0 else 1 / apply("sqrt", x)
    return 1 / _pow(x, Expr("constant", x.dtype, value=-power)) if power in (-1, -2) else apply("pow", x, exponent)


def _clamp(x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    x = x if low is None else apply("max", x, low)
    return x if high is None else apply("min", x, high)


def _exp(x: Expr) -> Expr:
    return apply("exp", x)


def _sigmoid(x: Expr) -> Expr:
    return 1 / (1 + _exp(-x))


def _sign(x: Expr) -> Expr:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _rounded(op: str) -> Callable[..., Expr]:
    def round_off(x: Expr, *decimals: Any) -> Expr:
        if decimals:
            raise NoKernel
        return apply(op, x) if x.dtype.startswith("float") else x

    return round_off


def _lerp(start: Expr, end: Expr, weight: Expr) -> Expr:
    """Interpolate so that the result is exact at both ends."""
    return where(apply("abs", weight) < 0.5, start + weight * (end - start), end - (end - start) * (1 - weight))


def _logaddexp(x: Expr, y: Expr) -> Expr:
    gap = where(apply("eq", x, y), 0, apply("abs", x - y))  # Subtracting equal infinities would give NaN.
    return apply("max", x, y) + apply("log1p", _exp(-gap))


def _elu_backward(grad: Expr, alpha: Expr, scale: Expr, inner: Expr, is_result: Expr, x: Expr) -> Expr:
    below = inner * (x + alpha * scale) if is_result.value else inner * alpha * scale * _exp(x * inner)
    return grad * where(x <= 0, below, scale)


def _silu_backward(grad: Expr, x: Expr) -> Expr:
    gate = _sigmoid(x)
    return grad * gate * (1 + x * (1 - gate))


def _gelu_parts(x: Expr, approximate: str) -> tuple[Expr, Expr]:
    """Return GELU's gate and the gate's slope."""
    if approximate == "tanh":
        scale = math.sqrt(2 / math.pi)
        bent = apply("tanh", scale * (x + 0.044715 * x * x * x))
        return 0.5 * (1 + bent), 0.5 * (1 - bent * bent) * scale * (1 + 3 * 0.044715 * x * x)
    return 0.5 * (1 + apply("erf", x * math.sqrt(0.5))), _exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


def _gelu_backward(grad: Expr, x: Expr, approximate: str) -> Expr:
    gate, slope = _gelu_parts(x, approximate)
    return grad * (gate + x * slope)


def _of_bools(op: str) -> Callable[..., Expr]:
    return lambda x, y: apply(op, x.to("bool"), y.to("bool"))


# These bring their operands to a common type, and give bools.
PREDICATES: dict[str, Callable[..., Expr]] = {
    "lt": Expr.__lt__,
    "le": Expr.__le__,
    "gt": Expr.__gt__,
    "ge": Expr.__ge__,
    "eq": functools.partial(apply, "eq"),
    "ne": lambda x, y: ~apply("eq", x, y),
    "isnan": lambda x: ~apply("eq", x, x),
    "logical_not": Expr.__invert__,
    **{f"logical_{op}": _of_bools(op) for op in ("and", "or", "xor")},
}
# These bring their operands to the type of their result.
ARITHMETIC: dict[str, Callable[..., Expr]] = {
    "add": lambda x, y, alpha: x + _scaled(y, alpha),
    "sub": lambda x, y, alpha: x - _scaled(y, alpha),
    "rsub": lambda x, y, alpha: y - _scaled(x, alpha),
    "mul": _scaled,
    "div": _div,
    "pow": _pow,
    "neg": Expr.__neg__,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "sign": _sign,
    "sgn": _sign,
    "floor": _rounded("floor"),
    "ceil": _rounded("ceil"),
    "round": _rounded("rint"),
    **{op: functools.partial(apply, op) for op in ("abs", "sqrt", "exp", "expm1", "log", "log1p", "tanh", "erf")},
    **{op: functools.partial(apply, op) for op in ("sin", "cos", "atan", "atanh", "sinh", "cosh")},
    **{f"bitwise_{op}": functools.partial(apply, op) for op in ("and", "or", "xor")},
    "bitwise_not": lambda x: apply("xor", x, 255 if x.dtype == "uint8" else -1),
    "minimum": functools.partial(apply, "min"),
    "maximum": functools.partial(apply, "max"),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "lerp": _lerp,
    "addcmul": lambda x, y, z, value: x + _scaled(y * z, value),
    "addcdiv": lambda x, y, z, value: x + _scaled(y / z, value),
    "logaddexp": _logaddexp,
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "sigmoid": _sigmoid,
    "sigmoid_backward": lambda grad, y: grad * y * (1 - y),
    "relu": lambda x: apply("max", x, 0),
    "threshold_backward": lambda grad, x, threshold: where(x <= threshold, 0, grad),
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "leaky_relu_backward": lambda grad, x, slope, _: where(x > 0, grad, grad * slope),
    "hardtanh": _clamp,
    "hardtanh_backward": lambda grad, x, low, high: where((x <= low) | (x >= high), 0, grad),
    "elu": lambda x, alpha, scale, inner: where(x > 0, x, (_exp(x * inner) - 1) * alpha) * scale,
    "elu_backward": _elu_backward,
    "silu": lambda x: x * _sigmoid(x),
    "silu_backward": _silu_backward,
    "gelu": lambda x, approximate: x * _gelu_parts(x, approximate)[0],
    "gelu_backward": _gelu_backward,
    "softplus": lambda x, beta, limit: where(x * beta > limit, x, apply("log1p", _exp(x * beta)) / beta),
    "softplus_backward": lambda grad, x, beta, limit: where(x * beta > limit, grad, grad * _sigmoid(x * beta)),
}
