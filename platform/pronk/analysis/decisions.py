"""Decide which of two groups is better, with the chance of any false verdict held to 5% over all pairs and all looks.

Each pair gets an exact rank-sum test, summed over the envs that both have. Ranks need no bell curve, and take a run
that never reached its target. `looks.py` gives each look its part of the 5%, and the pairs share that (Holm). So a
sweep may stop at whichever look decides it.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, harmonic_mean
from typing import NamedTuple

import numpy as np

from pronk.analysis.looks import Looks
from pronk.analysis.statistics import Sample, chance_of_beating, is_score

ERROR = 0.05
MOST_EXACT = 80  # With more scores in a pair on one env, the normal approximation is as good as the exact test.
MOST_PAIRED = 40  # With more groups than this, only the first is tested against the others.

Scores = Mapping[str, np.ndarray]  # a group's scores, by env and in the order of the seeds; higher is better


@dataclass(frozen=True)
class Pair:
    """The outcome of the test between two groups."""

    a: str
    b: str
    better: str | None  # one of them, or None if they are not told apart
    p_value: float  # corrected for the looks and the other pairs
    chance: float | None  # the probability that a run of `a` beats a run of `b`
    hidden: float | None  # the largest difference that the scores leave room for; None if there are too few to say


class _Test(NamedTuple):
    p_value: float  # corrected for the look
    first_leads: bool
    level: float


def short_of_seeds(groups: Mapping[str, Scores], rounds: Sequence[int], looks: Looks) -> tuple[list[str], int]:
    """Return the undecided groups that have yet to reach their next round, and that round's number of seeds.

    It goes through the rounds from the first, so a sweep that was stopped in one goes on as it would have.
    """
    undecided = list(groups)
    then = dict(groups)
    for seeds in rounds:
        if short := [name for name in undecided if min(map(len, groups[name].values())) < seeds]:
            return short, seeds
        then |= {name: {env: scores[:seeds] for env, scores in groups[name].items()} for name in undecided}
        open_pairs = [(pair.a, pair.b) for pair in decide(then, looks) if pair.better is None]
        undecided = [name for name in undecided if any(name in pair for pair in open_pairs)]
    return [], 0


def decide(groups: Mapping[str, Scores], looks: Looks) -> list[Pair]:
    names = list(groups)
    count = math.comb(len(groups), 2)
    pairs = list(
        itertools.islice(itertools.combinations(names, 2), len(names) - 1 if len(names) > MOST_PAIRED else None)
    )
    samples = {(a, b): _on_shared_envs(groups[a], groups[b]) for a, b in pairs}
    tests = {pair: _test(*samples[pair], looks) for pair in pairs}
    decided = {}
    p_value = 0.0
    for rank, (a, b) in enumerate(sorted(pairs, key=lambda pair: tests[pair].p_value)):
        test = tests[a, b]
        first, second = samples[a, b]
        p_value = min(1.0, max(p_value, test.p_value * (count - rank)))
        better = None if p_value > ERROR else a if test.first_leads else b
        chance = chance_of_beating(first, second) if first else None
        hidden = _largest_shift(first, second, test.level / count) if first else None
        decided[a, b] = Pair(a, b, better, p_value, chance, hidden)
    return [decided[pair] for pair in pairs]


def _on_shared_envs(first: Scores, second: Scores) -> tuple[Sample, Sample]:
    envs = [env for env in first if len(first[env]) and len(second.get(env, ()))]
    return [first[env] for env in envs], [second[env] for env in envs]


def _test(first: Sample, second: Sample, looks: Looks) -> _Test:
    """Test one pair. If one group has more seeds, the planned look that both have reached still counts."""
    if not first:
        return _Test(1.0, False, ERROR)
    counts = [len(scores) for scores in (*first, *second)]
    fewest = min(counts)
    taken = [(fewest, looks.level(fewest, as_planned=True))] if fewest in looks.planned else []
    if not taken or max(counts) > fewest:
        taken.append((max(counts), looks.level(harmonic_mean(counts), as_planned=False)))
    tests = []
    for seeds, level in taken:
        p_value, leads = rank_test([a[:seeds] for a in first], [b[:seeds] for b in second])
        tests.append(_Test(p_value * ERROR / level, leads, level))
    if tests[0].first_leads != tests[-1].first_leads:  # The later seeds reverse the order.
        return tests[-1]
    return min(tests)


def rank_test(first: Sample, second: Sample) -> tuple[float, bool]:
    """Return the two-sided p-value of the sum of `first`'s ranks, and whether its ranks are the higher."""
    ranks = [_doubled_ranks(np.concatenate(both)) for both in zip(first, second, strict=True)]
    counts = [len(scores) for scores in first]
    chances = _rank_sum_chances(tuple(tuple(np.sort(own).tolist()) for own in ranks), tuple(counts))
    observed = sum(int(own[:count].sum()) for own, count in zip(ranks, counts, strict=True))
    below = chances[: observed + 1].sum()
    above = chances[observed:].sum()
    return min(1.0, float(2 * min(below, above))), bool(above < below)


def _doubled_ranks(scores: np.ndarray) -> np.ndarray:
    """Return twice each score's rank, which is a whole number even where ties share their mean rank."""
    ordered = np.sort(scores)
    return np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right") + 1


@functools.lru_cache(maxsize=256)
def _rank_sum_chances(ranks: tuple[tuple[int, ...], ...], counts: tuple[int, ...]) -> np.ndarray:
    """Return the probability of each rank sum, when each env's `count` ranks are drawn at random."""
    drawn = list(zip(map(np.array, ranks), counts, strict=True))
    if max(map(len, ranks)) > MOST_EXACT:
        mean = sum(count * own.mean() for own, count in drawn)
        variance = sum(own.var() * count * (len(own) - count) / (len(own) - 1) for own, count in drawn)
        curve = NormalDist(mean, max(math.sqrt(variance), 1e-9))
        return np.diff([curve.cdf(total - 0.5) for total in range(sum(map(sum, ranks)) + 2)])
    chances = np.ones(1)
    for own, count in drawn:
        ways = np.zeros((count + 1, own.sum() + 1))  # by number of ranks drawn, and by their sum
        ways[0, 0] = 1
        for rank in own:
            ways[1:, rank:] += ways[:-1, :-rank].copy()
        chances = np.convolve(chances, ways[count] / ways[count].sum())
    return chances


def _largest_shift(first: Sample, second: Sample, error: float) -> float | None:
    """Return the farther end of the interval of shifts that the rank test would not reject (Moses)."""
    both = list(zip(first, second, strict=True))
    chances = _rank_sum_chances(
        tuple(tuple(range(1, len(a) + len(b) + 1)) for a, b in both), tuple(len(a) for a, _ in both)
    )
    least = sum(math.comb(len(a) + 1, 2) for a, _ in both)
    rejected = int((np.cumsum(chances)[least:] <= error / 2).sum())
    if not rejected:
        return None
    ordered = np.sort(np.concatenate([np.subtract.outer(a, b) for a, b in both], None))
    farthest = float(max(abs(ordered[rejected - 1]), abs(ordered[-rejected])))
    return farthest if is_score(-farthest) else math.inf
