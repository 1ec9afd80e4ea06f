"""Writing down a batched env's steps, with the observations left on its device."""

from typing import Any

import numpy as np
import torch

from pronk.agents.blueprint import Blueprint
from pronk.collection.writer import Writer
from pronk.envs.adapters.batched import BatchedEnvs
from pronk.envs.base import Step
from pronk.envs.spaces import Part
from pronk.interfaces import Actor
from pronk.rollout import Columns, Exploration


class BatchedWriter(Writer):
    """A writer for a batched env, in which step `t` is row `t`, as for any env.

    So each episode after a copy's first lacks a step, though that step is played.
    """

    def __init__(self, blueprint: Blueprint, actor: Actor, envs: BatchedEnvs) -> None:
        (limits,) = envs.limits.values()
        super().__init__(blueprint, actor, limits, envs.label)
        self._envs = envs

    def act(self, t: int) -> object:
        fed_back = {part.name: self._at(self.obs[part.name], t) for part in self.spaces.fed_back}
        return self._act_on(self._envs.current | fed_back, t)


class EveryStepWriter(BatchedWriter):
    """A writer with a place for each column, since a copy that ends and restarts in one step takes two rows.

    The rollout ends once any column is full, and the others are padded. So every step that was played is kept. The
    arrays have a spare row, for a restart after the last step.
    """

    ends: np.ndarray

    def __init__(self, blueprint: Blueprint, actor: Actor, envs: BatchedEnvs, hands_over_tensors: bool) -> None:
        super().__init__(blueprint, actor, envs)
        self._hands_over_tensors = hands_over_tensors

    def restart(self, first: Step, seed: int) -> None:
        super().restart(first, seed)
        self._every = np.arange(self.width)
        self._row = np.zeros(self.width, int)  # the row of each column's newest observation
        self._newest = (first.active, first.active)  # whether that is to be acted on, and whether it is a start

    def _blank(self, part: Part, rows: int) -> Any:
        if not self._envs.keeps_device or part.kind == "mask" or part.fed_back:
            return super()._blank(part, rows)
        shape = (rows, self.width, *part.shape)
        return torch.zeros(shape, dtype=getattr(torch, part.dtype), device=self._envs.device)

    def begin(self, steps: int, exploration: Exploration | None) -> None:
        super().begin(steps + 1, exploration)
        self._length = steps
        self.moving = np.zeros_like(self.active)
        self.earned = np.zeros_like(self.rewards)
        self.ends = np.zeros_like(self.terminated)
        self._write(self._envs.current, *self._newest)
        self.moving[0] = self._newest[0]

    def _place(self, t: int) -> Any:
        return self._row, self._every

    def _write(self, obs: dict[str, Any], active: np.ndarray, starts: np.ndarray) -> None:
        place = self._row, self._every
        for name in self._given:
            self.obs[name][place] = obs[name]
        self.active[place] = active
        self.starts[place] = starts
        self._newest = (active, starts)

    def record(self, t: int, step: Step) -> None:
        for array, given in zip((self.rewards, self.terminated, self.truncated), step[1:4], strict=True):
            array[self._place(t)] = given
        for key, array in self.summed.items():
            array[self._place(t)] = step.extras[key]
        if step.unseen is not None:
            self.unseen[self._place(t)] = step.unseen
        self.earned[t] = step.rewards
        self.ends[t] = self.moving[t] & ~step.active
        self._feed_back(self._place(t), (self._row + 1, self._every))
        self._row = self._row + 1
        self._write(step.obs, step.active, step.active & ~self.moving[t])
        if not self._envs.next_step and self.ends[t].any():
            self._row = self._row + self.ends[t]
            self._write(self._envs.current, np.ones_like(step.active), self.ends[t])
        self.moving[t + 1] = self._newest[0]
        self.is_full = self._row.max() >= self._length

    def _checked(self, obs: Any, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(obs, np.ndarray):
            return obs, seen
        rows = obs[np.nonzero(seen)]
        return torch.stack([rows.amin(0), rows.amax(0)])[None].cpu().numpy(), np.ones((1, 2), bool)

    def finish(self, taken: int) -> Columns[np.ndarray]:
        self.check()
        rows = np.minimum(self._row, self._length)
        self._row = self._row - rows
        self.is_full = False
        place = rows, self._every
        self.last = {name: array[place] for name, array in self.obs.items()}, self.active[place], self.starts[place]
        state = self.first_state
        columns = self._columns(rows, self._length).map(lambda array: array if array is state else array[:-1])
        if not self._hands_over_tensors:
            columns.obs = {name: torch.as_tensor(one).numpy(force=True) for name, one in columns.obs.items()}
        return columns
