"""Adam on one flat buffer, so that clipping, stepping and sending are each a single operation."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from pronk.algorithms.base import Algorithm, Loss
from pronk.errors import PronkError

FLUSH_STEPS = 64
NEGLIGIBLE = 1e-34

Groups = Mapping[str, Sequence[nn.Parameter]]
Place = slice | Tensor  # of a parameter group in the flat buffer: one stretch of it, or indices


class StepSettings(NamedTuple):
    optimizer: str
    lr: float
    beta1: float
    beta2: float
    eps: float
    max_grad_norm: float | None
    factors: tuple[tuple[slice, float], ...] = ()  # the stretches of the flat buffer that step at a multiple of `lr`

    @staticmethod
    def of(algorithm: Algorithm[Any], optimizer: str) -> "StepSettings":
        algo = algorithm.settings
        lr = algorithm.learning_rate(optimizer)
        adam = algo.adam_beta1, algo.adam_beta2, algo.adam_eps, algo.max_grad_norm
        return StepSettings(optimizer, lr, *adam, _factors(algorithm))


def _factors(algorithm: Algorithm[Any]) -> tuple[tuple[slice, float], ...]:
    """The flat buffer begins with `algorithm.parameters()`."""
    algo = algorithm.settings
    policy = algorithm.policy
    factors = dict.fromkeys(policy.critic_parameters, algo.critic_lr_factor) if algo.critic_lr_factor != 1 else {}
    if policy.log_std is not None and algo.noise_lr_factor != 1:
        factors[policy.log_std] = algo.noise_lr_factor
    parameters = algorithm.parameters() if factors else []
    ends = zip(parameters, itertools.accumulate(one.numel() for one in parameters), strict=True)
    return tuple((slice(end - one.numel(), end), factors[one]) for one, end in ends if one in factors)


class Optimizer:
    """Adam for each named group of the weights. Groups may overlap."""

    def __init__(self, weights: Tensor, places: Mapping[str, Place] | None = None) -> None:
        self.weights = weights
        self.places = places or {"main": slice(None)}
        self.moments: dict[str, dict[str, Tensor]] = {}

    def place(self, optimizer: str) -> Place:
        if optimizer not in self.places and list(self.places) != ["main"]:
            raise PronkError(
                f"A loss names the optimizer {optimizer}, but parameter_groups has only {', '.join(self.places)}."
            )
        return self.places[optimizer if optimizer in self.places else "main"]

    def moments_of(self, optimizer: str) -> dict[str, Tensor]:
        if optimizer not in self.moments:
            zeros = torch.zeros_like(self.weights[self.place(optimizer)])
            self.moments[optimizer] = {"first": zeros, "second": zeros.clone(), "steps": zeros.new_zeros(())}
        return self.moments[optimizer]

    def step(self, gradient: Tensor, settings: StepSettings) -> Tensor:
        """Clip one group's gradient, and step. Returns its norm before clipping."""
        place = self.place(settings.optimizer)
        weights = self.weights[place]
        norm = torch.linalg.vector_norm(gradient)
        if settings.max_grad_norm is not None:
            gradient.div_((norm / settings.max_grad_norm).clamp_(min=1))
        state = self.moments_of(settings.optimizer)
        scaled = [(span, factor, self.weights[span].clone()) for span, factor in settings.factors]
        # The functional form, because building a `torch.optim.Adam` imports the compiler and takes seconds.
        adam(
            [weights], [gradient], [state["first"]], [state["second"]], [], [state["steps"]],
            fused=True, amsgrad=False, maximize=False, weight_decay=0.0,
            lr=settings.lr, beta1=settings.beta1, beta2=settings.beta2, eps=settings.eps,
        )  # fmt: skip
        if isinstance(place, Tensor):  # then `weights` is a copy
            self.weights[place] = weights
        for span, factor, before in scaled:
            self.weights[span].lerp_(before, 1 - factor)
        if gradient.is_cpu and int(state["steps"]) % FLUSH_STEPS == 0:
            # A dead unit's moments decay into denormals and stay there, which makes Adam four times slower.
            for moment in (state["first"], state["second"]):
                moment.masked_fill_(moment.abs() < NEGLIGIBLE, 0)
        return norm

    def load(self, moments: Mapping[str, Any]) -> None:
        for name, state in moments.items():
            self.moments[name] = {key: tensor.to(self.weights.device, copy=True) for key, tensor in state.items()}


class FlatParameters(Optimizer):
    """Makes the parameters, and their gradients, views of two flat tensors."""

    def __init__(self, parameters: Sequence[nn.Parameter], groups: Groups | None = None) -> None:
        weights = parameters[0].new_zeros(sum(parameter.numel() for parameter in parameters))
        self.gradient = torch.zeros_like(weights)
        self._views: list[tuple[nn.Parameter, Tensor, Tensor]] = []
        spans = {}
        offset = 0
        for parameter in parameters:
            layout = (parameter.shape, parameter.stride(), offset)  # the strides keep channels last
            self._views.append((parameter, weights.as_strided(*layout), self.gradient.as_strided(*layout)))
            spans[parameter] = (offset, offset := offset + parameter.numel())
        self.parameters = list(parameters)
        self._groups = {name: set(group) for name, group in (groups or {"main": parameters}).items()}
        self._attach()
        self._addresses = self._where()
        places = {name: _place({spans[one] for one in group}, weights.device) for name, group in (groups or {}).items()}
        super().__init__(weights, places)

    def _attach(self) -> None:
        for parameter, weights, gradient in self._views:
            if parameter.data_ptr() != weights.data_ptr():
                parameter.data = weights.copy_(parameter.data)
            parameter.grad = gradient.view_as(gradient)  # a view of its own, in case its `.data` is replaced

    def _where(self) -> list[tuple[int, int]]:
        return [(one.data_ptr(), 0 if (grad := one.grad) is None else grad.data_ptr()) for one, _, _ in self._views]

    def attach(self) -> None:
        """A user's `zero_grad()` or new `.data` may have cut a parameter loose."""
        if self._where() != self._addresses:
            self._attach()

    def members(self, optimizer: str) -> list[nn.Parameter]:
        """In the order of their moments."""
        group = self._groups[optimizer if optimizer in self._groups else "main"]
        return [parameter for parameter in self.parameters if parameter in group]

    def backward(self, loss: Tensor, optimizer: str = "main") -> Tensor:
        """The loss's gradient in that optimiser's group."""
        self.attach()
        self.gradient.zero_()
        loss.backward()
        return self.gradient[self.place(optimizer)]


class Stepper(Protocol):
    """What a back end needs of a learner's scheme."""

    alone: bool  # whether a step needs nothing of another learner
    flat: dict[str, FlatParameters]  # by policy

    def apply(self, policy: str, loss: Loss, settings: StepSettings) -> Tensor: ...

    def step(self, policy: str, gradient: Tensor, steps: Tensor, settings: StepSettings) -> Tensor: ...

    def total(self, tensor: Tensor) -> Tensor: ...


def _place(spans: set[tuple[int, int]], device: torch.device) -> Place:
    ordered = sorted(spans)
    if all(end == start for (_, end), (start, _) in itertools.pairwise(ordered)):
        return slice(ordered[0][0], ordered[-1][1])
    return torch.cat([torch.arange(*span, device=device) for span in ordered])
