"""`env.vectorization=batched`: one env that steps all its copies on torch tensors, on any device."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from pronk.envs import checks
from pronk.envs.adapters.autoreset import FINAL_OBSERVATIONS, stated_mode
from pronk.envs.adapters.vector import NativeEnvs
from pronk.envs.base import ReadingSettings, Step
from pronk.envs.masks import holder
from pronk.envs.spaces import MASK_KEY, Part
from pronk.errors import EnvFault, Refused

ATTRIBUTES = ("num_envs", "single_observation_space", "single_action_space")


class Batched(gym.vector.VectorEnv):
    """A user's batched env as a `VectorEnv`. That env need not extend any class, and may be inside wrappers."""

    def __init__(self, env: Any, count: int, label: str) -> None:
        self.env = env
        if lacking := [name for name in ATTRIBUTES if holder(env, name) is None]:
            raise Refused(f"env.vectorization=batched needs {label} to have the attributes {', '.join(lacking)}.")
        for name in ATTRIBUTES:
            setattr(self, name, getattr(holder(env, name), name))
        if self.num_envs != count:
            raise Refused(f"{label} was made with num_envs={count}, and has {self.num_envs} envs. Use that argument.")
        self.metadata = dict(getattr(env, "metadata", None) or {})
        self.observation_space = gym.vector.utils.batch_space(self.single_observation_space, 1)
        if stated_mode(self) == AutoresetMode.DISABLED:
            raise Refused(f"{label} must itself reset each copy whose episode ends, and has autoreset disabled.")

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self.env.reset(seed=seed)

    def step(self, actions: Any) -> Any:
        return self.env.step(actions)

    def render(self) -> Any:
        frames = _on_host(self.env.render()) if hasattr(self.env, "render") else None
        return [frames] if frames is None or np.ndim(frames) == 3 else list(frames)

    def close_extras(self, **_: Any) -> None:
        getattr(self.env, "close", lambda: None)()


class BatchedEnvs(NativeEnvs):
    """A batched env as columns. Unless it resets on the `next_step`, a copy that ends has already begun again.

    That copy's `Step` still has the last observation, as any env's does, and `current` has the new one.
    """

    def __init__(self, envs: Batched, reading: ReadingSettings, next_step: bool) -> None:
        super().__init__(envs, reading)
        self.next_step = next_step
        self.keeps_device = False  # whether observations stay tensors, on a device other than the CPU
        self.current: dict[str, Any] = {}
        self._parts = self.spaces[self._policy].parts
        first = checks.picked(self._parts[0], checks.reset(envs, self.label, seed=0)[0], self.label)
        if not isinstance(first, torch.Tensor):
            raise EnvFault(
                f"env.vectorization=batched needs torch tensors, and {self.label} gave a {type(first).__name__}. "
                "Set env.vectorization=auto."
            )
        self.device = first.device

    def step(self, actions: dict[str, Any]) -> dict[str, Step]:
        given = _each(actions[self._policy], lambda array: torch.from_numpy(array).to(self.device))
        try:
            with torch.no_grad():
                observations, rewards, terminated, truncated, info = self._envs.step(given)
        except ValueError as error:
            checks.explain_step(error, self.label)
            raise
        return self._step(observations, rewards, terminated, truncated, info)

    def _step(self, observations: Any, rewards: Any, terminated: Any, truncated: Any, info: Any) -> dict[str, Step]:
        info = info or {}
        terminated, truncated = (self._by_env(one, "end flags").astype(bool) for one in (terminated, truncated))
        read = {
            key: self._by_env(info[key], f"info ({key})") for key in self.last_keys.union(self.sums.keys) & info.keys()
        }
        at_ends = info.get("final_info") or {}
        for key in self.last_keys.union(self.sums.keys) & at_ends.keys():
            given = self._by_env(at_ends[key], f"info ({key})")
            read[key] = np.where(terminated | truncated, given, read.get(key, np.nan))
        read |= {key: _on_host(info[key]) for key in {MASK_KEY, self._mask.key} & info.keys()}
        (step,) = super()._step(observations, self._by_env(rewards, "rewards"), terminated, truncated, read).values()
        before = self.current
        self.current = step.obs
        if self.next_step or step.active.all():
            return {self._policy: step}
        self._stepping = np.ones(self.count, bool)
        final = next((info[key] for key in FINAL_OBSERVATIONS if info.get(key) is not None), None)
        last = {}
        for part in self._parts:
            own = before[part.name] if final is None or part.apart else self._read(part, final)
            last[part.name] = _where(step.active, step.obs[part.name], own)
        return {self._policy: step._replace(obs=last, unseen=~step.active if final is None else None)}

    def to_act_on(self, step: Step) -> dict[str, np.ndarray]:
        return self.current

    def _by_env(self, values: Any, what: str) -> np.ndarray:
        array = np.ravel(_on_host(values))
        if len(array) != self.count:
            raise EnvFault(f"{self.label} gave {len(array)} {what} for {self.count} envs.")
        return array

    def _masks(self, part: Part, info: Mapping[str, Any]) -> Any:
        return copy.copy(_on_host(super()._masks(part, info)))

    def _read(self, part: Part, observations: Any) -> Any:
        """Return a copy of one part of the observations, since the env may write over its own."""
        value = checks.picked(part, observations, self.label)
        stays = self.keeps_device and part.kind != "mask" and isinstance(value, torch.Tensor)
        if stays and value.shape == (self.count, *part.shape):
            return value.detach().to(self.device, getattr(torch, part.dtype), copy=True)
        array = np.array(checks.conformed(part, _on_host(value), self.label, (self.count,)), part.dtype)
        return torch.from_numpy(array).to(self.device) if self.keeps_device and part.kind != "mask" else array


def _on_host(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)


def _each(actions: Any, function: Callable[[np.ndarray], torch.Tensor]) -> Any:
    if isinstance(actions, dict):
        return {key: _each(one, function) for key, one in actions.items()}
    return tuple(_each(one, function) for one in actions) if isinstance(actions, tuple) else function(actions)


def _where(chosen: np.ndarray, these: Any, others: Any) -> Any:
    chosen = chosen.reshape(-1, *[1] * (these.ndim - 1))
    if isinstance(these, np.ndarray):
        return np.where(chosen, these, others)
    return torch.where(torch.from_numpy(chosen).to(these.device), these, others)
