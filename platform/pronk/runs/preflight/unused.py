"""Keys that the rest of a job leaves with no effect.

A key that depends only on its group's option is marked `Only` in the schema. These depend on other keys or on the env.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pronk.agents.blueprint import MODEL_KEYS
from pronk.agents.parts.feedback import feedback_keys
from pronk.config.algorithms import NoAdvantageSettings
from pronk.config.values import dump, flatten
from pronk.envs.lookup import is_atari
from pronk.errors import Refused
from pronk.runs.preflight.job import Job

# These are the values in `conf/`. A key that still has its value there was not set by anyone.
USUAL: dict[str, Any] = {
    "env.id": "CartPole-v1",
    "env.preprocess": True,
    "model.encoder": "auto",
    "model.hidden": None,
    "model.activation": None,
    "model.layer_norm": False,
    "model.shared": None,
    "model.memory": "none",
    "model.memory_size": 64,
    "model.memory_steps": 64,
    "model.last_action": None,
    "model.last_reward": None,
    "model.log_std": 0.0,
    "algo.noise_lr_factor": 1.0,
    "algo.bounds_coeff": 0.0,
    "algo.log_std_ceiling": 2.0,
    "model.channels": "auto",
    "model.critic_only": [],
    "model.central_critic": False,
    "policies.league_size": 20,
    "policies.league_every_steps": None,
    "model.standardize_pixels": False,
    "model.sparse_features": False,
    "model.action_scale": 1.0,
    "model.reward_limit": None,
    "eval.greedy": True,
    "collection.max_restarts": 3,
    "pipeline.alpha": 0.6,
    "pipeline.demonstration_share": 0.5,
    "checkpoint.every_seconds": 60,
    "checkpoint.keep": 3,
    "ray.address": None,
    "ray.wait_seconds": 60,
}
USUAL_BETA = [0.4, 1.0]


def check_unused(jobs: Sequence[Job], typed: Collection[str], in_sweep: bool = False) -> list[str]:
    """Refuse a typed key that has no effect on any of the jobs. Return warnings of those that a file has set.

    A file may serve many jobs, so that `+experiment=stateless_cartpole_ppo model.memory=none` still runs.
    """
    first, *rest = (dict(_unused(job, in_sweep)) for job in jobs)
    messages = {key: f"{key} has no effect {why}" for key, why in first.items() if all(key in one for one in rest)}
    was_typed = [
        key for key in messages if key in jobs[0].config.idle or any(f"{one}.".startswith(f"{key}.") for one in typed)
    ]
    if was_typed:
        raise Refused(*(messages[key] for key in was_typed))
    return list(messages.values())


def _unused(job: Job, in_sweep: bool) -> Iterator[tuple[str, str]]:
    config = job.config
    values = flatten(dump(config))
    for key, why in _idle(job, in_sweep):
        if key not in config.suited and (key not in USUAL or values.get(key) != USUAL[key]):
            yield key, why


def _extends_policy(blueprint: Any) -> bool:
    from pronk.agents.policy import Policy

    return issubclass(blueprint.agent_maker.func, Policy)


def _idle(job: Job, in_sweep: bool) -> Iterator[tuple[str, str]]:
    """Yield each key that could have no effect whatever its value, and why."""
    config = job.config
    blueprints = job.plan.blueprints.values()
    yield from config.idle.items()
    if all(one.agent and not _extends_policy(one) for one in blueprints):
        for key in (key for key in MODEL_KEYS if key not in ("standardize_pixels", "sparse_features")):
            yield f"model.{key}", "on an algorithm's own agent, which makes its own network. Remove it."
    if not config.model.normalize_rewards or config.model.clip_rewards:
        yield "model.reward_limit", "on rewards that are not normalised. Remove it."
    if config.env.factory and config.env.id:
        yield "env.id", "beside env.factory, which replaces it. Remove one of them."
    if all(one.memory == "none" for one in blueprints):
        yield "model.memory_size", "on a model with no memory. Remove it, or set model.memory=auto."
    if all(one.memory in ("none", "lstm", "gru", "lru") for one in blueprints):
        yield "model.memory_steps", "on a model that does not attend. Remove it, or set model.memory=transformer."
    if all(one.spaces.actions.discrete for one in blueprints):
        yield "model.log_std", "on discrete actions. Remove it."
        if not isinstance(config.algo, NoAdvantageSettings):
            for key in ("noise_lr_factor", "bounds_coeff"):
                yield f"algo.{key}", "on discrete actions. Remove it."
    if not (isinstance(config.algo, NoAdvantageSettings) or config.algo.built_in("bounds_coeff", 1)):
        yield "algo.log_std_ceiling", "with algo.bounds_coeff=0. Remove it, or set algo.bounds_coeff=0.05."
    if not any(part.is_image and len(part.shape) > 2 for one in blueprints for part in one.spaces.parts):
        yield "model.channels", "with no image that has a channel axis. Remove it."
    if not any(one.normalize and part.kind == "pixels" for one in blueprints for part in one.spaces.parts):
        yield "model.standardize_pixels", "with no pixels, or with model.normalize_observations=false. Remove it."
    if not config.env.preprocess and not is_atari(job.env.recipe.source):
        yield "env.preprocess", "on an env that is not an Atari game. Remove it."
    if all(not one.hidden and not str(one.encoder).endswith("_cnn") for one in blueprints):
        yield "model.activation", "with no hidden layer. Remove it, or set model.hidden=[64]."
    if all(not one.hidden for one in blueprints):
        yield "model.layer_norm", "with no hidden layer. Remove it, or set model.hidden=[64]."
    if all(head.tower != "critic" for one in blueprints for head in one.heads.values()):
        yield "model.shared", f"under algo={config.algo.name}, which has no critic that could share. Remove it."
    if all(head.tower != "q" for one in blueprints for head in one.heads.values()):
        yield "model.action_scale", f"under algo={config.algo.name}, which has no critic of actions. Remove it."
    if all(one.acting_kind == "values" for one in blueprints):
        yield "eval.greedy", f"under algo={config.algo.name}, whose policy is greedy. Remove it."
    if len(job.loaded) == len(blueprints):
        why = "on a loaded policy, which keeps the model that it was saved with. Remove it."
        if not any(one.critic_only for one in blueprints):
            yield "model.critic_only", why
        if not any(one.spaces.is_central for one in blueprints):
            yield "model.central_critic", why
        for key in MODEL_KEYS:
            wanted = config.model.memory_kind if key == "memory" else getattr(config.model, key)
            if all(getattr(one, key) != wanted for one in blueprints):
                yield f"model.{key}", why
        for key in ("last_action", "last_reward"):
            if all(feedback_keys(one.spaces)[key] != getattr(config.model, key) for one in blueprints):
                yield f"model.{key}", why
    if not config.collection.on_ray:
        yield "collection.max_restarts", "on local workers, which cannot be replaced. Use collection=ray_sync."
    if config.pipeline.replays and not config.pipeline.prioritized:
        why = "on uniform replay. Remove it, or set pipeline.prioritized=true."
        yield "pipeline.alpha", why
        if [value for _, value in config.pipeline.beta.points] != USUAL_BETA:
            yield "pipeline.beta", why
    if config.pipeline.name == "transitions" and not config.pipeline.demonstrations:
        yield "pipeline.demonstration_share", "with no demonstrations. Remove it, or set pipeline.demonstrations."
    for name in config.policies.algo.keys() - set(config.policies.scored):
        yield f"policies.algo.{name}", "on a policy that never learns. Remove it, or add the policy to policies.train."
    for key in () if config.policies.league else ("policies.league_size", "policies.league_every_steps"):
        yield key, "with no league. Remove it, or set policies.league=[AGENT_PATTERN]."
    if config.engine.name == "rllib":
        for key in ("checkpoint.every_seconds", "checkpoint.keep"):
            yield key, "under engine=rllib, which saves no checkpoints. Remove it."
    if not (config.needs_ray or config.collection.on_ray or in_sweep):
        for key in ("ray.address", "ray.wait_seconds"):
            yield key, "on a job that runs in one process. Remove it, or use collection=ray_sync."
