"""Adam on one flat buffer, so that clipping, stepping and sending are each a single operation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

FLUSH_STEPS, NEGLIGIBLE = 64, 1e-34


class StepSettings(NamedTuple):
    optimizer: str
    lr: float
    beta1: float
    beta2: float
    eps: float
    max_grad_norm: float | None


class Optimizer:
    """Each named optimiser covers all weights: one that its losses never reach has no gradient, and stays."""

    def __init__(self, weights: Tensor) -> None:
        self.weights = weights
        self.moments: dict[str, dict[str, Tensor]] = {}

    def step(self, gradient: Tensor, settings: StepSettings) -> Tensor:
        """Clip and step. Returns the gradient's norm before clipping."""
        norm = torch.linalg.vector_norm(gradient)
        if settings.max_grad_norm is not None:
            gradient.div_((norm / settings.max_grad_norm).clamp_(min=1))
        if settings.optimizer not in self.moments:
            first, second = torch.zeros_like(gradient), torch.zeros_like(gradient)
            self.moments[settings.optimizer] = {
                "first": first,
                "second": second,
                "steps": gradient.new_zeros(()),
            }
        state = self.moments[settings.optimizer]
        # The functional form, because building a `torch.optim.Adam` imports the compiler and takes seconds.
        adam(
            [self.weights], [gradient], [state["first"]], [state["second"]], [], [state["steps"]],
            fused=True, amsgrad=False, maximize=False, weight_decay=0.0,
            lr=settings.lr, beta1=settings.beta1, beta2=settings.beta2, eps=settings.eps,
        )  # fmt: skip
        if gradient.is_cpu and int(state["steps"]) % FLUSH_STEPS == 0:
            # A dead unit's moments decay into denormals and stay there, which makes Adam four times slower.
            for moment in (state["first"], state["second"]):
                moment.masked_fill_(moment.abs() < NEGLIGIBLE, 0)
        return norm

    def load(self, moments: dict[str, Any]) -> None:
        device = self.weights.device
        self.moments = {name: {k: v.to(device, copy=True) for k, v in state.items()} for name, state in moments.items()}


class FlatParameters(Optimizer):
    """Makes the parameters, and their gradients, views of two flat tensors."""

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        super().__init__(parameters[0].new_zeros(sum(parameter.numel() for parameter in parameters)))
        self.gradient = torch.zeros_like(self.weights)
        offset = 0
        for parameter in parameters:
            layout = (parameter.shape, parameter.stride(), offset)  # the strides keep channels last
            parameter.data = self.weights.as_strided(*layout).copy_(parameter.data)
            parameter.grad = self.gradient.as_strided(*layout)
            offset += parameter.numel()

    def backward(self, loss: Tensor) -> Tensor:
        self.gradient.zero_()
        loss.backward()
        return self.gradient
