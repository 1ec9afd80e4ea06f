"""One step, taken on torch and written down: its losses, their gradients and the optimiser's steps."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution

from pronk.algorithms.base import Algorithm, Loss
from pronk.algorithms.minibatch import losses_of, tensors_of
from pronk.backends.base import record_of
from pronk.backends.compiled.adam import Stepped, adam
from pronk.backends.compiled.feeding import Feeding
from pronk.backends.compiled.lowering import assign
from pronk.backends.compiled.numbers import Live, LiveNumbers, Slot, value_of
from pronk.backends.compiled.program import View
from pronk.backends.compiled.recorder import Recorder
from pronk.backends.compiled.watch import Watch
from pronk.backends.optimizer import StepSettings, Stepper


class Taken(NamedTuple):
    """What a step gave: as tensors and numbers, or as their places among a tape's results."""

    records: list[dict[str, Any]]  # for each loss
    errors: Any
    outputs: dict[str, Any]  # of a step that has no loss


class Recording:
    def __init__(self, algorithm: Algorithm[Any], policy: str, scheme: Stepper, live: Iterable[Slot]) -> None:
        self._algorithm = algorithm
        self._policy = policy
        self._scheme = scheme
        self._flat = scheme.flat[policy]
        self._flat.attach()
        self._gradients: dict[int, View] = {}  # by their parameters' offsets
        self.watch = Watch([algorithm, self._flat.parameters], ignored=[algorithm.total, algorithm._replayer])
        self.numbers = LiveNumbers(live)
        self.recorder = Recorder()
        self.feeding = Feeding(self.recorder, self.numbers)
        self.given: list[Tensor] = []  # the minibatch, as it was
        self.inputs: list[View] = []
        self.results = [self.recorder.strayed]
        self.taken = Taken([], None, {})
        self.places = Taken([], None, {})
        self.has_met_others = False
        self.recorder.intercept = self._take_gradient

    def take(self, step: Callable[[Any], Any], minibatch: Any, own_copy: bool, wants_errors: bool) -> None:
        """`own_copy` says that nothing else sees the minibatch, so that the step may change it."""
        recorder = self.recorder
        self.given = [one.clone() for one in tensors_of(minibatch).values()]
        self.inputs = [recorder.fresh(one, kept=True, read_only=not own_copy) for one in tensors_of(minibatch).values()]
        with self.numbers, _unvalidated(), self.watch.following(), self.feeding, recorder:
            given = step(minibatch)
            if isinstance(given, dict):
                self.taken.outputs.update(given)
                self.places.outputs.update({name: self._result(one) for name, one in given.items()})
                return
            for loss in losses_of(given):
                record = record_of(loss, self._apply(loss))
                self.taken.records.append({name: value_of(one) for name, one in record.items()})
                self.places.records.append({name: self._result(one, name) for name, one in record.items()})
                if loss.errors is not None and wants_errors:
                    self.taken = self.taken._replace(errors=loss.errors.detach())
                    self.places = self.places._replace(errors=self._result(loss.errors))

    def undo(self) -> None:
        """Of a step that has raised."""
        self.watch.settle(self.numbers.identities)
        self.watch.undo()
        self.watch.settle_numbers()
        self.recorder.undo()
        for generator, state in self.recorder.generators.items():
            generator.set_state(state)

    def _result(self, value: Any, metric: str | None = None) -> int:
        with self.recorder.paused():
            if not isinstance(value, Tensor):
                source: Any = self.feeding.expression(value)
            elif metric and value.numel() != 1:
                self.recorder.give_up(f"gives the metric {metric}, which is not one number")
                return 0
            else:
                source = self.recorder.view(value.reshape(()) if metric else value)
            view = View.dense("float64", (), kept=True) if metric else View.dense(source.dtype, source.shape, kept=True)
            self.recorder.add(*[assign(view, source)][: view.buffer.nbytes])
        self.results.append(view)
        return len(self.results) - 1

    def total(self, tensor: Tensor) -> Tensor:
        """`Algorithm.total`, which other learners take part in."""
        self.has_met_others = True
        with self.recorder.paused():
            return self.recorder.call(self._scheme.total, (tensor.detach(),), {}, [], ordered=True)

    def _take_gradient(self, operation: Any, given: list[Any]) -> bool:
        """Autograd adds each parameter's gradient to the flat one. The tape reads it where it was made instead."""
        flat = self._flat.gradient.untyped_storage()._cdata
        if not any(isinstance(one, Tensor) and one.untyped_storage()._cdata == flat for one in given):
            return False
        if operation is not torch.ops.aten.add_.Tensor or given[0].storage_offset() in self._gradients:
            self.recorder.give_up("works out gradients by itself")
        else:
            self._gradients[given[0].storage_offset()] = self.recorder.view(given[1])
        return True

    def _apply(self, loss: Loss) -> Tensor:
        recorder, flat = self.recorder, self._flat
        live = StepSettings.of(self._algorithm, loss.optimizer)
        if self._gradients:
            recorder.give_up("works out gradients by itself")
        with recorder.paused():
            flat.gradient.zero_()
        loss.value.backward()
        with recorder.paused():
            settings = StepSettings(*(one.fixed() if type(one) is Live and one is not live.lr else value_of(one) for one in live))
            gradient = flat.gradient[flat.place(loss.optimizer)]
            recorder.will_change(flat.weights)
            if self._scheme.alone:
                norm = self._step_alone(gradient, loss.steps, settings, live.lr)
            else:
                norm = self._step_with_others(loss, settings, live.lr)
        self._gradients = {}
        return norm

    def _step_alone(self, gradient: Tensor, steps: Tensor, settings: StepSettings, lr: Any) -> Tensor:
        recorder, flat = self.recorder, self._flat
        moments = flat.moments_of(settings.optimizer)
        for moment in moments.values():
            recorder.will_change(moment)
        parameters, start = [], 0
        for parameter in flat.members(settings.optimizer):
            weights = recorder.view(parameter)
            first, second = (weights._replace(buffer=recorder.view(moments[name]).buffer, offset=start) for name in ("first", "second"))
            of_critic = any(span.start <= weights.offset < span.stop for span in settings.critic)
            parameters += [Stepped(weights, self._gradients.get(weights.offset), first, second, of_critic)] * bool(parameter.numel())
            start += parameter.numel()
        norm = self._scheme.step(self._policy, gradient, steps, settings)
        recorder.add(*adam(parameters, recorder.view(moments["steps"]), self.feeding.expression(lr), settings, recorder.fresh(norm)))
        return norm

    def _step_with_others(self, loss: Loss, settings: StepSettings, lr: Any) -> Tensor:
        recorder, flat = self.recorder, self._flat
        whole = recorder.view(flat.gradient)
        for parameter in (one for one in flat.members(settings.optimizer) if one.numel()):
            own = recorder.view(parameter)._replace(buffer=whole.buffer)
            recorder.add(assign(own, self._gradients.get(own.offset, 0)))
        self.has_met_others = True
        step = functools.partial(_step, self._scheme, self._policy, settings)
        given = flat.gradient, torch.as_tensor(loss.steps).detach(), self.feeding.tensor(lr, torch.float64)
        return recorder.call(step, given, {}, [flat.weights], ordered=True)


def _step(scheme: Stepper, policy: str, settings: StepSettings, gradient: Tensor, steps: Tensor, lr: Tensor) -> Tensor:
    own = gradient[scheme.flat[policy].place(settings.optimizer)]
    return scheme.step(policy, own, steps, settings._replace(lr=lr.item())).clone()


@contextmanager
def _unvalidated() -> Iterator[None]:
    """`torch.distributions` would read its arguments' values. One that is not valid still gives a NaN."""
    was = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(was)
