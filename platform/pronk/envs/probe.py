"""Open one copy of an env before a job starts, to learn how to read it and to refuse what cannot work."""

import dataclasses
import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from pronk.config.sections import EnvSettings
from pronk.envs import checks, lookup, masks
from pronk.envs.adapters.autoreset import refuse_without_resets, resets_on_next_step, stated_mode
from pronk.envs.adapters.multi_agent import assign_agents
from pronk.envs.adapters.vector import NativeEnvs
from pronk.envs.base import ReadingSettings
from pronk.envs.central import find_source
from pronk.envs.recipe import Recipe, creator_of
from pronk.envs.spaces import Spaces
from pronk.errors import EnvFault, Refused, suggest, with_frames
from pronk.system.plugins import bind


@dataclass(frozen=True)
class Probed:
    """What opening one copy of an env has shown."""

    recipe: Recipe
    spaces: dict[str, Spaces]  # by policy
    attributes: frozenset[str]  # the names that a curriculum could set
    warnings: tuple[str, ...]
    agents: tuple[str, ...]  # the names of a PettingZoo env's agents
    on_gpu: bool  # whether it is a batched env whose tensors are there

    @property
    def agents_by_policy(self) -> dict[str, int]:
        """Count the agents that each policy has in one env."""
        if not self.agents:
            return dict.fromkeys(self.spaces, 1)
        return {name: len(own) for name, own in assign_agents(list(self.agents), self.recipe.reading.mapping).items()}

    @property
    def reward_threshold(self) -> float | None:
        """Return the score at which the env counts as solved, or None."""
        threshold = getattr(self.recipe.source, "reward_threshold", None)
        return None if threshold is None else float(threshold)

    def check_schedule(self, settings: EnvSettings) -> None:
        for name in settings.schedule.keys() - self.attributes:
            hint = suggest(name, self.attributes, "env.schedule.")
            raise Refused(f"env.schedule.{name}: {settings.label} has no attribute {name} to set.{hint}")


def probe(settings: EnvSettings, mapping: dict[str, str], central: bool = False) -> Probed:
    """Open the env and choose how to run it. With `central`, the spaces also have what a central critic sees."""
    source = lookup.find(settings)
    wrappers = tuple(bind(one, "env.wrappers") for one in settings.wrappers)
    looped = Recipe(
        ReadingSettings(settings, mapping, central="observations" if central else None), source, wrappers, native=False
    )
    try:
        if settings.batched:
            return _probe(dataclasses.replace(looped, native=True))
        obstacle = _vector_form_obstacle(looped)
        if looped.vector_only:
            return _probe_vector_only(looped, obstacle)
        if settings.vectorization == "native" and obstacle and not looped.is_atari:
            raise Refused(f"env.vectorization=native cannot be used: {obstacle}. Set env.vectorization=python.")
        wants_compiled = settings.compile is True and settings.vectorization == "auto"
        if settings.vectorization != "python" and not obstacle and not wants_compiled:
            try:
                if (probed := _probe(dataclasses.replace(looped, native=True))).recipe.next_step:
                    return probed
            except Exception:  # The single env may do what its vector form cannot, or say better what is wrong.
                if settings.vectorization == "native":
                    raise
            if settings.vectorization == "native":
                return _probe_singled(looped, probed)
        return _probe(looped)
    except EnvFault as fault:
        raise Refused(str(fault)) from fault
    except Refused:
        raise
    except Exception as error:  # The env's own error may be of any kind.
        problem = (
            f"{settings.label} cannot be made: {type(error).__name__}: {error}. Check env.kwargs and env.wrappers."
        )
        raise Refused(with_frames(problem, error)) from error


def _probe_vector_only(looped: Recipe, obstacle: str | None) -> Probed:
    settings = looped.settings
    if obstacle and settings.vectorization in ("envpool", "native"):
        raise Refused(
            f"env.vectorization={settings.vectorization} cannot be used: {obstacle}. Set env.vectorization=auto."
        )
    own = {key: value for key, value in settings.kwargs.items() if not (obstacle and key == "max_episode_steps")}
    bare = ReadingSettings(
        dataclasses.replace(settings, kwargs=own, schedule={}, mask_key=None) if obstacle else settings,
        looped.reading.mapping,
    )
    probed = _probe(dataclasses.replace(looped, reading=bare, native=True))
    if probed.recipe.next_step and not obstacle and settings.vectorization != "python":
        return probed
    return _probe_singled(looped, probed)


