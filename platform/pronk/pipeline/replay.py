"""A replay buffer of whole sequences (Schaul et al. 2016), mixed with fresh batches."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from pronk.config.sections import PipelineSettings
from pronk.pipeline.batch import Batch
from pronk.rollout import Columns

T = TypeVar("T")

SMALLEST_ERROR = 1e-4  # so that every sequence can still be drawn
SLACK = 2.0  # batches by which as-ready mixing may stray from its ratio


def interleave(
    first: Iterator[T], first_ready: Callable[[], bool], second: Iterator[T], ratio: float, slack: float
) -> Iterator[T]:
    """Mix two sources, `ratio` of the second to each of the first, until either ends.

    Within `slack` items of that ratio it takes from the first when it is ready, and otherwise from
    the second. With no slack it is a round-robin that no timing can change.
    """
    owed = 0.0
    while True:
        take_first = owed + slack < 1 or (owed - slack < 1 and first_ready())
        item = next(first if take_first else second, None)
        if item is None:
            return
        owed += ratio if take_first else -1
        yield item


class Buffer:
    """A ring of slots. A slot is one env's part of a rollout, with the columns of all its agents."""

    def __init__(self, slots: int, alpha: float, rng: np.random.Generator) -> None:
        self._alpha, self._rng = alpha, rng
        self._columns: dict[str, Columns[Tensor]] = {}
        self._steps = np.zeros(slots, np.int64)
        self.priorities = np.zeros(slots)
        self.stored = 0
        self._next = 0

    def add(self, batch: Batch) -> None:
        """Store a fresh batch once it has been learned, so that its errors are known."""
        steps = np.concatenate([info.env_steps * (not info.dropped) for info in batch.infos])
        envs = np.flatnonzero([not r.dropped for r in batch.infos for _ in r.env_steps])
        capacity = len(self._steps)
        slots = (self._next + np.arange(len(envs))) % capacity
        for name, columns in batch.columns.items():
            agents = columns.valid.shape[1] // len(steps)
            if name not in self._columns:
                self._columns[name] = _blank(columns, capacity * agents)
            _copy(self._columns[name], _spread(slots, agents, columns), columns, _spread(envs, agents, columns))
        self._steps[slots] = steps[envs]
        self.priorities[slots] = self._priorities(batch, len(steps))[envs]
        self._next, self.stored = int(slots[-1] + 1) % capacity, min(capacity, self.stored + len(envs))

    def draw(self, count: int, beta: float) -> tuple[Batch, np.ndarray]:
        """A batch of `count` slots, drawn with replacement, and which they were."""
        priorities = self.priorities[: self.stored]
        slots = self._rng.choice(self.stored, count, p=priorities / priorities.sum())
        # (N P)^-beta, over the largest such weight in the buffer
        weights = (priorities[slots] / priorities.min()) ** -beta
        drawn = {}
        for name, stored in self._columns.items():
            agents = stored.valid.shape[1] // len(self._steps)
            drawn[name] = columns = _select(stored, _spread(slots, agents, stored))
            columns.weight *= torch.from_numpy(weights.repeat(agents)).to(columns.weight)
        return Batch(drawn, (), int(self._steps[slots].sum())), slots

    def update(self, slots: np.ndarray, batch: Batch) -> None:
        self.priorities[slots] = self._priorities(batch, len(slots))

    def _priorities(self, batch: Batch, envs: int) -> np.ndarray:
        if not self._alpha or not batch.errors:
            return np.ones(envs)
        errors = torch.cat([errors.view(envs, -1) for errors in batch.errors.values()], 1).mean(1)
        return (errors.double().cpu().numpy() + SMALLEST_ERROR) ** self._alpha


def _spread(envs: np.ndarray, agents: int, like: Columns[Tensor]) -> Tensor:
    """The columns of these envs' agents."""
    return torch.from_numpy((envs[:, None] * agents + np.arange(agents)).ravel()).to(like.valid.device)


def _blank(like: Columns[Tensor], width: int) -> Columns[Tensor]:
    return like.map(lambda x: x.new_zeros(len(x), width, *x.shape[2:]))


def _select(columns: Columns[Tensor], index: Tensor) -> Columns[Tensor]:
    return columns.map(lambda x: x.index_select(1, index))


def _copy(target: Columns[Tensor], to: Tensor, source: Columns[Tensor], chosen: Tensor) -> None:
    target.map(lambda stored, new: stored.index_copy_(1, to, new), _select(source, chosen))


def replay(
    fresh: Iterator[Batch],
    fresh_ready: Callable[[], bool] | None,
    settings: PipelineSettings,
    shape: tuple[int, int],
    env_steps: Callable[[], int],
    rng: np.random.Generator,
) -> Iterator[Batch]:
    """`shape` is a batch's steps and envs. Without `fresh_ready`, the mixing is round-robin."""
    length, width = shape
    buffer = Buffer(settings.capacity // length, settings.alpha if settings.prioritized else 0, rng)

    def learned() -> Iterator[tuple[Batch, np.ndarray | None]]:
        return ((batch, None) for batch in fresh)

    def drawn() -> Iterator[tuple[Batch, np.ndarray | None]]:
        while True:
            yield buffer.draw(width, settings.beta(env_steps()))

    # The warm-up counts batches, so that it ends for all learners at once whatever each has dropped.
    for _, batch in zip(range(max(1, -(-settings.warmup // (length * width)))), fresh, strict=False):
        yield batch
        buffer.add(batch)
    slack = SLACK if fresh_ready else 0.0
    for batch, slots in interleave(learned(), fresh_ready or bool, drawn(), settings.replay_ratio, slack):
        yield batch
        if slots is None:
            buffer.add(batch)
        else:
            buffer.update(slots, batch)
