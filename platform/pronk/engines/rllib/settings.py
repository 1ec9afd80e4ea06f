"""Translate a pronk config into an RLlib config."""

import copy
import math
from typing import Any

from ray import tune
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from pronk.config.algorithms import AppoSettings, ImpalaSettings, PpoSettings
from pronk.config.schema import Config
from pronk.config.values import Schedule
from pronk.engines.rllib.accounts import accounted
from pronk.engines.rllib.module import Module
from pronk.envs.recipe import Recipe
from pronk.processes.cluster.start import is_embedded
from pronk.processes.shipping import CodeArchive
from pronk.runs.preflight.job import Job
from pronk.system.seeds import derive

ITERATION_SECONDS = 1.0  # of IMPALA and APPO, which hand back control only between iterations


def translate(job: Job) -> AlgorithmConfig:
    config = job.config
    algo = job.config.algo
    collection = job.config.collection
    ((name, blueprint),) = job.plan.blueprints.items()
    built = _algorithm(config)
    built.training(
        lr=_schedule(algo.lr),
        entropy_coeff=_schedule(algo.entropy_coeff),
        gamma=algo.gamma,
        grad_clip=algo.max_grad_norm,
        grad_clip_by="global_norm",
        train_batch_size_per_learner=config.batch_size,
    )
    built.learners(
        num_learners=0,
        num_gpus_per_learner=int(job.device == "cuda"),
        learner_class=accounted(built.get_default_learner_class(), algo),
    )
    built.env_runners(
        num_env_runners=collection.workers * collection.on_ray,
        num_envs_per_env_runner=collection.envs_per_worker,
        rollout_fragment_length=collection.rollout_length,
        max_requests_in_flight_per_env_runner=collection.in_flight,
        sample_timeout_s=collection.stall_seconds,
        num_cpus_per_env_runner=0 if is_embedded() else 1,
        gym_env_vectorize_mode="vector_entry_point" if _by_id(job.plan.recipe) else "sync",
    )
    built.fault_tolerance(max_num_env_runner_restarts=collection.max_restarts)
    model = {"blueprint": CodeArchive.pack(blueprint), "seed": derive(config.seed, "policy", name)}
    built.rl_module(rl_module_spec=RLModuleSpec(Module, model_config=model))
    built.debugging(seed=derive(config.seed, "rllib") >> 33, log_level="ERROR", log_sys_usage=False)
    return built.environment(**_environment(job), disable_env_checking=True)


def _algorithm(config: Config) -> AlgorithmConfig:
    algo = config.algo
    pipeline = config.pipeline
    if isinstance(algo, PpoSettings):
        return PPOConfig().training(
            lambda_=algo.lam,
            clip_param=algo.clip,
            num_epochs=algo.epochs,
            minibatch_size=min(algo.minibatch_size, config.batch_size),
            vf_loss_coeff=algo.value_coeff / 2,  # RLlib's squared error lacks the half.
            vf_clip_param=math.inf,
            use_kl_loss=False,
            kl_coeff=0.0,
        )
    assert isinstance(algo, ImpalaSettings)
    built = IMPALAConfig().training(learner_queue_size=pipeline.learner_queue_size)
    if isinstance(algo, AppoSettings):
        built = APPOConfig().training(
            clip_param=algo.clip,
            target_worker_clipping=algo.target_ratio_clip,
            use_kl_loss=bool(algo.kl_coeff),
            kl_coeff=algo.kl_coeff,
            kl_target=algo.kl_target or 0.01,
            circular_buffer_num_batches=pipeline.buffer_batches,
            circular_buffer_iterations_per_batch=pipeline.uses,
            # RLlib counts this in passes through the buffer.
            target_network_update_freq=algo.target_period / (pipeline.buffer_batches * pipeline.uses),
        )
    return built.reporting(min_time_s_per_iteration=ITERATION_SECONDS).training(
        vtrace_clip_rho_threshold=algo.rho_clip,
        vtrace_clip_pg_rho_threshold=algo.pg_rho_clip,
        vf_loss_coeff=algo.value_coeff,
        broadcast_interval=pipeline.broadcast_interval,
        num_gpu_loader_threads=pipeline.loader_threads,
    )


def _by_id(recipe: Recipe) -> bool:
    """Return whether RLlib can make the env's vector form from its id. Atari's older ids have none."""
    return recipe.native and (not recipe.is_atari or "ALE/" in recipe.settings.label)


def _environment(job: Job) -> dict[str, Any]:
    recipe = job.plan.recipe
    if _by_id(recipe):
        env_id = str(recipe.settings.id)
        kwargs = copy.deepcopy(recipe.settings.kwargs)
        if recipe.is_atari:
            from pronk.envs.atari import DEFAULTS

            return {"env": f"ale_py:{env_id.rpartition(':')[2]}", "env_config": DEFAULTS | kwargs}
        return {"env": env_id, "env_config": kwargs}
    archive = CodeArchive.pack(recipe)
    tune.register_env("pronk", lambda _: archive.open().make_one())
    return {"env": "pronk"}


def _schedule(schedule: Schedule) -> float | list[list[float]]:
    """Convert a schedule to RLlib's form, which must start at step 0."""
    if len(schedule.points) == 1:
        return schedule(0)
    return [[0, schedule(0)], *([x, y] for x, y in schedule.points if x > 0)]
