"""One policy in a runner: it acts, and writes down what happens."""

import math
from typing import Any

import numpy as np

from pronk.collection.opponents import Opponents
from pronk.envs.base import Step
from pronk.envs.checks import Limit
from pronk.envs.spaces import Part
from pronk.errors import NotFinite
from pronk.interfaces import Actor
from pronk.networks import acting
from pronk.networks.blueprint import Blueprint
from pronk.process import random_states_kept
from pronk.rollout import Columns, Exploration


def make_actor(blueprint: Blueprint, device: str, compiled: bool) -> Actor:
    if compiled and blueprint.is_plain_mlp and device == "cpu":
        from pronk.networks.compiled import CompiledActor

        return CompiledActor(blueprint)
    if compiled and device == "cpu":
        from pronk.backends.compiled.actor import RecordedActor

        return RecordedActor(blueprint)
    from pronk.networks.torch_actor import TorchActor

    return TorchActor(blueprint, device)


def make_opponent(blueprint: Blueprint, device: str, compiled: bool) -> Actor:
    """It acts for another number of columns at each step, and a recorded step has one."""
    with random_states_kept():
        return make_actor(blueprint, device, compiled and blueprint.is_plain_mlp)


class Recorder:
    """For envs whose agents all act at each step, so that step `t` is row `t` of every column."""

    def __init__(self, blueprint: Blueprint, actor: Actor, limits: dict[str, Limit], label: str) -> None:
        self.blueprint = blueprint
        self.spaces = blueprint.spaces
        self.limits = {part.name: limits[part.name] for part in self.spaces.parts if part.name in limits}
        self.label = label
        self.actor = actor
        self.opponents: Opponents | None = None
        self.is_full = False  # before all the steps have been taken
        self.ends: np.ndarray | None = None  # by step, where `moving` does not show them

    def restart(self, first: Step) -> None:
        """After the envs have been reset."""
        self.width = len(first.active)
        self.state = np.zeros((self.width, self.blueprint.state_size), np.float32)
        self.last = (first.obs, first.active, first.active)  # the next rollout's first obs, active and starts
        if not self.blueprint.is_plain_mlp:  # so that its step is recorded during start-up
            obs = {part.name: self._blank(part, 1)[0] for part in self.spaces.parts}
            for name, array in obs.items():
                array[:] = first.obs[name]
            self.actor(obs, first.active, self.state)

    def _blank(self, part: Part, rows: int) -> Any:
        return np.zeros((rows, self.width, *part.shape), part.dtype)

    def begin(self, steps: int, rng: np.random.Generator | None, exploration: Exploration | None) -> None:
        """Make the arrays of a new rollout."""
        self.rng = rng
        self.exploration = exploration
        actions = self.spaces.actions
        shape = (steps, self.width)
        self.obs = {part.name: self._blank(part, steps + 1) for part in self.spaces.parts}
        self.active, self.starts = np.zeros((2, steps + 1, self.width), bool)
        self.theirs = np.zeros_like(self.active)  # the rows that a league has played, which teach nothing
        self.terminated, self.truncated = np.zeros((2, *shape), bool)
        self.unseen = np.zeros(shape, bool)  # the steps after which the env did not show where they had led
        self.rewards = np.zeros(shape, np.float32)
        self.log_probs = np.zeros(shape, np.float32)
        self.actions = np.zeros((*shape, actions.head_shape[0]), np.int64 if actions.discrete else np.float32)
        self.noise = acting.draw_noise(actions, *shape, None if self.blueprint.acting_kind == "values" else rng)
        self.first_state = self.state[None].copy()
        self.moving = self.active  # by step: who acts
        self.earned = self.rewards  # and what each is paid
        obs, self.active[0], self.starts[0] = self.last
        for name, array in self.obs.items():
            array[0] = obs[name]

    def has_a_move(self, t: int) -> np.ndarray:
        """`[B]`, whether the column acts at this step, and its mask leaves an option for every choice."""
        if not self.spaces.mask:
            return self.moving[t]
        slots, padding = self.spaces.actions.slots
        legal = self._at(self.obs[self.spaces.mask], t).reshape(self.width, -1)[:, slots] & ~padding
        return self.moving[t] & legal.any(-1).all(-1)

    def _at(self, array: np.ndarray, t: int) -> np.ndarray:
        return array[self._place(t)]

    def _place(self, t: int) -> Any:
        """Of each column's row at this step."""
        return t

    def act(self, t: int) -> object:
        obs = {name: array[t] for name, array in self.obs.items()}
        self.actions[t], self.log_probs[t], self.state = self._choose(obs, self.starts[t], t)
        return self.spaces.actions.to_env(self.actions[t])

    def _choose(self, obs: dict[str, np.ndarray], starts: np.ndarray, t: int) -> tuple[np.ndarray, ...]:
        """The actions, their log-probabilities, and the next state."""
        actions = self.spaces.actions
        if self.exploration is not None and self.rng is not None:
            parameters, state = self.actor(obs, starts, self.state)
            chosen, log_probs = acting.explore(self.exploration, actions, parameters, self.rng)
        else:
            chosen, log_probs, state = self._sample(self.actor, obs, starts, self.state, self.noise[t])
        if self.opponents:
            chosen, state = (np.array(one) for one in (chosen, state))

            def choose(actor: Actor, columns: np.ndarray) -> None:
                own = {name: array[columns] for name, array in obs.items()}
                given = starts[columns], self.state[columns], self.noise[t][columns]
                chosen[columns], _, state[columns] = self._sample(actor, own, *given)

            self.opponents.play(self.moving[t], choose)
            self.theirs[self._place(t)] = self.opponents.columns
        if not actions.discrete and not math.isfinite(chosen.sum()):
            self.check()
            raise NotFinite("the policy's actions are not finite: its weights have diverged. Lower algo.lr.")
        return chosen, log_probs, state

    def _sample(self, actor: Actor, obs: dict[str, np.ndarray], *given: np.ndarray) -> tuple[np.ndarray, ...]:
        chosen, log_probs, state = actor.sample(obs, *given)
        return (*(acting.squash(chosen, log_probs) if self.blueprint.squashed else (chosen, log_probs)), state)

    def record(self, t: int, step: Step) -> None:
        for name, array in self.obs.items():
            array[t + 1] = step.obs[name]
        self.rewards[t], self.terminated[t], self.truncated[t], self.active[t + 1] = step[1:5]
        if step.unseen is not None:
            self.unseen[t] = step.unseen
        np.greater(step.active, self.active[t], out=self.starts[t + 1])

    def check(self) -> None:
        if not np.isfinite(self.earned).all():
            value = self.earned[~np.isfinite(self.earned)][0]
            raise NotFinite(f"{self.label} gave the reward {value}, which is not a finite float32.")
        seen = self.active.copy()
        seen[1:] |= self.terminated | self.truncated
        for name, limit in self.limits.items():
            limit.check(name, *self._checked(self.obs[name], seen), self.label)

    def _checked(self, obs: Any, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What stands for the observations that were `seen`, and which of its rows count."""
        return obs, seen

    def finish(self, taken: int) -> Columns[np.ndarray]:
        """The rollout's arrays, after `taken` steps."""
        self.check()
        self.last = {name: x[taken].copy() for name, x in self.obs.items()}, self.active[taken], self.starts[taken]
        return self._columns(taken)

    def _columns(self, rows: int | np.ndarray, length: int | None = None) -> Columns[np.ndarray]:
        """Each column has `rows` rows that were played. Any others are padding, which no trace may reach."""
        valid = self.active[:-1] & ~self.theirs[:-1]
        if isinstance(rows, np.ndarray) or rows < len(valid):
            steps = np.arange(len(valid))[:, None]
            valid &= steps < rows
            self.truncated |= (steps == rows - 1) & (rows < (length or len(valid))) & valid & ~self.terminated
        if self.unseen.any():
            self._end_before_unseen(valid)
        self.rewards *= valid
        return Columns(
            obs=self.obs,
            starts=self.starts,
            actions=self.actions,
            rewards=self.rewards,
            log_probs=self.log_probs,
            terminated=self.terminated,
            truncated=self.truncated,
            valid=valid,
            weight=valid.astype(np.float32),
            state=self.first_state,
        )

    def _end_before_unseen(self, valid: np.ndarray) -> None:
        """A step that was cut off has no target without the observation that it led to, so it is left out."""
        lost = self.unseen & ~self.terminated
        valid &= ~lost
        self.truncated &= ~lost
        self.truncated[:-1] |= lost[1:] & valid[:-1]
        self.rewards = self.rewards.copy()  # its reward still counts in `earned`


class TurnRecorder(Recorder):
    """For turn-based envs. A column's rows are its own moves, one after another, so each column has its own place.

    A move is complete once its player is to move again, or has ended: that gives its reward and its next observation.
    One that still waits for this at the rollout's end becomes the next rollout's first row.
    """

    def restart(self, first: Step) -> None:
        super().restart(first)
        self._every = np.arange(self.width)
        self._next_state = self.state.copy()
        self._to_move = first.active
        self._unpaid = np.asarray(first.rewards)
        self._last_move: list[np.ndarray] = []

    def begin(self, steps: int, rng: np.random.Generator | None, exploration: Exploration | None) -> None:
        super().begin(steps, rng, exploration)
        self._row = np.zeros(self.width, int)  # of each column's newest observation
        self.moving = np.zeros_like(self.active)
        self.earned = np.zeros_like(self.rewards)
        self.moving[0] = self._to_move
        for array, carried in zip((self.actions, self.log_probs), self._last_move, strict=False):
            array[0] = carried

    def _place(self, t: int) -> Any:
        return self._row, self._every

    def act(self, t: int) -> object:
        obs = {name: self._at(array, t) for name, array in self.obs.items()}
        chosen, log_probs, state = self._choose(obs, self._at(self.starts, t), t)
        movers = np.flatnonzero(self.moving[t])
        place = self._row[movers], movers
        self.actions[place] = chosen[movers]
        self.log_probs[place] = log_probs[movers]
        self._next_state[movers] = state[movers]
        return self.spaces.actions.to_env(chosen.astype(self.actions.dtype))

    def record(self, t: int, step: Step) -> None:
        playing = self._at(self.active, t)
        told = np.flatnonzero(step.active | (playing & (step.terminated | step.truncated)))
        before = (self._row[told], told)
        after = (self._row[told] + 1, told)
        for array, given in zip((self.rewards, self.terminated, self.truncated), step[1:4], strict=True):
            array[before] = given[told]
        for name, array in self.obs.items():
            array[after] = step.obs[name][told]
        self.active[after] = step.active[told]
        self.starts[after] = step.active[told] & ~playing[told]
        self._row[told] += 1
        self.state[told] = self._next_state[told]
        # A reward before a player's first move belongs to no move, but counts in its return.
        self.moving[t + 1] = step.active
        self.earned[t] = step.rewards + self._unpaid
        self._unpaid = np.zeros(())

    def finish(self, taken: int) -> Columns[np.ndarray]:
        self.check()
        obs = {name: self._at(array, taken) for name, array in self.obs.items()}
        self.last = (obs, self._at(self.active, taken), self._at(self.starts, taken))
        self._to_move = self.moving[taken]
        place = np.minimum(self._row, len(self.actions) - 1), self._every
        self._last_move = [array[place] for array in (self.actions, self.log_probs)]
        return self._columns(self._row)
