"""float32 functions as arithmetic that vectorises. The C library's are called once for each number.

Each is within a few roundings of torch's, and keeps a NaN.
"""

import math
from collections.abc import Callable, Sequence

from pronk.compiler.program import Expr, apply, constant, where

ROUNDER = 3 * 2**22 + 126  # Adding it rounds a float32, and leaves half of that power of two in the low bits.
LN2_HIGH = 0.693359375  # It has few bits, so that its product with an exponent is exact.
# Up to 9, tanh(x) / x is a ratio of polynomials in x * x, fitted by least squares reweighted until the error is level.
TANH_ABOVE = (1, 0.133839803, 0.00349899608, 2.06612626e-05, 1.34198219e-08)
TANH_BELOW = (1, 0.467173018, 0.0258902064, 0.000329103837, 7.80472936e-07)
# Up to 4, erf(x) / x is fitted in the same way.
ERF_ABOVE = (1.12837914, 0.193546024, 0.0531018791, 0.00388338782, 0.000284567334, 1.98678033e-06)
ERF_BELOW = (1, 0.504858253, 0.115350404, 0.0152073372, 0.00118558268, 3.742023e-05)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = apply("fma", total, x, coefficient)
    return total


def _clamp(x: Expr, low: float, high: float) -> Expr:
    x = where(x < low, low, x)
    return where(x > high, high, x)


def _bits(x: Expr, dtype: str) -> Expr:
    return Expr("bits", dtype, (x,))


def _exp(x: Expr) -> Expr:
    """Compute exp as a power of two times a Taylor series. Results below 2e-38 are 0, since denormals are slow."""
    near = _clamp(x, -87.5, 89)
    rounded = apply("fma", near, 1 / math.log(2), ROUNDER)
    power = rounded - ROUNDER
    rest = apply("fma", power, LN2_HIGH - math.log(2), apply("fma", power, -LN2_HIGH, near))
    series = _polynomial(rest, [2 / math.factorial(n) for n in range(7)])
    return series * _bits(apply("shl", _bits(rounded, "int32"), 23), "float32")


def _log(x: Expr) -> Expr:
    """Compute log from the exponent, and the series of atanh on the mantissa, which is between 0.7 and 1.4."""
    tiny = x < 2**-126
    bits = _bits(where(tiny, x * 2**24, x), "int32")
    power = apply("ashr", bits - 0x3F3504F3, 23)
    left = _bits(bits - apply("shl", power, 23), "float32")
    ratio = (left - 1) / (left + 1)
    power = where(tiny, power - 24, power).to("float32")
    result = ratio * _polynomial(ratio * ratio, [2 / n for n in (1, 3, 5, 7, 9)]) + power * math.log(2)
    edge = where(apply("eq", x, 0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, edge)


def _log1p(x: Expr) -> Expr:
    """Compute `log(1 + x)`, and put back to first order what rounding `1 + x` has lost."""
    whole = x + 1
    return _log(whole) + where((whole > 0) & (whole < math.inf), (x - (whole - 1)) / whole, 0)


def _tanh(x: Expr) -> Expr:
    near = _clamp(x, -9, 9)
    square = near * near
    return _clamp(near * _polynomial(square, TANH_ABOVE) / _polynomial(square, TANH_BELOW), -1, 1)


def _sine(x: Expr, shift: float) -> Expr:
    """Compute `sin(x + shift * pi)`. Whole half turns are taken off in float64."""
    turns = x.to("float64") * (1 / math.pi) + shift
    whole = apply("rint", turns)
    rest = ((turns - whole) * math.pi).to("float32")
    sign = 1 - 4 * apply("abs", whole * 0.5 - apply("rint", whole * 0.5))
    series = _polynomial(rest * rest, [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)])
    return sign.to("float32") * rest * series


def _erf(x: Expr) -> Expr:
    near = _clamp(x, -4, 4)
    square = near * near
    return _clamp(near * _polynomial(square, ERF_ABOVE) / _polynomial(square, ERF_BELOW), -1, 1)


def from_bfloat16(x: Expr) -> Expr:
    return _bits(apply("shl", _bits(x, "int16").to("int32"), 16), "float32")


def to_bfloat16(x: Expr) -> Expr:
    """Round a float32 to the nearest bfloat16, with ties to even."""
    bits = _bits(x, "int32")
    rounded = apply("ashr", bits + 0x7FFF + (apply("ashr", bits, 16) & 1), 16)
    return _bits(where(apply("eq", x, x), rounded, 0x7FC0).to("int16"), "bfloat16")


FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "exp": _exp,
    "log": _log,
    "log1p": _log1p,
    "tanh": _tanh,
    "erf": _erf,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 0.5),
}
