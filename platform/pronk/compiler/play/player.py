"""Play tapes on a CPU, with the calling thread and its helper threads."""

import functools
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pronk.compiler.guarded_tape import Planned
from pronk.compiler.minibatches import Minibatches, tensors_of
from pronk.compiler.play.results import gather_results
from pronk.compiler.play.tape import MOST_THREADS, Scratch, Tape
from pronk.compiler.trace.trace import Taken, Trace
from pronk.errors import PronkError
from pronk.kernels.jit import address_of
from pronk.kernels.player import WORD, multiply, play

WORTH_WAKING = 150_000  # Work of fewer nanoseconds is done before a helper has woken.


class CpuPlayer:
    """The player of machine-code tapes, which owns the helper threads."""

    device = torch.device("cpu")
    lowers = True

    def __init__(self, threads: int, threads_now: Callable[[], int] | None = None) -> None:
        """`threads_now` says how many of the threads the next steps may use. No result depends on that."""
        self.threads = min(threads, MOST_THREADS)
        self._threads_now = threads_now or (lambda: threads)
        self._stamp = 0
        self._scratch = Scratch()
        self._jobs: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self._helpers = [
            threading.Thread(target=self._serve, name=f"pronk-helper-{index}", daemon=True)
            for index in range(self.threads - 1)
        ]
        address_of(multiply)
        self._play([], [], np.zeros(0, np.int64))  # This compiles the player now, as the line above does the product.
        for helper in self._helpers:
            helper.start()

    def make_tape(self, trace: Trace) -> Tape:
        statements = trace.tracer.statements
        return Tape(statements, trace.inputs, trace.feeding.buffer, trace.results, self.threads, self._scratch)

    def play(self, planned: Sequence[Planned], inputs: Minibatches[Any], first: int) -> Taken:
        chosen = np.zeros(len(planned), np.int64)
        if inputs.order is not None:
            starts = np.cumsum([0, *inputs.sizes])[first : first + len(planned)]
            chosen = inputs.order.data_ptr() + starts * inputs.order.element_size()
        rows = self._play(planned, [*tensors_of(inputs.data).values()], chosen)
        return gather_results([guarded for guarded, _ in planned], rows)

    def _play(self, planned: Sequence[Planned], tensors: Sequence[Tensor], chosen: np.ndarray) -> np.ndarray:
        """Play the steps, and return their results as bytes. `chosen` has their columns' addresses, or 0 for all."""
        tapes = list({id(guarded): guarded.tape for guarded, _ in planned}.values())
        width = max((tape.feed_bytes for tape in tapes), default=0) // WORD
        feeds = np.array([numbers + [0] * (width - len(numbers)) for _, numbers in planned], np.float64)
        results = np.empty((len(planned), max((tape.result_bytes for tape in tapes), default=0)), np.uint8)
        steps = np.empty((len(planned), 4), np.int64)
        steps[:, 0] = [guarded.tape.address for guarded, _ in planned]
        steps[:, 1] = chosen
        for column, rows in ((2, feeds), (3, results)):
            steps[:, column] = np.arange(len(rows)) * rows.strides[0] + rows.ctypes.data
        dense = [tensor.contiguous() for tensor in tensors]
        layouts = np.array([_layout(tensor, tensors[0]) for tensor in dense], np.int64).reshape(-1, 4)
        call = functools.partial(play, steps, layouts, self._stamp, np.zeros(1, np.int64))
        self._stamp += len(planned)
        if tapes and len(planned) * tapes[0].nanoseconds > WORTH_WAKING:
            for member in range(1, min(self._threads_now(), max(tape.threads for tape in tapes))):
                self._jobs.put(functools.partial(_help, call, member, tapes))
        call(0)
        for tape in tapes:
            if error := tape.error:
                tape.error = None
                raise error
        return results

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()

    def close(self) -> None:
        for _ in self._helpers:
            self._jobs.put(None)
        for helper in self._helpers:
            helper.join()


def _help(call: Callable[[int], None], member: int, tapes: Any) -> None:
    """Help to play some steps. `tapes` keeps them alive, since a helper may start after they have been dropped."""
    call(member)


def _layout(tensor: Tensor, first: Tensor) -> tuple[int, ...]:
    length, columns = tensor.shape[:2]
    if columns != first.shape[1]:
        raise PronkError("A batch's tensors must all have its columns on their second axis. Check pipeline.stages.")
    size = tensor.nbytes // max(1, length * columns)
    return tensor.data_ptr(), length, columns * size, size
