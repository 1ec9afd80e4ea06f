"""Atari through ale-py's vector env, whose preprocessing is then the same with wrappers as without."""

import dataclasses
import inspect
from typing import Any

import gymnasium as gym
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.envs.registration import EnvSpec

from pronk.config.sections import EnvSettings
from pronk.envs.base import LIFE_LOST
from pronk.errors import Refused
from pronk.system.plugins import target_name

FRAMESKIP = 4
# Returns are reported raw, and a worker has one core.
DEFAULTS: dict[str, Any] = {"reward_clipping": False, "num_threads": 1}
VECTOR_KWARGS = {*inspect.signature(AtariVectorEnv).parameters} - {"num_envs", "batch_size"}
SINGLE_KWARGS = {"max_episode_steps", "render_mode"}


class Games(AtariVectorEnv):
    """ale-py's vector env, in which a lost life only stops bootstrapping. ale-py's own would start a new game."""

    def __init__(self, num_envs: int, episodic_life: bool = False, life_loss_info: bool = False, **kwargs: Any) -> None:
        super().__init__(num_envs=num_envs, **DEFAULTS | kwargs)
        self._by_life = episodic_life or life_loss_info
        self._lives = np.zeros(num_envs, int)

    def reset(self, **arguments: Any) -> Any:
        first: Any = super().reset(**arguments)
        self._lives = first[1]["lives"].copy()
        return first

    def step(self, actions: np.ndarray) -> Any:
        *outcome, terminated, truncated, info = super().step(actions)
        if self._by_life:
            info[LIFE_LOST] = info["lives"] < self._lives
            self._lives = np.where(terminated | truncated, 0, info["lives"])
        return *outcome, terminated, truncated, info


class Game(gym.Env):
    """A single game, which wrappers can be put around. It renders the newest frame that the policy sees."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **kwargs: Any) -> None:
        self._games = Games(1, **kwargs)
        self.render_mode = render_mode
        self.observation_space = self._games.single_observation_space
        self.action_space = self._games.single_action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        observations, info = self._games.reset(seed=int(self.np_random.integers(2**30)))
        self._frames = observations[0]
        return self._frames, {key: values[0] for key, values in info.items()}

    def step(self, action: Any) -> Any:
        (self._frames,), reward, died, timed_out, info = self._games.step(np.array([action], self.action_space.dtype))
        return self._frames, float(reward[0]), bool(died[0]), bool(timed_out[0]), {k: v[0] for k, v in info.items()}

    def render(self) -> Any:
        return self._frames[-1].copy()


def choose_spec(spec: EnvSpec, settings: EnvSettings) -> EnvSpec:
    """Return the spec of the preprocessed game, unless the settings ask for raw frames or bring a preprocessing."""
    own = any("atari" in target_name(wrapper).lower() for wrapper in settings.wrappers)
    if not settings.preprocess or own or "obs_type" in settings.kwargs:
        return dataclasses.replace(spec, vector_entry_point=None)
    if others := sorted(settings.kwargs.keys() - VECTOR_KWARGS - SINGLE_KWARGS):
        raise Refused(
            f"env.kwargs.{others[0]} is not an argument of Atari's preprocessed games. Remove it, or set "
            "env.preprocess=false for the emulator's raw frames, with your own preprocessing in env.wrappers."
        )
    kwargs = spec.kwargs | {"frameskip": FRAMESKIP}  # The older ids leave skipping to the preprocessing.
    vector = None if settings.kwargs.keys() & SINGLE_KWARGS else f"{__name__}:Games"
    return dataclasses.replace(spec, entry_point=f"{__name__}:Game", vector_entry_point=vector, kwargs=kwargs)
