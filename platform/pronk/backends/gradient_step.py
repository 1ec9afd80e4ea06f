"""Trace an algorithm's step: its losses, their gradients, and what the optimiser or other learners do with them."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from pronk.algorithms.bases.algorithm import Algorithm, Loss
from pronk.algorithms.bases.minibatch import losses_of
from pronk.backends.base import record_of
from pronk.backends.flat_parameters import Stepper
from pronk.backends.optimizer import StepSettings, clipped
from pronk.compiler.assigned import AssignedTensors
from pronk.compiler.guards.numbers import Live, Slot
from pronk.compiler.lower.lowering import assign
from pronk.compiler.minibatches import tensors_of
from pronk.compiler.trace.trace import Trace
from pronk.compiler.trace.tracer import Tracer
from pronk.internals.torch import storage_of, tree_map


class GradientStep(Trace):
    """The trace of one minibatch's step, from its losses to the new weights."""

    def __init__(
        self, tracer: Tracer, algorithm: Algorithm[Any], policy: str, scheme: Stepper, live: Iterable[Slot]
    ) -> None:
        self._policy = policy
        self._scheme = scheme
        self._flat = flat = scheme.flat[policy]
        flat.attach()
        # On a GPU, Adam's few kernels on the flat gradient are captured as they are.
        self._traces_optimizer = scheme.alone and (tracer.lowers or flat.rule not in ("adam", "adamw"))
        roots = [algorithm, flat.parameters, *[flat.others] * self._traces_optimizer]
        super().__init__(tracer, roots, [algorithm.total, algorithm._step_runner], live)
        self._gradients: dict[int, Tensor] = {}  # by their parameters' offsets
        self.has_communicated = False
        self.tracer.intercept = self._take_gradient
        self.feeding.hidden_gradients = set(map(id, flat.parameters))

    def take(
        self,
        step: Callable[[Any], Any],
        minibatch: Any,
        may_change: bool,
        wants_errors: bool,
        assigned: AssignedTensors,
    ) -> None:
        with self.running(tensors_of(minibatch).values(), may_change):
            assigned.lend()
            given = step(minibatch)
            gradients = None
            for loss in () if isinstance(given, dict) else losses_of(given):
                gradients = self._differentiate(loss)
                self.keep_record(record_of(loss, self._step(loss, gradients)))
                if loss.errors is not None and wants_errors:
                    self.keep_errors(loss.errors)
            if isinstance(given, dict):
                self.keep_outputs(given)
            if self._gradients:
                self.tracer.give_up("works out gradients by itself")
            if gradients is not None and self.watch.reaches_users_code:  # pronk's own code never reads a `grad`.
                offsets = {index: one.offset for index, one in enumerate(self._flat.layouts)}
                self._lay_out(gradients, self._flat.gradient, offsets)
            assigned.settle(self.tracer)

    def total(self, tensor: Tensor) -> Tensor:
        """Stand in for `Algorithm.total`, which other learners take part in."""
        self.has_communicated = True
        with self.tracer.paused():
            return self.tracer.call(self._scheme.total, (tensor.detach(),), {}, [])

    def _take_gradient(self, operation: Any, given: list[Any]) -> bool:
        """Intercept autograd's addition to the flat gradient, so that the tape reads the gradient where it was made."""
        flat = storage_of(self._flat.gradient)
        if not any(isinstance(one, Tensor) and storage_of(one) == flat for one in given):
            return False
        if operation is not torch.ops.aten.add_.Tensor or given[0].storage_offset() in self._gradients:
            self.tracer.give_up("works out gradients by itself")
        else:
            self._gradients[given[0].storage_offset()] = given[1]
        return True

    def _differentiate(self, loss: Loss) -> dict[int, Tensor]:
        """Return the gradients that a loss has, by their parameters' offsets."""
        if self._gradients:
            self.tracer.give_up("works out gradients by itself")
        with self.tracer.paused():
            self._flat.attach()
            if self.watch.reaches_users_code:
                self.tracer.will_change(self._flat.gradient)
            self._flat.gradient.zero_()
        self._flat.differentiate(loss)
        gradients = self._gradients
        self._gradients = {}
        return gradients

    def _lay_out(self, gradients: dict[int, Tensor], flat: Tensor, starts: dict[int, int]) -> None:
        """Have the tape copy the gradients of some parameters to where they start in a flat tensor."""
        with self.tracer.paused():
            for index, start in starts.items():
                if (layout := self._flat.layouts[index]).size:
                    gradient = gradients.get(layout.offset)
                    target = self.tracer.view(self._flat.view(flat, index, start))
                    self.tracer.add(assign(target, 0 if gradient is None else self.tracer.view(gradient)))

    def _step(self, loss: Loss, gradients: dict[int, Tensor]) -> Tensor:
        flat = self._flat
        unreached = [index for index in flat.starts(loss.optimizer) if flat.layouts[index].offset not in gradients]
        live = flat.settings(loss.optimizer, lambda: unreached)
        with self.tracer.paused():
            fixed = tree_map(lambda one: one.fixed() if type(one) is Live else one, tuple(live._replace(lr=0.0)))
            settings = StepSettings(*fixed)._replace(lr=live.lr)
            if self._scheme.alone:
                flat.prepare(loss.optimizer)
            if self.tracer.obstacle or not self._traces_optimizer:
                return self._step_by_scheme(loss, gradients, settings)
        layouts = {index: flat.layouts[index] for index in flat.starts(loss.optimizer) if flat.layouts[index].size}
        with torch.no_grad():
            each = [
                gradients[one.offset] if one.offset in gradients else self.tracer.blank.new_zeros(one.shape)
                for one in layouts.values()
            ]
            scaled, norm = clipped(each, settings)
            laid_out = {
                index: gradient
                if gradient.stride() == layout.strides
                else self.tracer.blank.new_empty_strided(layout.shape, layout.strides).copy_(gradient)
                for (index, layout), gradient in zip(layouts.items(), scaled, strict=True)
            }
            flat.update(laid_out, settings)
        return norm

    def _step_by_scheme(self, loss: Loss, gradients: dict[int, Tensor], settings: StepSettings) -> Tensor:
        flat = self._flat
        moments = flat.moments.get(loss.optimizer, {}).values() if self._scheme.alone else ()
        for tensor in (flat.weights, *moments):
            self.tracer.will_change(tensor)
        own = flat.gradient[flat.place(loss.optimizer)].clone()
        self.tracer.fresh(own)
        self._lay_out(gradients, own, flat.starts(loss.optimizer))
        self.has_communicated = not self._scheme.alone
        step = functools.partial(_step, self._scheme, self._policy, settings._replace(lr=0.0))
        given = own, torch.as_tensor(loss.steps).detach(), self.feeding.tensor(settings.lr, torch.float64)
        return self.tracer.call(step, given, {}, [flat.weights])


def _step(scheme: Stepper, policy: str, settings: StepSettings, gradient: Tensor, steps: Tensor, lr: Tensor) -> Tensor:
    rate: Any = lr.item() if lr.is_cpu else lr.float()  # A GPU's fused Adam reads it where it is.
    return scheme.step(policy, gradient, steps, settings._replace(lr=rate)).clone()
