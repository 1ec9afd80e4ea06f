"""Whether a job's training envs run compiled, and why not."""

import dataclasses
from contextlib import suppress
from typing import NamedTuple

from pronk.collection.global_random import GlobalRandom
from pronk.config.schema import Config
from pronk.envs.probe import Probed, probe
from pronk.envs.recipe import Recipe
from pronk.errors import Refused
from pronk.runs.preflight.backend import jit_is_off
from pronk.system.seeds import derive

SHORT_JOB = 10_000  # env steps, under which compiling takes longer than most envs would
LONG_JOB = 500_000  # env steps, from which compiling beats an env's own vector form in NumPy


class EnvChoice(NamedTuple):
    name: str  # compiled, python, or the kind of vector env: native, envpool or batched
    why: str


def obstacle(config: Config, recipe: Recipe) -> EnvChoice | None:
    """Return what keeps an env from being compiled, whatever its code does."""
    if recipe.native:
        vectorization = recipe.settings.vectorization
        name = vectorization if vectorization in ("envpool", "batched") else "native"
        return EnvChoice(name, "the env steps its copies together itself")
    reasons = {
        "engine=rllib steps its own envs": config.engine.name != "native",
        "only Gymnasium's single envs are compiled": recipe.settings.has_agents or recipe.vectors_of_one,
        "NUMBA_DISABLE_JIT is set": jit_is_off(),
    }
    return next((EnvChoice("python", why) for why, holds in reasons.items() if holds), None)


def choose_env_backend(config: Config, recipe: Recipe) -> EnvChoice:
    """Choose how the envs run. `compiled` is only an attempt: each worker finds out if it works as it opens them."""
    asked = config.env.compile
    if found := obstacle(config, recipe):
        if asked is True:
            raise Refused(f"env.compile=true cannot run this job: {found.why}. Set env.compile=auto.")
        return found
    if asked is False:
        return EnvChoice("python", "env.compile is false")
    if asked == "auto" and config.total_steps < SHORT_JOB:
        return EnvChoice("python", f"the job has under {SHORT_JOB:,} steps")
    return EnvChoice("compiled", "all that its step and its reset do can be compiled")


def training_recipe(config: Config, env: Probed) -> Recipe:
    """Return how the training envs are made. With `env.compile=true`, an env that cannot be compiled is refused."""
    recipe = env.recipe
    if choose_env_backend(config, recipe).name != "compiled":
        return _compiled_in_place_of_vector(config, env) or recipe
    compiled = recipe.as_compiled()
    if config.env.compile is True and (why := translation_problem(config, compiled)):
        raise Refused(f"env.compile=true cannot run {config.env.label}: {why}. Set env.compile=auto.")
    return compiled


def _compiled_in_place_of_vector(config: Config, env: Probed) -> Recipe | None:
    """In a long job, an id's single env is compiled if it can be, since a rollout of those needs no Python."""
    recipe = env.recipe
    is_open = config.env.compile == "auto" and config.env.vectorization == "auto" and config.total_steps >= LONG_JOB
    if not (is_open and recipe.native) or recipe.vector_only or recipe.is_atari:
        return None
    with suppress(Refused), GlobalRandom(derive(config.seed, "probe")).swapped_in():
        single = probe(dataclasses.replace(config.env, vectorization="python"), config.policies.mapping)
        if single.spaces == env.spaces and not obstacle(config, single.recipe):
            compiled = single.recipe.as_compiled()
            return None if translation_problem(config, compiled) else compiled
    return None


def translation_problem(config: Config, recipe: Recipe) -> str | None:
    """Translate one copy of an env, and return what stops that, with its file and line."""
    from pronk.envs.compiled.kinds import Unsupported

    with GlobalRandom(derive(config.seed, "probe")).swapped_in(), recipe.open(1) as envs:
        envs.set_attributes(config.env.attributes_at(0))
        try:
            envs.translate()  # type: ignore[attr-defined]
        except Unsupported as refusal:
            return str(refusal)
    return None
