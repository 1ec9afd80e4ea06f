"""Episode returns and lengths, added up a rollout at a time."""

import math
from collections import deque
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from pronk.envs.base import SUCCESS
from pronk.rollout import Episodes

LastInfos = dict[tuple[int, int], dict[str, float]]  # by the row and env in which an episode ended


class EpisodeCounter:
    def __init__(self, envs: int, policies: list[str]) -> None:
        self._policies = policies
        self._open = np.zeros((envs, 1 + len(policies)))  # each env's length and returns so far

    def add(
        self,
        live: np.ndarray,
        rewards: list[np.ndarray],
        infos: LastInfos | None = None,
        ends: np.ndarray | None = None,
    ) -> Episodes:
        """The episodes that ended in a rollout.

        `live` is `[T + 1, envs]`: whether any agent acts in that row. `rewards` are `[T, envs]` by policy. `ends` is
        `[T, envs]`, for envs that do not rest for a step after an episode.
        """
        totals = self._open + np.stack([live[:-1], *rewards], -1).cumsum(0, dtype=np.float64)
        envs, rows = np.nonzero((live[:-1] & ~live[1:] if ends is None else ends).T)  # env by env, each in time order
        at_ends = totals[rows, envs]
        episodes = at_ends.copy()
        same_env = envs[1:] == envs[:-1]
        episodes[1:] -= at_ends[:-1] * same_env[:, None]
        self._open = totals[-1].copy()
        last = np.append(~same_env, True)[: len(envs)]
        self._open[envs[last]] -= at_ends[last]
        by_time = np.argsort(rows, kind="stable")
        ended = self._episodes(envs[by_time], episodes[by_time])
        if infos:
            each = [infos.get(end, {}) for end in zip(rows[by_time].tolist(), envs[by_time].tolist(), strict=True)]
            ended.info = {key: np.array([one.get(key, np.nan) for one in each]) for key in set().union(*each)}
        return ended

    def unfinished(self) -> Episodes:
        return self._episodes(np.arange(len(self._open)), self._open)

    def _episodes(self, envs: np.ndarray, sums: np.ndarray) -> Episodes:
        return Episodes(envs, sums[:, 0], {name: sums[:, 1 + i] for i, name in enumerate(self._policies)})


class LastInfo:
    """Values from the last steps' infos of the newest episodes."""

    def __init__(self, window: int | None = None, stored: dict[str, list[float]] | None = None) -> None:
        self._window = window
        self.values = {key: deque(values, window) for key, values in (stored or {}).items()}

    def add(self, episodes: Episodes, before: int) -> None:
        """`before` is the number of episodes that have been added so far."""
        for key in episodes.info.keys() - self.values.keys():
            self.values[key] = deque([math.nan] * min(before, self._window or before), self._window)
        for key, values in self.values.items():
            values.extend(episodes.info[key].tolist() if key in episodes.info else [math.nan] * len(episodes.lengths))

    def means(self, keys: Sequence[str]) -> dict[str, float]:
        """`KEY_mean` over the episodes that have the key. An episode that does not say it succeeded has failed."""
        given = {
            key: [value for value in self.values.get(key, ()) if not math.isnan(value)] for key in (SUCCESS, *keys)
        }
        means = {f"{key}_mean": fmean(given[key]) for key in keys if given[key]}
        if SUCCESS in self.values:
            means["success_rate"] = sum(given[SUCCESS]) / len(self.values[SUCCESS])
        return means
