"""A league in a runner: who plays which side of each episode, their moves, and who has won."""

from collections.abc import Callable, Sequence

import numpy as np

from pronk.interfaces import Actor
from pronk.rollout import Game, Snapshot

CHUNK = 16  # columns that an opponent acts for at a time
Choose = Callable[[Actor, np.ndarray], None]  # It has an actor choose for some columns.


class Opponents:
    """The league's snapshots that play against the learner in one runner's envs."""

    def __init__(self, named: Sequence[bool], envs: int, make_actor: Callable[[], Actor], seed: int) -> None:
        """`named` says which of an env's agents `policies.league` names."""
        self._named = np.array(named)
        self._make_actor = make_actor
        self._rng = np.random.default_rng(seed)
        self._actors: dict[str, Actor] = {}
        self._spare: list[Actor] = []
        self._chances: dict[str, float] = {}
        self._playing = np.full(envs, "", object)  # each env's opponent, from its episode's first step to its last
        self._theirs = np.tile(self._named, (envs, 1))  # [envs, agents]
        self._returns = np.zeros(self._theirs.shape)
        self._games: list[Game] = []
        self._earned: list[np.ndarray] = []

    @property
    def columns(self) -> np.ndarray:
        """Return whether a snapshot plays each column, as `[B]`."""
        return self._theirs.ravel()

    def update(self, snapshot: Snapshot) -> None:
        """Load the snapshot's opponents. One that has left the league still plays its episodes to their ends."""
        self._chances = snapshot.opponents
        for name in self._actors.keys() - self._chances.keys() - set(self._playing):
            self._spare.append(self._actors.pop(name))
        for name in sorted(self._chances.keys() & snapshot.weights.keys()):
            self._actors[name] = self._actors.get(name) or (self._spare.pop() if self._spare else self._make_actor())
            self._actors[name].load(snapshot.weights[name])
            self._actors[name].seed(int(self._rng.integers(2**62)))

    def play(self, moving: np.ndarray, choose: Choose) -> None:
        """Draw each new episode's opponent, and have the opponents move.

        Sides are drawn too, since a snapshot can play only what its policy has learned.
        """
        moving = moving.reshape(self._theirs.shape)
        if (new := np.flatnonzero(moving.any(1) & (self._playing == ""))).size:
            drawn = self._rng.choice(len(self._chances), len(new), p=list(self._chances.values()))
            self._playing[new] = np.array(list(self._chances), object)[drawn]
            self._theirs[new] = self._named ^ (self._rng.random((len(new), 1)) < 0.5)
        to_move = moving & self._theirs
        for name in sorted(set(self._playing[to_move.any(1)])):
            choose(self._actors[name], np.flatnonzero(to_move & (self._playing == name)[:, None]))

    def record(self, earned: np.ndarray, moving: np.ndarray) -> None:
        """Record a step, given what each column was paid and who moves next."""
        earned = earned.reshape(self._theirs.shape)
        self._earned.append(earned.mean(1, where=~self._theirs))
        self._returns += earned
        if (ended := np.flatnonzero(~moving.reshape(earned.shape).any(1) & (self._playing != ""))).size:
            own, other = (self._returns[ended].mean(1, where=side[ended]) for side in (~self._theirs, self._theirs))
            points = np.where(np.isclose(own, other, 1e-6, 0), 0.5, own > other)
            self._games += map(Game, self._playing[ended].tolist(), points.tolist())
            self._playing[ended] = ""
            self._returns[ended] = 0

    def finish(self) -> tuple[np.ndarray, list[Game]]:
        """End a rollout. Return what the learner's side has earned, `[T, envs]`, and the games that have ended."""
        finished = np.stack(self._earned), self._games
        self._earned = []
        self._games = []
        return finished
