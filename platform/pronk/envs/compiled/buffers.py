"""The arrays that a compiled vector env's copies read their actions from and write their steps to."""

import functools
import itertools
import math
import operator
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pronk.envs.actions import Actions
from pronk.envs.adapters.vector import PythonEnvs
from pronk.envs.base import SUCCESS, Envs, Observations, ReadingSettings, Step
from pronk.envs.compiled.library.harness import Copy, OwnRows, Plan
from pronk.envs.info_sums import SUM
from pronk.envs.masks import holder


def _row_of(array: np.ndarray, index: int) -> np.ndarray:
    """Return a view that counts as memory of its own, so that it has the same kind in each copy."""
    return np.asarray(memoryview(array[index, ...]))  # type: ignore[arg-type]


def _plan_of(actions: Actions, leaves: Iterator[int]) -> tuple[Any, ...]:
    if actions.container:
        return actions.container, tuple((key, _plan_of(child, leaves)) for key, child in actions.children)
    return "int" if actions.discrete and not actions.shape else "array", next(leaves)


def _one_action(actions: Any, index: int) -> Any:
    """Return one copy's action as a batch of its own, which the env is free to change."""
    if isinstance(actions, np.ndarray):
        return actions[index : index + 1].copy()
    parts = actions.items() if isinstance(actions, dict) else enumerate(actions)
    return {key: _one_action(own, index) for key, own in parts}


def named_arrays(step: Step) -> list[tuple[str, np.ndarray]]:
    parts = [(f"the observation ({name})", array) for name, array in step.obs.items()]
    ends = [("terminated", step.terminated), ("truncated", step.truncated), ("the episode's end", step.active)]
    return [*parts, ("the reward", step.rewards), *ends]


class Buffers:
    """The shared arrays of one compiled vector env, and the steps that Python takes on single copies' rows."""

    def __init__(self, envs: Envs, reading: ReadingSettings) -> None:
        self._envs = envs
        self._reading = reading
        self._spaces = spaces = envs.spaces[reading.only_policy]
        self._singles: dict[int, PythonEnvs] = {}
        self._paths = [path for path, _ in spaces.actions.leaves()]
        self._info_keys = tuple(dict.fromkeys([*envs.sums.keys, SUCCESS]))
        self._last_info = np.zeros((envs.count, len(self._info_keys)))
        self.sums = envs.sums.arrays
        self.info_arrays = [self._last_info, envs.sums.totals]
        self.actions = [np.zeros((envs.count, *leaf.shape), leaf.dtype) for _, leaf in spaces.actions.leaves()]
        self.step = Step(
            obs=Observations(spaces, envs.count, envs.label).arrays,
            rewards=np.zeros(envs.count, np.float32),
            terminated=np.zeros(envs.count, bool),
            truncated=np.zeros(envs.count, bool),
            active=np.ones(envs.count, bool),
        )
        self.callback = np.zeros(1, np.int64)
        self.clock = np.zeros(1)
        self.has_infos = np.zeros(1, bool)
        self.is_unrepeatable = np.zeros(1, bool)
        self.plan = Plan(
            action=_plan_of(spaces.actions, itertools.count()),
            paths=tuple(part.path for part in spaces.parts if not part.apart),
            mask=(reading.mask.where, reading.mask.key) if any(part.apart for part in spaces.parts) else None,
            choices=tuple((path, sum(leaf.sizes)) for path, leaf in spaces.actions.leaves() if leaf.discrete),
            may_miss_mask=reading.settings.find_masks and bool(spaces.actions.sizes) and not spaces.mask,
            info_keys=self._info_keys,
            summed=len(self.sums),
        )

    def roots(self, seed: int) -> list[Copy]:
        """Return each copy with its own rows of the arrays. The seed stands in for the system's randomness."""
        step = self.step
        spares = np.random.default_rng(seed), np.random.RandomState(seed % 2**32), random.Random(seed)
        roots = []
        for index, env in enumerate(self._envs.copies):
            row = functools.partial(_row_of, index=index)
            own = OwnRows(
                actions=tuple(map(row, self.actions)),
                parts=tuple(row(step.obs[part.name]) for part in self._spaces.parts if not part.apart),
                mask=next((row(step.obs[part.name]) for part in self._spaces.parts if part.apart), None),
                reward=row(step.rewards),
                terminated=row(step.terminated),
                truncated=row(step.truncated),
                active=row(step.active),
                last_info=row(self._last_info),
                sums=tuple(row(sums[:, 0]) for sums in self.sums.values()),
                latest=tuple(row(latest[:, 0]) for latest in self._envs.sums.latest),
                callback=_row_of(self.callback, 0),
                clock=_row_of(self.clock, 0),
                has_infos=_row_of(self.has_infos, 0),
                is_unrepeatable=_row_of(self.is_unrepeatable, 0),
            )
            roots.append(Copy(env, own, holder(env, self._reading.mask.key), *spares))
        return roots

    def leaves_of(self, actions: Any) -> Sequence[np.ndarray]:
        return [functools.reduce(operator.getitem, path, actions) for path in self._paths]

    def infos_of(self, index: int, at_end: Sequence[np.ndarray] = ()) -> dict[str, float]:
        """Return what a copy's episode has summed so far and, if it has ended, what its last info had.

        `at_end` are the `info_arrays` as they were when an earlier episode ended.
        """
        last_info, totals = at_end or self.info_arrays
        given = {key + SUM: float(sums[index, 0]) for key, sums in zip(self.sums, totals, strict=True)}
        if at_end or not self.step.active[index]:
            pairs = zip(self._info_keys, last_info[index].tolist(), strict=True)
            given |= {key: value for key, value in pairs if key in self._envs.last_keys}
        return {key: value for key, value in given.items() if not math.isnan(value)}

    def in_python(self, index: int) -> PythonEnvs:
        """Return a vector env of one copy's Python object, which goes on from where that copy's episode is."""
        if index not in self._singles:
            self._singles[index] = PythonEnvs(self._envs.copies[index : index + 1], self._reading)
        single = self._singles[index]
        single.take_over([self.step.active[index]], {key: sums[index] for key, sums in self.sums.items()})
        single.last_infos.clear()
        single.sums.latest.fill(0)
        return single

    def step_alone(self, single: PythonEnvs, actions: Any, index: int) -> Step:
        policy = self._reading.only_policy
        return single.step({policy: _one_action(actions, index)})[policy]

    def step_in_python(self, actions: Any, index: int) -> None:
        """Step one copy's Python object, and fill its rows."""
        single = self.in_python(index)
        taken = self.step_alone(single, actions, index)
        for (_, own), (_, given) in zip(named_arrays(self.step), named_arrays(taken), strict=True):
            own[index] = given[0]
        for key, sums in self.sums.items():
            sums[index] = single.sums.arrays[key][0]
        self._envs.sums.latest[:, index] = single.sums.latest[:, 0]
        if single.last_infos:
            self._envs.last_infos[index] = single.last_infos[0]
