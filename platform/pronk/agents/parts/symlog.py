"""Action values on a logarithmic scale, as DreamerV3's critic has them (Hafner et al. 2023), with their true means.

A replay buffer keeps the steps of the first policies, whose values may be thousands of times those of the later ones.
A network can give both once its output is stretched. The loss is on the stretched value itself, and each error is
divided by a size that depends on the prediction alone, so the value that fits best is still the mean of the targets.
"""

import math

import torch
from torch import Tensor, nn

KNEE = 2.0  # scaled returns, up to which a value is the network's output itself
MAX_NATS = 10.0  # The discounted cost of a state that is past saving has no bound, and its value must have one.


class Symlog(nn.Module):
    """A module that stretches outputs exponentially beyond a knee. Until it is switched on, it changes nothing."""

    knee: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("knee", torch.tensor(math.inf), persistent=False)

    def switch_on(self, on: Tensor) -> None:
        """Switch it on for good, if `on` is true."""
        self.knee.masked_fill_(on.to(self.knee.device), KNEE)

    def forward(self, outputs: Tensor) -> Tensor:
        beyond = (outputs.abs() - self.knee).relu()
        beyond = beyond - (beyond.detach() - MAX_NATS).relu()  # An output that is past the bound can still come back.
        return torch.where(beyond > 0, outputs.detach().sign() * (self.knee + beyond.expm1()), outputs)

    def size(self, values: Tensor) -> Tensor:
        """Return what a value's error or gradient is divided by: 1 up to the knee, and then the stretch there."""
        return (values.detach().abs() - self.knee).relu() + 1

    def errors(self, values: Tensor, targets: Tensor) -> Tensor:
        """Return each value's error in units of its own size. Their squares are least at the targets' mean."""
        return (values - targets) / self.size(values)


class ActionValueHead(nn.Linear):
    """A linear layer whose output goes through the policy's `Symlog`."""

    symlog: Symlog

    def forward(self, input: Tensor) -> Tensor:
        return self.symlog(super().forward(input))
