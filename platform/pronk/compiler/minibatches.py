"""The inputs of a run of steps: dataclasses and dicts of tensors, and the columns of them that each step takes."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from torch import Tensor

from pronk.compiler.devices import to_device

T = TypeVar("T")


def tensors_of(data: Any) -> dict[str, Tensor]:
    """List the tensors in some nested dataclasses and dicts, by their paths."""
    found = {}
    for name, value in (data if isinstance(data, dict) else vars(data)).items():
        if isinstance(value, Tensor):
            found[name] = value
        else:
            found |= {f"{name}.{inner}": tensor for inner, tensor in tensors_of(value).items()}
    return found


def mapped(data: Any, function: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(data, Tensor):
        return function(data)
    if isinstance(data, dict):
        return {name: mapped(value, function) for name, value in data.items()}
    return type(data)(**mapped(vars(data), function))


@dataclass
class Minibatches(Generic[T]):
    """Passes over some data, in minibatches of its columns. All its tensors have those on their second axis."""

    data: T
    count: int = 1
    order: Tensor | None = None  # [count, columns], or None if a minibatch is all the data
    size: int = 0  # The last minibatch of a pass may have fewer columns than this.

    def part(self, start: int, stop: int) -> Self:
        return dataclasses.replace(
            self, count=stop - start, order=None if self.order is None else self.order[start:stop]
        )

    @property
    def sizes(self) -> list[int]:
        """List the number of columns in each minibatch."""
        if self.order is None:
            return [next(iter(tensors_of(self.data).values())).shape[1]] * self.count
        whole, rest = divmod(self.order.shape[1], self.size)
        return ([self.size] * whole + [rest] * bool(rest)) * self.count

    def columns(self, index: int) -> Tensor:
        assert self.order is not None
        epoch, place = divmod(index, math.ceil(self.order.shape[1] / self.size))
        return self.order[epoch, place * self.size : (place + 1) * self.size]

    def minibatch(self, index: int) -> T:
        if self.order is None:
            return mapped(self.data, lambda x: x)
        columns = to_device(self.columns(index), next(iter(tensors_of(self.data).values())).device)

        def select(x: Tensor) -> Tensor:
            # Selecting along the first axis is much quicker.
            return x[0].index_select(0, columns).unsqueeze(0) if len(x) == 1 else x.index_select(1, columns)

        return mapped(self.data, select)
