"""A league (Vinyals et al. 2019): a bounded pool of the policy's past snapshots, and how it does against each."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pronk.agents.blueprint import Blueprint
from pronk.agents.building import make_agent
from pronk.config.sections import PoliciesSettings
from pronk.learners.trainer import PolicyTrainer
from pronk.rollout import Game, Snapshot
from pronk.store.archive import copied
from pronk.system.guest import random_states_kept

SNAPSHOTS = 50  # in a run, unless policies.league_every_steps says otherwise
FIRST_RATING = 1000.0
ELO = math.log(10) / 400
MEMORY = 50  # games against each member, that a win rate is over
LEAST_WEIGHT = 0.05  # A member that always loses keeps this weight, so that forgetting how to beat it shows.

Scores = dict[str, list[float]]  # by opponent: the games, and the points won in them


@dataclass
class Member:
    """One past snapshot of the policy."""

    env_steps: int
    rating: float
    stored: dict[str, Any]  # the policy, as a checkpoint has it
    scores: Scores  # of the games between the snapshot before it and this one
    weights: np.ndarray = field(repr=False)

    @property
    def name(self) -> str:
        return f"step-{self.env_steps}"


class League:
    """The pool of snapshots that the policy plays against, with its scores and its rating."""

    def __init__(
        self, settings: PoliciesSettings, total_steps: int, trainer: PolicyTrainer, state: Mapping[str, Any] | None
    ) -> None:
        self._size = settings.league_size
        self._every = settings.league_every_steps or max(1, total_steps // SNAPSHOTS)
        self._trainer = trainer
        state = state or {}
        self.members = [Member(**one, weights=_flat_weights(one["stored"])) for one in state.get("members", ())]
        self._scores: Scores = state.get("scores", {})  # since the newest snapshot
        self._recent: Scores = state.get("lately", {})  # Earlier games count less in these scores.

    def add(self, games: Iterable[Game]) -> None:
        names = {member.name for member in self.members}
        played = [game for game in games if game.opponent in names]
        kept = math.exp(-len(played) / (MEMORY * len(self.members)))
        self._recent = {name: [kept * one for one in own] for name, own in self._recent.items()}
        for (opponent, points), count in Counter(played).items():
            for scores in (self._scores, self._recent):
                before, won = scores.get(opponent, (0.0, 0.0))
                scores[opponent] = [before + count, won + count * points]

    def advance(self, env_steps: int) -> None:
        if self.members and env_steps // self._every <= self.members[-1].env_steps // self._every:
            return
        self.members.append(self.latest(env_steps))
        self._scores = {}
        while len(self.members) > self._size:  # The first and the newest stay, and the rest stay spread between them.
            steps = np.array([member.env_steps for member in self.members])
            gone = self.members.pop(1 + int(np.argmin(steps[2:] - steps[:-2])))
            self._recent.pop(gone.name, None)

    def latest(self, env_steps: int) -> Member:
        trainer = self._trainer
        stored = copied(trainer.state_dict(), "cpu") | {"played_by": trainer.name}
        return Member(env_steps, self.rating, stored, self._scores, trainer.weights())

    def _recent_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the number of recent games against each member, and the points won in them."""
        games, points = np.array([self._recent.get(member.name, (0.0, 0.0)) for member in self.members]).T
        return games, points

    @property
    def rating(self) -> float:
        """The Elo rating at which the recent points are those expected. A draw with the newest keeps it finite."""
        if not self.members:
            return FIRST_RATING
        games, points = self._recent_scores()
        games[-1] += 1
        ratings = np.array([member.rating for member in self.members])
        low = ratings.min() - 4000
        high = ratings.max() + 4000
        while high - low > 0.001:
            middle = (low + high) / 2
            expected = games @ (0.5 + 0.5 * np.tanh(ELO * (middle - ratings) / 2))
            low, high = (middle, high) if expected < points.sum() + 0.5 else (low, middle)
        return round(float(low + high) / 2, 2)

    def metrics(self) -> dict[str, float]:
        games, points = self._recent_scores()
        metrics = {"rating": self.rating, "size": len(self.members)}
        return metrics | ({"win_rate": float(points.sum() / games.sum())} if games.any() else {})

    def add_opponents(self, snapshot: Snapshot) -> Snapshot:
        """Add the members to a snapshot as opponents, each with a chance in proportion to how often it wins.

        A draw counts as half a win, and a new member counts as the policy's equal.
        """
        games, points = self._recent_scores()
        rates = np.maximum(1 - (points + 0.5) / (games + 1), LEAST_WEIGHT)
        weights = {member.name: member.weights for member in self.members}
        chances = dict(zip(weights, (rates / rates.sum()).tolist(), strict=True))
        return dataclasses.replace(snapshot, weights=snapshot.weights | weights, opponents=chances)

    def state_dict(self) -> dict[str, Any]:
        members = [{key: value for key, value in vars(one).items() if key != "weights"} for one in self.members]
        return {"members": members, "scores": self._scores, "lately": self._recent}


def _flat_weights(stored: Mapping[str, Any]) -> np.ndarray:
    with random_states_kept():
        policy = make_agent(Blueprint.from_dict(stored["blueprint"]))
    policy.load_weights(stored["weights"])
    return policy.flat_weights()
