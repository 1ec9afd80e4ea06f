"""Which of two groups is better, with the chance of any false verdict held to 5% over all pairs and all looks.

Each pair gets an exact rank-sum test, summed over the envs that both have. Ranks need no bell curve, and take a run
that never reached its target. The test is paid for once at each planned look (Bonferroni), and the pairs share what is
left (Holm). So a sweep may stop at whichever look decides it.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from pronk.sweeps.statistics import FEWEST_SEEDS, Sample, chance_of_beating

ERROR = 0.05
GROWTH = 1.6  # of the seeds, from one look to the next
MOST_EXACT = 80  # scores of a pair on one env; beyond, the normal curve is as good
MOST_PAIRED = 40  # with more groups than this, only the first is set against the others

Scores = Mapping[str, np.ndarray]  # a group's, by env and in the order of the seeds; higher is better


@dataclass(frozen=True)
class Pair:
    a: str
    b: str
    better: str | None  # one of them, or None if they are not told apart
    p_value: float  # after paying for the looks and the other pairs
    chance: float | None  # that a run of `a` beats a run of `b`
    hidden: float | None  # the largest difference that the scores leave room for; None if there are too few to say


def plan_looks(seeds: int, max_seeds: int, groups: int, envs: int = 1) -> list[int]:
    """The numbers of seeds at which to test. The first is the fewest, from `seeds` up, that could decide a pair."""
    for first in range(max(seeds, FEWEST_SEEDS), max_seeds):
        looks = [first]
        while (more := math.ceil(looks[-1] * GROWTH)) * 1.15 < max_seeds:
            looks.append(more)
        if 2 / math.comb(2 * first, first) ** envs * (len(looks) + 1) * math.comb(groups, 2) <= ERROR:
            return [*looks, max_seeds]
    return [max(seeds, max_seeds)]


def short_of_seeds(groups: Mapping[str, Scores], looks: Sequence[int]) -> tuple[list[str], int]:
    """The undecided groups that have yet to reach their next look, and its number of seeds.

    It goes through the looks from the first, so a sweep that was stopped in a round goes on as it would have.
    """
    undecided = list(groups)
    for look in looks:
        if short := [name for name in undecided if min(map(len, groups[name].values())) < look]:
            return short, look
        then = {name: {env: scores[:look] for env, scores in group.items()} for name, group in groups.items()}
        open_pairs = [(pair.a, pair.b) for pair in decide(then, looks) if pair.better is None]
        undecided = [name for name in undecided if any(name in pair for pair in open_pairs)]
    return [], 0


def decide(groups: Mapping[str, Scores], looks: Sequence[int] = ()) -> list[Pair]:
    """With no planned `looks` there is one, at all the scores."""
    names, count = list(groups), math.comb(len(groups), 2)
    pairs = list(
        itertools.islice(itertools.combinations(names, 2), len(names) - 1 if len(names) > MOST_PAIRED else None)
    )
    samples = {(a, b): _on_shared_envs(groups[a], groups[b]) for a, b in pairs}
    tests = {pair: _best_look(*samples[pair], looks) for pair in pairs}
    decided, p_value = {}, 0.0
    for rank, (a, b) in enumerate(sorted(pairs, key=lambda pair: tests[pair][0])):
        (own, a_leads), (first, second) = tests[a, b], samples[a, b]
        p_value = min(1.0, max(p_value, own * (count - rank)))
        better = None if p_value > ERROR else a if a_leads else b
        chance = chance_of_beating(first, second) if first else None
        hidden = _largest_shift(first, second, ERROR / count / max(1, len(looks))) if first else None
        decided[a, b] = Pair(a, b, better, p_value, chance, hidden)
    return [decided[pair] for pair in pairs]


def _on_shared_envs(first: Scores, second: Scores) -> tuple[Sample, Sample]:
    envs = [env for env in first if len(first[env]) and len(second.get(env, ()))]
    return [first[env] for env in envs], [second[env] for env in envs]


def _best_look(first: Sample, second: Sample, looks: Sequence[int]) -> tuple[float, bool]:
    """The lowest p-value of any look, times the number of looks, and whether `first` led then."""
    if not first:
        return 1.0, False
    seeds = min(map(len, (*first, *second)))
    taken: list[int | None] = [look for look in looks if look <= seeds]
    unplanned = [] if seeds in looks else [None]
    p_value, leads = min(rank_test([a[:n] for a in first], [b[:n] for b in second]) for n in taken + unplanned)
    return p_value * (len(looks) + len(unplanned)), leads


def rank_test(first: Sample, second: Sample) -> tuple[float, bool]:
    """The two-sided p-value of the sum of `first`'s ranks, and whether they are the higher."""
    ranks = [_doubled_ranks(np.concatenate(both)) for both in zip(first, second, strict=True)]
    counts = [len(scores) for scores in first]
    chances = _rank_sum_chances(ranks, counts)
    observed = sum(int(own[:count].sum()) for own, count in zip(ranks, counts, strict=True))
    below, above = chances[: observed + 1].sum(), chances[observed:].sum()
    return min(1.0, float(2 * min(below, above))), bool(above < below)


def _doubled_ranks(scores: np.ndarray) -> np.ndarray:
    """Whole numbers, though ties share their mean rank."""
    ordered = np.sort(scores)
    return np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right") + 1


def _rank_sum_chances(ranks: Sequence[np.ndarray], counts: Sequence[int]) -> np.ndarray:
    """The chance of each total, when each env's `count` ranks are drawn at random."""
    drawn = list(zip(ranks, counts, strict=True))
    if max(map(len, ranks)) > MOST_EXACT:
        mean = sum(count * own.mean() for own, count in drawn)
        variance = sum(own.var() * count * (len(own) - count) / (len(own) - 1) for own, count in drawn)
        curve = NormalDist(mean, max(math.sqrt(variance), 1e-9))
        return np.diff([curve.cdf(total - 0.5) for total in range(sum(int(own.sum()) for own in ranks) + 2)])
    chances = np.ones(1)
    for own, count in drawn:
        ways = np.zeros((count + 1, own.sum() + 1))  # to reach each total with each number of ranks
        ways[0, 0] = 1
        for rank in own:
            ways[1:, rank:] += ways[:-1, :-rank].copy()
        chances = np.convolve(chances, ways[count] / ways[count].sum())
    return chances


def _largest_shift(first: Sample, second: Sample, error: float) -> float | None:
    """The farther end of the interval of shifts that the rank test would not reject (Moses)."""
    both = list(zip(first, second, strict=True))
    chances = _rank_sum_chances([np.arange(1, len(a) + len(b) + 1) for a, b in both], [len(a) for a, _ in both])
    least = sum(math.comb(len(a) + 1, 2) for a, _ in both)
    rejected = int((np.cumsum(chances)[least:] <= error / 2).sum())
    if not rejected:
        return None
    differences = [np.subtract(a[:, None], b, out=np.zeros((len(a), len(b))), where=a[:, None] != b) for a, b in both]
    ordered = np.sort(np.concatenate(differences, None))
    return float(max(abs(ordered[rejected - 1]), abs(ordered[-rejected])))
