"""How far the whole job has come, as every learner sees it."""

from collections import Counter, deque
from dataclasses import dataclass, field
from statistics import fmean, pstdev
from typing import Any

from pronk.envs.episodes import LastInfo, info_means
from pronk.rollout import Episodes, Game

WINDOW = 100  # episodes
FEW = 50  # episodes, below which a mean is too rough to judge a run by


def is_representative(episodes: int, their_steps: float, all_steps: int) -> bool:
    """Return whether the finished episodes are a fair sample.

    All envs start together, so the first episodes to end are the short ones, which may be the lucky ones.
    """
    return episodes >= WINDOW and 2 * their_steps >= all_steps


@dataclass
class ProgressReport:
    """What a learner tells the others after an update."""

    rank: int
    counts: Counter[str]  # its ledger's running totals
    episodes: list[Episodes] = field(default_factory=list)
    lags: list[int] = field(default_factory=list)
    games: list[Game] = field(default_factory=list)
    env_fallback: str | None = None
    acting_fallback: str | None = None


class Means:
    """Weighted means of named values, since they were last taken."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, float]] = {}

    def add(self, name: str, value: float, weight: float = 1.0) -> None:
        total, weights = self._sums.get(name, (0.0, 0.0))
        self._sums[name] = (total + value * weight, weights + weight)

    def take(self) -> dict[str, float]:
        sums = self._sums
        self._sums = {}
        return {name: total / weights for name, (total, weights) in sums.items() if weights}


class Progress:
    """The job's counts of steps and updates, and its recent episodes, summed from every learner's reports."""

    def __init__(self, policies: list[str], state: dict[str, Any] | None) -> None:
        """Start from a checkpoint's `state`, if there is one. Steps that were in flight then count as dropped."""
        state = state or {}
        self._before: Counter[str] = Counter(state.get("counts", {}))
        self._before["dropped"] += self._before.pop("in_flight", 0)
        self._by_rank: dict[int, Counter[str]] = {}
        self.env_steps: int = self._before["trained"]
        self.updates: int = state.get("updates", 0)
        self.episodes: int = state.get("episodes", 0)
        self.lag_max: int = state.get("lag_max", 0)
        self.lengths = deque(state.get("lengths", ()), WINDOW)
        self.returns = {name: deque(state.get("returns", {}).get(name, ()), WINDOW) for name in policies}
        self.first_return: float | None = state.get("first_return")  # the mean before the policy had learned
        self.last_info = LastInfo(WINDOW, state.get("last_info"))
        self.env_fallback: str | None = None  # why some envs that were to run compiled have run in Python
        self.acting_fallback: str | None = None  # why some workers have acted on torch
        self.means = Means()
        self.recent = Means()  # of the episodes that have ended since the last report
        self.representative = False  # whether the window has come to be a fair sample
        self._began_at = self.env_steps  # env steps when the run started or resumed
        self._new_episodes = 0
        self._new_lengths = 0.0

    def add(self, report: ProgressReport) -> None:
        before = self._by_rank.get(report.rank)
        self.env_steps += report.counts["trained"] - (before["trained"] if before else 0)
        self._by_rank[report.rank] = report.counts
        self.env_fallback = self.env_fallback or report.env_fallback
        self.acting_fallback = self.acting_fallback or report.acting_fallback
        for lag in report.lags:
            self.lag_max = max(self.lag_max, lag)
            self.means.add("pipeline/lag_mean", lag)
        for episodes in (one for one in report.episodes if len(one.lengths)):
            self.last_info.add(episodes, self.episodes)
            self._add_recent(episodes)
            self.episodes += len(episodes.lengths)
            self._new_episodes += len(episodes.lengths)
            self._new_lengths += float(episodes.lengths.sum())
            self.lengths.extend(episodes.lengths[-WINDOW:].tolist())
            for name, returns in episodes.returns.items():
                self.returns[name].extend(returns[-WINDOW:].tolist())
        representative = is_representative(self._new_episodes, self._new_lengths, self.env_steps - self._began_at)
        if not (self.representative or self._began_at) and len(self.lengths) >= FEW:
            self._revise_first_return(representative)
        if representative:
            self.representative = True

    def _add_recent(self, episodes: Episodes) -> None:
        count = len(episodes.lengths)
        self.recent.add("episode/length_mean", float(episodes.lengths.sum()) / count, count)
        for name, returns in episodes.returns.items():
            self.recent.add(f"policy/{name}/episode/return_mean", float(returns.sum()) / count, count)
        for name, mean, weight in info_means(episodes):
            self.recent.add(f"episode/{name}", mean, weight)

    def _revise_first_return(self, representative: bool) -> None:
        """Keep the lowest mean so far as the first return.

        An early window may be of lucky episodes, and a later one of a policy that has learned. Early episodes may be
        unlucky too, so the first representative window is taken if it is within its spread of the lowest.
        """
        windows = [returns for returns in self.returns.values() if returns]
        now = fmean(map(fmean, windows))
        spread = fmean(map(pstdev, windows))
        if self.first_return is None or now <= self.first_return + representative * spread:
            self.first_return = now

    def counts(self) -> Counter[str]:
        """Return the counts summed over all learners, including those from before any resume."""
        return sum(self._by_rank.values(), self._before + Counter())

    def return_mean(self, policies: list[str]) -> float | None:
        return fmean(fmean(self.returns[name]) for name in policies) if self.lengths else None

    def state_dict(self) -> dict[str, Any]:
        return {
            "counts": dict(self.counts()),
            "updates": self.updates,
            "episodes": self.episodes,
            "lag_max": self.lag_max,
            "first_return": self.first_return,
            "lengths": list(self.lengths),
            "last_info": {key: list(values) for key, values in self.last_info.values.items()},
            "returns": {name: list(returns) for name, returns in self.returns.items()},
        }
