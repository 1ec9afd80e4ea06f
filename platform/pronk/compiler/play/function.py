"""A traced function that plays on one thread, on NumPy arrays. Unless it calls back into torch, it needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from pronk.compiler.noise import Noise
from pronk.compiler.play.tape import Code, Scratch
from pronk.compiler.program import Buffer, Call, Statement, View, flattened
from pronk.kernels.jit import compiled_form
from pronk.kernels.player import repeat

MOST_NOISE = 2**16  # numbers that are drawn ahead, unless one call needs more


@dataclass
class Program:
    """The statements of a traced function, with the views through which it is called."""

    statements: list[Statement]
    inputs: dict[str, View]
    outputs: dict[str, View]
    noise: list[tuple[str, View]]  # each with its kind, "uniform" or "normal"
    failures: list[View]  # One of them is set where torch would have raised an error.
    tensors: list[View] = field(default_factory=list)  # Its owner may write to these between calls.
    contents: dict[Buffer, bytes] = field(default_factory=dict)  # copies of the memory that it was detached from

    @property
    def calls_torch(self) -> bool:
        return any(isinstance(one, Call) for one in flattened(self.statements))


class Function:
    """A compiled program, whose `outputs` last until the next call. If it is detached, each has its own memory."""

    def __init__(self, program: Program) -> None:
        self._code = code = Code(program.statements, [], Scratch())
        (self.lines,) = code.write_lines([code.statements])
        for buffer, contents in program.contents.items():
            code.array(View(buffer, "uint8", 0, (buffer.nbytes,), (1,)))[:] = np.frombuffer(contents, np.uint8)
        self.inputs = {name: code.array(view) for name, view in program.inputs.items()}
        self.outputs = {name: code.array(view) for name, view in program.outputs.items()}
        self.tensors = [code.array(view) for view in program.tensors]
        self.noise = [code.array(view) for _, view in program.noise]
        self.failures = [code.has_error, *(code.array(view).reshape(1) for view in program.failures)]
        self.calls_ahead = min(256, max(1, MOST_NOISE // max(1, sum(one.size for one in self.noise))))
        self.ahead = [np.zeros((self.calls_ahead, *one.shape), np.float32) for one in self.noise]
        self._kinds = [kind for kind, _ in program.noise]
        self._words = np.array([0, self.lines])
        self._address = self._words.ctypes.data
        self._play = compiled_form(repeat, self._address)
        self._words[0] = 1
        self.seed(0)

    def seed(self, seed: int) -> None:
        self._noise = Noise(seed)
        self.cursor = self.calls_ahead  # the row of `ahead` that the next call takes

    def draw_ahead(self) -> int:
        """Draw more noise if all has been used, and return the number of calls that it is enough for."""
        if self.cursor == self.calls_ahead:
            for draw, array in enumerate(self.ahead):
                self._noise.fill(draw, self._kinds[draw], array)
            self.cursor = 0
        return self.calls_ahead - self.cursor

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> bool:
        """Fill `outputs`, and return whether that has gone well. If not, torch can say what is wrong."""
        for name, own in self.inputs.items():
            own[...] = inputs[name]
        if self.noise:
            self.draw_ahead()
            for own, ahead in zip(self.noise, self.ahead, strict=True):
                own[...] = ahead[self.cursor]
            self.cursor += 1
        self._play(self._address)
        return not any(map(np.ndarray.item, self.failures))
