"""How the 5% chance of a false verdict is spent over all the times that a comparison may be looked at.

The looks that were planned before any score was seen share most of it. Every other number of seeds is taken to have
been looked at too, since nobody can say that it was not, and gets a sliver that shrinks as the seeds grow. Such looks
see nearly the same runs, so the slivers cost far less than their sum. `tests/analysis/test_error_rates.py` measures it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

PLANNED = 0.03  # enough for two settings on four seeds each, whose best p-value is 1 in 35
UNPLANNED = 0.012  # the level of a look that was not planned
UNPLANNED_SEEDS = 5  # Beyond this many seeds, that level shrinks.
FEWEST_SEEDS = 3  # in a sweep's first round
FEWEST_APART = 4  # at the first look at runs that no one sweep planned
FRESH_SEEDS = 5  # the fewest on which three finalists can be told apart
GROWTH = 1.6  # the factor by which the seeds grow from one round to the next


@dataclass(frozen=True)
class Looks:
    """The points at which a comparison is tested, which set the significance level of each test."""

    planned: Sequence[int]  # numbers of seeds
    retakes: int = 0  # times that runs were trained further after their scores had been seen

    def level(self, seeds: float, as_planned: bool) -> float:
        """Return the p-value that decides a lone pair, at a look with this many seeds."""
        if as_planned and not self.retakes:
            return PLANNED / len(self.planned)
        last = max(self.planned)
        level = UNPLANNED * min(1, UNPLANNED_SEEDS / max(seeds, last)) ** 1.5 * min(1, seeds / last) ** 4
        return level / max(1, self.retakes * (self.retakes + 1))


def can_decide(seeds: int, groups: int, envs: int, looks: int = 1) -> bool:
    """Return whether scores that do not overlap at all would give a verdict."""
    return groups > 1 and 2 * looks * math.comb(groups, 2) / math.comb(2 * seeds, seeds) ** envs <= PLANNED


def unplanned(groups: int, envs: int, retakes: int = 0) -> Looks:
    """Return the looks for runs that may have been added one by one. The first is when they could decide a pair."""
    first = FEWEST_APART
    while groups > 1 and not can_decide(first, groups, envs):
        first += 1
    return Looks([first], retakes)


def plan_rounds(seeds: int, max_seeds: int, groups: int, envs: int = 1) -> list[int]:
    """Return the numbers of seeds at which to test. The first is the fewest from `seeds` that can decide a pair."""
    for first in range(max(seeds, FEWEST_SEEDS), max_seeds):
        rounds = [first]
        while (more := math.ceil(rounds[-1] * GROWTH)) * 1.15 < max_seeds:
            rounds.append(more)
        if can_decide(first, groups, envs, len(rounds) + 1):
            return [*rounds, max_seeds]
    return [max(seeds, max_seeds)]