def _probe_singled(looped: Recipe, vector: Probed) -> Probed:
    probed = _probe(dataclasses.replace(looped, vectors_of_one=True, next_step=vector.recipe.next_step))
    if vector.recipe.next_step:
        return probed
    warning = (
        f"{looped.settings.label} was not seen to reset on the step after an episode's end, so each of its envs is "
        "stepped by itself, which is slower. To step them together, reset on that step with a reward of 0, and set "
        "metadata['autoreset_mode'] to gymnasium.vector.AutoresetMode.NEXT_STEP."
    )
    return dataclasses.replace(probed, warnings=(*probed.warnings, warning))


def _vector_form_obstacle(recipe: Recipe) -> str | None:
    """Return why the env's own vector form cannot be used, or None if it can."""
    spec = recipe.source
    settings = recipe.settings
    if not isinstance(spec, EnvSpec) or spec.vector_entry_point is None or spec.additional_wrappers:
        return f"{settings.label} has no vector form"
    if settings.wrappers:
        return "env.wrappers apply to single envs"
    if recipe.takes_index:
        return "env_index goes to single envs"
    vector = creator_of(spec, vector=True)
    method = settings.mask_key or masks.METHOD
    if settings.find_masks and hasattr(creator_of(spec), method) and not hasattr(vector, method):
        return f"its vector form has no {method}()"
    try:
        inspect.signature(vector).bind_partial(**settings.kwargs)
    except TypeError as error:
        return f"its vector form {error}"
    return None


def _probe(recipe: Recipe) -> Probed:
    settings = recipe.settings
    with recipe.copies(1) as (env,):
        if settings.strict:
            checks.refuse_stateful_wrappers(env, settings.label)
        observed, infos = _reset_and_inspect(env, recipe)
        mask = masks.find_mask(settings, env, observed, infos)
        central = None if recipe.reading.central is None else find_source(env, settings.label)
        recipe = dataclasses.replace(recipe, reading=dataclasses.replace(recipe.reading, mask=mask, central=central))
        columns = recipe.as_columns([env])
        spaces = columns.spaces
        if isinstance(columns, NativeEnvs):
            recipe = dataclasses.replace(recipe, next_step=resets_on_next_step(columns, settings.batched))
            if settings.batched and not recipe.next_step and stated_mode(env) != gym.vector.AutoresetMode.SAME_STEP:
                with suppress(EnvFault):  # Training meets the fault too, and reports it.
                    refuse_without_resets(columns)
        on_gpu = str(columns.device).startswith("cuda")
        warnings: list[str] = []
        if not any(one.mask for one in spaces.values()):
            if settings.mask_key:
                raise Refused(f"env.mask_key has no effect: {settings.label} has no discrete actions. Remove it.")
            for options in {sum(one.actions.sizes) for one in spaces.values() if settings.find_masks} - {0}:
                warnings += [one for space in observed for one in masks.unused_masks(env, space, infos, options)]
        attributes = frozenset(name for layer in checks.layers(env) for name in _settable(layer))
        agents = tuple(map(str, env.possible_agents)) if settings.has_agents else ()
    probed = Probed(recipe, spaces, attributes, tuple(dict.fromkeys(warnings)), agents, on_gpu)
    probed.check_schedule(settings)
    return probed


def _reset_and_inspect(env: Any, recipe: Recipe) -> tuple[list[gym.Space], list[Mapping[str, Any]]]:
    """Reset the env, and return its agents' observation spaces and their infos."""
    label = recipe.settings.label
    if not recipe.settings.has_agents:
        space = env.single_observation_space if recipe.native else env.observation_space
        return [space], [_reset(env, label)]
    if hasattr(env, "agent_iter"):
        env.reset(seed=0)
        infos = [env.last()[4], *env.infos.values()]
    else:
        infos = list(checks.reset(env, label, seed=0)[1].values())
    return [env.observation_space(agent) for agent in env.possible_agents], [i for i in infos if isinstance(i, Mapping)]


def _reset(env: Any, label: str) -> Mapping[str, Any]:
    try:
        return checks.reset(env, label, seed=0)[1]
    except ValueError as error:
        if "values to unpack" in str(error) and getattr(env, "unwrapped", env) is not env:
            checks.reset(env.unwrapped, label, seed=0)  # A wrapper may have tripped over the old API.
        raise


def _settable(layer: Any) -> list[str]:
    def settable(name: str) -> bool:
        found = inspect.getattr_static(layer, name, None)
        return found.fset is not None if isinstance(found, property) else not callable(found)

    return [name for name in dir(layer) if not name.startswith("__") and settable(name)]
