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
    """The results of a step, either as tensors and numbers or as their indices among a tape's results."""

    records: list[dict[str, Any]]  # for each loss
    errors: Any
    outputs: dict[str, Any]  # filled by a step that has no loss


class Trace:
    """The tracer, the guards and the results of one traced call."""

    def __init__(
        self, tracer: Tracer, roots: Collection[Any], ignored: Collection[Any] = (), live: Iterable[Slot] = ()
    ) -> None:
        """Prepare to trace a function that reaches state only through `roots` and the user's globals and closures."""
        self.watch = Watch(roots, ignored)
        self.numbers = LiveNumbers(live)
        self.tracer = tracer
        self.feeding = Feeding(self.tracer, self.numbers)
        self.changes: list[Change] = []  # the call's changes to Python's state
        self.inputs: list[View] = []
        self.results = [self.tracer.out_of_range]
        self.taken = Taken([], None, {})
        self.places = Taken([], None, {})

    @contextmanager
    def running(self, inputs: Collection[Tensor], may_change: bool) -> Iterator[None]:
        """Trace the body of the `with`. Each of `inputs` must be contiguous, and have a storage to itself."""
        self.inputs = [self.tracer.fresh(one, kept=True, read_only=not may_change) for one in inputs]
        stand_ins = live_math(self.watch.uses_of_math())
        # A GPU's backward pass would run on a thread of its own.
        here = torch.autograd.set_multithreading_enabled(False)
        with here, self.numbers, stand_ins, self.watch.following(), self.feeding, self.tracer:
            yield

    def settle(self) -> Obstacle | None:
        """Fix the guards once the call has run, and return any obstacle to compiling it."""
        obstacle = self.watch.settle(self.numbers.identities)
        self.changes = [*self.watch.changes(), *(Change(slot.key, None) for slot in self.numbers.non_numeric)]
        self.watch.settle_numbers()
        if any(identity_of(one) not in self.watch.generators for one in self.tracer.generators):
            obstacle = obstacle or Obstacle("makes a generator of its own", self.watch.line_of("Generator"))
        return self.tracer.obstacle or obstacle

    def undo(self) -> None:
        """Undo a call that has raised an error."""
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
