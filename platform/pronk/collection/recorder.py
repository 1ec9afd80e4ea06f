"""One policy in a runner: it acts, and writes down what happens."""

import numpy as np

from pronk.envs.vector import Step
from pronk.errors import NotFinite
from pronk.policy import acting
from pronk.policy.blueprint import Blueprint
from pronk.rollout import Columns, Exploration


class Recorder:
    """One policy's columns: its actor, and the arrays that the current rollout is written into."""

    def __init__(self, blueprint: Blueprint, device: str, first: Step, label: str) -> None:
        self.spaces, self.label = blueprint.spaces, label
        self.actor = acting.make_actor(blueprint, device)
        self.width = len(first.active)
        self.state = np.zeros((self.width, blueprint.state_size), np.float32)
        self.last = (first.obs, first.active, first.active)  # the next rollout's first obs, active and starts

    def begin(self, steps: int, rng: np.random.Generator | None, exploration: Exploration | None) -> None:
        self.rng, self.exploration = rng, exploration
        actions, shape = self.spaces.actions, (steps, self.width)
        self.obs = {p.name: np.zeros((steps + 1, self.width, *p.shape), p.dtype) for p in self.spaces.parts}
        self.active, self.starts = np.zeros((2, steps + 1, self.width), bool)
        self.terminated, self.truncated = np.zeros((2, *shape), bool)
        self.rewards, self.log_probs = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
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
        if self.exploration is not None and self.rng is not None:
            self.actions[t], self.log_probs[t] = acting.explore(self.exploration, actions, self.parameters[t], self.rng)
        else:
            self.actions[t] = acting.sample(actions, self.parameters[t], self.noise[t])
        sampled = self.actions[t]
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
        if self.exploration is None:
            self.log_probs = acting.log_prob(self.spaces.actions, self.parameters, self.actions)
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
