"""Encoders: from the prepared parts of an observation, each `[N, ...]`, to features `[N, F]`."""

import torch
from torch import Tensor, nn

from pronk.agents.parts.layers import ACTIVATIONS, conv


def nature_cnn(shape: tuple[int, ...], activation: type[nn.Module]) -> nn.Module:
    """Build the network of Mnih et al. 2015."""
    return nn.Sequential(
        conv(shape[0], 32, 8, stride=4), activation(),
        conv(32, 64, 4, stride=2), activation(),
        conv(64, 64, 3), activation(),
    )  # fmt: skip


class Residual(nn.Module):
    def __init__(self, channels: int, activation: type[nn.Module]) -> None:
        super().__init__()
        self.body = nn.Sequential(
            activation(), conv(channels, channels, 3, padding=1),
            activation(), conv(channels, channels, 3, padding=1, gain=0.5),
        )  # fmt: skip

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


def impala_cnn(shape: tuple[int, ...], activation: type[nn.Module]) -> nn.Module:
    """Build the deep network of Espeholt et al. 2018."""
    layers: list[nn.Module] = []
    for inputs, channels in ((shape[0], 16), (16, 32), (32, 32)):
        layers += [conv(inputs, channels, 3, padding=1, gain=1), nn.MaxPool2d(3, stride=2, padding=1)]
        layers += [Residual(channels, activation), Residual(channels, activation)]
    return nn.Sequential(*layers, activation())


def grid_cnn(shape: tuple[int, ...], activation: type[nn.Module]) -> nn.Module:
    """Build two 3x3 layers, which fit a grid of any size."""
    side = min(shape[1:])
    stride = 1 + (side > 16)
    padding = int(side < 5)
    return nn.Sequential(
        conv(shape[0], 16, 3, stride, padding), activation(),
        conv(16, 32, 3, stride, padding), activation(),
    )  # fmt: skip


CNNS = {"nature_cnn": nature_cnn, "impala_cnn": impala_cnn, "grid_cnn": grid_cnn}


class Encoder(nn.Module):
    """An encoder that gives each image its own CNN, and puts all the parts side by side. `mlp` only flattens."""

    def __init__(self, shapes: dict[str, tuple[int, ...]], kind: str, activation: str) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            CNNS[kind](shape, ACTIVATIONS[activation]) if len(shape) == 3 and kind in CNNS else nn.Identity()
            for shape in shapes.values()
        )

    def forward(self, parts: dict[str, Tensor]) -> Tensor:
        features = [_flatten(branch(x)) for branch, x in zip(self.branches, parts.values(), strict=True)]
        return features[0] if len(features) == 1 else torch.cat(features, 1)


def _flatten(x: Tensor) -> Tensor:
    """Flatten an image with its channels last, the order in which it already lies in memory."""
    return x.permute(0, 2, 3, 1).flatten(1) if x.dim() == 4 else x
