"""Layers with pronk's initialisation, and quicker CPU kernels for large inputs."""

from typing import Any

import torch
from torch import Tensor, nn

LARGE = 16_384  # elements; below this the Python around a custom kernel costs more than it saves


class _SigmoidTanh(torch.autograd.Function):
    """`tanh(x) = 2 sigmoid(2x) - 1`. torch's CPU tanh goes to MKL, which is several times slower on AMD."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = (x + x).sigmoid_().mul_(2).sub_(1)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(grad, *ctx.saved_tensors)


def is_large_on_cpu(x: Tensor) -> bool:
    return not torch.compiler.is_compiling() and x.is_cpu and x.dtype == torch.float32 and x.numel() >= LARGE


class Tanh(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return _SigmoidTanh.apply(x) if is_large_on_cpu(x) else x.tanh()


ACTIVATIONS: dict[str, type[nn.Module]] = {"tanh": Tanh, "relu": nn.ReLU, "elu": nn.ELU, "silu": nn.SiLU}


def linear(inputs: int, outputs: int, gain: float = 2**0.5) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    _initialise(layer, gain)
    return layer


def conv(
    inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 0, gain: float = 2**0.5
) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, stride, padding)
    _initialise(layer, gain)
    layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    return layer


def _initialise(layer: Any, gain: float) -> None:
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
