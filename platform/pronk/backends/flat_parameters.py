"""An algorithm's parameters in one flat buffer, so that sending them or their gradient is a single operation."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from pronk.algorithms.bases.algorithm import Algorithm, Loss
from pronk.backends.optimizer import Layout, Optimizer, StepSettings
from pronk.errors import PronkError, Refused
from pronk.system.plugins import bind

PLAIN, CRITIC, NOISE = range(3)  # a parameter's role


def rule_of(optimizer: str | Mapping[str, Any]) -> Any:
    return optimizer if isinstance(optimizer, str) else bind(optimizer, "algo.optimizer")


def parameters_of(algorithm: Algorithm[Any]) -> list[nn.Parameter]:
    """List all that an algorithm trains, or may come to train."""
    grouped = (one for group in algorithm.parameter_groups().values() for one in group)
    return list(dict.fromkeys([*algorithm.parameters(), *grouped]))


def _leaves_of(value: Tensor) -> set[int]:
    """Return the ids of the tensors to which a value's gradient flows."""
    seen: set[Any] = set()
    waiting = [value.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += (following for following, _ in node.next_functions)
    return {id(getattr(node, "variable", None)) for node in seen}


class FlatParameters(Optimizer):
    """An algorithm's optimiser, which makes its parameters and their gradients views of two flat tensors."""

    def __init__(self, algorithm: Algorithm[Any]) -> None:
        self._algorithm = algorithm
        self._checked: set[str] = set()  # the groups whose first loss has come
        every = parameters_of(algorithm)
        if any(one.is_complex() and one.requires_grad for one in every):
            raise Refused("A complex parameter cannot be trained. Keep its real and imaginary parts as two of float32.")
        self._constants = [one for one in every if one.dtype != torch.float32 and not one.requires_grad]
        self.parameters = [one for one in every if one.dtype == torch.float32 or one.requires_grad]
        indices = {one: index for index, one in enumerate(self.parameters)}
        groups = {
            name: sorted({indices[one] for one in group if one in indices})
            for name, group in algorithm.parameter_groups().items()
        }
        if not groups or not all(groups.values()):
            raise Refused(f"{type(algorithm).__name__}.parameter_groups must give groups that are not empty.")
        policy = algorithm.policy
        roles = dict.fromkeys(policy.critic_parameters, CRITIC) | {getattr(policy, "log_std", None): NOISE}
        *offsets, size = itertools.accumulate((one.numel() for one in self.parameters), initial=0)
        # `empty_like` gives dense strides in the parameter's own order, so channels stay last.
        layouts = [
            Layout(tuple(one.shape), torch.empty_like(one).stride(), offset, roles.get(one, PLAIN))
            for one, offset in zip(self.parameters, offsets, strict=True)
        ]
        super().__init__(
            torch.zeros(size, device=policy.device),
            layouts,
            groups,
            rule_of(algorithm.settings.built_in("optimizer", "adam")),
        )
        self.gradient = torch.zeros_like(self.weights)
        self._attach()
        self._addresses = self._where()

    def _attach(self) -> None:
        for index, (parameter, layout) in enumerate(zip(self.parameters, self.layouts, strict=True)):
            weights = self.view(self.weights, index, layout.offset)
            if parameter.data_ptr() != weights.data_ptr():
                parameter.data = weights.copy_(parameter.data)
            parameter.grad = self.view(self.gradient, index, layout.offset)

    def _where(self) -> list[tuple[int, int]]:
        return [(one.data_ptr(), 0 if (grad := one.grad) is None else grad.data_ptr()) for one in self.parameters]

    def attach(self) -> None:
        """Take back any parameter that a user's `zero_grad()` or new `.data` has cut loose."""
        if self._where() != self._addresses:
            self._attach()
        for one in (one for one in self._constants if one.requires_grad):
            raise PronkError(f"A frozen {one.dtype} parameter has begun to need a gradient. Keep it in float32.")

    def settings(self, optimizer: str, unreached: Callable[[], Iterable[int]] = tuple) -> StepSettings:
        """Read the settings of the next step of that group. `unreached` lists the parameters that have no gradient.

        Those are left as they are, as torch leaves them, by any optimiser but an Adam with no decay.
        """
        algo = self._algorithm.settings
        adam = algo.adam_beta1, algo.adam_beta2, algo.adam_eps, algo.max_grad_norm, algo.built_in("weight_decay", 0.0)
        factors = 1.0, algo.critic_lr_factor, algo.noise_lr_factor
        frozen = frozenset(index for index, one in enumerate(self.parameters) if not one.requires_grad)
        if adam[-1] or self.rule not in ("adam", "adamw"):
            frozen = frozen.union(unreached())
        return StepSettings(optimizer, self._algorithm.learning_rate(optimizer), *adam, factors, frozen)

    def backward(self, loss: Loss) -> Tensor:
        """Return a copy of the loss's gradient in its group. Each `grad` keeps its own part, unclipped."""
        self.attach()
        self.gradient.zero_()
        self.differentiate(loss)
        return self.gradient[self.place(loss.optimizer)].clone()

    def unreached_by(self, loss: Loss) -> list[int]:
        """List the parameters of a loss's group that it gave no gradient. Call this after `backward`.

        A reentrant checkpoint hides its parameters from the graph, so the gradient is read too.
        """
        leaves = _leaves_of(loss.value)
        hidden = (index for index in self.starts(loss.optimizer) if id(self.parameters[index]) not in leaves)
        return [index for index in hidden if not self.view(self.gradient, index, self.layouts[index].offset).any()]

    def differentiate(self, loss: Loss) -> None:
        """Add a loss's gradient to each `grad`. It may have none while all that it depends on is frozen."""
        if loss.optimizer not in self._checked and loss.value.requires_grad:
            self._check_group(loss)
        if loss.value.requires_grad or all(one.requires_grad for one in self.parameters):
            loss.value.backward()

    def _check_group(self, loss: Loss) -> None:
        """Raise an error if a group's first loss could only train other groups."""
        leaves = _leaves_of(loss.value)
        reached = {index for index, one in enumerate(self.parameters) if id(one) in leaves}
        own = self.starts(loss.optimizer)
        others = [name for name, group in self.groups.items() if reached.intersection(group)]
        if others and reached.isdisjoint(own) and all(self.parameters[index].requires_grad for index in own):
            raise PronkError(
                f"A loss names the optimizer {loss.optimizer}, and depends on none of that group's parameters. "
                f"It would train {' or '.join(others)}."
            )
        self._checked.add(loss.optimizer)

    def load(self, stored: Mapping[str, Any]) -> None:
        super().load({name: self._with_frozen(name, state) for name, state in stored.items()})

    def _with_frozen(self, optimizer: str, state: Mapping[str, Any]) -> Mapping[str, Any]:
        """Convert a group's state from format 3 or earlier.

        Such a state has one count of steps, and no moments for the parameters that began frozen.
        """
        if "steps" not in state or state["steps"].dim():
            return state
        group = [self.parameters[index] for index in self.starts(optimizer)]
        is_whole = len(state["first"]) == sum(one.numel() for one in group)
        learned = torch.tensor([is_whole or one.requires_grad for one in group])
        places = learned.repeat_interleave(torch.tensor([one.numel() for one in group]))
        moments = {key: torch.zeros(len(places)).masked_scatter(places, state[key]) for key in ("first", "second")}
        return moments | {"steps": state["steps"] * learned}


class Stepper(Protocol):
    """The part of a learner's scheme that a back end needs."""

    alone: bool  # whether a step needs nothing of another learner
    flat: dict[str, FlatParameters]  # by policy

    def step(self, policy: str, gradient: Tensor, steps: Tensor, settings: StepSettings) -> Tensor: ...

    def total(self, tensor: Tensor) -> Tensor: ...
