"""Record an algorithm's step: its losses, their gradients, and what the optimiser or other learners do with them."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from pronk.algorithms.base import Algorithm, Loss
from pronk.algorithms.minibatch import losses_of, tensors_of
from pronk.backends.base import record_of
from pronk.backends.compiled.adam import Stepped, adam, clip_factor
from pronk.backends.compiled.lowering import assign
from pronk.backends.compiled.numbers import Live, Slot, value_of
from pronk.backends.compiled.program import Expr, View
from pronk.backends.compiled.recorder import Recorder
from pronk.backends.compiled.recording import Recording
from pronk.backends.optimizer import Stepper, StepSettings
from pronk.internals.torch import storage_of


class GradientStep(Recording):
    def __init__(
        self, recorder: Recorder, algorithm: Algorithm[Any], policy: str, scheme: Stepper, live: Iterable[Slot]
    ) -> None:
        self._algorithm = algorithm
        self._policy = policy
        self._scheme = scheme
        self._flat = scheme.flat[policy]
        self._flat.attach()
        super().__init__(recorder, [algorithm, self._flat.parameters], [algorithm.total, algorithm._replayer], live)
        self._gradients: dict[int, View] = {}  # by their parameters' offsets
        self._leave_gradients: Callable[[], None] | None = None  # of the last loss
        self.has_met_others = False
        self.recorder.intercept = self._take_gradient

    def take(self, step: Callable[[Any], Any], minibatch: Any, may_change: bool, wants_errors: bool) -> None:
        with self.running(tensors_of(minibatch).values(), may_change):
            given = step(minibatch)
            if isinstance(given, dict):
                self.keep_outputs(given)
                return
            for loss in losses_of(given):
                self.keep_record(record_of(loss, self._apply(loss)))
                if loss.errors is not None and wants_errors:
                    self.keep_errors(loss.errors)
            if self._leave_gradients and self.watch.reaches_users_code:  # pronk's own code never reads them
                with self.recorder.paused():
                    self._leave_gradients()

    def total(self, tensor: Tensor) -> Tensor:
        """`Algorithm.total`, which other learners take part in."""
        self.has_met_others = True
        with self.recorder.paused():
            return self.recorder.call(self._scheme.total, (tensor.detach(),), {}, [])

    def _take_gradient(self, operation: Any, given: list[Any]) -> bool:
        """Autograd adds each parameter's gradient to the flat one. The tape reads it where it was made instead."""
        flat = storage_of(self._flat.gradient)
        if not any(isinstance(one, Tensor) and storage_of(one) == flat for one in given):
            return False
        if operation is not torch.ops.aten.add_.Tensor or given[0].storage_offset() in self._gradients:
            self.recorder.give_up("works out gradients by itself")
        else:
            self._gradients[given[0].storage_offset()] = self.recorder.view(given[1])
        return True

    def _apply(self, loss: Loss) -> Tensor:
        live = StepSettings.of(self._algorithm, loss.optimizer)
        if self._gradients:
            self.recorder.give_up("works out gradients by itself")
        with self.recorder.paused():
            self._flat.attach()
            if self.watch.reaches_users_code:
                self.recorder.will_change(self._flat.gradient)
            self._flat.gradient.zero_()
        if self.watch.optimizers and self._trains_others(loss.value):
            self.recorder.give_up("gives gradients to an optimiser of the algorithm's own")
        loss.value.backward()
        with self.recorder.paused():
            fixed: list[Any] = [
                one.fixed() if type(one) is Live else one for one in live._replace(lr=value_of(live.lr))
            ]
            moments = self._flat.moments_of(loss.optimizer).values() if self._scheme.alone else ()
            for tensor in (self._flat.weights, *moments):
                self.recorder.will_change(tensor)
            step = self._step_on_tape if self._scheme.alone and self.recorder.lowers else self._step_by_scheme
            norm = step(
                self._flat.gradient[self._flat.place(loss.optimizer)], loss.steps, StepSettings(*fixed), live.lr
            )
        self._gradients = {}
        return norm

    def _trains_others(self, loss: Tensor) -> bool:
        """Such an optimiser drops its parameters' `grad` at each step, and so no tape would hold for long."""
        groups = (group for optimizer in self.watch.optimizers for group in optimizer.param_groups)
        theirs = {id(parameter) for group in groups for parameter in group["params"]}
        nodes = [loss.grad_fn] if loss.grad_fn else []
        seen = set(nodes)
        for node in nodes:
            new = {one for one, _ in node.next_functions if one} - seen
            seen |= new
            nodes += new
        return any(id(getattr(node, "variable", None)) in theirs for node in nodes)

    def _members(self, optimizer: str) -> Iterator[tuple[View, int]]:
        """Each parameter of the group, and where it begins in the group's gradient and moments."""
        start = 0
        for parameter in (one for one in self._flat.members(optimizer) if one.numel()):
            yield self.recorder.view(parameter), start
            start += parameter.numel()

    def _write_gradients(self, gradients: dict[int, View], optimizer: str, clip: Expr | None) -> None:
        """Leave in each parameter's `grad` what torch does. With no `clip`, the scheme has left those of its group."""
        flat = self._flat
        buffer = self.recorder.view(flat.gradient).buffer
        stepped = set(flat.members(optimizer) if isinstance(flat.place(optimizer), slice) else ())  # in place
        for parameter in (one for one in flat.parameters if one.numel() and (clip or one not in stepped)):
            target = self.recorder.view(parameter)._replace(buffer=buffer)
            source: Any = gradients.get(target.offset, 0)
            if source and clip and parameter in stepped:
                factor = View.dense("float32", ())
                self.recorder.add(assign(factor, clip))
                source = source.load() * factor.load(source.shape)
            self.recorder.add(assign(target, source))

    def _step_on_tape(self, gradient: Tensor, steps: Tensor, settings: StepSettings, lr: Any) -> Tensor:
        recorder = self.recorder
        moments = {name: recorder.view(one) for name, one in self._flat.moments_of(settings.optimizer).items()}
        parameters = []
        for weights, start in self._members(settings.optimizer):
            first, second = (weights._replace(buffer=moments[one].buffer, offset=start) for one in ("first", "second"))
            factor = next((own for span, own in settings.factors if span.start <= weights.offset < span.stop), 1.0)
            parameters.append(Stepped(weights, self._gradients.get(weights.offset), first, second, factor))
        norm = self._scheme.step(self._policy, gradient, steps, settings)
        length = recorder.fresh(norm)
        recorder.add(*adam(parameters, moments["steps"], self.feeding.expression(lr), settings, length))
        clip = clip_factor(length.load(), settings)
        self._leave_gradients = functools.partial(self._write_gradients, self._gradients, settings.optimizer, clip)
        return norm

    def _step_by_scheme(self, gradient: Tensor, steps: Tensor, settings: StepSettings, lr: Any) -> Tensor:
        recorder = self.recorder
        own = gradient.clone()
        buffer = recorder.fresh(own).buffer
        for weights, start in self._members(settings.optimizer):
            recorder.add(assign(weights._replace(buffer=buffer, offset=start), self._gradients.get(weights.offset, 0)))
        self.has_met_others = not self._scheme.alone
        self._leave_gradients = functools.partial(self._write_gradients, self._gradients, settings.optimizer, None)
        step = functools.partial(_step, self._scheme, self._policy, settings)
        is_read = self.watch.reaches_users_code and isinstance(self._flat.place(settings.optimizer), slice)
        left = [gradient] if is_read else []
        given = own, torch.as_tensor(steps).detach(), self.feeding.tensor(lr, torch.float64), *left
        return recorder.call(step, given, {}, [self._flat.weights, *left])


def _step(
    scheme: Stepper, policy: str, settings: StepSettings, gradient: Tensor, steps: Tensor, lr: Tensor, *left: Tensor
) -> Tensor:
    """Step by the scheme, and copy what that makes of the gradient into each of `left`."""
    rate: Any = lr.item() if lr.is_cpu else lr.float()  # a GPU's fused Adam reads it where it is
    norm = scheme.step(policy, gradient, steps, settings._replace(lr=rate)).clone()
    for tensor in left:
        tensor.copy_(gradient)
    return norm
