"""Episode returns and lengths, added up a rollout at a time."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from pronk.config.sections import EnvSettings
from pronk.envs.base import SUCCESS
from pronk.envs.info_sums import SUM
from pronk.rollout import Episodes

LastInfos = dict[tuple[int, int], dict[str, float]]  # by the row and env in which an episode ended


class EpisodeCounter:
    """The running length and returns of each env's episode."""

    def __init__(self, envs: int, policies: list[str]) -> None:
        from pronk.kernels.episodes import add_up  # The commands that only read this module's names load no Numba.

        self._add_up = add_up
        self._policies = policies
        self._open = np.zeros((envs, 1 + len(policies)))  # each env's length and returns so far

    def add(
        self,
        live: np.ndarray,
        rewards: list[np.ndarray],
        infos: LastInfos | None = None,
        ends: np.ndarray | None = None,
    ) -> Episodes:
        """Add a rollout, and return the episodes that ended in it.

        `live` is `[T + 1, envs]`: whether any agent acts in that row. `rewards` are `[T, envs]` by policy. `ends` is
        `[T, envs]`, for envs that do not rest for a step after an episode.
        """
        ends = live[:-1] > live[1:] if ends is None else np.array(ends, bool)
        envs = np.empty(np.count_nonzero(ends), np.int64)
        sums = np.empty((len(envs), self._open.shape[1]))
        self._add_up(np.array([live[:-1], *rewards], np.float64), ends, self._open, envs, sums)
        ended = self._episodes(envs, sums)
        if infos:
            ended.info = by_key([infos.get((row, env), {}) for row, env in np.argwhere(ends).tolist()])
        return ended

    def unfinished(self) -> Episodes:
        return self._episodes(np.arange(len(self._open)), self._open)

    def _episodes(self, envs: np.ndarray, sums: np.ndarray) -> Episodes:
        return Episodes(envs, sums[:, 0], {name: sums[:, 1 + i] for i, name in enumerate(self._policies)})


def by_key(infos: Sequence[dict[str, float]]) -> dict[str, np.ndarray]:
    """Turn each episode's values into each key's, with NaN for an episode that lacks the key."""
    return {key: np.array([one.get(key, np.nan) for one in infos]) for key in set().union(*infos)}


def metric_name(key: str) -> str:
    """Return the name under which the mean of one key of `Episodes.info` is logged."""
    return f"{key.removesuffix(SUM)}_sum" if key.endswith(SUM) else f"{key}_mean"


def info_means(episodes: Episodes) -> Iterator[tuple[str, float, int]]:
    """Yield each metric of `LastInfo.means` for these episodes alone, with the number of episodes that it is of."""
    count = len(episodes.lengths)
    yield "success_rate", float(np.nansum(episodes.info[SUCCESS])) / count if SUCCESS in episodes.info else 0.0, count
    for key, values in episodes.info.items():
        if (given := values[~np.isnan(values)]).size:
            yield metric_name(key), float(given.mean()), given.size


class LastInfo:
    """What the infos of the newest episodes gave: their last steps' values, and their sums."""

    def __init__(self, window: int | None = None, stored: dict[str, list[float]] | None = None) -> None:
        self._window = window
        self.values = {key: deque(values, window) for key, values in (stored or {}).items()}

    def add(self, episodes: Episodes, before: int) -> None:
        """Add the infos of some episodes. `before` is the number of episodes that have been added so far."""
        for key in episodes.info.keys() - self.values.keys():
            self.values[key] = deque([math.nan] * min(before, self._window or before), self._window)
        for key, values in self.values.items():
            values.extend(episodes.info[key].tolist() if key in episodes.info else [math.nan] * len(episodes.lengths))

    def means(self, settings: EnvSettings) -> dict[str, float]:
        """Average over the episodes that have each key. An episode that does not say it succeeded has failed."""
        keys = [one for key in settings.summed for one in (key + SUM, *[key] * (key in settings.info))]
        given = {
            key: [value for value in self.values.get(key, ()) if not math.isnan(value)] for key in (SUCCESS, *keys)
        }
        means = {metric_name(key): fmean(given[key]) for key in keys if given[key]}
        if SUCCESS in self.values:
            means["success_rate"] = sum(given[SUCCESS]) / len(self.values[SUCCESS])
        return means
