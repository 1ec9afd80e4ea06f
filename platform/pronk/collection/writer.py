"""One policy in a runner: it acts, and writes down what happens."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pronk.agents.blueprint import Blueprint
from pronk.agents.exploration.strategies import DITHER, Dither, explore
from pronk.agents.parts.feedback import REWARD, action_parts, offsets
from pronk.collection.opponents import CHUNK, Opponents
from pronk.envs.base import Step
from pronk.envs.checks import Limit
from pronk.envs.spaces import Part
from pronk.errors import NotFinite, PronkError
from pronk.interfaces import ILLEGAL, NOT_FINITE, Actor
from pronk.rollout import Columns, Exploration
from pronk.system.seeds import derive


class Writer:
    """A writer for envs whose agents all act at each step, so that step `t` is row `t` of every column."""

    def __init__(
        self, blueprint: Blueprint, actor: Actor, limits: dict[str, Limit], label: str, dithers: bool = False
    ) -> None:
        self._dithers = dithers
        self.blueprint = blueprint
        self.spaces = blueprint.spaces
        self.limits = {part.name: limits[part.name] for part in self.spaces.parts if part.name in limits}
        self.label = label
        self._given = [part.name for part in self.spaces.parts if not part.fed_back]  # the parts that the env gives
        self.actor = actor
        self.opponents: Opponents | None = None
        self.is_full = False  # whether the arrays have filled up before all the steps were taken
        self.ends: np.ndarray | None = None  # the episodes' ends by step, where `moving` does not show them

    def restart(self, first: Step, seed: int) -> None:
        """Begin again after the envs have been reset. One step is taken and dropped, to see what the agent keeps."""
        self.width = len(first.active)
        self.state = np.zeros((self.width, self.blueprint.state_size), np.float32)
        obs = {part.name: self._blank(part, 1)[0] for part in self.spaces.parts}
        for name in self._given:
            obs[name][:] = first.obs[name]
        self.last = (obs, first.active, first.active)  # the next rollout's first obs, active and starts
        self.dither = {DITHER: np.full((self.width, 1), -1, np.float32)} if self._dithers else {}
        acted = self.actor(obs | self.dither, first.active, self.state)
        self._has_outputs = "outputs" in acted
        kept = (name for name in acted if name in ("actions", "log_probs") or name.startswith("extras."))
        self._kept = {name: (acted[name].shape, acted[name].dtype) for name in kept}
        self._summed = list(first.extras)
        self._rng = np.random.default_rng(seed)
        self.actor.seed(derive(seed, "noise"))

    def _blank(self, part: Part, rows: int) -> Any:
        return np.zeros((rows, self.width, *part.shape), part.dtype)

    def begin(self, steps: int, exploration: Exploration | None) -> None:
        """Make the arrays of a new rollout."""
        self.exploration = exploration
        for amounts in self.dither.values():
            amounts[:] = -1
            if type(exploration) is Dither and self._has_outputs:
                amounts[:] = exploration.amount
                self.exploration = None
        shape = (steps, self.width)
        self.obs = {part.name: self._blank(part, steps + 1) for part in self.spaces.parts}
        self.active, self.starts = np.zeros((2, steps + 1, self.width), bool)
        self.theirs = np.zeros_like(self.active)  # the rows that a league has played, which teach nothing
        self.terminated, self.truncated = np.zeros((2, *shape), bool)
        self.unseen = np.zeros(shape, bool)  # the steps after which the env did not show where they had led
        self.rewards = np.zeros(shape, np.float32)
        self.summed = {key: np.zeros(shape, np.float32) for key in self._summed}
        self.chosen = {name: np.zeros((steps, *shape), dtype) for name, (shape, dtype) in self._kept.items()}
        self.first_state = self.state[None].copy()
        self.moving = self.active  # who acts, by step
        self.earned = self.rewards  # what each column is paid, by step
        obs, self.active[0], self.starts[0] = self.last
        for name, array in self.obs.items():
            array[0] = obs[name]

    def has_a_move(self, t: int) -> np.ndarray:
        """Return whether each column, `[B]`, acts at this step and has a legal option for every choice."""
        if not self.spaces.mask:
            return self.moving[t]
        slots, padding = self.spaces.actions.slots
        legal = self._at(self.obs[self.spaces.mask], t).reshape(self.width, -1)[:, slots] & ~padding
        return self.moving[t] & legal.any(-1).all(-1)

    def _at(self, array: np.ndarray, t: int) -> np.ndarray:
        return array[self._place(t)]

    def _place(self, t: int) -> Any:
        """Return the index of each column's row at this step."""
        return t

    def act(self, t: int) -> object:
        return self._act_on({name: array[t] for name, array in self.obs.items()}, t)

    def _act_on(self, obs: Mapping[str, np.ndarray], t: int) -> object:
        place = self._place(t)
        acted = self._choose(obs, self.starts[place], t)
        for name, array in self.chosen.items():
            array[place] = acted[name]
        self.state[...] = acted["state"]
        return self.spaces.actions.to_env(self.chosen["actions"][place])

    def _choose(self, obs: Mapping[str, np.ndarray], starts: np.ndarray, t: int) -> dict[str, np.ndarray]:
        """Return what the actor gives, as any exploration and any league have changed it."""
        acted = self.actor({**obs, **self.dither}, starts, self.state)
        self._check_actions(acted["faults"], self.moving[t])
        if self.exploration is not None:
            actions, log_probs = explore(self.exploration, self.spaces.actions, acted, self._rng)
            self._check_actions(NOT_FINITE * ~np.isfinite(actions).all(1), self.moving[t])
            acted = acted | {"actions": actions, "log_probs": log_probs}
        if self.opponents:
            acted = acted | {name: acted[name].copy() for name in ("actions", "state")}

            def choose(actor: Actor, columns: np.ndarray) -> None:
                for start in range(0, len(columns), CHUNK):  # A compiled step has a fixed number of rows.
                    chunk = np.resize(columns[start : start + CHUNK], CHUNK)
                    given = {name: array[chunk] for name, array in obs.items()}
                    given |= dict.fromkeys(self.dither, np.full((CHUNK, 1), -1, np.float32))
                    own = actor(given, starts[chunk], self.state[chunk])
                    self._check_actions(own["faults"], self.moving[t][chunk])
                    acted["actions"][chunk] = own["actions"]
                    acted["state"][chunk] = own["state"]

            self.opponents.play(self.moving[t], choose)
            self.theirs[self._place(t)] = self.opponents.columns
        return acted

    def _check_actions(self, faults: np.ndarray, moving: np.ndarray) -> None:
        if not np.count_nonzero(faults):
            return
        if (faults == NOT_FINITE).any():
            self.check()
            raise NotFinite("the policy's actions are not finite: its weights have diverged. Lower algo.lr.")
        if (faults[moving] == ILLEGAL).any():
            self.check()
            raise PronkError(
                "The agent chose an action that is not legal. Each choice must be from 0 to its number of options "
                "less one, and one that `self.legal(obs)` allows."
            )

    def record(self, t: int, step: Step) -> None:
        for name in self._given:
            self.obs[name][t + 1] = step.obs[name]
        self.rewards[t], self.terminated[t], self.truncated[t], self.active[t + 1] = step[1:5]
        for key, array in self.summed.items():
            array[t] = step.extras[key]
        if step.unseen is not None:
            self.unseen[t] = step.unseen
        np.greater(step.active, self.active[t], out=self.starts[t + 1])
        self._feed_back(t, t + 1)

    def _feed_back(self, before: Any, after: Any) -> None:
        """Show the actions and the rewards of some rows in the observations that follow them."""
        if not self.spaces.fed_back:
            return
        space = self.spaces.actions
        parts = action_parts(space, self.chosen["actions"][before] + offsets(space))
        parts[REWARD] = self.rewards[before][:, None]
        for part in self.spaces.fed_back:
            self.obs[part.name][after] = np.where(self.active[before][:, None], parts[part.name], 0)

    def check(self) -> None:
        if not np.isfinite(self.earned).all():
            value = self.earned[~np.isfinite(self.earned)][0]
            raise NotFinite(f"{self.label} gave the reward {value}, which is not a finite float32.")
        for key in (key for key, array in self.summed.items() if not np.isfinite(array).all()):
            raise NotFinite(f"{self.label} gave a value of info ({key}) that is not a finite float32.")
        seen = self.active.copy()
        seen[1:] |= self.terminated | self.truncated
        for name, limit in self.limits.items():
            limit.check(name, *self._checked(self.obs[name], seen), self.label)

    def _checked(self, obs: Any, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the values to check in place of the observations that were `seen`, and which of their rows count."""
        return obs, seen

    def finish(self, taken: int) -> Columns[np.ndarray]:
        """Check the rollout, and return its arrays after `taken` steps."""
        self.check()
        self.last = {name: x[taken].copy() for name, x in self.obs.items()}, self.active[taken], self.starts[taken]
        return self._columns(taken)

    def _columns(self, rows: int | np.ndarray, length: int | None = None) -> Columns[np.ndarray]:
        """Return the arrays. Each column has `rows` played rows, and the rest is padding that no trace may reach."""
        valid = self.active[:-1] & ~self.theirs[:-1]
        if isinstance(rows, np.ndarray) or rows < len(valid):
            steps = np.arange(len(valid))[:, None]
            valid &= steps < rows
            self.truncated |= (steps == rows - 1) & (rows < (length or len(valid))) & valid & ~self.terminated
        if self.unseen.any():
            self._end_before_unseen(valid)
        self.rewards *= valid
        self.rows = np.broadcast_to(rows, self.width)
        extras = {name.removeprefix("extras."): one for name, one in self.chosen.items() if name.startswith("extras.")}
        return Columns(
            obs=self.obs,
            starts=self.starts,
            actions=self.chosen["actions"],
            rewards=self.rewards,
            log_probs=self.chosen["log_probs"],
            terminated=self.terminated,
            truncated=self.truncated,
            valid=valid,
            weight=valid.astype(np.float32),
            state=self.first_state,
            extras=extras | {key: array * valid for key, array in self.summed.items()},
        )

    def _end_before_unseen(self, valid: np.ndarray) -> None:
        """Leave out each step that was cut off without the observation that it led to, since it has no target."""
        lost = self.unseen & ~self.terminated
        valid &= ~lost
        self.truncated &= ~lost
        self.truncated[:-1] |= lost[1:] & valid[:-1]
        self.rewards = self.rewards.copy()  # The step's reward still counts in `earned`.


class TurnWriter(Writer):
    """A writer for turn-based envs. A column's rows are its own moves, so each column has its own place.

    A move is complete once its player is to move again, or has ended: that gives its reward and its next observation.
    One that still waits for this at the rollout's end becomes the next rollout's first row.
    """

    def restart(self, first: Step, seed: int) -> None:
        super().restart(first, seed)
        self._every = np.arange(self.width)
        self._next_state = self.state.copy()
        self._to_move = first.active
        self._unpaid = np.asarray(first.rewards)
        self._last_move: list[np.ndarray] = []

    def begin(self, steps: int, exploration: Exploration | None) -> None:
        super().begin(steps, exploration)
        self._row = np.zeros(self.width, int)  # the row of each column's newest observation
        self.moving = np.zeros_like(self.active)
        self.earned = np.zeros_like(self.rewards)
        self.moving[0] = self._to_move
        for array, carried in zip(self.chosen.values(), self._last_move, strict=False):
            array[0] = carried

    def _place(self, t: int) -> Any:
        return self._row, self._every

    def act(self, t: int) -> object:
        obs = {name: self._at(array, t) for name, array in self.obs.items()}
        acted = self._choose(obs, self._at(self.starts, t), t)
        movers = np.flatnonzero(self.moving[t])
        place = self._row[movers], movers
        for name, array in self.chosen.items():
            array[place] = acted[name][movers]
        self._next_state[movers] = acted["state"][movers]
        return self.spaces.actions.to_env(acted["actions"].astype(self.chosen["actions"].dtype))

    def record(self, t: int, step: Step) -> None:
        playing = self._at(self.active, t)
        told = np.flatnonzero(step.active | (playing & (step.terminated | step.truncated)))
        before = (self._row[told], told)
        after = (self._row[told] + 1, told)
        for array, given in zip((self.rewards, self.terminated, self.truncated), step[1:4], strict=True):
            array[before] = given[told]
        for key, array in self.summed.items():
            array[before] = step.extras[key][told]
        for name in self._given:
            self.obs[name][after] = step.obs[name][told]
        self._feed_back(before, after)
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
        place = np.minimum(self._row, len(self.rewards) - 1), self._every
        self._last_move = [array[place] for array in self.chosen.values()]
        return self._columns(self._row)
