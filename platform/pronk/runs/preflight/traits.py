"""What a job's env and data are like, as far as the algorithms' defaults depend on it."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pronk.config.schema import Config
from pronk.errors import Refused

if TYPE_CHECKING:
    from pronk.envs.probe import Probed

LONG_EPISODE = 500  # steps
TRIES = 5  # episodes that are begun at random, to see whether one ends by itself
TRIED_STEPS = 200  # in each


class FirstLook:
    """Opens a job's env, and keeps what it found. A simulator may be slow to start, or start only once in a process."""

    def __init__(self) -> None:
        self._probed: Probed | None = None

    def __call__(self, config: Config) -> set[str]:
        """Return the entries of `defaults_for`, in `conf/algo/`, that apply to the job."""
        from pronk.runs.preflight.job import probe_env

        self._probed = probe_env(config)
        return _traits(config, self._probed)

    def probed(self, config: Config) -> "Probed | None":
        """Return what opening the env found, or None if the defaults have since changed the env's settings."""
        return self._probed if self._probed and self._probed.recipe.settings == config.env else None


def _traits(config: Config, env: "Probed") -> set[str]:
    from pronk.agents.parts.images import with_images

    spaces = [with_images(one, config.model) for one in env.spaces.values()]
    kinds = {part.kind for one in spaces for part in one.inputs if config.model.encoder != "mlp"}
    loaded = _loaded(config)
    traits = {
        "continuous_actions": not all(one.actions.discrete for one in spaces),
        "images": bool(kinds & {"grid", "pixels"}),
        "pixels": "pixels" in kinds,
        "offline_start": any(stored["offline"] for stored in loaded),
        "hindsight": bool(config.pipeline.hindsight),
        "discrete_league": bool(config.policies.league) and all(one.actions.discrete for one in spaces),
        "live_env": not config.collection.offline,
        "long_episodes": _time_limit(config, env) > LONG_EPISODE,
        "new_network": not config.policies.load.keys() >= set(config.policies.names),
        "auto_memory": config.model.memory == "auto" or any(map(_has_auto_memory, loaded)),
    }
    # Only a job that has defaults for an endless task should wait for the play that tells whether it is one.
    may_be_endless = all(traits[name] for name in ("long_episodes", "continuous_actions", "live_env"))
    has_other_defaults = traits["hindsight"] or traits["offline_start"] or traits["images"]
    has_other_defaults |= config.model.memory != "none" and not config.algo.draws()
    traits["endless"] = may_be_endless and not has_other_defaults and _is_endless(env)
    traits["constraints"] = bool(config.algo.budgets) and not traits["images"]
    traits["long_constrained"] = traits["constraints"] and config.is_long_and_constrained
    return {trait for trait, holds in traits.items() if holds}


def _time_limit(config: Config, env: "Probed") -> int:
    """Return the steps at which an episode is cut off, or 0 if the env does not say."""
    if given := config.env.kwargs.get("max_episode_steps"):
        return given
    source: Any = env.recipe.source
    if config.env.vectorization == "envpool":
        from pronk.envs.adapters.pool import time_limit

        return time_limit(source)
    return getattr(source, "max_episode_steps", None) or 0


def _is_endless(env: "Probed") -> bool:
    """Say whether no episode ends in a little random play. Its seeds are fixed, so all of a sweep's jobs agree."""
    import numpy as np

    from pronk.collection.global_random import GlobalRandom

    actions = {name: one.actions for name, one in env.spaces.items()}
    if env.recipe.settings.batched or env.agents or any(one.sizes for one in actions.values()):
        return False
    rng = np.random.default_rng(0)
    # An error of the env's is left to the training, which reports it with the user's traceback and saves the run.
    with suppress(Exception), GlobalRandom(0).swapped_in(), env.recipe.open(1) as envs:
        for seed in range(TRIES):
            envs.reset(seed)
            for _ in range(TRIED_STEPS):
                drawn = {name: one.to_env(rng.uniform(-1, 1, (1, one.head_shape[0]))) for name, one in actions.items()}
                if any(np.any(step.terminated) or np.any(step.truncated) for step in envs.step(drawn).values()):
                    return False
        return True
    return False


def _has_auto_memory(stored: dict[str, Any]) -> bool:
    blueprint = stored["blueprint"]
    return blueprint["memory"] == "lru" and any(part["fed_back"] for part in blueprint["spaces"]["parts"])


def _loaded(config: Config) -> list[dict[str, Any]]:
    from pronk.runs.preflight.job import load_policies

    with suppress(Refused):  # The job's own check says what is wrong.
        return list(load_policies(config).values())
    return []
