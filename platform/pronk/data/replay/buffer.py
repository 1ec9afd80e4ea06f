"""The replay buffer: a ring for each policy, on the host. `sequences.py` and `transitions.py` say when it is drawn."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from pronk.compiler.devices import to_device
from pronk.config.sections import PipelineSettings
from pronk.data.batch import Batch
from pronk.data.replay.demonstrations import Demonstrations
from pronk.data.replay.hindsight import HindsightRing
from pronk.data.replay.pieces import Pieces
from pronk.data.replay.ring import Ring
from pronk.envs.adapters.goals import ACHIEVED, DESIRED, Goals
from pronk.rollout import Columns, RolloutInfo


class Windows(NamedTuple):
    """How many windows to draw for a policy, and of how many steps."""

    count: int  # type: ignore[assignment]
    steps: int
    burn_in: int | None = None  # as `Ring.draw` takes it


class ReplayBuffer:
    """Stores fresh batches in a ring for each policy, and draws batches of windows from the rings."""

    def __init__(
        self,
        settings: PipelineSettings,
        batch_size: int,
        stacked: Mapping[str, Mapping[str, int]],
        env_steps: Callable[[], int],
        seed: int,
        state: Mapping[str, Any] | None,
        goals: Goals | None = None,
        demonstrations: Demonstrations | None = None,
    ) -> None:
        """`stacked` has, by policy, the axis of each part that is a stack of frames. `state` is from a checkpoint."""
        self.settings = settings
        self.env_steps = env_steps
        self.rings: dict[str, Ring] = {}
        self._batch_size = batch_size
        self._stacked = stacked
        self._goals = goals
        self._demonstrations = demonstrations
        self._rng = np.random.default_rng(seed)
        self._loaded: dict[str, Any] = state["rings"] if state else {}  # Each is loaded once its ring is made.
        # This counts whole batches, so that the warm-up ends for all learners at once, whatever each has dropped.
        self._stored_rows: int = state["stored_rows"] if state else 0
        # This has the newest rollout's index, first slot and rows played, by policy and stream.
        self._newest: dict[tuple[str, int], tuple[int, int, np.ndarray]] = {}
        self._waiting: tuple[Batch, int] | None = None  # a fresh batch that the learner has, and the steps before it

    @property
    def is_warm(self) -> bool:
        return bool(self.rings) and self._stored_rows >= self.settings.warmup

    def follow(self, attributes: Mapping[str, float]) -> None:
        """Compute the rewards of replayed goals under these values of `env.schedule` from now on."""
        if self._goals:
            self._goals.follow(attributes)

    def yield_then_store(self, batch: Batch) -> Iterator[Batch]:
        """Yield a fresh batch, and then store it as the user's stages and the learner have left it."""
        self._waiting = batch, self.env_steps()
        if self._goals or self._demonstrations:
            for name in self.rings:
                length, width = batch.columns[name].valid.shape
                batch.drawn[name] = _to_tensors(batch.device, self._windows(name, width, length, 0)[0])
        yield batch
        self._store()

    def _store(self) -> None:
        if self._waiting is None or self._waiting[1] == self.env_steps():  # The learner has not counted it yet.
            return
        batch, _ = self._waiting
        self._waiting = None
        for name in batch.columns:
            columns = self._on_host(batch, name)
            if name not in self.rings:
                self.rings[name] = self._make_ring(name, columns)
            if self._goals and not self.settings.stages:  # A stage may change the rewards.
                reached, wanted = (columns.obs[part][1:][columns.valid] for part in (ACHIEVED, DESIRED))
                self._goals.confirm(reached, wanted, columns.rewards[columns.valid])
            firsts = self.rings[name].add(columns)
            self._link(name, batch.infos, self.rings[name].added - len(firsts))
            if name in batch.errors:
                self.rings[name].set_errors(firsts, batch.errors[name].numpy(force=True), self.settings.alpha)
        self._stored_rows += self._batch_size

    def _link(self, name: str, infos: Sequence[RolloutInfo], first: int) -> None:
        """Join each rollout's slots, which begin with the ring's `first`, to those of its runner's last rollout."""
        for info in (info for info in infos if name in info.rows):
            index, earlier, played = self._newest.get((name, info.stream), (None, 0, info.rows[name]))
            if index == info.index - 1:
                self.rings[name].link(earlier, first, played)
            self._newest[name, info.stream] = info.index, first, info.rows[name]
            first += len(played)

    def _on_host(self, batch: Batch, name: str) -> Columns[np.ndarray]:
        is_unchanged = not self.settings.stages and len(batch.kept) == len(batch.infos)
        if batch.sources and is_unchanged:
            first, *rest = (rollout.columns[name] for rollout in batch.sources)
            columns = first.map(lambda *arrays: np.concatenate(arrays, 1), *rest)
            # The learner may have changed the weights.
            return replace(columns, weight=batch.columns[name].weight.numpy(force=True))
        return batch.columns[name].map(lambda tensor: tensor.numpy(force=True))

    def _make_ring(self, name: str, like: Columns[np.ndarray]) -> Ring:
        whole = self.settings.name == "replay"
        agents = like.valid.size // self._batch_size if whole else 1
        ring: Ring
        if self._goals:
            ring = HindsightRing(
                like, self.settings.capacity, self._stacked[name], self._goals, self.settings.hindsight
            )
        else:
            ring = Ring(like, self.settings.capacity * agents, self._stacked[name], whole)
        if name in self._loaded:
            state = self._loaded.pop(name)
            if not self.settings.prioritized:  # The run may have been prioritized before the resume.
                state |= {"priorities": state["priorities"].sign(), "greatest": 1.0}
            ring.load_state_dict(state, like.valid.shape[1])
        return ring

    def draw(self, windows: Mapping[str, Windows], device: torch.device, updates: int = 1) -> Iterator[Batch]:
        """Yield a batch of those windows, by policy. Then take the learner's errors on them."""
        settings = self.settings
        batch = Batch({}, (), 0, updates=updates)
        firsts = {}
        own = {}
        beta = settings.beta(self.env_steps()) if settings.prioritized else 0
        for name, (count, steps, burn_in) in windows.items():
            ring = self.rings[name]
            drawn, firsts[name], own[name] = self._windows(name, count, steps, beta, burn_in)
            batch.columns[name] = _to_tensors(device, drawn)
            batch.steps = max(
                batch.steps, int(drawn.valid[: None if ring.sequences or burn_in is not None else 1].sum())
            )
        yield batch
        for name, errors in batch.errors.items():
            self.rings[name].set_errors(firsts[name], errors.numpy(force=True)[own[name]], settings.alpha)

    def _windows(
        self, name: str, count: int, steps: int, beta: float, burn_in: int | None = None
    ) -> tuple[Columns[Any], np.ndarray, Any]:
        """Draw windows. Return them, the first rows of those from the ring, and where those lie among them all."""
        if not self._demonstrations:
            return *self.rings[name].draw(count, steps, beta, self._rng, burn_in), slice(None)
        is_demonstration = self._demonstrations.places(count)
        drawn, firsts = self.rings[name].draw(int((~is_demonstration).sum()), steps, beta, self._rng)
        return self._demonstrations.among(drawn, is_demonstration, self._rng), firsts, ~is_demonstration

    @property
    def rows(self) -> int:
        """The number of rows in the fullest policy's ring."""
        stored = (ring["priorities"].numel() for ring in self._loaded.values())
        return max([0, *stored, *(ring.held * ring.length for ring in self.rings.values())])

    def state_dict(self) -> dict[str, Any] | None:
        """Return the buffer's state, or None if it is too large to save."""
        self._store()
        if not self.settings.saves(sum(ring.nbytes for ring in self.rings.values())):
            for ring in self.rings.values():
                ring.pieces = Pieces()
            return None
        rings = self._loaded | {name: ring.state_dict() for name, ring in self.rings.items()}
        return {"rings": rings, "stored_rows": self._stored_rows}


def _to_tensors(device: torch.device, columns: Columns[np.ndarray]) -> Columns[torch.Tensor]:
    return columns.map(lambda array: to_device(torch.from_numpy(array), device))
