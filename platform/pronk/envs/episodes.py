"""Episode returns and lengths, added up a rollout at a time."""

import numpy as np

from pronk.rollout import Episodes


class EpisodeCounter:
    def __init__(self, envs: int, policies: list[str]) -> None:
        self._policies = policies
        self._open = np.zeros((envs, 1 + len(policies)))  # each env's length and returns so far

    def add(self, live: np.ndarray, rewards: list[np.ndarray]) -> Episodes:
        """The episodes that ended in a rollout.

        `live` is `[T + 1, envs]`: whether any agent acts in that row. `rewards` are `[T, envs]` by policy.
        """
        totals = self._open + np.stack([live[:-1], *rewards], -1).cumsum(0, dtype=np.float64)
        envs, rows = np.nonzero((live[:-1] & ~live[1:]).T)  # env by env, each in time order
        at_ends = totals[rows, envs]
        episodes = at_ends.copy()
        same_env = envs[1:] == envs[:-1]
        episodes[1:] -= at_ends[:-1] * same_env[:, None]
        self._open = totals[-1].copy()
        last = np.append(~same_env, True)[: len(envs)]
        self._open[envs[last]] -= at_ends[last]
        by_time = np.argsort(rows, kind="stable")
        return self._episodes(envs[by_time], episodes[by_time])

    def unfinished(self) -> Episodes:
        return self._episodes(np.arange(len(self._open)), self._open)

    def _episodes(self, envs: np.ndarray, sums: np.ndarray) -> Episodes:
        return Episodes(envs, sums[:, 0], {name: sums[:, 1 + i] for i, name in enumerate(self._policies)})
