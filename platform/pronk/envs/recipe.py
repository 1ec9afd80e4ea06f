"""From `env` settings to running envs, in this process or in a worker."""

import dataclasses
import importlib
import importlib.util
import inspect
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from pronk.config.sections import EnvSettings
from pronk.envs.agents import AgentEnvs
from pronk.envs.spaces import Spaces
from pronk.envs.vector import Envs, NativeEnvs, PythonEnvs
from pronk.errors import Refused, missing_extra, suggest
from pronk.plugins import bind, locate

# Ids that exist only once a package is imported: their prefix, the package, and pronk's extra.
REGISTERED_BY = (
    ("ALE/", "ale_py", "atari"),
    ("MiniGrid-", "minigrid", "minigrid"),
    ("BabyAI-", "minigrid", "minigrid"),
)
# Gymnasium's own envs that need more: their entry point, the package, and the extra.
NEEDS = (("gymnasium.envs.box2d", "Box2D", "box2d"), ("gymnasium.envs.mujoco", "mujoco", "mujoco"))
# Returns are reported raw, and a worker has one core.
ATARI_VECTOR_DEFAULTS = {"reward_clipping": False, "num_threads": 1}


@dataclass(frozen=True)
class Recipe:
    """It carries the env's spec, so a worker can make an env that only the launching script registered."""

    settings: EnvSettings
    spec: EnvSpec | None  # None for a PettingZoo env
    mapping: dict[str, str]

    @property
    def native(self) -> bool:
        """Whether envs come from the id's own vector form."""
        if self.spec is None or self.spec.vector_entry_point is None or self.settings.wrappers:
            return False
        return self.settings.vectorization != "python" and not self.spec.additional_wrappers

    @property
    def is_atari(self) -> bool:
        return self.spec is not None and str(self.spec.vector_entry_point).startswith("ale_py")

    def make(self, count: int) -> Envs:
        label, policy = self.settings.label, next(iter(self.mapping.values()), "default")
        if self.spec is None:
            return AgentEnvs(self.make_one, count, self.mapping, label)
        if not self.native:
            return PythonEnvs(self.make_one, count, policy, label)
        kwargs = {**(ATARI_VECTOR_DEFAULTS if self.is_atari else {}), **self.settings.kwargs}
        return NativeEnvs(gym.make_vec(self.spec, count, "vector_entry_point", **kwargs), policy, label)

    def make_one(self) -> Any:
        kwargs = self.settings.kwargs
        if self.spec is None:
            env = bind(str(self.settings.factory), "env.factory")(**kwargs)
        else:
            # Both checks cost time on every step, and the vector envs keep the order themselves.
            env = gym.make(dataclasses.replace(self.spec, order_enforce=False), disable_env_checker=True, **kwargs)
        for wrapper in self.settings.wrappers:
            env = bind(wrapper, "env.wrappers")(env)
        return env


def prepare(settings: EnvSettings, mapping: dict[str, str]) -> tuple[Recipe, dict[str, Spaces]]:
    """Find the env and open one copy, to learn each policy's spaces before anything starts."""
    if settings.factory and importlib.util.find_spec("pettingzoo") is None:
        raise missing_extra("env.factory", "pettingzoo")
    recipe = Recipe(settings, None if settings.factory else _find_spec(str(settings.id)), mapping)
    if settings.vectorization == "native" and not recipe.native:
        reason = "env.wrappers apply to single envs" if settings.wrappers else f"{settings.id} has no vector form"
        raise Refused(f"env.vectorization=native cannot be used: {reason}. Set env.vectorization=python.")
    if settings.vectorization == "auto" and recipe.native and not _vector_form_takes(recipe.spec, settings.kwargs):
        return prepare(dataclasses.replace(settings, vectorization="python"), mapping)
    try:
        with closing(recipe.make(1)) as envs:
            return recipe, envs.spaces
    except (TypeError, ValueError, AssertionError, KeyError, ImportError, gym.error.Error, Refused) as error:
        if recipe.native and settings.vectorization == "auto" and not recipe.is_atari:
            return prepare(dataclasses.replace(settings, vectorization="python"), mapping)
        if isinstance(error, Refused):
            raise
        raise Refused(
            f"{settings.label} cannot be made: {type(error).__name__}: {error}. Check env.kwargs and env.wrappers."
        ) from error


def _vector_form_takes(spec: EnvSpec | None, kwargs: dict[str, Any]) -> bool:
    """It may take fewer arguments than the single env does."""
    assert spec and spec.vector_entry_point
    entry = spec.vector_entry_point
    try:
        inspect.signature(load_env_creator(entry) if isinstance(entry, str) else entry).bind_partial(**kwargs)
    except TypeError:
        return False
    return True


def _find_spec(full_id: str) -> EnvSpec:
    module, _, env_id = full_id.rpartition(":")
    if module:
        locate(f"{module}:", "env.id")
    for prefix, package, extra in REGISTERED_BY:
        if env_id.startswith(prefix):
            _require(package, extra, env_id)
            importlib.import_module(package)
    if env_id not in gym.registry:
        raise Refused(
            f"env.id={full_id} is not registered.{suggest(env_id, gym.registry)}"
            + ("" if module else " For an env of your own, write env.id=MODULE:ID.")
        )
    spec = gym.registry[env_id]
    for entry_point, package, extra in NEEDS:
        if str(spec.entry_point).startswith(entry_point):
            _require(package, extra, env_id)
    return spec


def _require(package: str, extra: str, env_id: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise missing_extra(env_id, extra)
