"""Layers with pronk's initialisation, and the user's own."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from pronk.errors import Refused
from pronk.system.plugins import bind
from pronk.text.redaction import HIDDEN, secrets_in

ACTIVATIONS: dict[str, type[nn.Module]] = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "silu": nn.SiLU}


class Mlp(nn.Sequential):
    def __init__(self, inputs: int, widths: tuple[int, ...], activation: str, layer_norm: bool = False) -> None:
        super().__init__()
        for width in widths:
            self.extend([linear(inputs, width), *[nn.LayerNorm(width)] * layer_norm, ACTIVATIONS[activation]()])
            inputs = width
        self.width = inputs


def users_module(target: Mapping[str, Any], key: str) -> Callable[..., Any]:
    if any(HIDDEN in secrets for secrets in secrets_in(dict(target)).values()):
        raise Refused(f"{key} has a secret, which is never stored. Give it as an override to pronk eval.")
    return bind(target, key)


def linear(inputs: int, outputs: int, gain: float = 2**0.5, kind: type[nn.Linear] = nn.Linear) -> nn.Linear:
    layer = kind(inputs, outputs)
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
