"""A job: a config with everything that can be found out, and refused, before it starts."""

import importlib.util
from dataclasses import dataclass
from typing import Any

from pronk.cluster.start import address_of
from pronk.collection.runner import RunnerPlan
from pronk.config.checks import algo_for
from pronk.config.schema import Config
from pronk.envs import recipe
from pronk.envs.spaces import Spaces
from pronk.errors import Refused, missing_extra
from pronk.plugins import bind
from pronk.policy.blueprint import Blueprint, check_heads, plan
from pronk.runs.memory import check_memory


@dataclass(frozen=True)
class Job:
    config: Config
    plan: RunnerPlan  # for each worker
    device: str
    loaded: dict[str, Any]  # the policies that `policies.load` starts from another run's weights


def prepare(config: Config, checkpoint: dict[str, Any] | None = None) -> Job:
    env, spaces = recipe.prepare(config.env, config.policies.mapping)
    check_memory(config, spaces, 1 if address_of(config.ray) else config.learners.count)
    loaded = {} if checkpoint else _load_policies(config)
    stored = checkpoint["policies"] if checkpoint else loaded
    blueprints = {name: _blueprint(config, name, own, stored.get(name)) for name, own in spaces.items()}
    for event in config.policies.events:
        if event.successor and blueprints[event.successor] != blueprints[event.policy]:
            raise Refused(f"policies.events: {event.successor} has other spaces or another model than {event.policy}.")
    _check_users_code(config, blueprints)
    collection = config.collection
    runners = RunnerPlan(env, blueprints, collection.envs_per_worker, collection.rollout_length, collection.device)
    return Job(config, runners, _device(config), loaded)


def _blueprint(config: Config, policy: str, spaces: Spaces, stored: dict[str, Any] | None) -> Blueprint:
    from pronk.algorithms.lookup import algorithm_class

    algo = algo_for(config, policy)
    algorithm = algorithm_class(algo)
    heads = algorithm.make_heads(algo)
    check_heads(heads, algorithm.__name__)
    if stored is None:
        return plan(config.model, spaces, heads, algo.shares_encoder())
    saved = Blueprint.from_dict(stored["blueprint"])
    if saved.spaces != spaces:
        raise Refused(f"The saved policy {policy} has other spaces than {config.env.label} gives it now.")
    return saved.with_heads(heads, policy)


def _load_policies(config: Config) -> dict[str, Any]:
    if not config.policies.load:
        return {}
    from pronk.policy.saved import pick_policy, read_policies

    stored = {}
    for name, source in config.policies.load.items():
        run, _, wanted = source.partition("#")
        policies = read_policies(run, "last")
        stored[name] = pick_policy(policies, wanted or (name if name in policies else None))
    return stored


def _check_users_code(config: Config, blueprints: dict[str, Blueprint]) -> None:
    for stage in config.pipeline.stages:
        bind(stage, "pipeline.stages")
    for blueprint in blueprints.values():
        if not isinstance(blueprint.encoder, str):
            from pronk.policy.network import Policy

            try:
                Policy(blueprint)
            except TypeError as error:
                raise Refused(f"model.encoder cannot be built from the parts' shapes and its keys: {error}") from error
    if config.report.prometheus_port and importlib.util.find_spec("prometheus_client") is None:
        raise missing_extra("report.prometheus_port", "prometheus")


def _device(config: Config) -> str:
    import torch

    asked = {"device": config.device, "collection.device": config.collection.device}
    if torch.cuda.is_available():
        return "cpu" if config.device == "cpu" else "cuda"
    if keys := [key for key, device in asked.items() if device == "cuda"]:
        raise Refused(*(f"{key}=cuda, but torch finds no CUDA device. Set {key}=cpu." for key in keys))
    return "cpu"
