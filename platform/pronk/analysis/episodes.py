"""Figures that are read off a curve of episodes, any point of which may be of a single lucky episode."""

import itertools
import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from pronk.store.metrics import RETURN, Row, first_settled, new_episodes

ENOUGH = 10  # The mean of this many episodes can confirm a point.
PLENTY = 100  # The mean of this many episodes needs no confirming.


class _Point(NamedTuple):
    row: Row
    value: float
    episodes: float


def first_at_target(rows: Sequence[Row], target: float, x: str) -> float:
    """Return `x` at the first report whose return is at the target, and is confirmed by the episodes that follow.

    Near the run's end, earlier episodes make up the number. Return infinity if there is no such report.
    """
    points = _points(rows, RETURN)
    for index, point in enumerate(points):
        if point.value < target or x not in point.row:
            continue
        later = _enough_of(itertools.islice(points, index + 1, None))
        others = _enough_of(itertools.chain(later, reversed(points[:index])))
        is_conclusive_end = point.episodes >= ENOUGH > sum(one.episodes for one in later)
        if point.episodes >= PLENTY or is_conclusive_end or (others and _mean(others) >= target):
            return float(point.row[x])
    return math.inf


def final_mean(rows: Sequence[Row], name: str) -> float | None:
    """Return an episode metric's mean over the last reports, as few as have enough episodes between them."""
    points = _enough_of(reversed(_points(rows, name)))
    return _mean(points) if points else None


def _points(rows: Sequence[Row], name: str) -> list[_Point]:
    each = [*zip(rows, new_episodes(rows), strict=True)][first_settled(rows) :]
    points = [_Point(row, row[name], min(count, PLENTY)) for row, count in each if name in row]
    return [point for point in points if point.episodes] or [point._replace(episodes=1) for point in points[-1:]]


def _enough_of(points: Iterable[_Point]) -> list[_Point]:
    taken = []
    for point in points:
        taken.append(point)
        if sum(one.episodes for one in taken) >= ENOUGH:
            break
    return taken


def _mean(points: Sequence[_Point]) -> float:
    if len(points) == 1:
        return float(points[0].value)
    return fmean([point.value for point in points], [point.episodes for point in points])
