"""From a composed config to a `Config`: types, ranges, and the rules that span several keys."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pronk.config.algo_base import AlgoSettings
from pronk.config.algorithms import BUILT_IN, TwinCriticSettings
from pronk.config.schema import Config
from pronk.config.sections import PoliciesSettings
from pronk.config.values import dump, parse, round_up
from pronk.errors import Refused, suggest
from pronk.system.plugins import locate
from pronk.text.redaction import Path, remember


def validate(raw: Mapping[str, Any], references: Mapping[Path, str] | None = None, learns: bool = True) -> Config:
    """Return the typed config, or raise a refusal that lists everything wrong with it.

    Unless the job `learns`, its `algo` stays a plain mapping, so that no algorithm of the user's is imported.
    """
    remember(raw)
    problems: list[str] = []
    algo: Any = _algo_type(raw.get("algo")) if learns else Any
    parsed: Config = parse(_config_type(algo), raw, "", problems)
    if problems:
        raise Refused(*problems)
    config = dataclasses.replace(Config(**vars(parsed)), references=dict(references or {}))
    if learns and (unsummed := [key for key in config.algo.budgets if key not in config.env.sums]):
        config = dataclasses.replace(config, env=dataclasses.replace(config.env, sums=(*config.env.sums, *unsummed)))
    problems = [*_sizes(config), *_evaluation(config), *_env(config), *_model(config)]
    if learns:
        problems += [*_lag(config), *_learners(config), *_algo(config.algo, config)]
        problems += [*_fine_tuning(config), *_transitions(config), *_datasets_and_hindsight(config), *_policies(config)]
    if problems:
        raise Refused(*problems)
    return config


def algo_for(config: Config, policy: str) -> AlgoSettings:
    """Return the job's algorithm settings, with that policy's own overrides on top."""
    problems: list[str] = []
    raw = {key: config.followed(f"algo.{key}", value) for key, value in dump(config.algo).items()}
    for key, value in config.policies.algo.get(policy, {}).items():
        raw[key] = config.followed(f"policies.algo.{policy}.{key}", value)
    settings = parse(type(config.algo), raw, f"policies.algo.{policy}", problems)
    if problems:
        raise Refused(*problems)
    return settings


def algo_keys(raw: Any) -> set[str]:
    """Name the keys that the algorithm of an unchecked `algo` section has."""
    return {one.name for one in dataclasses.fields(_algo_type(raw)) if one.metadata.get("key", True)}


def warnings(config: Config) -> Iterator[str]:
    """Yield a warning for each setting that is allowed, but seldom meant."""
    if isinstance(config.algo, TwinCriticSettings) and config.total_steps <= config.algo.critic_steps:
        yield "The policy will not change, since only the critics learn. Raise total_steps, or lower algo.critic_steps."
    yield from config.algo.find_warnings(config.job_settings) or ()
    first_update = round_up(config.pipeline.warmup or 1, config.batch_size) * config.learners.count
    if config.algo.draws() and config.total_steps <= first_update:
        yield (
            f"Nothing will be learned, since the replay buffer is still warming up at step {config.total_steps:,}. "
            "Raise total_steps, or lower pipeline.warmup."
        )


@functools.cache
def _config_type(algo: type) -> type[Config]:
    return dataclasses.make_dataclass("Config", [("algo", algo)], bases=(Config,), frozen=True, kw_only=True)


def _algo_type(raw: Any) -> type[AlgoSettings]:
    if not isinstance(raw, Mapping):
        return AlgoSettings
    if raw.get("_target_") is not None:
        settings = getattr(locate(str(raw["_target_"]), "algo._target_"), "Settings", None)
        if not (isinstance(settings, type) and issubclass(settings, AlgoSettings)):
            raise Refused(f"algo._target_: {raw['_target_']} must extend pronk.Algorithm.")
        return settings
    name = str(raw.get("name"))
    if name not in BUILT_IN:
        raise Refused(f"algo.name={name} is not built in, so it needs algo._target_.{suggest(name, BUILT_IN)}")
    return BUILT_IN[name]


def _sizes(config: Config) -> Iterator[str]:
    collection = config.collection
    pipeline = config.pipeline
    envs = collection.num_envs
    workers = collection.workers
    length = collection.rollout_length
    if envs % workers:
        yield (
            f"collection.num_envs={envs} cannot be shared evenly among collection.workers={workers}. "
            f"Set collection.num_envs={round_up(envs, workers)}."
        )
        return
    unit, width = ("rollout", envs // workers) if collection.free_running else ("round of rollouts", envs)
    if config.batch_size % (width * length):
        yield (
            f"pipeline.batch_size={config.batch_size} must be a multiple of one {unit}, which is {width} envs x "
            f"{length} steps = {width * length} rows. "
            f"Set pipeline.batch_size={round_up(config.batch_size, width * length)}."
        )
    if pipeline.replays:
        if pipeline.capacity < config.batch_size:
            yield (
                f"pipeline.capacity={pipeline.capacity} cannot hold one batch of {config.batch_size} rows. "
                f"Set pipeline.capacity={config.batch_size * 8}."
            )
        elif pipeline.warmup > (room := pipeline.capacity // length * length):
            yield f"pipeline.warmup={pipeline.warmup} is more than the buffer holds. Set pipeline.warmup={room}."


def _lag(config: Config) -> Iterator[str]:
    collection = config.collection
    pipeline = config.pipeline
    least = pipeline.broadcast_interval - 1 + (collection.fixed_lag or 0)
    if pipeline.max_lag is not None and pipeline.max_lag < least:
        yield (
            f"pipeline.max_lag={pipeline.max_lag} would drop rollouts that can be no fresher: "
            f"broadcast_interval {pipeline.broadcast_interval} - 1 + fixed_lag {collection.fixed_lag or 0} "
            f"= {least}. Set pipeline.max_lag={least}."
        )
    if pipeline.on_full == "drop_oldest" and not collection.free_running:
        cause = "collection.fixed_lag" if collection.overlaps else f"collection={collection.name}"
        yield f"pipeline.on_full=drop_oldest drops batches, and {cause} needs them all. Set pipeline.on_full=block."
    if collection.preempt_fraction is not None:
        side_by_side = config.learners.count * (collection.workers if collection.on_ray else 1)
        if config.learners.name == "ps_async":
            yield "collection.preempt_fraction needs a barrier, and ps_async has none. Set learners=ps_sync."
        elif side_by_side < 2:
            yield (
                "collection.preempt_fraction needs two or more workers that run side by side. "
                "Set collection=ray_sync collection.workers=2, or learners=allreduce."
            )
        elif not collection.on_ray and collection.workers > 1:
            yield "collection.preempt_fraction cannot race workers that take turns. Set collection.workers=1."


def _learners(config: Config) -> Iterator[str]:
    learners = config.learners
    if learners.name == "single" and learners.count != 1:
        yield f"learners.count={learners.count} needs a scheme that combines them. Set learners=allreduce."


def _algo(settings: AlgoSettings, config: Config) -> list[str]:
    return list(settings.find_problems(config.job_settings) or ())


def _fine_tuning(config: Config) -> Iterator[str]:
    if config.algo.loaded_kl_coeff.peak and not config.policies.load:
        yield "algo.loaded_kl_coeff keeps the policy near a loaded one. Set policies.load.default=RUN_DIR."
    for name in (name for name, own in config.policies.algo.items() if "constraints" in own):
        yield f"policies.algo.{name}.constraints: an episode's cost is the whole env's. Set algo.constraints."


def _transitions(config: Config) -> Iterator[str]:
    algo = f"algo={config.algo.name}"
    if config.eval.off_policy_episodes and (config.algo.draws() or config.algo.is_greedy):
        yield f"eval.off_policy_episodes cannot weigh the actions of {algo}. Set eval.off_policy_episodes=0."
    pipeline = f"pipeline={config.pipeline.name}"
    if not config.algo.draws():
        if config.pipeline.name == "transitions":
            yield f"{algo} learns from whole rollouts, and {pipeline} draws single steps. Set pipeline=replay."
        return
    if config.pipeline.name != "transitions":
        yield f"{algo} learns from replayed transitions, and {pipeline} has none. Set pipeline=transitions."
    if config.learners.name == "ps_async":
        yield f"{algo} needs its learners in step, and ps_async has no barrier. Set learners=allreduce."


def _datasets_and_hindsight(config: Config) -> Iterator[str]:
    """Yield the problems with datasets, demonstrations and hindsight, whose rows the policy has not played."""
    collection = config.collection
    pipeline = config.pipeline
    used = {
        "collection=dataset": collection.offline,
        "pipeline.demonstrations": pipeline.demonstrations,
        "pipeline.hindsight": pipeline.hindsight,
    }
    for key in filter(used.get, used):
        if config.env.has_agents:
            yield f"{key} is for one agent, and env.factory has several. Set env.id to a Gymnasium env."
        if config.model.memory != "none":
            yield f"{key} has no states of a memory for its rows. Set model.memory=none, and stack frames in the env."
    if not collection.offline:
        return
    if collection.dataset is None:
        yield f"algo={config.algo.name} has no data. Set collection.dataset to a Minari dataset's folder or id."
    on_training_envs = {
        "stop.return_mean": config.stop.return_mean is not None,
        "env.schedule": config.env.schedule,
        "eval.off_policy_episodes": config.eval.off_policy_episodes,
    }
    for key in filter(on_training_envs.get, on_training_envs):
        yield f"{key} has no effect under collection=dataset, which plays no training episodes. Remove it."


def _evaluation(config: Config) -> Iterator[str]:
    if config.eval.every_steps and not config.eval.episodes:
        yield "eval.every_steps has no effect with eval.episodes=0. Set eval.episodes=10."
    for name in config.eval.variants:
        if not re.fullmatch(r"[\w-]+", name):
            yield f"eval.variants: the name {name!r} must be made of letters, digits, _ and -."


def _env(config: Config) -> Iterator[str]:
    env = config.env
    for key in {"return", "length"} & set(env.info):
        yield f"env.info: {key} would be logged as episode/{key}_mean, which is taken. Rename it in the env."
    if env.id is None and env.factory is None:
        yield "env.id is missing. Set env.id=CartPole-v1, or env.factory for a PettingZoo env."
    if env.has_agents and env.vectorization in ("native", "envpool"):
        yield f"A PettingZoo env has no {env.vectorization} vector form. Set env.vectorization=auto."
    if env.batched and config.collection.rollout_length < 2:
        yield "env.vectorization=batched takes two rows for an episode's last step. Set collection.rollout_length=2."


def _model(config: Config) -> Iterator[str]:
    for key in ("last_action", "last_reward"):
        if getattr(config.model, key) and config.model.memory == "none":
            yield f"model.{key} is an input of a memory, and the model has none. Set model.memory=auto."


def _policies(config: Config) -> Iterator[str]:
    env = config.env
    policies = config.policies
    if not env.has_agents and len(policies.names) > 1:
        yield "policies.mapping names several policies, which needs a multi-agent env. Set env.factory=MODULE:NAME."
    if env.has_agents and config.eval.off_policy_episodes:
        yield "eval.off_policy_episodes estimates one agent's return. Set eval.off_policy_episodes=0."
    if config.model.central_critic and not env.has_agents:
        yield "model.central_critic is for several agents. Set env.factory=MODULE:NAME, or use model.critic_only."
    if policies.league and not env.has_agents:
        yield f"policies.league needs a game of several agents, and {env.id} has one. Set env.factory=MODULE:NAME."
    elif policies.league and len(policies.names) > 1:
        yield "policies.league plays one policy against its own snapshots. Remove policies.mapping."
    unknown = list(_unknown_policies(policies))
    yield from unknown
    if unknown:
        return
    if not policies.scored:
        yield f"No policy ever learns. Set policies.train=[{policies.names[0]}]."
    for name, overrides in policies.algo.items():
        fixed = [key for key in (*config.algo.fixed_keys, "updates_per_step") if key in overrides]
        yield from (f"policies.algo.{name}.{key} cannot differ between policies. Set algo.{key}." for key in fixed)
        try:
            own = _algo(algo_for(config, name), config)
            common = _algo(config.algo, config)
            yield from (f"For policy {name}: {problem}" for problem in own if problem not in common)
        except Refused as refusal:
            yield from refusal.problems
    yield from _events(policies)


def _unknown_policies(policies: PoliciesSettings) -> Iterator[str]:
    named = {
        "train": policies.train or (),
        "load": policies.load,
        "algo": policies.algo,
        "events": [name for event in policies.events for name in (event.policy, event.successor) if name],
    }
    for key, names in named.items():
        for name in names:
            if name not in policies.names:
                yield (
                    f"policies.{key} names {name}, but policies.mapping has only "
                    f"{', '.join(policies.names)}.{suggest(name, policies.names)}"
                )
    for name in policies.names:
        if not (name.isascii() and name.replace("-", "_").isidentifier()):
            yield f"policies.mapping: the name {name!r} must be made of letters, digits, _ and -, with no digit first."


def _events(policies: PoliciesSettings) -> Iterator[str]:
    removed: set[str] = set()
    for event in sorted(policies.events, key=lambda event: event.step):
        if event.policy in removed:
            yield f"policies.events: {event.policy} is already removed by step {event.step}."
        if event.action == "remove":
            removed.add(event.policy)
            if event.successor is None or event.successor in removed:
                yield (
                    f"policies.events: removing {event.policy} needs successor: NAME, a remaining policy "
                    "that takes over its agents."
                )
        elif event.successor is not None:
            yield f"policies.events: a successor has no effect with action: {event.action}. Remove it."
