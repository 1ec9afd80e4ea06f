"""What the normalisers measure in each batch, by kernels. `networks/` has the reference."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch
from torch import Tensor

from pronk.kernels.normalizers import sum_rows, sum_squared_returns
from pronk.networks.blueprint import Blueprint
from pronk.networks.compiled import Inputs
from pronk.networks.observations import ObservationSums
from pronk.networks.rewards import RewardSums
from pronk.rollout import Columns


class CompiledSums:
    def __init__(self, blueprint: Blueprint) -> None:
        parts = tuple(part for part in blueprint.spaces.inputs if part.name in blueprint.normalized)
        self._inputs = Inputs(blueprint, parts)
        self._returns = dict[Hashable, np.ndarray]()
        self._columns, self._statistic = self._inputs.places(parts) if parts else (np.zeros(0, int),) * 2
        self._pixels = np.bincount(self._statistic)  # that each statistic is a mean over
        self._gamma = 0.0
        flags = np.zeros((0, 0), bool)
        sum_rows(np.zeros((0, 0), np.float32), flags.ravel(), *np.zeros((2, 0)))  # so that they are compiled now
        sum_squared_returns(np.zeros((0, 0), np.float32), flags, flags, 0.0, np.zeros(0))

    def observations(self, columns: Columns[Tensor], observed: Tensor) -> ObservationSums:
        valid = as_array(observed, bool, -1)
        obs = {name: tensor.numpy(force=True)[: len(columns.valid)] for name, tensor in columns.obs.items()}
        raw = self._inputs.raw(obs, len(valid))
        sum_rows(raw, valid, *(sums := np.zeros((2, raw.shape[1]))))
        total, squares = (np.bincount(self._statistic, one[self._columns]) / self._pixels for one in sums)
        return ObservationSums(_number(valid.sum()), torch.from_numpy(total), torch.from_numpy(squares))

    def rewards(self, columns: Columns[Tensor], sources: Sequence[Hashable], gamma: float) -> RewardSums:
        if gamma != self._gamma:
            self._returns = {}
            self._gamma = gamma
        length, count = columns.valid.shape
        squares = 0.0
        rewards = as_array(columns.rewards, np.float32, length, count)
        valid = as_array(columns.valid, bool, length, count)
        starts = as_array(columns.starts, bool, length + 1, count)
        width = count // len(sources)
        for start, source in zip(range(0, count, width), sources, strict=True):
            if len(self._returns.get(source, ())) != width:
                self._returns[source] = np.zeros(width)
            own = [np.ascontiguousarray(array[:, start : start + width]) for array in (rewards, valid, starts)]
            squares += sum_squared_returns(own[0], own[1], own[2], gamma, self._returns[source])
        return RewardSums(gamma, _number(valid.sum()), _number(squares))


def as_array(tensor: Tensor, dtype: type, *shape: int) -> np.ndarray:
    """A user's stage may leave a tensor of any type, but not of any size: kernels check no bounds."""
    return np.ascontiguousarray(tensor.numpy(force=True), dtype).reshape(shape)


def _number(value: float) -> Tensor:
    return torch.from_numpy(np.array(value, np.float64))
