"""Clip gradients, and apply `algo.optimizer` to the weights. The compiled back end traces this same code."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pronk.compiler.lower.adam import NEGLIGIBLE
from pronk.errors import PronkError
from pronk.internals.torch import fused_adam, storage_of, without_function_modes

FLUSH_STEPS = 64
LEAST_SIDE = 16  # Muon steps no matrix with a shorter side, as a network's first and last layers have.

Place = slice | Tensor  # a parameter group's place in the flat buffer: one stretch, or indices


class Layout(NamedTuple):
    """Where a parameter lies in a flat buffer."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    role: int  # which of a step's `factors` its learning rate is multiplied by

    @property
    def size(self) -> int:
        return torch.Size(self.shape).numel()


class StepSettings(NamedTuple):
    """The settings of one optimiser step, for one parameter group."""

    optimizer: str  # the parameter group
    lr: float
    beta1: float
    beta2: float
    eps: float
    max_grad_norm: float | None
    weight_decay: float = 0.0
    factors: tuple[float, ...] = (1.0, 1.0, 1.0)
    frozen: frozenset[int] = frozenset()  # the parameters that do not require a gradient just now


def clipped(gradients: Sequence[Tensor], settings: StepSettings) -> tuple[Sequence[Tensor], Tensor]:
    """Return the gradients scaled down to the largest norm allowed, and the norm that they had."""
    if len(gradients) == 1:
        norm = torch.linalg.vector_norm(gradients[0])
    else:
        norm = torch.stack([(one * one).sum() for one in gradients]).sum().sqrt()
    if settings.max_grad_norm is None:
        return gradients, norm
    factor = 1 / (norm / settings.max_grad_norm).clamp(min=1)
    return [one * factor for one in gradients], norm


