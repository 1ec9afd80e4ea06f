"""The arenas of a compiled env's copies: stepping them, moving them to Python and back, and undoing a step."""

import ctypes
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from pronk.envs.compiled.buffers import Buffers
from pronk.envs.compiled.facts import is_immutable
from pronk.envs.compiled.kinds import WORD, Site, Unsupported
from pronk.envs.compiled.library.harness import Copy
from pronk.envs.compiled.packing import BASE, KindMismatch, Packed, Packer
from pronk.envs.compiled.program import Program
from pronk.envs.compiled.unpacking import Unpacker, words_at
from pronk.internals.numpy import function_address
from pronk.kernels import arena
from pronk.kernels.jit import compiled_form
from pronk.kernels.machine_code import NAME, Function, compiler

USUAL_ARENA = 2048  # words
USUAL_WORDS = 2**17  # words in all the arenas, few enough to stay in the CPU's cache
MOST_WORDS = 2**28  # words in all the arenas
CALLBACK = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)
SAVE_EVERY = 65_536  # steps of single copies


def machine_code(program: Program) -> int:
    """Return the address of a program's function, which is compiled unless it is in the cache."""
    own = compiler()
    for name in program.functions:
        if name.startswith("numpy."):
            llvm.add_symbol(name, function_address(name.removeprefix("numpy.")))
        elif not name.startswith("llvm.") and not llvm.address_of_symbol(name):
            raise Unsupported(f"needs the C function {name}, which this system lacks")
    text = f"define i64 {NAME}(ptr %arena) nounwind {{\n{program.body}\n}}"
    return own.addresses([Function(text, program.declarations)])[0]


def _snapshot_streams(streams: Iterable[Any]) -> Callable[[], None]:
    """Return a function that puts some generators back to where they are now."""
    distinct = {id(stream.source): stream for stream in streams}.values()
    states = [(stream, stream.source.state, stream.spare.copy()) for stream in distinct]

    def put_back() -> None:
        for stream, state, spare in states:
            stream.source.state = state
            stream.spare[:] = spare

    return put_back


