"""The activations, as loops that vectorise. Each is within 3e-7 of torch's, and keeps a NaN."""

import numpy as np

from pronk.kernels.jit import F, inlined, part

ACTIVATIONS = ("tanh", "relu", "elu", "silu")
TANH, RELU, ELU = range(3)

ROUNDER = 3 * 2**22 + 127  # adding it rounds a float32, and leaves a biased exponent in the low bits


@inlined
def _exp(x: float) -> float:
    """A power of two times a Taylor series. The C library's is called once for each number."""
    x = F(-87) if x < F(-87) else F(87) if x > F(87) else x
    rounded = np.float32(x * F(1.4426950408889634) + F(ROUNDER))
    r = x - F(rounded - F(ROUNDER)) * F(0.6931471805599453)
    series = F(1) + r * (F(1) + r * (F(1 / 2) + r * (F(1 / 6) + r * (F(1 / 24) + r * (F(1 / 120) + r * F(1 / 720))))))
    return series * F(np.int32(rounded.view(np.int32) << 23).view(np.float32))


@part
def activate(kind: int, x: np.ndarray) -> None:
    """In place."""
    if kind == TANH:
        for i in range(len(x)):
            x[i] = F(1) - F(2) / (_exp(x[i] + x[i]) + F(1))
    elif kind == RELU:
        for i in range(len(x)):
            x[i] = F(0) if x[i] < F(0) else x[i]
    elif kind == ELU:
        for i in range(len(x)):
            x[i] = x[i] if x[i] > F(0) else _exp(x[i]) - F(1)
    else:
        for i in range(len(x)):
            x[i] /= F(1) + _exp(-x[i])
