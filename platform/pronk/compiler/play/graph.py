"""A recorded step on a GPU: torch's own kernels, captured as one CUDA graph.

Its statements are calls and copies alone. Autograd and the user's Python ran when it was recorded, so the capture
sees nothing but launches. On any other device the same calls are made one by one, which is how the tests check them.
"""

import functools
import gc
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from pronk.compiler.devices import to_device
from pronk.compiler.guarded_tape import Planned
from pronk.compiler.minibatches import Minibatches, tensors_of
from pronk.compiler.play.tape import WORD, round_up
from pronk.compiler.program import Buffer, Call, Expr, Loop, View
from pronk.compiler.schedule.simplify import needed
from pronk.compiler.trace.trace import Taken, Trace
from pronk.internals.torch import without_function_modes

Memory = dict[Buffer, Tensor]  # each buffer's bytes
LAUNCH_NANOSECONDS = 3_000  # an estimate of a small kernel's time in a graph


def capture(launch: Callable[[], None], generators: Collection[torch.Generator]) -> Callable[[], None]:
    """Capture the launches as a graph. If that fails, the thread's stream and the generators are left as they were."""
    default = torch.cuda.default_generators[torch.cuda.current_device()]  # Every capture includes this one.
    states = {generator: generator.clone_state() for generator in (default, *generators)}
    graph = torch.cuda.CUDAGraph()
    for generator in generators:
        graph.register_generator_state(generator)
    # Streams are dealt from a pool for each priority. One that a loader also had would put its copies in the graph.
    stream = torch.cuda.Stream(priority=-1)
    was_collecting = gc.isenabled()
    gc.disable()  # If the collector freed an earlier graph now, the capture would fail.
    try:
        # torch leaves the capture's stream only if the capture ends well. The outer context always does.
        with torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            launch()
    except BaseException:
        for generator, state in states.items():  # Before torch 2.13, they would stay in capture mode.
            generator.graphsafe_set_state(state)
        raise
    finally:
        if was_collecting:
            gc.enable()
    return graph.replay


def _bytes_of(tensor: Tensor) -> Tensor:
    return tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def _tensor(memory: Memory, view: View) -> Tensor:
    dtype = getattr(torch, view.dtype)
    if 0 in view.shape:  # No statement fills an empty tensor, so its buffer may have no memory.
        return next(iter(memory.values())).new_empty(view.shape, dtype=dtype)
    typed = memory[view.buffer].view(dtype)
    return typed.as_strided(view.shape, view.strides, typed.storage_offset() + view.offset)


def _view_of(load: Expr, shape: tuple[int, ...]) -> View:
    return View(load.place.buffer, load.dtype, load.place.offset, shape, load.place.strides)


class Graph:
    """A step as a CUDA graph. Fill `inputs` and `feed`, call `run`, and read `results`."""

    def __init__(self, trace: Trace, device: torch.device) -> None:
        tracer = trace.tracer
        self._statements = needed(tracer.statements)
        self.nanoseconds = LAUNCH_NANOSECONDS * len(self._statements)
        sizes = [round_up(view.buffer.nbytes, WORD) for view in trace.results]
        self.offsets = [sum(sizes[:index]) for index in range(len(sizes))]
        self.results = torch.zeros(sum(sizes), dtype=torch.uint8, device=device)
        self._views = trace.results
        lasting = [trace.feeding.buffer, *(view.buffer for view in trace.inputs)]
        self._memory = {buffer: self.results.new_zeros(buffer.nbytes) for buffer in lasting}
        self._memory |= self._laid_out(self.results)
        self._memory |= {tracer.view(one).buffer: _bytes_of(one) for one in tracer.outside}
        self.inputs = [_tensor(self._memory, view) for view in trace.inputs]
        feed = trace.feeding.buffer
        self.feed = _tensor(self._memory, View(feed, "float64", 0, (feed.nbytes // WORD,), (1,)))
        self.run = capture(self._launch, tracer.generators) if device.type == "cuda" else self._launch

    def _laid_out(self, results: Tensor) -> Memory:
        pairs = zip(self._views, self.offsets, strict=True)
        return {view.buffer: results[start : start + view.buffer.nbytes] for view, start in pairs}

    def copy_results(self) -> Callable[[int], Tensor]:
        """Copy the results on the device, and return a function that gives each by its index."""
        memory = self._laid_out(self.results.clone())
        return functools.cache(lambda index: _tensor(memory, self._views[index]))

    @torch.no_grad()
    def _launch(self) -> None:
        memory = dict(self._memory)
        used = [{span.buffer for span in (*one.reads(), *one.writes())} for one in self._statements]
        last_use = {buffer: index for index, buffers in enumerate(used) for buffer in buffers}
        with without_function_modes():
            for index, one in enumerate(self._statements):
                if isinstance(one, Call):
                    self._call(one, memory)
                else:
                    self._copy(one, memory)
                for buffer in (buffer for buffer in used[index] if last_use[buffer] == index):
                    if buffer not in self._memory:
                        memory.pop(buffer, None)

    def _call(self, call: Call, memory: Memory) -> None:
        made = call.bind(*(_tensor(memory, view) for view in (*call.sources, *call.changed)))()
        for view, tensor in zip(call.outs, made, strict=True):
            layout = tensor.storage_offset(), tensor.stride(), tensor.untyped_storage().nbytes()
            if view.buffer not in memory and layout == (view.offset, view.strides, view.buffer.nbytes):
                memory[view.buffer] = _bytes_of(tensor)
            else:
                self._target(view, memory).copy_(tensor)

    def _copy(self, loop: Loop, memory: Memory) -> None:
        target = self._target(_view_of(loop.targets[0], loop.shape), memory)
        source = loop.nodes[0]  # Any other nodes are casts.
        if source.op == "constant":
            target.fill_(source.value)
        else:
            target.copy_(_tensor(memory, _view_of(source, loop.shape)))

    def _target(self, view: View, memory: Memory) -> Tensor:
        if view.buffer not in memory:
            memory[view.buffer] = self.results.new_empty(view.buffer.nbytes)
        return _tensor(memory, view)


class GraphPlayer:
    """The player of CUDA graphs. It never waits for the device."""

    lowers = False
    threads = 1

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def make_tape(self, trace: Trace) -> Graph:
        return Graph(trace, self.device)

    def play(self, planned: Sequence[Planned], inputs: Minibatches[Any], first: int) -> Taken:
        width = max(len(numbers) for _, numbers in planned)
        padded = [numbers + [0] * (width - len(numbers)) for _, numbers in planned]
        feeds = to_device(torch.tensor(padded, dtype=torch.float64), self.device)
        records = []
        errors = []
        for index, (guarded, _) in enumerate(planned):
            graph = guarded.tape
            minibatch = tensors_of(inputs.minibatch(first + index)).values()
            for own, given in zip(graph.inputs, minibatch, strict=True):
                own.copy_(to_device(given.detach(), self.device))
            graph.feed.copy_(feeds[index, : len(graph.feed)])
            graph.run()
            result = graph.copy_results()
            places = guarded.places
            records += [{name: result(place) for name, place in record.items()} for record in places.records]
            errors.append(None if places.errors is None else result(places.errors))
        outputs = {name: result(place) for name, place in places.outputs.items()}
        found = [one for one in errors if one is not None]
        return Taken(records, torch.cat(found) if len(found) == len(errors) else None, outputs)