class Optimizer:
    """An optimiser of named groups of flat weights. Groups may overlap, and each has its own statistics."""

    def __init__(
        self, weights: Tensor, layouts: Sequence[Layout], groups: Mapping[str, Sequence[int]], rule: Any
    ) -> None:
        """`rule` is adam, adamw, muon, or a function that makes a `torch.optim.Optimizer` of parameter groups."""
        self.weights = weights
        self.layouts = layouts
        self.groups = groups
        self.rule = rule
        self.moments: dict[str, dict[str, Tensor]] = {}  # Adam's statistics, by group
        self.others: dict[str, torch.optim.Optimizer] = {}  # for the parameters that Adam does not step
        self._stored: dict[str, Any] = {}  # the loaded states of `others` that have not been made yet
        self._views = [self.view(weights, index, one.offset) for index, one in enumerate(layouts)]
        self._leaves = [one.detach().requires_grad_() for one in self._views]  # A torch optimiser expects leaf tensors.
        self._places = {name: self._place_of(group) for name, group in groups.items()}
        self._statistics: dict[str, dict[int, tuple[Tensor, ...]]] = {}
        self._steps = 0

    def _place_of(self, group: Sequence[int]) -> Place:
        spans = [(one.offset, one.offset + one.size) for one in map(self.layouts.__getitem__, group)]
        if all(end == start for (_, end), (start, _) in itertools.pairwise(spans)):
            return slice(spans[0][0], spans[-1][1])
        return torch.cat([torch.arange(*span, device=self.weights.device) for span in spans])

    def _group_of(self, optimizer: str) -> str:
        if optimizer not in self.groups and list(self.groups) != ["main"]:
            raise PronkError(
                f"A loss names the optimizer {optimizer}, but parameter_groups has only {', '.join(self.groups)}."
            )
        return optimizer if optimizer in self.groups else "main"

    def place(self, optimizer: str) -> Place:
        return self._places[self._group_of(optimizer)]

    def starts(self, optimizer: str) -> dict[int, int]:
        """Map each parameter of a group to where it begins in the group's gradient and moments."""
        group = self.groups[self._group_of(optimizer)]
        return dict(
            zip(group, itertools.accumulate((self.layouts[one].size for one in group), initial=0), strict=False)
        )

    def view(self, flat: Tensor, index: int, start: int) -> Tensor:
        return flat.as_strided(*self.layouts[index][:2], flat.storage_offset() + start)

    def _is_adams(self, index: int) -> bool:
        shape = self.layouts[index].shape
        return isinstance(self.rule, str) and not (self.rule == "muon" and len(shape) == 2 and min(shape) >= LEAST_SIDE)

    def prepare(self, optimizer: str) -> None:
        """Make a group's statistics, if this is its first step."""
        if optimizer in self._statistics:
            return
        starts = self.starts(optimizer)
        self._statistics[optimizer] = {}
        if isinstance(self.rule, str):
            zeros = torch.zeros_like(self.weights[self.place(optimizer)])
            fresh = {"first": zeros, "second": zeros.clone(), "steps": zeros.new_zeros(len(starts))}
            own = self.moments.setdefault(optimizer, fresh)
            for (index, start), count in zip(starts.items(), own["steps"], strict=True):
                if self._is_adams(index):
                    views = (self.view(own[name], index, start) for name in ("first", "second"))
                    self._statistics[optimizer][index] = (*views, count)
        if rest := [index for index in starts if not self._is_adams(index)]:
            roles = sorted({self.layouts[index].role for index in rest})
            groups = [
                {"params": [self._leaves[one] for one in rest if self.layouts[one].role == role], "role": role}
                for role in roles
            ]
            # With this scaling, the learning rate that suits Adam suits Muon too (Liu et al. 2025).
            muon = functools.partial(torch.optim.Muon, adjust_lr_fn="match_rms_adamw")
            self.others[optimizer] = (muon if self.rule == "muon" else self.rule)(groups)
            if "weight_decay" not in getattr(self.rule, "keywords", ()):  # AdamW's own default is not 0.
                for group in (one for one in self.others[optimizer].param_groups if "weight_decay" in one):
                    group["weight_decay"] = 0.0
            if optimizer in self._stored:
                self.others[optimizer].load_state_dict(self._stored.pop(optimizer))

    def step(self, gradient: Tensor, settings: StepSettings) -> Tensor:
        """Clip one group's flat gradient, take a step, and return the gradient's norm before clipping."""
        self.prepare(settings.optimizer)
        (gradient,), norm = clipped([gradient], settings)
        starts = self.starts(settings.optimizer).items()
        self.update({index: self.view(gradient, index, start) for index, start in starts}, settings)
        self._steps += 1
        if gradient.is_cpu and self._steps % FLUSH_STEPS == 0:
            for moment in (own[name] for own in self.moments.values() for name in ("first", "second")):
                moment.masked_fill_(moment.abs() < NEGLIGIBLE, 0)
        return norm

    def update(self, gradients: Mapping[int, Tensor], settings: StepSettings) -> None:
        """Step each parameter that is not frozen. Each gradient must have its parameter's strides."""
        statistics = self._statistics[settings.optimizer]
        moving = {index: one for index, one in gradients.items() if index not in settings.frozen}
        adams = [index for index in moving if index in statistics]
        if len(adams) == len(gradients):
            self.moments[settings.optimizer]["steps"] += 1
        else:
            for index in adams:
                statistics[index][2].add_(1)
        for factor in dict.fromkeys(settings.factors):
            if alike := [index for index in adams if settings.factors[self.layouts[index].role] == factor]:
                tensors = zip(*((self._views[one], moving[one], *statistics[one]) for one in alike), strict=True)
                numbers = {name: getattr(settings, name) for name in ("beta1", "beta2", "eps", "weight_decay")}
                fused_adam(self.rule != "adam", *map(list, tensors), lr=settings.lr * factor, **numbers)
        if other := self.others.get(settings.optimizer):
            self._step_other(other, {index: one for index, one in moving.items() if index not in statistics}, settings)

    def _step_other(
        self, other: torch.optim.Optimizer, gradients: Mapping[int, Tensor], settings: StepSettings
    ) -> None:
        """Step a torch optimiser, and restore its settings and each `grad`, so that a tape of the step stays valid."""
        decay = {"weight_decay": settings.weight_decay} if settings.weight_decay else {}
        before = [{key: group[key] for key in ("lr", *decay)} for group in other.param_groups]
        for group in other.param_groups:
            group.update(lr=settings.lr * settings.factors[group["role"]], **decay)
        for index, gradient in gradients.items():
            self._leaves[index].grad = gradient
        with torch.no_grad():
            other.step()
        with without_function_modes():
            for index in gradients:
                leaf = self._leaves[index]
                leaf.grad = None
                if storage_of(leaf) != storage_of(self.weights):  # The optimiser has assigned to `p.data`.
                    leaf.data = self._views[index].copy_(leaf.data)
        for group, own in zip(other.param_groups, before, strict=True):
            group.update(own)

    def state_dict(self) -> dict[str, Any]:
        others = self._stored | {name: one.state_dict() for name, one in self.others.items()}
        return {
            name: self.moments.get(name, {}) | ({"other": others[name]} if name in others else {})
            for name in (*self.moments, *others)
        }

    def load(self, stored: Mapping[str, Any]) -> None:
        """Load a `state_dict`. Call this before any step."""
        for name, state in stored.items():
            if "other" in state:
                self._stored[name] = state["other"]
            if moments := {key: one.to(self.weights.device, copy=True) for key, one in state.items() if key != "other"}:
                self.moments[name] = moments
