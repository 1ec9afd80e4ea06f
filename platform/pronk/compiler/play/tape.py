"""A recorded step, made ready to play: its memory, its machine code, and the tables that `kernels/player.py` reads."""

import ctypes
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from pronk.compiler.codegen.assembly import function_of
from pronk.compiler.program import SIZES, Buffer, Call, Expr, Loop, Product, Repeat, Statement, View, flattened
from pronk.compiler.schedule.simplify import simplified
from pronk.compiler.schedule.tasks import Task, make_lanes, make_tasks
from pronk.kernels.jit import address_of
from pronk.kernels.machine_code import Function, compiler
from pronk.kernels.player import WORD, multiply, repeat

LINE = 64  # A cache line has this many bytes, and a vector that straddles two takes twice as long to load.
MOST_THREADS = 8
WORTH_A_THREAD = 0.85  # One more thread must cut the estimated time to this fraction.


def _aligned(nbytes: int) -> np.ndarray:
    padded = np.zeros(nbytes + LINE, np.uint8)
    return padded[-padded.ctypes.data % LINE :][:nbytes]


def round_up(nbytes: int, unit: int) -> int:
    return math.ceil(nbytes / unit) * unit


class Scratch:
    """Memory for what lasts no longer than a step. Tapes that never play at the same time share one."""

    def __init__(self) -> None:
        self._memory = _aligned(0)

    def __call__(self, nbytes: int) -> np.ndarray:
        if nbytes > len(self._memory):
            self._memory = _aligned(nbytes)
        return self._memory


class Code:
    """Statements as machine code, with the memory that they work in."""

    def __init__(self, statements: Sequence[Statement], side_by_side: Sequence[Buffer], scratch: Scratch) -> None:
        self.error: BaseException | None = None  # the error that a call into Python has raised
        self.has_error = np.zeros(1, bool)
        self._alive: list[Any] = []
        self._addresses: dict[Buffer, int] = {}
        self.statements = simplified(statements)
        used = {span.buffer: None for one in flattened(self.statements) for span in (*one.reads(), *one.writes())}
        self._first_bytes = self._place(side_by_side, WORD)
        self._place([buffer for buffer in used if buffer.is_temporary], LINE, scratch)
        self._place([buffer for buffer in used if buffer not in self._addresses], LINE)

    def _place(self, buffers: Sequence[Buffer], unit: int, allocate: Callable[[int], np.ndarray] = _aligned) -> int:
        """Place the buffers that have no address side by side, and return the bytes that they take."""
        own = [buffer for buffer in buffers if buffer.address is None]
        memory = allocate(sum(round_up(buffer.nbytes, unit) for buffer in own))
        address = memory.ctypes.data
        for buffer in own:
            self._addresses[buffer] = address
            address += round_up(buffer.nbytes, unit)
        self._addresses |= {buffer: buffer.address for buffer in buffers if buffer.address is not None}
        self._alive.append(memory)
        return len(memory)

    def _table(self, words: Iterable[int]) -> int:
        self._alive.append(table := np.array([*words], np.int64))
        return table.ctypes.data

    def write_lines(self, groups: Sequence[Sequence[Statement]]) -> list[int]:
        """Compile some groups of statements, and return the address of each one's list of lines."""
        loops = (one for group in groups for one in flattened(group) if type(one) is Loop)
        functions = {one: function_of(one) for one in loops}
        texts = [Function(one.text, one.declarations) for one in functions.values()]
        code = dict(zip(functions, compiler().addresses(texts), strict=True))
        product = address_of(multiply)

        def words(one: Statement) -> list[int]:
            if isinstance(one, Repeat):
                turns = self._table([one.count, lines(one.body)])
                return [*(word for inner in one.once for word in words(inner)), address_of(repeat), turns]
            if isinstance(one, Call):
                return [self._callback(one), 0]
            if isinstance(one, Product):
                return [product, self._table(self._product_words(one))]
            buffers = [self._addresses[buffer] + start for buffer, start in functions[one].arguments]
            coefficients = self._table(np.array(functions[one].coefficients, np.float64).view(np.int64))
            return [code[one], self._table([*buffers, coefficients])]

        def lines(group: Sequence[Statement]) -> int:
            return self._table([*(word for one in group for word in words(one)), 0])

        return [lines(group) for group in groups]

    def _start_of(self, load: Expr) -> int:
        return self._addresses[load.place.buffer] + load.place.offset * SIZES[load.dtype]

    def _product_words(self, product: Product) -> list[int]:
        left, right, *bias = product.values
        start = [self._start_of(bias[0]), bias[0].place.strides[0]] if bias else [0, 0]
        (target,) = product.targets
        steps = [*map(self._start_of, left.args[0].args)] if left.args else left.place.strides[::2]
        operands = [self._start_of(left), *steps, self._start_of(right), right.place.strides[2], *start]
        return [*product.shape, self._start_of(target), target.place.strides[0], *operands, len(left.args)]

    def _callback(self, call: Call) -> int:
        import torch  # A worker whose tape makes no call never loads it.

        tensors = [torch.from_numpy(self.array(view)).view(getattr(torch, view.dtype)) for view in call.views]
        sources = len(call.sources)
        outs = tensors[sources : sources + len(call.outs)]
        make = call.bind(*tensors[:sources], *tensors[sources + len(outs) :])

        def function() -> None:
            for target, value in zip(outs, make(), strict=True):
                target.copy_(value)

        self._alive.append(pointer := ctypes.CFUNCTYPE(None, ctypes.c_int64)(functools.partial(self._guard, function)))
        return ctypes.cast(pointer, ctypes.c_void_p).value or 0

    def _guard(self, function: Callable[[], None], _: int) -> None:
        """Call a function and keep its error, which cannot pass through machine code, until the steps are over."""
        try:
            if self.error is None:
                function()
        except BaseException as error:
            self.error = error
            self.has_error[0] = True

    def array(self, view: View) -> np.ndarray:
        """Return a view's memory as an array. An input that nothing reads has none, and gets some that is not used."""
        dtype = "int16" if view.dtype == "bfloat16" else view.dtype
        if view.buffer not in self._addresses or not view.buffer.nbytes:
            return np.zeros(view.shape, dtype)
        memory: Any = (ctypes.c_char * view.buffer.nbytes).from_address(self._addresses[view.buffer])
        size = SIZES[view.dtype]
        return np.ndarray(view.shape, dtype, memory, view.offset * size, [one * size for one in view.strides])