class Machine:
    """The arenas of a compiled env's copies, and the machine code that steps them.

    A step that traps has been half taken. To undo it, the steps since the arenas were last saved are taken again.
    """

    def __init__(self, program: Program, copies: Sequence[Copy], buffers: Buffers) -> None:
        """Move the copies into arenas, or raise KindMismatch if one holds a value that the program is not made for."""
        self.program = program
        self.callouts = 0
        self.last_callout = ""
        self._longest_log = max(16, SAVE_EVERY // max(16, len(copies)))
        self._copies = copies
        self._actions = buffers.actions
        self._active = buffers.step.active
        self._sums = buffers.sums.values()
        self._packer = Packer(program)
        self._unpacker = Unpacker(program)
        self._packed = [self._packer.pack(copy) for copy in copies]
        changing = [id(one) for packed in self._packed for one in packed.changing]
        if len(set(changing)) < len(changing):
            raise Unsupported("has copies that share an object and change it")
        self._function = machine_code(program)
        self._callback = CALLBACK(self._call_out)
        buffers.callback[0] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        self._make_arenas(max(len(packed.words) for packed in self._packed))
        for index, packed in enumerate(self._packed):
            self._move_in(index, packed)
        self._advance = compiled_form(arena.advance, self._function, self._arenas, self._spare, 0, 0)
        self.save()

    def _call_out(self, number: int, base: int, block: int) -> int:
        """Call a function for compiled code. The result replaces the arguments in their block."""
        callout = self.program.callouts[number]
        self.callouts += 1
        self.last_callout = callout.name
        packed = self._packed[(base - self._arenas.ctypes.data) // self._arenas.strides[0]]
        try:
            words, self._result = callout.run(self._unpacker.value(packed, callout.given, block))
        except BaseException:  # Python then takes the step, and raises the error again.
            return 1
        words_at(block, len(words))[:] = words
        return 0

    def _make_arenas(self, live: int) -> None:
        size = max(8 * live, min(USUAL_ARENA, USUAL_WORDS // len(self._copies)))
        if size * len(self._copies) > MOST_WORDS:
            raise Unsupported("holds too much memory")
        self._arenas = np.zeros((len(self._copies), size), np.int64)
        self._spare = np.zeros(size, np.int64)

    def _move_in(self, index: int, packed: Packed) -> None:
        arena.collect(np.array(packed.words, np.int64), BASE, self._spare, self._arenas[index])
        packed.words = []

    def _grow(self, live: int) -> None:
        old = self._arenas
        self._make_arenas(live)
        for words, new in zip(old, self._arenas, strict=True):
            arena.collect(words, words.ctypes.data, self._spare, new)

    def save(self, first: int = 0) -> None:
        """Keep the present state, in which the copies before `first` have taken the step that is under way."""
        used = int((self._arenas[:, arena.TOP] - self._arenas[:, arena.END]).max()) // WORD + self._arenas.shape[1]
        self._saved = self._arenas[:, :used].copy()
        self._saved_active = self._active.copy()
        self._saved_first = first
        self._put_streams_back = _snapshot_streams(stream for packed in self._packed for stream in packed.streams)
        self._log: list[Sequence[np.ndarray]] = []

    @property
    def arguments(self) -> tuple[int, np.ndarray, np.ndarray]:
        """Return what `arena.advance` needs to step the copies."""
        return self._function, self._arenas, self._spare

    def room_in_log(self) -> int:
        """Save the arenas if that is due, and count the steps that may be taken before the next save."""
        if len(self._log) >= self._longest_log:
            self.save()
        return self._longest_log - len(self._log)

    def log(self, actions: Sequence[np.ndarray]) -> None:
        """Keep the actions of steps that a fused rollout has taken, as `[steps, copies, ...]` for each leaf."""
        self._log += zip(*actions, strict=True)

    def begin_step(self, actions: Sequence[np.ndarray]) -> None:
        """Begin a step of all the copies. The arrays must not change afterwards."""
        self.room_in_log()
        self._log.append(actions)
        self._write(actions)

    def _write(self, actions: Sequence[np.ndarray]) -> None:
        for at, buffer in enumerate(self._actions):
            buffer[...] = actions[at]

    def advance(self, first: int, last: int) -> tuple[int, str | None]:
        """Step some copies, and return `(last, None)`. If a copy traps, undo its step and return it and its line."""
        reached, status = self._advance(self._function, self._arenas, self._spare, first, last)
        return self.recover(reached, status, last)

    def recover(self, first: int, status: int, last: int) -> tuple[int, str | None]:
        """Go on from the copy at which stepping has stopped, and return what `advance` does."""
        while status:
            self._undo(first)
            if status != arena.FULL:
                return first, self.program.traps[status - 1]
            if 2 * self._arenas.size > MOST_WORDS:
                return first, "its need of memory"
            self._grow(self._arenas.shape[1] // 4)
            self._save_within_step(first)
            first, status = self._advance(self._function, self._arenas, self._spare, first, last)
        return last, None

    def _save_within_step(self, first: int) -> None:
        actions = self._log[-1:]
        self.save(first)
        self._log = actions

    def _undo(self, failed: int) -> None:
        """Go back to the saved state, and take the logged steps again, up to the copy that has failed."""
        sums = [one.copy() for one in self._sums]  # Python also changes these, so replaying cannot rebuild them.
        self._arenas[:, : self._saved.shape[1]] = self._saved
        self._arenas[:, self._saved.shape[1] :] = 0
        self._active[:] = self._saved_active
        self._put_streams_back()
        for step, actions in enumerate(self._log, 1):
            self._write(actions)
            first = self._saved_first if step == 1 else 0
            self._advance(
                self._function,
                self._arenas,
                self._spare,
                first,
                failed if step == len(self._log) else len(self._copies),
            )
        for own, kept in zip(self._sums, sums, strict=True):
            own[:] = kept

    def to_python(self, index: int) -> None:
        """Bring a copy's Python objects up to date."""
        self._unpacker.unpack(self._packed[index], self._root(index))

    def from_python(self, index: int) -> None:
        """Take a copy back after Python has taken its part of the step that is under way."""
        packed = self._packer.pack(self._copies[index])
        if 4 * len(packed.words) > self._arenas.shape[1]:
            self._grow(len(packed.words))
        self._packed[index] = packed
        self._move_in(index, packed)
        self._save_within_step(index + 1)

    def snapshot_streams(self, index: int) -> Callable[[], None]:
        """Return a function that puts the generators of a copy back to where they are now."""
        return _snapshot_streams(self._packed[index].streams)

    def reread_streams(self, index: int) -> None:
        """Read back the state in which Python has left a copy's generators."""
        for stream in self._packed[index].streams:
            stream.join(stream)

    def _root(self, index: int) -> int:
        return int(self._arenas[index, arena.END]) + WORD * (arena.ROOT + 1 - self._arenas.shape[1])

    def set_number(self, index: int, depth: int, name: str, value: Any) -> None:
        """Set an attribute of the layer under `depth` wrappers, or raise KindMismatch if only Python can."""
        site: Any = self.program.root
        address = self._root(index)
        for _ in range(depth + 1):
            if not isinstance(site.fields.get("env"), Site):
                raise KindMismatch
            address = words_at(address + WORD * self.program.facts.layout(site)[1]["env"][0], 1)[0]
            site = site.fields["env"].root
        if name in site.changes or "env" in site.changes or not is_immutable(value):
            raise KindMismatch
        if name in site.fields:
            for at, word in zip(
                self.program.facts.layout(site)[1][name], self._packer.slots(site.fields[name], value), strict=True
            ):
                words_at(address + WORD * at, 1)[0] = word
