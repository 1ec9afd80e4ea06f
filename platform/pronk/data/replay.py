"""A replay buffer of whole sequences (Schaul et al. 2016), mixed with fresh batches."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from pronk.config.sections import PipelineSettings
from pronk.data.batch import Batch
from pronk.data.pieces import Pieces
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
        self._alpha = alpha
        self._rng = rng
        self._columns: dict[str, Columns[Tensor]] = {}
        self._steps = np.zeros(slots, np.int64)
        self.priorities = np.zeros(slots)
        self.stored = 0
        self._next = 0
        self.pieces = Pieces()

    def add(self, batch: Batch) -> None:
        """Store a fresh batch once it has been learned, so that its errors are known."""
        steps = np.concatenate([info.env_steps * (not info.dropped) for info in batch.infos])
        envs = np.flatnonzero([not r.dropped for r in batch.infos for _ in r.env_steps])
        self._put(batch.columns, steps, envs, self._priorities(batch, len(steps))[envs])

    def _put(
        self, by_policy: Mapping[str, Columns[Tensor]], steps: np.ndarray, envs: np.ndarray, priorities: np.ndarray
    ) -> None:
        """Of columns that have so many `steps` in each env, store those of `envs`."""
        capacity = len(self._steps)
        slots = (self._next + np.arange(len(envs))) % capacity
        for name, columns in by_policy.items():
            agents = columns.valid.shape[1] // len(steps)
            if name not in self._columns:
                self._columns[name] = _blank(columns, capacity * agents)
            _copy(self._columns[name], _spread(slots, agents, columns), columns, _spread(envs, agents, columns))
        self._steps[slots] = steps[envs]
        self.priorities[slots] = priorities
        self._next = int(slots[-1] + 1) % capacity
        self.stored = min(capacity, self.stored + len(envs))
        self.pieces.unsaved += len(envs)

    @property
    def nbytes(self) -> int:
        """Of what it holds by now."""
        sizes: list[int] = []
        for columns in self._columns.values():
            columns.map(lambda tensor: sizes.append(tensor.nbytes))
        return sum(sizes) * self.stored // len(self._steps)

    def _slots(self, slots: np.ndarray) -> dict[str, Columns[Tensor]]:
        return {
            name: _select(stored, _spread(slots, stored.valid.shape[1] // len(self._steps), stored))
            for name, stored in self._columns.items()
        }

    def state_dict(self) -> dict[str, Any]:
        def copy(slots: np.ndarray) -> dict[str, Any]:
            columns = {name: vars(one.map(Tensor.cpu)) for name, one in self._slots(slots).items()}
            return {"columns": columns, "steps": self._steps[slots]}

        held = (self._next - self.stored + np.arange(self.stored)) % len(self._steps)
        return {
            "pieces": self.pieces.covering(held, self.nbytes, copy),
            "priorities": torch.from_numpy(self.priorities[held]),
        }

    def load_state_dict(self, state: Mapping[str, Any], device: torch.device) -> None:
        """It may be of a buffer of another size, or of one that had priorities."""
        for data, first, priorities in self.pieces.restored(state):
            columns = {name: Columns(**one).map(lambda x: x.to(device)) for name, one in data["columns"].items()}
            envs = np.arange(first, len(data["steps"]))[-len(self._steps) :]
            self._put(columns, data["steps"], envs, priorities[-len(envs) :] if self._alpha else np.ones(len(envs)))

    def draw(self, count: int, beta: float) -> tuple[Batch, np.ndarray]:
        """A batch of `count` slots, drawn with replacement, and which they were."""
        priorities = self.priorities[: self.stored]
        slots = self._rng.choice(self.stored, count, p=priorities / priorities.sum())
        # (N P)^-beta, over the largest such weight in the buffer
        weights = (priorities[slots] / priorities.min()) ** -beta
        drawn = self._slots(slots)
        for columns in drawn.values():
            agents = columns.valid.shape[1] // count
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


class SequenceReplay:
    """The stage that hands on each fresh batch, stores it, and draws others from the buffer in between."""

    def __init__(
        self,
        settings: PipelineSettings,
        shape: tuple[int, int],
        env_steps: Callable[[], int],
        rng: np.random.Generator,
        device: torch.device,
        state: Mapping[str, Any] | None,
    ) -> None:
        """`shape` is a batch's steps and envs. `state` is a checkpoint's."""
        self._settings = settings
        self._length, self._width = shape
        self._env_steps = env_steps
        self._buffer = Buffer(settings.capacity // self._length, settings.alpha if settings.prioritized else 0, rng)
        self._waiting: Batch | None = None  # a fresh batch that the learner has
        # It counts whole batches, so that the warm-up ends for all learners at once whatever each has dropped.
        self._stored_rows: int = state["stored_rows"] if state else 0
        if state:
            self._buffer.load_state_dict(state["rings"]["all"], device)

    def __call__(self, fresh: Iterator[Batch], fresh_ready: Callable[[], bool] | None) -> Iterator[Batch]:
        """Without `fresh_ready`, the mixing is round-robin."""
        settings = self._settings

        def learned() -> Iterator[tuple[Batch, np.ndarray | None]]:
            return ((batch, None) for batch in fresh)

        def drawn() -> Iterator[tuple[Batch, np.ndarray | None]]:
            while True:
                yield self._buffer.draw(self._width, settings.beta(self._env_steps()))

        while self._stored_rows < max(1, settings.warmup):
            if (first := next(fresh, None)) is None:
                return
            self._waiting = first
            yield first
            self._store()
        slack = SLACK if fresh_ready else 0.0
        for batch, slots in interleave(learned(), fresh_ready or bool, drawn(), settings.replay_ratio, slack):
            self._waiting = batch if slots is None else None
            yield batch
            self._store()
            if slots is not None:
                self._buffer.update(slots, batch)

    def _store(self) -> None:
        if self._waiting:
            self._buffer.add(self._waiting)
            self._stored_rows += self._length * self._width
            self._waiting = None

    def state_dict(self) -> dict[str, Any] | None:
        """None if it is too large to save."""
        if self._waiting and self._waiting.learned:
            self._store()
        if not self._settings.saves(self._buffer.nbytes):
            self._buffer.pieces = Pieces()
            return None
        return {"rings": {"all": self._buffer.state_dict()}, "stored_rows": self._stored_rows}