class Tape(Code):
    """A step's code and tasks. The player fills `inputs` and `feed` before each step, and then takes `results`."""

    def __init__(
        self,
        statements: Sequence[Statement],
        inputs: Sequence[View],
        feed: Buffer,
        results: Sequence[View],
        threads: int,
        scratch: Scratch,
    ) -> None:
        super().__init__(statements, [view.buffer for view in results], scratch)
        self.results = results
        self.feed_bytes = feed.nbytes
        self.result_bytes = self._first_bytes
        first = self._addresses[results[0].buffer]
        self.offsets = [self._addresses[view.buffer] - first for view in results]
        tasks = make_tasks(self.statements)
        lanes, self.nanoseconds = make_lanes(tasks, 1)
        while len(lanes) < min(threads, MOST_THREADS):
            more, nanoseconds = make_lanes(tasks, len(lanes) + 1)
            if nanoseconds > WORTH_A_THREAD * self.nanoseconds:
                break
            lanes = more
            self.nanoseconds = nanoseconds
        self.threads = len(lanes)
        needed = {one for task in tasks for one in task.needs}
        end = Task([], 0, {task: 0 for task in tasks if task not in needed})
        places = self._write_tasks([*tasks, end])
        lists = self._table([self._table([*map(places.__getitem__, lane), 0]) for lane in (*lanes, [end])])
        targets = self._table([self._addresses.get(view.buffer, 0) for view in inputs])
        feeding = self._addresses.get(feed, 0), self.feed_bytes * (feed in self._addresses)
        self.address = self._table(
            [self.threads, lists, targets, inputs[0].shape[1], *feeding, first, self.result_bytes]
        )

    def _write_tasks(self, tasks: Sequence[Task]) -> dict[Task, int]:
        self._alive.append(table := _aligned(LINE * len(tasks)).view(np.int64).reshape(len(tasks), -1))
        places = {task: table.ctypes.data + LINE * index for index, task in enumerate(tasks)}
        for task, words, lines in zip(tasks, table, self.write_lines([one.statements for one in tasks]), strict=True):
            words[:4] = 0, 0, lines, self._table([*map(places.__getitem__, task.needs), 0])
        return places
