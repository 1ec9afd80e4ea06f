"""Layers with pronk's initialisation, and a quicker way through small MLPs on one CPU thread."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

ACTIVATIONS: dict[str, type[nn.Module]] = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "silu": nn.SiLU}
_MINUS_ONE = torch.tensor(-1.0)


class _NumpyLayers(torch.autograd.Function):
    """Linear layers with tanh or ReLU, as one node of the graph.

    That saves torch's overhead on every operation, and on AMD, NumPy's products are up to twice as fast as MKL's.
    """

    @staticmethod
    def forward(ctx: Any, tanh: bool, x: Tensor, *parameters: Tensor) -> Tensor:
        ctx.tanh, ctx.inputs = tanh, []
        outputs = []
        with np.errstate(all="ignore"):  # the learner reports a non-finite loss by name
            for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
                ctx.inputs.append(x.numpy())
                x = torch.from_numpy(np.dot(ctx.inputs[-1], weight.numpy().T))
                outputs.append(_tanh_(x, bias) if tanh else x.add_(bias).relu_())
        ctx.save_for_backward(*parameters[::2], *outputs)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("An MLP has no second derivative on one CPU thread. Set engine.threads=2.")
        aten, saved, depth = torch.ops.aten, ctx.saved_tensors, len(ctx.inputs)
        gradients: list[Tensor] = []
        ones = np.ones(len(grad), np.float32)
        with np.errstate(all="ignore"):
            for layer in reversed(range(depth)):
                weight, y = saved[layer], saved[depth + layer]
                dy = (aten.tanh_backward(grad, y) if ctx.tanh else aten.threshold_backward(grad, y, 0)).numpy()
                gradients += [torch.from_numpy(ones @ dy), torch.from_numpy(np.dot(dy.T, ctx.inputs[layer]))]
                if layer or ctx.needs_input_grad[1]:
                    grad = torch.from_numpy(np.dot(dy, weight.numpy()))
        return None, grad if ctx.needs_input_grad[1] else None, *reversed(gradients)


def _tanh_(x: Tensor, bias: Tensor) -> Tensor:
    """`tanh(x + bias)` in place, as `2 sigmoid(2 (x + bias)) - 1`: within 2e-7 of it, in half the time."""
    torch.add(bias + bias, x, alpha=2, out=x).sigmoid_()
    return torch.add(_MINUS_ONE, x, alpha=2, out=x)


class Mlp(nn.Sequential):
    def __init__(self, inputs: int, widths: tuple[int, ...], activation: str) -> None:
        super().__init__()
        self._activation = activation
        for width in widths:
            self.extend([linear(inputs, width), ACTIVATIONS[activation]()])
            inputs = width

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not self._suits_numpy(x):
            return super().forward(x)
        parameters = [tensor for layer in list(self)[::2] for tensor in (layer.weight, layer.bias)]
        return _NumpyLayers.apply(self._activation == "tanh", x, *parameters)

    def _suits_numpy(self, x: Tensor) -> bool:
        plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        return plain and len(self) > 0 and self._activation in ("tanh", "relu") and torch.get_num_threads() == 1


def linear(inputs: int, outputs: int, gain: float = 2**0.5) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    _initialise(layer, gain)
    return layer


def conv(inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 0, gain: float = 2**0.5) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, stride, padding)
    _initialise(layer, gain)
    layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    return layer


def _initialise(layer: nn.Linear | nn.Conv2d, gain: float) -> None:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
