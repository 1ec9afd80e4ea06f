"""Many copies of an env, stepped together. An ended env resets on its next step, ignoring the action."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from pronk.envs.spaces import Spaces, describe
from pronk.errors import Refused
from pronk.seeds import derive


class Step(NamedTuple):
    """What one policy's columns saw. The arrays may be overwritten by the next step."""

    obs: dict[str, np.ndarray]  # [B, ...] by part
    rewards: Any  # [B], or one value for all
    terminated: Any
    truncated: Any
    active: np.ndarray  # [B], whether the column's next action counts


class Envs(Protocol):
    """Columns are grouped by policy. Within a policy they run env by env, each env's agents together."""

    count: int
    spaces: dict[str, Spaces]

    def reset(self, seed: int) -> dict[str, Step]: ...

    def step(self, actions: dict[str, np.ndarray]) -> dict[str, Step]: ...

    def render(self) -> Any:
        """The first env's picture."""

    def close(self) -> None: ...


def env_seed(seed: int, index: int) -> int:
    """31 bits, which is all that some simulators take."""
    return derive(seed, index) >> 33


class Observations:
    """A buffer for each part of the observation, filled column by column."""

    def __init__(self, spaces: Spaces, columns: int) -> None:
        self.arrays = {part.name: np.zeros((columns, *part.shape), part.dtype) for part in spaces.parts}
        self._parts = spaces.parts
        self.write: Callable[[int, Any], None] = self._write_parts
        if not spaces.parts[0].path:
            self.write = self.arrays["obs"].__setitem__

    def _write_parts(self, column: int, observation: Any) -> None:
        for part in self._parts:
            self.arrays[part.name][column] = part.pick(observation)

    def write_first(self, column: int, observation: Any) -> None:
        """Write with a check, since NumPy would quietly broadcast some wrong shapes."""
        for part in self._parts:
            if (shape := np.shape(part.pick(observation))) != part.shape:
                raise ValueError(f"the env's {part.name} has shape {shape}, but its space says {part.shape}")
        self.write(column, observation)


def make_all(make: Callable[[], Any], count: int) -> tuple[list[Any], ExitStack]:
    """`count` envs, and a stack that closes them all even if one fails to open or close."""
    with ExitStack() as stack:
        envs = []
        for _ in range(count):
            envs.append(make())
            stack.callback(envs[-1].close)
        return envs, stack.pop_all()


def as_list(actions: np.ndarray, spaces: Spaces) -> Sequence[Any]:
    """One action for each column. Plain ints, where they will do, are the quickest for an env to use."""
    return actions.tolist() if spaces.actions.discrete and actions.ndim == 1 else [a[...] for a in actions]


class PythonEnvs:
    """Copies of any Gymnasium env, stepped in a loop."""

    def __init__(self, make: Callable[[], gym.Env], count: int, policy: str, label: str) -> None:
        self.count, self._policy = count, policy
        self._envs, stack = make_all(make, count)
        with stack:
            self.spaces = {policy: describe(self._envs[0].observation_space, self._envs[0].action_space, label)}
            self.close = stack.pop_all().close
        self._obs = Observations(self.spaces[policy], count)
        self._ended = [False] * count

    def reset(self, seed: int) -> dict[str, Step]:
        for index, env in enumerate(self._envs):
            self._obs.write_first(index, env.reset(seed=env_seed(seed, index))[0])
        self._ended = [False] * self.count
        return {self._policy: Step(self._obs.arrays, 0, False, False, np.ones(self.count, bool))}

    def step(self, actions: dict[str, np.ndarray]) -> dict[str, Step]:
        rewards = np.zeros(self.count, np.float32)
        terminated, truncated = np.zeros((2, self.count), bool)
        write, ended = self._obs.write, self._ended
        listed = as_list(actions[self._policy], self.spaces[self._policy])
        for index, (env, action) in enumerate(zip(self._envs, listed, strict=True)):
            if ended[index]:
                observation, ended[index] = env.reset()[0], False
            else:
                observation, rewards[index], died, timed_out, _ = env.step(action)
                if died or timed_out:
                    terminated[index], truncated[index], ended[index] = died, timed_out, True
            write(index, observation)
        return {self._policy: Step(self._obs.arrays, rewards, terminated, truncated, ~(terminated | truncated))}

    def render(self) -> Any:
        return self._envs[0].render()


class NativeEnvs:
    """An env's own vector form."""

    def __init__(self, envs: gym.vector.VectorEnv, policy: str, label: str) -> None:
        self.count, self._policy, self._envs = envs.num_envs, policy, envs
        with ExitStack() as stack:
            stack.callback(envs.close)
            mode = envs.metadata.get("autoreset_mode", gym.vector.AutoresetMode.NEXT_STEP)
            if gym.vector.AutoresetMode(mode) != gym.vector.AutoresetMode.NEXT_STEP:
                raise Refused(f"{label}'s vector env does not reset on the next step. Set env.vectorization=python.")
            self.spaces = {policy: describe(envs.single_observation_space, envs.single_action_space, label)}
            self.close = stack.pop_all().close

    def reset(self, seed: int) -> dict[str, Step]:
        nothing = np.zeros(self.count, bool)
        return self._step(self._envs.reset(seed=env_seed(seed, 0))[0], 0, nothing, nothing)

    def step(self, actions: dict[str, np.ndarray]) -> dict[str, Step]:
        return self._step(*self._envs.step(actions[self._policy])[:4])

    def render(self) -> Any:
        return (self._envs.render() or [None])[0]

    def _step(self, observations: Any, rewards: Any, terminated: Any, truncated: Any) -> dict[str, Step]:
        obs = {part.name: part.pick(observations) for part in self.spaces[self._policy].parts}
        return {self._policy: Step(obs, rewards, terminated, truncated, ~np.logical_or(terminated, truncated))}
