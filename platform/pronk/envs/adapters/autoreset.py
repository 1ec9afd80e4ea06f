"""Vector envs that do not reset on the step after an end: how to tell one, and how to use it all the same.

A rollout needs that step, to hold the episode's last observation. So each copy of such an env is a vector of one,
which is stepped and reset as a single env is.
"""

import copy
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from pronk.envs import checks
from pronk.envs.adapters.vector import NativeEnvs
from pronk.envs.base import LAST_UNSEEN, Step
from pronk.errors import EnvFault, Refused

# An env that resets in the same step gives the last observation under one of these keys.
FINAL_OBSERVATIONS = ("final_obs", "final_observation")
LIBRARIES = ("gymnasium.", "ale_py.", "pronk.")  # Envs of these libraries reset as they say they do.
MAX_STEPS = 1000  # steps that are played to see an episode end
STUCK_STEPS = 200  # An env whose episodes can be longer is stuck once this many steps in a row each end one.
TRIES = 4  # actions that are tried in one state
STARTS = 16  # seeds that are tried, to see whether every episode begins alike


def stated_mode(envs: VectorEnv) -> AutoresetMode | None:
    mode = envs.metadata.get("autoreset_mode")
    if isinstance(mode, str):
        by_name = {one.value.lower(): one for one in AutoresetMode}
        mode = by_name.get(mode.lower().replace("_", ""), mode)
    if not isinstance(mode, AutoresetMode | None):
        raise Refused(f"metadata['autoreset_mode'] is {mode!r}, which is not a gymnasium.vector.AutoresetMode.")
    return mode


def is_trusted(envs: VectorEnv) -> bool:
    """Tell whether an env and all its wrappers are of libraries that reset as they say they do."""
    return all(type(layer).__module__.startswith(LIBRARIES) for layer in checks.layers(envs))


def resets_on_next_step(columns: NativeEnvs, batched: bool) -> bool:
    """Test whether a vector of one resets on the step after an end. If it states no mode, it must be seen to."""
    envs = columns.copies[0]
    mode = stated_mode(envs)
    if mode not in (None, AutoresetMode.NEXT_STEP):
        return False
    if mode and is_trusted(envs):
        return True
    with suppress(EnvFault):  # Training meets the fault too, and reports it.
        if draws := _draws_to_end(columns):
            if mode:
                return not _has_begun_again(columns, draws, batched)
            return _ignores_action(columns, draws) and not _ignores_action(columns, [])
    return mode is not None


def refuse_without_resets(columns: NativeEnvs) -> None:
    """Refuse a vector of one that is taken to reset in the same step, if it is seen not to reset at all."""
    step = _reset_and_play(columns, [])
    last_going = None
    for draw in range(MAX_STEPS + STUCK_STEPS):
        step = _act(columns, step, draw)
        if step.active.all():
            last_going = draw
        elif last_going is not None and draw - last_going >= STUCK_STEPS:
            raise Refused(
                f"{columns.label} does not reset a copy whose episode has ended. Make it do so in step, or add its "
                "library's wrapper for that to env.wrappers."
            )


def _act(columns: NativeEnvs, step: Step, draw: int) -> Step:
    """Take a random legal action, which is the same for the same draw, and return the step."""
    ((policy, spaces),) = columns.spaces.items()
    actions = spaces.actions
    rng = np.random.default_rng(draw)
    sampled = rng.uniform(-1, 1, len(actions.low))
    if actions.sizes:
        slots, padding = actions.slots
        legal = columns.to_act_on(step)[spaces.mask].reshape(-1)[slots] != 0 if spaces.mask else ~padding
        sampled = np.concatenate([(rng.random(slots.shape) + legal - 2 * padding).argmax(1), sampled])
    return columns.step({policy: actions.to_env(sampled[None])})[policy]


def _reset_and_play(columns: NativeEnvs, draws: list[int]) -> Step:
    (step,) = columns.reset(0).values()
    for draw in draws:
        step = _act(columns, step, draw)
    return step


def _draws_to_end(columns: NativeEnvs) -> list[int] | None:
    """Return the draws that lead to an episode's end, or None if none comes soon."""
    step = _reset_and_play(columns, [])
    for draw in range(MAX_STEPS):
        step = _act(columns, step, draw)
        if not step.active.all():
            return list(range(draw + 1))
    return None


def _is_quiet(step: Step) -> bool:
    return bool(step.active.all()) and not np.any(step.rewards)


