"""Compile a torch function that maps one dict of tensors to another, and has no side effects."""

import ctypes
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pronk.compiler.guards.watch import Obstacle
from pronk.compiler.play.function import Function, Program
from pronk.compiler.trace.draws import Draws
from pronk.compiler.trace.trace import Trace
from pronk.compiler.trace.tracer import Tracer

CALLS_TRACED_CODE = True  # See `guards/watch.py`.

OfTensors = Callable[[dict[str, Tensor]], Mapping[str, Tensor]]


class Traced:
    """One call of a function, with its `program` and the `watch` under which that holds, or else its `obstacle`."""

    def __init__(
        self, function: OfTensors, example: Mapping[str, np.ndarray], roots: Collection[Any], generator: torch.Generator
    ) -> None:
        """Trace the function on the example.

        It must reach no state but through `roots`. Its random numbers become inputs, or come from `generator`.
        """
        self._tracer = tracer = Tracer(torch.device("cpu"), lowers=True)
        trace = Trace(tracer, [*roots, generator])
        inputs = {name: torch.from_numpy(np.array(array, order="C")) for name, array in example.items()}
        noise = []

        def source(kind: str, shape: Sequence[int]) -> Tensor:
            with tracer.paused():
                tensor = (torch.rand if kind == "uniform" else torch.randn)(shape, generator=generator)
                noise.append((kind, tracer.fresh(tensor, kept=True)))
            return tensor

        with torch.no_grad(), trace.running(inputs.values(), may_change=True), Draws(source, generator):
            trace.keep_outputs(function(inputs))
        self.watch = trace.watch
        self.obstacle = trace.settle()
        if not self.obstacle and (trace.changes or tracer.before):
            name = trace.changes[0].name if trace.changes else None
            self.obstacle = Obstacle(f"changes {name or 'a tensor that outlasts it'}", self.watch.line_of(name))
        tracer.undo()
        failures = [tracer.out_of_range, *([] if tracer.failed is None else [tracer.view(tracer.failed)])]
        outputs = {name: trace.results[place] for name, place in trace.places.outputs.items()}
        self.program = Program(
            tracer.statements, dict(zip(inputs, trace.inputs, strict=True)), outputs, noise, failures
        )

    def detached(self, tensors: Sequence[Tensor]) -> Program:
        """Give the program its own copy of all that it reads, so that it can be pickled. `tensors` stay writable."""
        self.program.tensors = [self._tracer.view(one) for one in tensors]
        for buffer in {self._tracer.view(one).buffer for one in self._tracer.outside}:
            is_given = any(buffer is view.buffer for view in self.program.tensors)
            if buffer.address and not is_given:
                self.program.contents[buffer] = ctypes.string_at(buffer.address, buffer.nbytes)
            buffer.address = None
            buffer.kept = True
        return self.program


class Compiled:
    """A function of pronk's own that reads nothing but its inputs. It is traced once for each set of shapes."""

    def __init__(self, function: OfTensors) -> None:
        self._function = function
        self._by_shapes: dict[tuple[Any, ...], tuple[Traced, Function | None]] = {}

    def __call__(self, inputs: dict[str, Tensor]) -> Mapping[str, Tensor]:
        arrays = {name: one.numpy(force=True) for name, one in inputs.items()}
        key = tuple((name, one.shape, one.dtype) for name, one in arrays.items())
        if key not in self._by_shapes:
            traced = Traced(self._function, arrays, [], torch.Generator())
            self._by_shapes[key] = traced, None if traced.obstacle else Function(traced.program)
        if (function := self._by_shapes[key][1]) and function(arrays):
            return {name: torch.from_numpy(one.copy()) for name, one in function.outputs.items()}
        return self._function(inputs)
