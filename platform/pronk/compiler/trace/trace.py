"""One call of a function of tensors, made on torch and written down, with all that its tape depends on."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pronk.compiler.guards.numbers import LiveNumbers, Slot, live_math, value_of
from pronk.compiler.guards.watch import Change, Obstacle, Watch
from pronk.compiler.lower.lowering import assign
from pronk.compiler.program import View
from pronk.compiler.trace.feeding import Feeding
from pronk.compiler.trace.tracer import Tracer
from pronk.internals.torch import identity_of


class Taken(NamedTuple):
    """What a step gave: as tensors and numbers, or as their places among a tape's results."""

    records: list[dict[str, Any]]  # for each loss
    errors: Any
    outputs: dict[str, Any]  # of a step that has no loss


class Trace:
    def __init__(
        self, tracer: Tracer, roots: Collection[Any], ignored: Collection[Any] = (), live: Iterable[Slot] = ()
    ) -> None:
        """The function can reach no state but through `roots`, and through the user's globals and closures."""
        self.watch = Watch(roots, ignored)
        self.numbers = LiveNumbers(live)
        self.tracer = tracer
        self.feeding = Feeding(self.tracer, self.numbers)
        self.changes: list[Change] = []  # that it made to Python's state
        self.inputs: list[View] = []
        self.results = [self.tracer.strayed]
        self.taken = Taken([], None, {})
        self.places = Taken([], None, {})

    @contextmanager
    def running(self, inputs: Collection[Tensor], may_change: bool) -> Iterator[None]:
        """Each of `inputs` is contiguous, and has a storage to itself."""
        self.inputs = [self.tracer.fresh(one, kept=True, read_only=not may_change) for one in inputs]
        stand_ins = live_math(self.watch.uses_of_math())
        here = torch.autograd.set_multithreading_enabled(False)  # a GPU's backward pass has a thread of its own
        with here, self.numbers, stand_ins, self.watch.following(), self.feeding, self.tracer:
            yield

    def settle(self) -> Obstacle | None:
        """Once it has run."""
        obstacle = self.watch.settle(self.numbers.identities)
        self.changes = [*self.watch.changes(), *(Change(slot.key, None) for slot in self.numbers.spoiled)]
        self.watch.settle_numbers()
        if any(identity_of(one) not in self.watch.generators for one in self.tracer.generators):
            obstacle = obstacle or Obstacle("makes a generator of its own", self.watch.line_of("Generator"))
        return self.tracer.obstacle or obstacle

    def undo(self) -> None:
        """Of a call that has raised."""
        self.settle()
        self.watch.undo()
        self.rewind()

    def rewind(self) -> None:
        """Put the tensors, the generators and the live numbers back as they were before the call."""
        self.numbers.rewind()
        self.tracer.undo()
        self.tracer.rewind_generators()

    def keep_outputs(self, outputs: Mapping[str, Tensor]) -> None:
        self.taken.outputs.update(outputs)
        self.places.outputs.update({name: self._result(one) for name, one in outputs.items()})

    def keep_record(self, record: Mapping[str, Any]) -> None:
        self.taken.records.append({name: value_of(one) for name, one in record.items()})
        self.places.records.append({name: self._metric(name, one) for name, one in record.items()})

    def keep_errors(self, errors: Tensor) -> None:
        self.taken = self.taken._replace(errors=errors.detach())
        self.places = self.places._replace(errors=self._result(errors))

    def _metric(self, name: str, value: Any) -> int:
        with self.tracer.paused():
            if not isinstance(value, Tensor):
                return self._keep(View.dense("float64", (), kept=True), self.feeding.expression(value))
            if value.numel() == 1:
                return self._keep(View.dense("float64", (), kept=True), self.tracer.view(value.reshape(())))
            self.tracer.give_up(f"gives the metric {name}, which is not one number")
            return 0

    def _result(self, tensor: Tensor) -> int:
        with self.tracer.paused():
            source = self.tracer.view(tensor)
            return 0 if self.tracer.obstacle else self._keep(View.dense(source.dtype, source.shape, kept=True), source)

    def _keep(self, view: View, source: Any) -> int:
        if view.buffer.nbytes:
            self.tracer.add(assign(view, source))
        self.results.append(view)
        return len(self.results) - 1
