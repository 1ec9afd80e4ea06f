"""The stage that stores each fresh batch, and then draws the updates that its steps have paid for."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from pronk.config.algorithms import ReplaySpec
from pronk.config.sections import PipelineSettings
from pronk.data.batch import Batch
from pronk.data.pieces import Pieces
from pronk.data.ring import Ring
from pronk.networks.devices import to_device
from pronk.rollout import Columns

# A drawn batch has the windows of several updates, since a trip through the learner's loop costs as much as several
# small ones. Priorities are as old as the batch, and a stop or a checkpoint waits for it.
MOST_UPDATES = 64
MOST_BYTES = 2**23


class TransitionReplay:
    """How many updates it draws depends on nothing that differs between synchronous learners."""

    def __init__(
        self,
        settings: PipelineSettings,
        batch_size: int,
        stacked: Mapping[str, Mapping[str, int]],
        draws: Callable[[str], ReplaySpec | None],
        env_steps: Callable[[], int],
        seed: int,
        state: dict[str, Any] | None,
    ) -> None:
        """`stacked` and `draws` are by policy. `state` is a checkpoint's."""
        self._settings = settings
        self._batch_size = batch_size
        self._stacked = stacked
        self._draws = draws
        self._env_steps = env_steps
        self._rng = np.random.default_rng(seed)
        self._rings: dict[str, Ring] = {}
        self._loaded: dict[str, Any] = state["rings"] if state else {}  # each goes into its ring when that is made
        self._stored_rows: int = state["stored_rows"] if state else 0
        self._waiting: tuple[Batch, int] | None = None  # a fresh batch that the learner has, and the steps before it

    def __call__(self, fresh: Iterator[Batch]) -> Iterator[Batch]:
        owed = 0.0
        for batch in fresh:
            batch.updates, self._waiting = 0, (batch, self._env_steps())
            yield batch
            steps = self._store()
            if self._stored_rows < self._settings.warmup or not steps:
                continue
            draws = {name: one for name in batch.columns if (one := self._draws(name))}
            owed += steps * next(iter(draws.values())).updates_per_step
            most = MOST_BYTES // sum(_update_bytes(batch.columns[name], one) for name, one in draws.items())
            while owed >= 1:
                updates = min(int(owed), MOST_UPDATES, max(1, most))
                owed -= updates
                yield from self._replay(updates, draws, next(iter(batch.columns.values())).valid.device)

    def _store(self) -> int:
        """Once the batch has been counted, and so has been through the user's stages. Returns the job's new steps."""
        if self._waiting is None or self._waiting[1] == self._env_steps():
            return 0
        (batch, before) = self._waiting
        self._waiting = None
        for name, tensors in batch.columns.items():
            if batch.sources and not self._settings.stages:  # nothing has changed it since it left the host
                first, *rest = (rollout.columns[name] for rollout in batch.sources)
                columns = first.map(lambda *arrays: np.concatenate(arrays, 1), *rest)
            else:
                columns = tensors.map(lambda tensor: tensor.numpy(force=True))
            if name not in self._rings:
                self._rings[name] = Ring(columns, self._settings.capacity, self._stacked[name])
                if name in self._loaded:
                    state = self._loaded.pop(name)
                    if not self._settings.prioritized:  # it may have been before the resume
                        state |= {"priorities": state["priorities"].sign(), "greatest": 1.0}
                    self._rings[name].load_state_dict(state, columns.valid.shape[1])
            self._rings[name].add(columns)
        self._stored_rows += self._batch_size
        return self._env_steps() - before

    def _replay(self, updates: int, draws: Mapping[str, ReplaySpec], device: torch.device) -> Iterator[Batch]:
        settings = self._settings
        batch = Batch({}, (), 0, updates=updates)
        firsts = {}
        beta = settings.beta(self._env_steps()) if settings.prioritized else 0
        for name, ring in self._rings.items():
            length = ring.length if ring.sequences else 1
            count = updates * max(1, draws[name].minibatch_size // length)
            windows, firsts[name] = ring.draw(count, draws[name].n_step, beta, self._rng)
            batch.columns[name] = windows.map(lambda array: to_device(torch.from_numpy(array), device))
            batch.steps = max(batch.steps, int(windows.valid[:length].sum()))
        yield batch
        for name, errors in batch.errors.items():
            self._rings[name].set_errors(firsts[name], errors.numpy(force=True), settings.alpha)

    @property
    def rows(self) -> int:
        """That the fullest policy's ring holds."""
        stored = (ring["priorities"].numel() for ring in self._loaded.values())
        return max([0, *stored, *(ring.held * ring.length for ring in self._rings.values())])

    def state_dict(self) -> dict[str, Any] | None:
        """None if it is too large to save."""
        self._store()
        if not self._settings.saves(sum(ring.nbytes for ring in self._rings.values())):
            for ring in self._rings.values():
                ring.pieces = Pieces()
            return None
        rings = self._loaded | {name: ring.state_dict() for name, ring in self._rings.items()}
        return {"rings": rings, "stored_rows": self._stored_rows}


def _update_bytes(like: Columns[torch.Tensor], draws: ReplaySpec) -> int:
    return sum(part[0, 0].nbytes for part in like.obs.values()) * (draws.n_step + 1) * draws.minibatch_size
