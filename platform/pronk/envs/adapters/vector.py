"""Gymnasium envs: copies that are stepped in a loop, or an env's own vector form."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from pronk.envs import checks
from pronk.envs.base import LAST_UNSEEN, LIFE_LOST, Envs, Observations, ReadingSettings, Step, env_seed
from pronk.envs.info_sums import InfoSums
from pronk.envs.masks import flat
from pronk.envs.spaces import MASK_KEY, Part
from pronk.errors import EnvFault


class PythonEnvs(Envs):
    """Copies of a Gymnasium env, stepped one by one in a loop."""

    def __init__(self, copies: Sequence[gym.Env], reading: ReadingSettings, always_masks: bool = True) -> None:
        """Without `always_masks`, an env that has a mask may leave it out of a step, as a vector env may."""
        super().__init__(copies, reading)
        self._always_masks = always_masks
        self._policy = reading.only_policy
        self._add_policy(self._policy, copies[0].observation_space, copies[0].action_space, self.label)
        spaces = self.spaces[self._policy]
        self._obs = Observations(spaces, self.count, self.label)
        self._ended = [False] * self.count
        self._masked = any(part.apart for part in spaces.parts)
        self._may_miss_mask = reading.settings.find_masks and bool(spaces.actions.sizes) and not spaces.mask
        # The commonest observation, one array that is stored as floats, needs only its shape checked.
        first = spaces.parts[0]
        self._plain_shape = first.shape if not first.path and first.dtype == "float32" else NotImplemented

    def reset(self, seed: int) -> dict[str, Step]:
        self.sums.clear()
        for index, env in enumerate(self.copies):
            observation, info = checks.reset(env, self.label, seed=env_seed(seed, index))
            self._ended[index] = False
            self._obs.write(index, observation)
            if self._masked:
                self._write_mask(index, info)
        return {self._policy: Step(self._obs.arrays, 0, False, False, np.ones(self.count, bool))}

    def step(self, actions: dict[str, Any]) -> dict[str, Step]:
        rewards = np.zeros(self.count, np.float32)
        terminated, truncated = np.zeros((2, self.count), bool)
        active = np.ones(self.count, bool)
        ended = self._ended
        masked = self._masked
        summed = self.sums.keys
        unseen = None
        shape = self._plain_shape
        plain = self._obs.arrays.get("obs", rewards)
        listed = self.spaces[self._policy].actions.each(actions[self._policy])
        for index, (env, action) in enumerate(zip(self.copies, listed, strict=True)):
            if ended[index]:
                observation, info = checks.reset(env, self.label)
                ended[index] = False
            else:
                try:
                    observation, reward, died, timed_out, info = env.step(action)
                except ValueError as error:
                    checks.explain_step(error, self.label)
                    raise
                rewards[index] = (
                    reward if isinstance(reward, checks.NUMBER) else checks.as_number(reward, "reward", self.label)
                )
                if summed:
                    self.sums.add(index, info)
                if died or timed_out:
                    terminated[index] = bool(died)
                    truncated[index] = bool(timed_out)
                    active[index] = False
                    ended[index] = True
                    self._keep_info(index, info)
                    if info and LAST_UNSEEN in info:
                        unseen = np.zeros(self.count, bool) if unseen is None else unseen
                        unseen[index] = True
                elif info:
                    terminated[index] = self._read_info(info)
            if getattr(observation, "shape", None) == shape:
                plain[index] = observation
            else:
                self._obs.write(index, observation)
            if masked:
                self._write_mask(index, info)
        return {self._policy: Step(self._obs.arrays, rewards, terminated, truncated, active, unseen)}

    def take_over(self, active: Sequence[bool], sums: Mapping[str, np.ndarray]) -> None:
        """Go on with episodes that something else has been stepping."""
        self._ended = [not one for one in active]
        for key, own in self.sums.arrays.items():
            own[:] = sums[key]

    def _read_info(self, info: Mapping[str, Any]) -> bool:
        """Check a step's info for an unexpected mask, and return whether a life was lost."""
        if self._may_miss_mask and MASK_KEY in info:
            raise EnvFault(f"{self.label} has {MASK_KEY} in the info of step, but not of reset. Give it in both.")
        return LIFE_LOST in info and bool(info[LIFE_LOST])

    def _write_mask(self, index: int, info: Mapping[str, Any] | None) -> None:
        mask = None if self._ended[index] else self._read_mask[index](info or {}, None)
        if mask is None and self._always_masks and not self._ended[index]:
            raise EnvFault(f"{self.label} gave no action mask in {self._mask}, as it had after its first reset.")
        self._obs.write_mask(index, mask)


