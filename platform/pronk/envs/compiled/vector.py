"""The vector env whose copies run as machine code. Python takes the first reset, each trap, and a share as checks."""

import functools
import itertools
import math
import operator
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import gymnasium as gym
import numpy as np

from pronk.envs.actions import Actions
from pronk.envs.base import SUCCESS, Envs, Observations, ReadingSettings, Step, set_attributes
from pronk.envs.checks import layers
from pronk.envs.compiled.comparison import Leaves, StateReader, first_difference
from pronk.envs.compiled.kinds import Unsupported
from pronk.envs.compiled.library.harness import Buffers, Copy, Plan
from pronk.envs.compiled.packing import Misfit
from pronk.envs.compiled.program import Program
from pronk.envs.compiled.registry import is_stream
from pronk.envs.info_sums import SUM
from pronk.envs.masks import holder
from pronk.envs.vector import PythonEnvs
from pronk.errors import EnvFault
from pronk.process import random_states_kept
from pronk.seeds import derive

FIRST_CHECKS = 16  # steps, each of which is compared with Python
CHECK_SHARE = 0.015  # of the time after those
FREE_TRAPS = 50
STEPS_FOR_A_TRAP = 200  # If traps come more often, Python alone is as quick.
MOST_CALLOUTS = 2  # for each step. Each costs about as much as 30 of NumPy's quickest calls.
MOST_TRANSLATIONS = 8
WATCHED_LEAVES = 200  # A mutable global of up to so many numbers is watched for changes from outside.


def _row_of(array: np.ndarray, index: int) -> np.ndarray:
    """Return a view that counts as memory of its own, so that it has the same kind in each copy."""
    return np.asarray(memoryview(array[index, ...]))  # type: ignore[arg-type]


