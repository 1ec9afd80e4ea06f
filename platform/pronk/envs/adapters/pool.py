"""`env.vectorization=envpool`: EnvPool's C++ form of a task."""

import warnings
from typing import Any

import envpool
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from pronk.config.sections import EnvSettings
from pronk.errors import Refused, suggest

ATARI = "ALE/"
STICKY = {"repeat_action_probability": 0.25}  # EnvPool's games lack the sticky actions of those ids
# Each would reorder the envs, repeat their episodes, or change what a return means.
FORBIDDEN = ("num_envs", "batch_size", "seed", "env_seed", "max_num_players", "episodic_life", "reward_clip")


class Pool(gym.vector.VectorEnv):
    """An EnvPool task as a vector env. It takes its seed when it is made, so a reset with a seed makes it anew."""

    _pool: Any = None

    def __init__(self, num_envs: int, task_id: str, **kwargs: Any) -> None:
        self.num_envs = num_envs
        self._task = task_id
        self._kwargs = {"num_threads": 1} | kwargs  # A worker has one core.
        self._pool = self._make(0)
        if (players := self._pool.config["max_num_players"]) > 1:
            raise Refused(
                f"EnvPool's {task_id} is for {players} players, and only its tasks for one can be used. "
                "For a game of several, set env.factory to a PettingZoo env."
            )
        self.metadata = dict(self._pool.metadata) | {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}
        self.single_observation_space = self._pool.single_observation_space
        self.single_action_space = self._pool.single_action_space

    def _make(self, seed: int) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered")
            pool = envpool.make_gymnasium(self._task, num_envs=self.num_envs, seed=seed, **self._kwargs)
            _ = pool.single_observation_space, pool.single_action_space  # The spaces are made on first use.
        return pool

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._pool.close()
            self._pool = self._make(seed % 2**30)  # EnvPool adds each env's index, in 32 bits.
        return self._pool.reset()

    def step(self, actions: np.ndarray) -> Any:
        return self._pool.step(actions)

    def render(self) -> Any:
        return list(self._pool.render())

    def close_extras(self, **_: Any) -> None:
        if self._pool is not None:  # An env is closed even if it could not be made.
            self._pool.close()


def pool_spec(settings: EnvSettings) -> EnvSpec:
    env_id = str(settings.id)
    tasks = envpool.list_all_envs()
    task = env_id.removeprefix(ATARI)
    if task not in tasks:
        raise Refused(
            f"EnvPool has no task {task}.{suggest(task, tasks)} Set env.vectorization=auto for any other env."
        )
    if given := [key for key in FORBIDDEN if key in settings.kwargs]:
        raise Refused(f"env.kwargs.{given[0]} cannot be used with EnvPool. Remove it, or set env.vectorization=auto.")
    kwargs = {"task_id": task} | (STICKY if env_id.startswith(ATARI) else {})
    threshold = getattr(gym.registry.get(env_id), "reward_threshold", None)
    return EnvSpec("EnvPool", vector_entry_point=f"{__name__}:Pool", kwargs=kwargs, reward_threshold=threshold)


def time_limit(spec: EnvSpec) -> int:
    """Return the steps at which EnvPool cuts off an episode of the task that `pool_spec` has described."""
    return int(envpool.make_spec(spec.kwargs["task_id"]).config.max_episode_steps)