class NativeEnvs(Envs):
    """A vector env that resets on the next step."""

    def __init__(self, envs: gym.vector.VectorEnv, reading: ReadingSettings) -> None:
        super().__init__([envs], reading)
        self.count = envs.num_envs
        self._policy = reading.only_policy
        self._envs = envs
        self.sums = InfoSums(reading.settings, self.count)
        self._stepping = np.zeros(self.count, bool)  # which envs take their next action, and do not reset instead
        self._add_policy(self._policy, envs.single_observation_space, envs.single_action_space, self.label)
        spaces = self.spaces[self._policy]
        self._may_miss_mask = reading.settings.find_masks and bool(spaces.actions.sizes) and not spaces.mask

    def reset(self, seed: int) -> dict[str, Step]:
        observations, info = checks.reset(self._envs, self.label, seed=env_seed(seed, 0))
        nothing = np.zeros(self.count, bool)
        self._stepping = nothing
        self.sums.clear()
        return self._step(observations, np.zeros(self.count), nothing, nothing, info)

    def step(self, actions: dict[str, Any]) -> dict[str, Step]:
        return self._step(*self._envs.step(actions[self._policy]))

    def to_act_on(self, step: Step) -> dict[str, np.ndarray]:
        """Return the observations that the next actions answer."""
        return step.obs

    def render(self) -> Any:
        return (self._envs.render() or [None])[0]

    def _masks(self, part: Part, info: Mapping[str, Any]) -> Any:
        """Return every env's mask. One that gave none may take any action. Gymnasium's `_KEY` says which gave one."""
        masks = self._read_mask[0](info, None)
        gave = info.get(f"_{self._mask.key}") if self._mask.where == "info" else None
        if masks is not None and gave is None:
            return masks
        filled = np.ones((self.count, *part.shape), part.dtype)
        for index in np.flatnonzero(gave).tolist() if masks is not None and gave is not None else ():
            filled[index] = checks.conformed(part, flat(masks[index], self.spaces[self._policy]), self.label)
        return filled

    def _read(self, part: Part, observations: Any) -> Any:
        return checks.conformed(part, part.pick(observations), self.label, (self.count,))

    def _step(self, observations: Any, rewards: Any, terminated: Any, truncated: Any, info: Any) -> dict[str, Step]:
        obs = {}
        batch = (self.count,)
        for part in self.spaces[self._policy].parts:
            if part.apart:
                obs[part.name] = checks.conformed(part, self._masks(part, info or {}), self.label, batch)
            else:
                obs[part.name] = self._read(part, observations)
        if np.shape(rewards) != batch:
            if np.size(rewards) != self.count:
                raise EnvFault(f"{self.label} gave rewards of shape {np.shape(rewards)} for {self.count} envs.")
            rewards = np.ravel(rewards)
        ended = np.logical_or(terminated, truncated)
        info = info or {}
        if self.sums.keys:
            self.sums.add_all(info, self._stepping)
        if info or self.sums.keys:
            if self._may_miss_mask and MASK_KEY in info:
                raise EnvFault(f"{self.label} has {MASK_KEY} in some infos, but not in its first. Give it there too.")
            for index in (
                np.flatnonzero(ended).tolist() if self.sums.keys or not self.last_keys.isdisjoint(info) else ()
            ):
                given = [key for key in self.last_keys if key in info and info.get(f"_{key}", ended)[index]]
                self._keep_info(index, {key: info[key][index] for key in given})
            if LIFE_LOST in info:
                terminated = np.logical_or(terminated, info[LIFE_LOST])
        self._stepping = ~ended
        return {self._policy: Step(obs, rewards, terminated, truncated, self._stepping)}
