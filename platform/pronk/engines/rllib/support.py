"""What RLlib cannot do is refused by key, so that a side-by-side never quietly compares different jobs."""

import importlib.util
from typing import Any

from pronk.config.values import dump, flatten
from pronk.errors import Refused, missing_extra
from pronk.runs.preflight.job import Job

# These are the values that each key may have, wherever the key exists.
EVERYWHERE: dict[str, tuple[Any, ...]] = {
    "algo._target_": (None,),
    "algo.curiosity": (0.0,),
    "algo.outlier_memory": (0,),
    "algo.c_clip": (1.0,),
    "algo.value_clip": (None,),
    "algo.kl_stop": (None,),
    "collection.fixed_lag": (None,),
    "collection.preempt_fraction": (None,),
    "collection.compress": (False,),
    "collection.device": ("cpu",),
    "pipeline.max_lag": (None,),
    "pipeline.stages": ([],),
    "pipeline.on_full": ("block",),
    "pipeline.loader_queue_size": (1,),
    "learners.name": ("single",),
    "env.factory": (None,),
    "env.info": ([],),
    "env.sums": ([],),
    "algo.optimizer": ("adam",),
    "algo.weight_decay": (0.0,),
    "algo.critic_steps": (0,),
    "algo.loaded_kl_coeff": (0.0,),
    "model.freeze": ([],),
    "env.kwargs.episodic_life": (False,),
    "env.kwargs.life_loss_info": (False,),
    "model.memory": ("none",),
    "eval.every_steps": (None,),
    "eval.off_policy_episodes": (0,),
    "checkpoint.every_steps": (None,),
    "policies.events": ([],),
    "trace": (False,),
    "changes": ([],),
    "algo.critic_lr_factor": (1.0,),
    "algo.noise_lr_factor": (1.0,),
    "algo.bounds_coeff": (0.0,),
    "model.sparse_features": (False,),
}
VTRACE = {
    "algo.lam": (1.0,),
    "algo.standardize_advantages": (False,),
    "algo.epochs": (1,),
    "algo.minibatch_size": (None,),
    "collection.name": ("ray_async", "local_sync"),
}
BY_ALGORITHM: dict[str, dict[str, tuple[Any, ...]]] = {
    "impala": VTRACE | {"pipeline.name": ("threaded",), "algo.behavior_kl_coeff": (0.0,)},
    "appo": VTRACE | {"pipeline.name": ("circular",), "pipeline.learner_queue_size": (1,)},
    "ppo": {
        "algo.standardize_advantages": (True,),
        "collection.name": ("local_sync", "ray_sync"),
        "pipeline.name": ("direct",),
        "pipeline.broadcast_interval": (1,),
    },
}


def check_supported(job: Job) -> None:
    config = job.config
    if config.algo.name not in BY_ALGORITHM:
        raise Refused(
            f"engine=rllib has no algo={config.algo.name}. Set algo={', '.join(BY_ALGORITHM)} or engine=native."
        )
    allowed = EVERYWHERE | BY_ALGORITHM[config.algo.name]
    if not config.collection.on_ray:
        allowed["collection.workers"] = (1,)
    flat = flatten(dump(config))
    if getattr(config.algo, "kl_coeff", 0) and flat["algo.kl_target"] is None:
        allowed["algo.kl_target"] = (0.01,)  # RLlib's KL term always adapts.
    problems = [
        f"engine=rllib cannot run {_override(key, flat[key])}. Set {_override(key, values[0])}."
        for key, values in allowed.items()
        if key in flat and flat[key] not in values
    ]
    problems += ["engine=rllib cannot run algo.constraints. Set engine=native."] * bool(config.algo.budgets)
    problems += [f"engine=rllib cannot run {key}. Set algo.KEY." for key in flat if key.startswith("policies.algo.")]
    problems += [
        f"engine=rllib cannot run {key}. Set engine=native." for key in flat if key.startswith("env.schedule.")
    ]
    if job.plan.recipe.vector_only:
        problems.append("engine=rllib needs single envs, and this one comes only as a vector. Set engine=native.")
    if job.plan.recipe.takes_index or job.plan.recipe.wrapper_takes_index:
        problems.append("engine=rllib cannot give each env an env_index. Set engine=native.")
    if (mask := job.plan.recipe.reading.mask).apart and any(one.mask for one in job.env.spaces.values()):
        problems.append(f"engine=rllib cannot read the mask in {mask}. Set engine=native, or env.find_masks=false.")
    for blueprint in job.plan.blueprints.values():
        actions = blueprint.spaces.actions
        bounded = len(actions.shape) == 1 and actions.bounded.all()
        if actions.container or not (actions.shape == () and actions.starts == (0,) if actions.discrete else bounded):
            problems.append("engine=rllib needs Discrete actions from 0, or a flat, bounded Box. Set engine=native.")
    if problems:
        raise Refused(*problems)
    if not all(map(importlib.util.find_spec, ("tree", "ormsgpack"))):  # Ray includes RLlib, but not its dependencies.
        raise missing_extra("engine=rllib", "rllib")


def _override(key: str, value: Any) -> str:
    text = "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    return f"{key.removesuffix('.name')}={text}"