class CompiledEnvs(Envs):
    def __init__(self, copies: Sequence[gym.Env], reading: ReadingSettings, programs: list[Program]) -> None:
        """`programs` has those that this env has already been translated to, and gains any new one."""
        super().__init__(copies, reading)
        self._reading = reading
        self._programs = programs
        self._policy = reading.only_policy
        self._python = PythonEnvs(copies, reading)
        self.spaces = self._python.spaces
        self.limits = self._python.limits
        self._singles: dict[int, PythonEnvs] = {}
        self._machine: Any = None
        self._translations = 0
        self._steps = 0
        self.traps = 0
        self.checks = 0
        self.check_share = CHECK_SHARE
        self._next_check = 0.0
        self._make_buffers()

    def _make_buffers(self) -> None:
        spaces = self.spaces[self._policy]
        count = self.count
        self._obs = Observations(spaces, count, self.label).arrays
        self._rewards = np.zeros(count, np.float32)
        self._terminated = np.zeros(count, bool)
        self._truncated = np.zeros(count, bool)
        self._active = np.ones(count, bool)
        self._callback = np.zeros(1, np.int64)
        self._clock = np.zeros(1)
        self._marks = np.zeros(2, bool)
        self._info_names = tuple(dict.fromkeys([*self.sums.keys, SUCCESS]))
        self._last_info = np.zeros((count, len(self._info_names)))
        self._action_paths = [path for path, _ in spaces.actions.leaves()]
        self._actions = [np.zeros((count, *leaf.shape), leaf.dtype) for _, leaf in spaces.actions.leaves()]
        self._result = {self._policy: Step(self._obs, self._rewards, self._terminated, self._truncated, self._active)}
        mask = self._reading.mask
        self._plan = Plan(
            action=_plan_of(spaces.actions, itertools.count()),
            paths=tuple(part.path for part in spaces.parts if not part.apart),
            mask=(mask.where, mask.key) if any(part.apart for part in spaces.parts) else None,
            choices=tuple((path, sum(leaf.sizes)) for path, leaf in spaces.actions.leaves() if leaf.discrete),
            may_miss_mask=self._settings.find_masks and bool(spaces.actions.sizes) and not spaces.mask,
            info_keys=self._info_names,
            summed=len(self.sums.arrays),
        )

    def _roots(self, seed: int) -> list[Copy]:
        spaces = self.spaces[self._policy]
        spares = np.random.default_rng(seed), np.random.RandomState(seed % 2**32), random.Random(seed)
        roots = []
        for index, env in enumerate(self.copies):
            row = functools.partial(_row_of, index=index)
            buffers = Buffers(
                actions=tuple(map(row, self._actions)),
                parts=tuple(row(self._obs[part.name]) for part in spaces.parts if not part.apart),
                mask=next((row(self._obs[part.name]) for part in spaces.parts if part.apart), None),
                reward=row(self._rewards),
                terminated=row(self._terminated),
                truncated=row(self._truncated),
                active=row(self._active),
                last_info=row(self._last_info),
                sums=tuple(row(sums[:, 0]) for sums in self.sums.arrays.values()),
                callback=_row_of(self._callback, 0),
                clock=_row_of(self._clock, 0),
                marks=_row_of(self._marks[None], 0),
            )
            roots.append(Copy(env, buffers, holder(env, self._reading.mask.key), *spares))
        return roots

    def translate(self) -> None:
        """Add this env's program to `programs`, without making machine code. Raises Unsupported."""
        self._python.reset(0)
        self._programs.append(Program(self._roots(0)[:1], self._plan))

    def reset(self, seed: int) -> dict[str, Step]:
        self.to_python()
        self._machine = None
        self.sums.clear()
        self._active[:] = True
        first = self._python.reset(seed)
        self._copies = self._roots(derive(seed, "spare"))
        if not self.fallback:
            self._start()
        return first

    def _start(self) -> None:
        """Move the copies into arenas, translating them first if no program fits. Otherwise leave them to Python."""
        from pronk.envs.compiled.machine import Machine

        self._machine = None
        try:
            for program in self._candidates():
                try:
                    self._machine = Machine(
                        program, self._copies, self._actions, self._active, [*self.sums.arrays.values()]
                    )
                    break
                except Misfit:
                    continue
            else:
                raise Unsupported("keeps changing the types of its attributes, or the globals that it reads")
        except Unsupported as refusal:
            self._leave(str(refusal))
            return
        self.uses_global_random |= any(map(is_stream, program.facts.shared.values()))
        self._read_state = StateReader(program)
        self._read_all = StateReader(program, everything=True)
        self._watched = [(one, leaves) for one in program.facts.shared.values() if (leaves := self._leaves_of(one))]

    def _candidates(self) -> Iterator[Program]:
        yield from (one for one in self._programs[::-1] if not one.outdated())
        for examples in (self._copies[:1], self._copies):
            if self._translations < MOST_TRANSLATIONS:
                self._translations += 1
                self._programs.append(Program(examples, self._plan))
                yield self._programs[-1]

    def _leaves_of(self, shared: Any) -> Leaves:
        """Compiled code reads a global array where it is, so that needs no watching."""
        leaves = (
            [] if isinstance(shared, np.ndarray) else list(itertools.islice(self._read_all(shared, ""), WATCHED_LEAVES))
        )
        return leaves if len(leaves) < WATCHED_LEAVES else []

    def _leave(self, why: str) -> None:
        """Go on in Python, whose objects must be up to date."""
        self._machine = None
        if self._settings.compile is True:
            raise EnvFault(f"env.compile=true cannot go on with {self.label}: {why}. Set env.compile=auto.")
        self.fallback = why
        self._python.take_over(self._active.tolist(), self.sums.arrays)
        self._python.last_infos = self.last_infos

    def to_python(self) -> None:
        """The global generators are left as they are, since they may not be the runner's own now."""
        with random_states_kept() if self.uses_global_random else nullcontext():
            self._all_to_python()

    def _all_to_python(self) -> None:
        for index in range(self.count) if self._machine else ():
            self._machine.to_python(index)

    def render(self) -> Any:
        self.to_python()
        return super().render()

    def set_attributes(self, values: Mapping[str, float]) -> None:
        """It is called before each rollout, so it also looks for globals that something else has changed."""
        changed = {name: value for name, value in values.items() if self._attributes.get(name) != value}
        self._attributes |= changed
        if self._machine and self._machine.callouts > FREE_TRAPS + MOST_CALLOUTS * self._steps * self.count:
            self._all_to_python()
            self._leave(f"{self._machine.last_callout}, which runs in Python, too often for compiling to pay")
        if not self._machine:
            set_attributes(self.copies, changed)
        elif self._globals_have_changed(self._machine.program) or not self._set_in_place(changed):
            self._all_to_python()
            set_attributes(self.copies, changed)
            self._start()

    def _globals_have_changed(self, program: Program) -> bool:
        def is_same(one: tuple[str, Any], other: tuple[str, Any]) -> bool:
            return one[1] is other[1] or np.array_equal(one[1], other[1])

        return bool(program.outdated()) or not all(
            len(now := self._leaves_of(shared)) == len(leaves) and all(map(is_same, now, leaves))
            for shared, leaves in self._watched
        )

    def _set_in_place(self, changed: Mapping[str, float]) -> bool:
        """Write plain attributes straight into the arenas, and say whether all were."""
        for name, value in changed.items():
            for index, env in enumerate(self.copies):
                depth, layer = next(
                    (at, one) for at, one in enumerate(layers(env)) if name in vars(one) or hasattr(type(one), name)
                )
                if name not in vars(layer):
                    return False
                own = int(value) if isinstance(getattr(layer, name), int) and float(value).is_integer() else value
                try:
                    self._machine.set_number(index, depth, name, own)
                except Misfit:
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
        machine.give(
            [functools.reduce(operator.getitem, path, given) for path in self._action_paths]
            if self._action_paths[0]
            else (given,)
        )
        self._steps += 1
        self._clock[0] = now = time.perf_counter()
        if now >= self._next_check:
            self._step_with_check(given)
        elif (reached := machine.advance(0, self.count))[1]:
            self._finish(given, *reached)
        elif self._marks[0]:
            self._marks[0] = False
            self._keep_infos(range(self.count))
        return self._result

    def _keep_infos(self, indices: range) -> None:
        for index in (indices.start + np.flatnonzero(~self._active[indices.start : indices.stop])).tolist():
            given = zip(self._info_names, self._last_info[index].tolist(), strict=True)
            if own := {key: value for key, value in given if not math.isnan(value)} | self.sums.take(index):
                self.last_infos[index] = own

    def _finish(self, actions: Any, index: int, trap: str | None) -> None:
        """End a step that the copies before `index` have taken compiled, and in which that one may have trapped."""
        first = 0
        while True:
            self._keep_infos(range(first, index))
            if not trap:
                return
            if not self._take_trap(actions, index, trap):
                return
            first = index + 1
            index, trap = self._machine.advance(first, self.count)

    def _take_trap(self, actions: Any, index: int, trap: str) -> bool:
        """Step one copy in Python. Return whether the others have yet to be stepped."""
        machine = self._machine
        self.traps += 1
        machine.to_python(index)
        self._machine = None  # If Python raises an error, its objects stay as that left them.
        self._step_in_python(actions, index)
        is_rare = self.traps <= FREE_TRAPS + self._steps * self.count // STEPS_FOR_A_TRAP
        try:
            if is_rare and not self._globals_have_changed(machine.program):
                machine.from_python(index)
                self._machine = machine
                return True
        except (Misfit, Unsupported):
            pass
        machine.reread_streams(index)
        for other in (one for one in range(self.count) if one != index):
            machine.to_python(other)
        for other in range(index + 1, self.count):
            self._step_in_python(actions, other)
        if is_rare:
            self._start()
        else:
            self._leave(f"{trap} needs Python at too many steps, as code that catches an error does")
        return False

    def _single(
        self, actions: Any, index: int, was_active: bool, sums: Mapping[str, np.ndarray]
    ) -> tuple[PythonEnvs, Step]:
        if index not in self._singles:
            self._singles[index] = PythonEnvs(self.copies[index : index + 1], self._reading)
        single = self._singles[index]
        single.take_over([was_active], sums)
        single.last_infos.clear()
        return single, single.step({self._policy: _rows(actions, index)})[self._policy]

    def _sums_of(self, index: int) -> dict[str, np.ndarray]:
        return {key: sums[index].copy() for key, sums in self.sums.arrays.items()}

    def _step_in_python(self, actions: Any, index: int) -> None:
        single, step = self._single(actions, index, self._active[index], self._sums_of(index))
        for (_, own), (_, given) in zip(_arrays(self._result[self._policy]), _arrays(step), strict=True):
            own[index] = given[0]
        for key, sums in self.sums.arrays.items():
            sums[index] = single.sums.arrays[key][0]
        if single.last_infos:
            self.last_infos[index] = single.last_infos[0]

    def _step_with_check(self, actions: Any) -> None:
        """Take a step in which one copy is also stepped in Python. That changes none of the run's numbers."""
        began = time.perf_counter()
        machine = self._machine
        resetting = np.flatnonzero(~self._active)
        index = int(resetting[0]) if len(resetting) and self.checks % 4 == 0 else self.checks % self.count
        self.checks += 1
        reached, trap = machine.advance(0, index)
        difference = None
        if not trap:
            trap, difference = self._compare(actions, index)
        if not trap:
            reached, trap = machine.advance(index + 1, self.count)
        self._finish(actions, reached, trap)
        if difference:
            self._all_to_python()
            self._leave(f"a compiled step differed from Python's: {difference}")
        ended = time.perf_counter()
        self._next_check = ended + (ended - began) / self.check_share if self.checks >= FIRST_CHECKS else 0.0

    def _compare(self, actions: Any, index: int) -> tuple[str | None, str | None]:
        """Step one copy both ways. Return the line at which it trapped, and how the two differed."""
        machine = self._machine
        env = self.copies[index]
        machine.to_python(index)
        rewind = machine.streams_of(index)
        before = bool(self._active[index]), self._sums_of(index)
        self._marks[1] = False
        if (trap := machine.advance(index, index + 1)[1]) or self._marks[1]:
            return trap, None
        put_back = machine.streams_of(index)
        rewind()
        single, step = self._single(actions, index, *before)
        theirs = [(name, array[0]) for name, array in _arrays(step)]
        theirs += [*single.last_infos.get(0, {}).items(), *single.sums.take(0).items()]
        their_state = list(self._read_state(env, "env"))
        put_back()
        machine.to_python(index)
        ours = [(name, array[index]) for name, array in _arrays(self._result[self._policy])]
        infos = dict(zip(self._info_names, self._last_info[index].tolist(), strict=True))
        infos |= {key + SUM: sums[index, 0] for key, sums in self.sums.arrays.items()}
        ours += [(name, infos[name]) for name, _ in theirs[len(ours) :]]
        return None, first_difference(ours + list(self._read_state(env, "env")), theirs + their_state)


def _arrays(step: Step) -> list[tuple[str, np.ndarray]]:
    outcomes = {
        "the reward": step.rewards,
        "terminated": step.terminated,
        "truncated": step.truncated,
        "the episode's end": step.active,
    }
    return [*((f"the observation ({name})", array) for name, array in step.obs.items()), *outcomes.items()]


def _rows(actions: Any, index: int) -> Any:
    """Return one copy's actions as a batch of their own, which the env is free to change."""
    if isinstance(actions, np.ndarray):
        return actions[index : index + 1].copy()
    return {
        key: _rows(own, index) for key, own in (actions.items() if isinstance(actions, dict) else enumerate(actions))
    }


def _plan_of(actions: Actions, leaves: Iterator[int]) -> tuple[Any, ...]:
    if actions.container:
        return actions.container, tuple((key, _plan_of(child, leaves)) for key, child in actions.children)
    return "int" if actions.discrete and not actions.shape else "array", next(leaves)
