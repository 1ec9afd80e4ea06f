"""Find what makes the env that `env.id` names: a registered spec, or the user's own class or function."""

import importlib
import importlib.util
import re
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from pronk.config.sections import EnvSettings
from pronk.errors import Refused, missing_extra, suggest
from pronk.system.plugins import bind, locate

# These ids exist only once a package is imported. Each row has their pattern, the package and pronk's extra.
REGISTERED_BY = (
    (r"ALE/|\w+NoFrameskip-v", "ale_py", "atari"),
    (r"MiniGrid-|BabyAI-", "minigrid", "minigrid"),
    (r"MinAtar/", "minatar", "minatar"),
    (r"Fetch[A-Z]|Hand[A-Z]|PointMaze_|AntMaze_|Adroit|Franka", "gymnasium_robotics", "robotics"),
)
# These of Gymnasium's own envs need another package. Each row has their entry point, the package and the extra.
NEEDS = (("gymnasium.envs.box2d", "Box2D", "box2d"), ("gymnasium.envs.mujoco", "mujoco", "mujoco"))


def find(settings: EnvSettings) -> EnvSpec | Callable[..., Any]:
    if settings.factory:
        if settings.has_agents:
            _require("pettingzoo", "pettingzoo", "env.factory")
        return bind(settings.factory, "env.factory")
    if settings.vectorization == "envpool":
        _require("envpool", "envpool", "env.vectorization=envpool")
        from pronk.envs.adapters.pool import pool_spec

        return pool_spec(settings)
    module, _, env_id = str(settings.id).rpartition(":")
    imported = locate(f"{module}:", "env.id") if module else None
    if env_id not in gym.registry and not hasattr(imported, env_id.partition(".")[0]):
        _register(env_id)
    if env_id not in gym.registry:
        if hasattr(imported, env_id.partition(".")[0]):
            own_class = locate(str(settings.id), "env.id")
            if isinstance(own_class, type) and issubclass(own_class, gym.vector.VectorEnv):
                return EnvSpec("Vector", vector_entry_point=own_class)  # type: ignore[arg-type]
            return bind(str(settings.id), "env.id")
        known = [*gym.registry, *(name for name, one in vars(imported or object).items() if callable(one) and module)]
        own = f", and is no class or function of {module}." if module else "."
        advice = "" if module else " For an env of your own, write env.id=MODULE:CLASS or env.id=MODULE:ID."
        raise Refused(f"env.id={settings.id} is not registered{own}{suggest(env_id, known)}{advice}")
    spec = gym.registry[env_id]
    for entry_point, package, extra in NEEDS:
        if str(spec.entry_point).startswith(entry_point):
            _require(package, extra, env_id)
    if is_atari(spec):
        from pronk.envs.atari import choose_spec

        return choose_spec(spec, settings)
    return spec


def is_atari(source: EnvSpec | Callable[..., Any]) -> bool:
    """Say whether the source is ale-py's raw emulator, with no preprocessing yet."""
    return isinstance(source, EnvSpec) and str(source.entry_point).startswith("ale_py")


def _register(env_id: str) -> None:
    for pattern, package, extra in REGISTERED_BY:
        if re.match(pattern, env_id):
            _require(package, extra, env_id)
            importlib.import_module(package)
            # Importing it does not register its envs.
            if package == "minatar" and "MinAtar/Breakout-v1" not in gym.registry:
                importlib.import_module("minatar.gym").register_envs()
    if env_id.endswith(("-v0", "-v4")) and importlib.util.find_spec("ale_py"):  # Ids such as Pong-v4 are Atari's.
        importlib.import_module("ale_py")


def _require(package: str, extra: str, env_id: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise missing_extra(env_id, extra)
