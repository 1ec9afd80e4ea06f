"""What a job's env and data are like, as far as the algorithms' defaults depend on it."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pronk.config.schema import Config
from pronk.errors import Refused

if TYPE_CHECKING:
    from pronk.envs.probe import Probed

LONG_EPISODE = 500  # steps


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
    traits["constraints"] = bool(config.algo.budgets) and not traits["images"]
    traits["long_constrained"] = traits["constraints"] and config.is_long_and_constrained
    return {trait for trait, holds in traits.items() if holds}


def _time_limit(config: Config, env: "Probed") -> int:
    """Return the steps at which an episode is cut off, or 0 if the env does not say. EnvPool's are Gymnasium's."""
    import gymnasium

    spec = gymnasium.registry.get(str(config.env.id), env.recipe.source)
    return config.env.kwargs.get("max_episode_steps") or getattr(spec, "max_episode_steps", None) or 0


def _has_auto_memory(stored: dict[str, Any]) -> bool:
    blueprint = stored["blueprint"]
    return blueprint["memory"] == "lru" and any(part["fed_back"] for part in blueprint["spaces"]["parts"])


def _loaded(config: Config) -> list[dict[str, Any]]:
    from pronk.runs.preflight.job import load_policies

    with suppress(Refused):  # The job's own check says what is wrong.
        return list(load_policies(config).values())
    return []
