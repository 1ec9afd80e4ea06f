"""The vector env whose copies run as machine code. Python takes the first reset, each trap, and a share as checks."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import gymnasium as gym
import numpy as np

from pronk.envs.adapters.vector import PythonEnvs
from pronk.envs.base import Envs, ReadingSettings, Step, keep_int, set_attributes
from pronk.envs.checks import layers
from pronk.envs.compiled.buffers import Buffers, named_arrays
from pronk.envs.compiled.comparison import GlobalsWatch, StateReader, first_difference
from pronk.envs.compiled.kinds import Unsupported
from pronk.envs.compiled.machine import Machine
from pronk.envs.compiled.packing import KindMismatch
from pronk.envs.compiled.program import Program, refusing_on_a_fault
from pronk.envs.compiled.registry import is_stream
from pronk.errors import EnvFault
from pronk.system.guest import random_states_kept
from pronk.system.seeds import derive

FIRST_CHECKS = 16  # steps at the start, each of which is compared with Python
CHECK_SHARE = 0.015  # the share of the time that later comparisons may take
FREE_TRAPS = 50  # traps or callouts that are allowed on top of the rates below
STEPS_FOR_A_TRAP = 200  # If traps come more often, Python alone is as quick.
MOST_CALLOUTS = 2  # callouts for each step of a copy
MOST_TRANSLATIONS = 8


class CompiledEnvs(Envs):
    """A vector env that steps its copies as machine code, and falls back to Python where it cannot."""

    def __init__(self, copies: Sequence[gym.Env], reading: ReadingSettings, programs: list[Program]) -> None:
        """Set up the copies. `programs` lists this env's translations so far, and any new one is added to it."""
        super().__init__(copies, reading)
        self._programs = programs
        self._policy = reading.only_policy
        self._python = PythonEnvs(copies, reading)
        self._python.sums = self.sums
        self.spaces = self._python.spaces
        self.limits = self._python.limits
        self.buffers = Buffers(self, reading)
        self._clock: Any = self.buffers.clock.data  # A memoryview is quicker to index than an array.
        self._has_infos = self.buffers.has_infos.data
        self._result = {self._policy: self.buffers.step}
        self._machine: Any = None  # It is None while the copies' state is in their Python objects.
        self._translations = 0
        self._steps = 0
        self._checks = 0
        self._next_check = 0.0
        self.check_share = CHECK_SHARE
        self.compared = 0
        self.traps = 0

    def translate(self) -> None:
        """Add this env's program to `programs` without making machine code, or raise Unsupported."""
        self._python.reset(0)
        self._programs.append(Program(self.buffers.roots(0)[:1], self.buffers.plan))

    def reset(self, seed: int) -> dict[str, Step]:
        self.to_python()
        self._machine = None
        self.sums.clear()
        self.buffers.step.active[:] = True
        first = self._python.reset(seed)
        if not self.fallback:
            self._roots = self.buffers.roots(derive(seed, "spare"))
            self._start()
        return first

    def _start(self) -> None:
        """Move the copies into arenas, translating them first if no program fits. Otherwise leave them to Python."""
        self._machine = None
        try:
            self._machine = self._fitting_machine()
        except Unsupported as refusal:
            self._fall_back(str(refusal))
            return
        program = self._machine.program
        self.uses_global_random |= any(map(is_stream, program.facts.shared.values()))
        self._read_state = StateReader(program)
        self._globals = GlobalsWatch(program)

    def _fitting_machine(self) -> Machine:
        for program in self._candidates():
            with refusing_on_a_fault(), suppress(KindMismatch):
                return Machine(program, self._roots, self.buffers)
        raise Unsupported("keeps changing the types of its attributes, or the globals that it reads")

    def _candidates(self) -> Iterator[Program]:
        yield from (one for one in self._programs[::-1] if not one.is_outdated())
        for examples in (self._roots[:1], self._roots):
            if self._translations < MOST_TRANSLATIONS:
                self._translations += 1
                self._programs.append(Program(examples, self.buffers.plan))
                yield self._programs[-1]

    def _fall_back(self, why: str) -> None:
        """Step the copies in Python from now on, or raise EnvFault if `env.compile` is true."""
        self._all_to_python()
        self._machine = None
        if self._settings.compile is True:
            raise EnvFault(f"env.compile=true cannot go on with {self.label}: {why}. Set env.compile=auto.")
        self.fallback = why
        self._python.take_over(self.buffers.step.active.tolist(), self.sums.arrays)
        self._python.last_infos = self.last_infos

    def to_python(self) -> None:
        """Update the copies' Python objects, but not the global generators, which may not be the runner's own now."""
        with random_states_kept() if self.uses_global_random else nullcontext():
            self._all_to_python()

    def _all_to_python(self) -> None:
        for index in range(self.count) if self._machine else ():
            self._machine.to_python(index)

    def render(self) -> Any:
        self.to_python()
        return super().render()

    def set_attributes(self, values: Mapping[str, float]) -> None:
        """Set a curriculum's values. This runs before each rollout, so also check for changed globals and callouts."""
        changed = self._newly_changed(values)
        if self._machine and self._machine.callouts > FREE_TRAPS + MOST_CALLOUTS * self._steps * self.count:
            self._fall_back(f"{self._machine.last_callout}, which runs in Python, too often for compiling to pay")
        if not self._machine:
            set_attributes(self.copies, changed)
        elif self._globals.have_changed() or not self._set_in_arenas(changed):
            self._all_to_python()
            set_attributes(self.copies, changed)
            self._start()

    def _set_in_arenas(self, changed: Mapping[str, float]) -> bool:
        """Write plain attributes straight into the arenas, and say whether all could be."""
        for name, value in changed.items():
            for index, env in enumerate(self.copies):
                layer = next(one for one in layers(env) if name in vars(one) or hasattr(type(one), name))
                if name not in vars(layer) or hasattr(getattr(type(layer), name, None), "__set__"):
                    return False
                own = keep_int(getattr(layer, name), value)
                try:
                    self._machine.set_number(index, list(layers(env)).index(layer), name, own)
                except KindMismatch:
                    return False
                setattr(layer, name, own)
        if changed:
            self._machine.save()
        return True

    def step(self, actions: dict[str, Any]) -> dict[str, Step]:
        machine = self._machine
        if machine is None:
            return self._python.step(actions)
        given = actions[self._policy]
        machine.begin_step((given,) if type(given) is np.ndarray else self.buffers.leaves_of(given))
        self._steps += 1
        self._clock[0] = now = time.perf_counter()
        if now >= self._next_check:
            self._step_with_check(given)
        elif (reached := machine.advance(0, self.count))[1] or self._has_infos[0]:
            self._finish(given, *reached)
        return self._result

    def steps_ahead(self) -> int:
        """Count the steps that a fused rollout may take now. There are none while a check against Python is due."""
        self._clock[0] = now = time.perf_counter()
        return self._machine.room_in_log() if self._machine and now < self._next_check else 0

    def machine_arguments(self) -> tuple[int, np.ndarray, np.ndarray]:
        return self._machine.arguments

    def after_steps(
        self, actions: Sequence[np.ndarray], ended: np.ndarray, infos: Sequence[np.ndarray], stepped: int
    ) -> dict[tuple[int, int], dict[str, float]]:
        """Account for a fused rollout's steps, and return the infos of the episodes that ended, by step and copy.

        `infos` has each step's `Buffers.info_arrays`. The copies before `stepped` have taken one more step, in which
        the next has trapped.
        """
        self._machine.log(actions)
        self._steps += len(actions[0])
        if not self._has_infos[0]:
            return {}
        self._has_infos[0] = False
        self.sums.totals[:, stepped:][:, ~self.buffers.step.active[stepped:]] = np.nan
        places = map(tuple, np.argwhere(ended).tolist())
        return {(t, env): self.buffers.infos_of(env, [one[t] for one in infos]) for t, env in places}

    def finish_step(self, actions: Any, index: int, status: int) -> dict[str, Step]:
        """End a step in which a fused rollout has met a trap."""
        self._finish(actions, *self._machine.recover(index, status, self.count))
        return self._result

    def _finish(self, actions: Any, index: int, trap: str | None) -> None:
        """End a step that the copies before `index` have taken compiled, and in which that one may have trapped."""
        first = 0
        while True:
            for ended in (first + np.flatnonzero(~self.buffers.step.active[first:index])).tolist():
                if infos := self.buffers.infos_of(ended) | self.sums.take(ended):
                    self.last_infos[ended] = infos
            if not trap or not self._take_trap(actions, index, trap):
                break
            first = index + 1
            index, trap = self._machine.advance(first, self.count)
        self.buffers.has_infos[0] = False

    def _take_trap(self, actions: Any, index: int, trap: str) -> bool:
        """Step one copy in Python. Return whether the copies after it have yet to be stepped."""
        machine = self._machine
        self.traps += 1
        machine.to_python(index)
        self._machine = None  # If Python raises an error, its objects stay as that left them.
        self.buffers.step_in_python(actions, index)
        is_rare = self.traps <= FREE_TRAPS + self._steps * self.count // STEPS_FOR_A_TRAP
        if is_rare and not self._globals.have_changed():
            with suppress(KindMismatch, Unsupported):
                machine.from_python(index)
                self._machine = machine
                return True
        machine.reread_streams(index)
        for other in (one for one in range(self.count) if one != index):
            machine.to_python(other)
        for other in range(index + 1, self.count):
            self.buffers.step_in_python(actions, other)
        if is_rare:
            self._start()
        else:
            self._fall_back(f"{trap} needs Python at too many steps, as code that catches an error does")
        return False

    def _step_with_check(self, actions: Any) -> None:
        """Take a step in which one copy is also stepped in Python. That changes none of the run's numbers."""
        began = time.perf_counter()
        machine = self._machine
        resetting = np.flatnonzero(~self.buffers.step.active)
        index = int(resetting[0]) if len(resetting) and self._checks % 4 == 0 else self._checks % self.count
        self._checks += 1
        reached, trap = machine.advance(0, index)
        difference = None
        if not trap:
            trap, difference = self._compare(actions, index)
        if not trap:
            reached, trap = machine.advance(index + 1, self.count)
        self._finish(actions, reached, trap)
        if difference:
            self._fall_back(f"a compiled step differed from Python's: {difference}")
        ended = time.perf_counter()
        self._next_check = ended + (ended - began) / self.check_share if self._checks >= FIRST_CHECKS else 0.0

    def _compare(self, actions: Any, index: int) -> tuple[str | None, str | None]:
        """Step one copy both ways. Return the line at which it trapped, and how the two differed."""
        machine = self._machine
        buffers = self.buffers
        machine.to_python(index)
        rewind = machine.snapshot_streams(index)
        single = buffers.in_python(index)
        took_step = bool(buffers.step.active[index])
        buffers.is_unrepeatable[0] = False
        if (trap := machine.advance(index, index + 1)[1]) or buffers.is_unrepeatable[0]:
            return trap, None
        put_back = machine.snapshot_streams(index)
        rewind()
        theirs = [(name, array[0]) for name, array in named_arrays(buffers.step_alone(single, actions, index))]
        theirs += [
            (f"info ({key})", one[0]) for key, one in zip(self.sums.kept, single.sums.latest, strict=True) if took_step
        ]
        theirs += sorted((single.last_infos.get(0, {}) | single.sums.take(0)).items())
        theirs += self._read_state(self.copies[index], "env")
        put_back()
        machine.to_python(index)
        ours = [(name, array[index]) for name, array in named_arrays(buffers.step)]
        ours += [
            (f"info ({key})", one[index])
            for key, one in zip(self.sums.kept, self.sums.latest, strict=True)
            if took_step
        ]
        ours += sorted(buffers.infos_of(index).items())
        ours += self._read_state(self.copies[index], "env")
        self.compared += 1
        return None, first_difference(ours, theirs)
