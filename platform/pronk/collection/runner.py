"""The one class that steps envs. It runs inline, on a thread or in a Ray actor, and evaluates too."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pronk.envs.episodes import EpisodeCounter
from pronk.envs.recipe import Recipe
from pronk.envs.vector import Step
from pronk.errors import NotFinite
from pronk.policy import acting
from pronk.policy.blueprint import Blueprint
from pronk.rollout import Columns, Receipt, Rollout, Snapshot
from pronk.seeds import derive


@dataclass(frozen=True)
class RunnerPlan:
    recipe: Recipe
    blueprints: dict[str, Blueprint]
    envs: int
    length: int
    gammas: dict[str, float]  # of the policies whose rewards are normalised
    device: str = "cpu"


class _Seat:
    """One policy's columns: its actor, and the arrays that the current rollout is written into."""

    def __init__(self, blueprint: Blueprint, device: str, first: Step, label: str) -> None:
        self.spaces, self.label = blueprint.spaces, label
        self.actor = acting.make_actor(blueprint, device)
        self.width = len(first.active)
        self.state = np.zeros((self.width, blueprint.state_size), np.float32)
        self.discounted = np.zeros(self.width)
        self.last = (first.obs, first.active, first.active)  # the next rollout's first obs, active and starts

    def begin(self, steps: int, rng: np.random.Generator | None) -> None:
        actions, shape = self.spaces.actions, (steps, self.width)
        self.obs = {p.name: np.zeros((steps + 1, self.width, *p.shape), p.dtype) for p in self.spaces.parts}
        self.active, self.starts = np.zeros((2, steps + 1, self.width), bool)
        self.terminated, self.truncated = np.zeros((2, *shape), bool)
        self.rewards = np.zeros(shape, np.float32)
        self.parameters = np.zeros((*shape, *actions.head_shape), np.float32)
        self.actions = np.zeros((*shape, actions.head_shape[0]), np.int64 if actions.discrete else np.float32)
        self.noise = acting.draw_noise(actions, *shape, rng)
        self.first_state = self.state[None].copy()
        obs, self.active[0], self.starts[0] = self.last
        for name, array in self.obs.items():
            array[0] = obs[name]

    def act(self, t: int) -> np.ndarray:
        actions = self.spaces.actions
        obs = {name: array[t] for name, array in self.obs.items()}
        self.parameters[t], self.state = self.actor(obs, self.starts[t], self.state)
        self.actions[t] = sampled = acting.sample(actions, self.parameters[t], self.noise[t])
        if not actions.discrete and not np.isfinite(sampled).all():
            self.check()
            raise NotFinite("the policy's actions are not finite: its weights have diverged. Lower algo.lr.")
        return actions.to_env(sampled)

    def record(self, t: int, step: Step) -> None:
        for name, array in self.obs.items():
            array[t + 1] = step.obs[name]
        self.rewards[t], self.terminated[t], self.truncated[t], self.active[t + 1] = step[1:]
        np.greater(step.active, self.active[t], out=self.starts[t + 1])

    def check(self) -> None:
        fields = {"reward": self.rewards} | {f"observation ({name})": x for name, x in self.obs.items()}
        for field, array in fields.items():
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                value = array[~np.isfinite(array)][0]
                raise NotFinite(f"{self.label} gave the {field} {value}, which is not a finite float32.")

    def finish(self, taken: int) -> Columns[np.ndarray]:
        """The rollout's arrays, of which `taken` rows were played and any others are padding."""
        self.check()
        self.last = (
            {name: x[taken].copy() for name, x in self.obs.items()},
            self.active[taken],
            self.starts[taken],
        )
        valid = self.active[:-1].copy()
        if taken < len(valid):
            valid[taken:] = False
            self.truncated[taken - 1] |= valid[taken - 1] & ~self.terminated[taken - 1]
        self.rewards *= valid
        return Columns(
            obs=self.obs,
            starts=self.starts,
            actions=self.actions,
            rewards=self.rewards,
            log_probs=acting.log_prob(self.spaces.actions, self.parameters, self.actions),
            terminated=self.terminated,
            truncated=self.truncated,
            valid=valid,
            weight=valid.astype(np.float32),
            state=self.first_state,
        )

    def return_squares(self, taken: int, gamma: float) -> float:
        """Carry each column's discounted return on through the rollout, and sum its squares."""
        returns = self.rewards[:taken].astype(np.float64)
        for row, decay in zip(returns, gamma * self.active[:taken], strict=True):
            row += decay * self.discounted
            self.discounted = row
        return float(np.square(returns).sum())


class Runner:
    def __init__(self, plan: RunnerPlan, seed: int, greedy: bool = False) -> None:
        self._plan, self._stream, self._index = plan, seed, 0
        self._rng = None if greedy else np.random.default_rng(derive(seed, "actions"))
        self.cancelled = False  # set from any thread to end the current rollout at its next step
        self.stepped_at: float | None = None  # `perf_counter` at the last env step, while in a rollout
        self._envs = plan.recipe.make(plan.envs)
        try:
            first, label = self._envs.reset(derive(seed, "envs")), plan.recipe.settings.label
            self._seats = {name: _Seat(plan.blueprints[name], plan.device, first[name], label) for name in first}
        except BaseException:
            self._envs.close()
            raise
        self.episodes = EpisodeCounter(plan.envs, list(self._seats))

    def rollout(self, snapshot: Snapshot, preempted: Callable[[], bool] | None = None) -> Rollout:
        """The next rollout. `snapshot` needs only the policies whose weights have changed.

        Once a quarter of the steps are taken, it ends early if `preempted` says so.
        """
        started, begun = time.time(), time.perf_counter()
        for name, weights in snapshot.weights.items():
            self._seats[name].actor.load(weights)
        for seat in self._seats.values():
            seat.begin(self._plan.length, self._rng)
        taken, env_seconds = self._play(preempted)
        columns = {name: seat.finish(taken) for name, seat in self._seats.items()}

        def by_env(array: np.ndarray) -> np.ndarray:
            return array.reshape(len(array), self._plan.envs, -1)

        live = np.logical_or.reduce([by_env(seat.active[: taken + 1]).any(-1) for seat in self._seats.values()])
        receipt = Receipt(
            version=snapshot.version,
            env_steps=live[:-1].sum(0),
            agent_steps={name: int(np.count_nonzero(one.valid)) for name, one in columns.items()},
            episodes=self.episodes.add(live, [by_env(one.rewards[:taken]).mean(-1) for one in columns.values()]),
            return_squares={name: self._seats[name].return_squares(taken, g) for name, g in self._plan.gammas.items()},
            stream=self._stream,
            index=self._index,
            started=started,
            env_seconds=env_seconds,
            seconds=time.perf_counter() - begun,
        )
        self._index += 1
        return Rollout(columns, receipt)

    def _play(self, preempted: Callable[[], bool] | None) -> tuple[int, float]:
        """Returns the steps taken, and the seconds spent in the envs."""
        seats, length, env_seconds = self._seats, self._plan.length, 0.0
        for t in range(length):
            actions = {name: seat.act(t) for name, seat in seats.items()}
            self.stepped_at = before = time.perf_counter()
            steps = self._envs.step(actions)
            env_seconds += time.perf_counter() - before
            for name, seat in seats.items():
                seat.record(t, steps[name])
            if self.cancelled or (preempted and 4 * (t + 1) >= length and preempted()):
                break
        self.stepped_at = None
        return t + 1, env_seconds

    def close(self) -> None:
        self._envs.close()
