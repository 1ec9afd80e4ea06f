"""A dataset in memory, in the rollout layout, and a runner that cuts its rollouts from it."""

import itertools
import time

import numpy as np

from pronk.config.sections import CollectionSettings
from pronk.rollout import Columns, Episodes, Rollout, RolloutInfo, Snapshot


class Dataset:
    """Recorded episodes, from which columns are drawn at random."""

    def __init__(self, rows: Columns[np.ndarray]) -> None:
        """Each array is `[N, ...]`: one episode after another, each with a last row that is not valid."""
        self._rows = rows
        lasts = np.flatnonzero(~rows.valid)
        self._steps_by_end = lasts - np.arange(len(lasts))  # the steps of each episode and all before it

    def draw(self, count: int, steps: int, rng: np.random.Generator) -> Columns[np.ndarray]:
        """Draw columns that each begin at a random step, and run on into the next episodes."""
        chosen = rng.integers(self._steps_by_end[-1], size=count)
        first = chosen + np.searchsorted(self._steps_by_end, chosen, "right")
        rows = self._rows
        places = (first + np.arange(steps + 1)[:, None]) % len(rows.valid)
        valid = rows.valid[places[:-1]]
        return Columns(
            obs={name: array[places] for name, array in rows.obs.items()},
            starts=rows.starts[places],
            actions=rows.actions[places[:-1]],
            rewards=rows.rewards[places[:-1]],
            log_probs=np.zeros(valid.shape, np.float32),
            terminated=rows.terminated[places[:-1]],
            truncated=rows.truncated[places[:-1]],
            valid=valid,
            weight=valid.astype(np.float32),
            state=np.zeros((1, count, 0), np.float32),
        )


class DatasetRunner:
    """A stand-in for a `Runner` that draws from a dataset. It plays no episodes, so its rollouts report none."""

    cancelled = False

    def __init__(self, dataset: Dataset, policy: str, settings: CollectionSettings, seed: int, worker: int) -> None:
        self._dataset = dataset
        self._policy = policy
        self._settings = settings
        self._rng = np.random.default_rng(seed)
        self._worker = worker
        self._indices = itertools.count()

    def rollout(self, snapshot: Snapshot) -> Rollout:
        started = time.time()
        columns = self._dataset.draw(self._settings.envs_per_worker, self._settings.rollout_length, self._rng)
        nothing = np.zeros(0, int)
        info = RolloutInfo(
            version=snapshot.version,
            env_steps=columns.valid.sum(0),
            agent_steps={self._policy: int(columns.valid.sum())},
            episodes=Episodes(nothing, nothing, {self._policy: nothing}),
            stream=self._worker,
            index=next(self._indices),
            started=started,
            env_seconds=0.0,
            seconds=time.time() - started,
        )
        return Rollout({self._policy: columns}, info)

    def close(self) -> None:
        """Do nothing, since nothing is open."""
