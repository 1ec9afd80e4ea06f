"""The data that a gradient step is given, and how it is cut into minibatches."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor

from pronk.compiler.devices import to_device
from pronk.compiler.minibatches import Minibatches
from pronk.rollout import Columns

T = TypeVar("T")


@dataclass
class Rows:
    """The steps of a batch with what an algorithm has worked out for each, all `[T, B, ...]`."""

    OUTCOMES: ClassVar = ("rewards", "terminated", "truncated")

    obs: dict[str, Tensor]
    starts: Tensor
    state: Tensor
    valid: Tensor
    weight: Tensor
    data: dict[str, Tensor]
    extras: dict[str, Tensor] = dataclasses.field(default_factory=dict)

    @staticmethod
    def of(batch: "Columns[Tensor] | Rows", **data: Tensor) -> "Rows":
        steps = len(batch.valid)
        obs = {name: x[:steps] for name, x in batch.obs.items()}
        return Rows(obs, batch.starts[:steps], batch.state, batch.valid, batch.weight, data, batch.extras)

    @staticmethod
    def with_outcomes(batch: Columns[Tensor]) -> "Rows":
        """Return the rows with all that returns are estimated from, which includes T + 1 observations."""
        data = {name: getattr(batch, name) for name in ("actions", "log_probs", *Rows.OUTCOMES)}
        return Rows(batch.obs, batch.starts, batch.state, batch.valid, batch.weight, data, batch.extras)

    def outcomes(self) -> dict[str, Tensor]:
        return {name: self.data[name] for name in Rows.OUTCOMES}

    def map(self, function: Callable[..., Tensor], *others: "Rows") -> "Rows":
        """Call `function` on each tensor, together with the same tensor of each of `others`."""

        def merge(*nodes: Any) -> Any:
            if isinstance(nodes[0], dict):
                return {key: merge(*(node[key] for node in nodes)) for key in nodes[0]}
            return function(*nodes)

        return Rows(**merge(*(vars(rows) for rows in (self, *others))))


def losses_of(given: Any) -> Iterable[Any]:
    """Return a step's losses, whether it has returned one or yields several."""
    return given if isinstance(given, Iterable) else [given]


class Summed(NamedTuple):
    """A metric, summed over an epoch's minibatches."""

    total: Tensor | float  # the sum of each minibatch's mean times its valid steps
    steps: Tensor | float

    @staticmethod
    def of(records: Sequence[Mapping[str, Any]], name: str | None) -> "Summed":
        having = [record for record in records if name in record] if name else []
        return Summed(sum(one[str(name)] * one["steps"] for one in having), sum(one["steps"] for one in having))


@dataclass
class Epochs(Minibatches[T]):
    """Passes over a batch, which can tell each of its columns' errors from those of the minibatches."""

    valid: Tensor | None = None  # [T, B], if each of those steps has been made a column

    @staticmethod
    def shuffled(
        rows: Rows, count: int, size: int | None, sequences: bool, generator: torch.Generator
    ) -> "Epochs[Rows]":
        """Cut rows into shuffled minibatches of up to `size`: whole columns if `sequences`, or else single steps."""
        if size is None:
            return Epochs(rows, count)
        valid = rows.valid
        length, columns = valid.shape
        if not sequences:
            columns *= length
            rows = rows.map(lambda x: x.flatten(0, 1).unsqueeze(0) if x.numel() else x.new_empty(1, columns, 0))
        order = torch.stack([torch.randperm(columns, generator=generator) for _ in range(count)])
        return (
            Epochs(rows, count, order, max(1, size // length)) if sequences else Epochs(rows, count, order, size, valid)
        )

    def errors_by_column(self, errors: Tensor) -> Tensor | None:
        """Return each column's error in the last epoch, `[B]`, from all the minibatches' errors end to end."""
        columns = self.sizes[0] if self.order is None else self.order.shape[1]
        if errors.shape != (self.count * columns,):
            return errors if self.order is None else None
        last = errors[-columns:]
        if self.order is not None:
            last = torch.zeros_like(last).index_add(0, to_device(self.order[-1], last.device), last)
        return last if self.valid is None else by_column(last.view(self.valid.shape), self.valid)


def by_column(errors: Tensor, valid: Tensor) -> Tensor:
    """Return the mean size of each column's errors."""
    return (errors * valid).abs().sum(0) / valid.sum(0).clamp(min=1)