def _has_begun_again(columns: NativeEnvs, draws: list[int], batched: bool) -> bool:
    """Tell whether the step after an episode's end is seen to be played, which a reset would not be."""
    starts = {_observation_bytes(columns, *columns.reset(seed).values()) for seed in range(STARTS)}
    at_end = _observation_bytes(columns, _reset_and_play(columns, draws))
    outcomes, is_quiet = _outcomes(columns, draws)
    repeats = outcomes == _outcomes(columns, draws)[0]
    if repeats and (len(outcomes) > 1 or starts == {at_end} != outcomes):
        return True
    if batched and repeats and len(_outcomes(columns, [])[0]) > 1:
        return False  # Only this step ignores its action, so it is a reset. If it pays, the runner says so.
    return not is_quiet


def _outcomes(columns: NativeEnvs, draws: list[int]) -> tuple[set[bytes], bool]:
    """Try a few actions after the draws. Return where they lead, and whether none of them pays or ends the episode."""
    seen = set()
    is_quiet = True
    for last in range(MAX_STEPS, MAX_STEPS + TRIES):
        step = _reset_and_play(columns, [*draws, last])
        seen.add(_observation_bytes(columns, step))
        is_quiet &= _is_quiet(step)
    return seen, is_quiet


def _observation_bytes(columns: NativeEnvs, step: Step) -> bytes:
    return b"".join(part.tobytes() for part in columns.to_act_on(step).values())


def _ignores_action(columns: NativeEnvs, draws: list[int]) -> bool:
    """Tell whether the step after the draws pays nothing and leads to one place, as a reset does."""
    seen, is_quiet = _outcomes(columns, draws)
    return is_quiet and len(seen) == 1


class SingleCopy(gym.Env):
    """A vector of one env, presented as a single env."""

    def __init__(self, envs: VectorEnv, label: str, keeps_last: bool) -> None:
        """`keeps_last` says that the vector is known to reset on the step after an end."""
        if envs.num_envs != 1:
            raise Refused(f"{label} was made with num_envs=1, and has {envs.num_envs} envs. Use that argument.")
        self.env = envs
        self.observation_space = envs.single_observation_space
        self.action_space = envs.single_action_space
        self.render_mode = envs.render_mode
        self._label = label
        self._mode = stated_mode(envs)
        self._keeps_last = keeps_last or self._mode == AutoresetMode.DISABLED
        self._batched = batch_space(self.observation_space, 1)
        self._last: Any = None
        self._begun: tuple[Any, dict[str, Any]] | None = None  # the episode that the env has already moved on to

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        begun = self._begun
        self._begun = None
        if begun is None or seed is not None:
            # It may have been written to be reset once, and so make its generator anew from whatever seed it gets.
            own_seed = int(self.np_random.integers(2**31)) if seed is None else seed
            observations, info = checks.reset(self.env, self._label, seed=own_seed)
            begun = self._first(observations), _first_info(info)
        self._last = begun[0]
        return begun

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        actions = concatenate(self.action_space, [action], create_empty_array(self.action_space, 1))
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        observation = self._first(observations)
        info = _first_info(infos or {})
        if np.any(terminated) or np.any(truncated):
            observation, info = self._ending(observation, info)
        self._last = observation
        return observation, np.ravel(rewards)[0], bool(np.any(terminated)), bool(np.any(truncated)), info

    def _ending(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Return the episode's last observation and info. Where that is lost, the one before it stands in."""
        finals = [info[key] for key in FINAL_OBSERVATIONS if info.get(key) is not None]
        if finals or self._mode == AutoresetMode.SAME_STEP:
            self._begun = observation, info
            info = info.get("final_info") or info
        elif self._keeps_last:
            return observation, info
        return (copy.deepcopy(finals[0]), info) if finals else (self._last, {**info, LAST_UNSEEN: True})

    def _first(self, observations: Any) -> Any:
        return copy.deepcopy(next(iter(iterate(self._batched, observations))))

    def render(self) -> Any:
        return (self.env.render() or [None])[0]

    def close(self) -> None:
        self.env.close()


def _first_info(infos: Mapping[str, Any]) -> dict[str, Any]:
    """Return the first env's info. A vector's info has an array for each key, and under `_KEY` which envs gave it."""
    info = {}
    for key, values in infos.items():
        is_flag = str(key).startswith("_") and key[1:] in infos
        if is_flag or not np.all(infos.get(f"_{key}", True)):
            continue
        if isinstance(values, Mapping):
            info[key] = _first_info(values)
        else:
            is_listed = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
            info[key] = values[0] if is_listed and len(values) == 1 else values
    return info
