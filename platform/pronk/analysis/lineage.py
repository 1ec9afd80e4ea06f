"""What became of a population's members: who was copied from whom, and the settings that led to each."""

from dataclasses import dataclass, field
from typing import Any

from pronk.config.values import Schedule
from pronk.store.folder import Folder


@dataclass
class Generation:
    """One generation of a population. Each list is by member, and those from `scores` on are filled when it ends."""

    until: int  # env steps
    parents: list[int]  # whose state each began from: its own, unless it is a copy
    points: list[dict[str, str]]
    ready: bool = False  # whether the copies have been made
    scores: list[list[float] | None] = field(default_factory=list)  # higher is better, and any second breaks a tie
    steps: list[int] = field(default_factory=list)  # the env steps at which each member ended
    values: list[dict[str, Any]] = field(default_factory=list)  # each member's values of the keys that vary

    @property
    def ranking(self) -> list[int]:
        """Return the members, best first. One that failed is last."""
        return sorted(range(len(self.scores)), key=lambda one: self.scores[one] or [-float("inf")], reverse=True)


def generations_of(sweep: Folder) -> list[Generation]:
    return [Generation(**one) for one in sweep.manifest["sweep"].get("generations", ())]


@dataclass(frozen=True)
class Stretch:
    """A span of training under one member's settings."""

    member: int
    start: int
    end: int
    values: dict[str, Any]

    def points(self, key: str) -> list[list[Any]]:
        """Return a key's number or schedule as the points of a schedule from this stretch's first step to its last."""
        value = self.values[key]
        schedule = Schedule(tuple(map(tuple, value)) if isinstance(value, list) else ((0, value),))
        inner = [steps for steps, _ in schedule.points if self.start < steps < self.end - 1]
        return [
            [steps, float(f"{schedule(steps):.6g}")]
            for steps in dict.fromkeys([self.start, *inner, max(self.start, self.end - 1)])
        ]


@dataclass
class Lineage:
    """The generations of a population that have ended."""

    generations: list[Generation]

    @staticmethod
    def read(sweep: Folder) -> "Lineage | None":
        ended = [one for one in generations_of(sweep) if one.scores]
        return Lineage(ended) if ended else None

    @property
    def size(self) -> int:
        return len(self.generations[0].parents)

    @property
    def winner(self) -> int | None:
        last = self.generations[-1]
        return last.ranking[0] if last.scores[last.ranking[0]] else None

    def stretch(self, generation: int, member: int) -> Stretch:
        own = self.generations[generation]
        start = self.generations[generation - 1].steps[own.parents[member]] if generation else 0
        return Stretch(member, start, own.steps[member], own.values[member])

    def ancestry(self, member: int) -> list[Stretch]:
        """Return the stretches that led to a member's last weights, in order."""
        stretches = []
        for generation in reversed(range(len(self.generations))):
            stretches.append(self.stretch(generation, member))
            member = self.generations[generation].parents[member]
        return [one for one in reversed(stretches) if one.end > one.start]
