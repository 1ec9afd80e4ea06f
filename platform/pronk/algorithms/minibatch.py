"""The one minibatch loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from pronk.rollout import Columns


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

    @staticmethod
    def of(batch: "Columns[Tensor] | Rows", **data: Tensor) -> "Rows":
        steps = len(batch.valid)
        obs = {name: x[:steps] for name, x in batch.obs.items()}
        return Rows(obs, batch.starts[:steps], batch.state, batch.valid, batch.weight, data)

    @staticmethod
    def with_outcomes(batch: Columns[Tensor]) -> "Rows":
        """All that returns are estimated from, and so with T + 1 observations."""
        data = {name: getattr(batch, name) for name in ("actions", "log_probs", *Rows.OUTCOMES)}
        return Rows(batch.obs, batch.starts, batch.state, batch.valid, batch.weight, data)

    def columns(self, start: int, stop: int, device: torch.device) -> "Rows":
        return self.map(lambda x: x[:, start:stop].to(device))

    def map(self, function: Callable[..., Tensor], *others: "Rows") -> "Rows":
        """Call `function` on each tensor, together with the same tensor of each of `others`."""

        def merge(*nodes: Any) -> Any:
            if isinstance(nodes[0], dict):
                return {key: merge(*(node[key] for node in nodes)) for key in nodes[0]}
            return function(*nodes)

        return Rows(**merge(*(vars(rows) for rows in (self, *others))))


def minibatches(rows: Rows, size: int, sequences: bool, generator: torch.Generator) -> Iterator[Rows]:
    """One shuffled pass in minibatches of up to `size` rows: whole columns if `sequences`, else single steps."""
    steps, columns = rows.valid.shape
    if not sequences:
        rows = rows.map(lambda x: x.flatten(0, 1).unsqueeze(0) if x.numel() else x.new_empty(1, steps * columns, 0))
    order = torch.randperm(rows.valid.shape[1], generator=generator).to(rows.valid.device, non_blocking=True)
    for chosen in order.split(max(1, size // steps) if sequences else size):
        yield _select(rows, chosen)


def _select(rows: Rows, columns: Tensor) -> Rows:
    if len(rows.starts) == 1:  # selecting along the first axis is much quicker
        return rows.map(lambda x: x[0].index_select(0, columns).unsqueeze(0))
    return rows.map(lambda x: x.index_select(1, columns))
