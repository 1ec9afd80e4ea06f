"""Refuse, before a job starts, an agent or an optimiser that could not do what the job asks of it."""

from collections.abc import Iterator, Mapping
from typing import Any

from pronk.agents.blueprint import Blueprint
from pronk.config.checks import algo_for
from pronk.config.schema import Config
from pronk.errors import Refused, with_frames
from pronk.system.plugins import bind, target_name


def check_agents(config: Config, blueprints: Mapping[str, Blueprint], fresh: bool) -> None:
    """Check the optimiser, and each policy's encoder, frozen weights and agent. A job is `fresh` unless it resumes."""
    from pronk.agents.building import check_agent, check_encoder

    if isinstance(optimizer := config.algo.built_in("optimizer", "adam"), dict):
        _check_optimizer(optimizer, config.algo.built_in("weight_decay", 0.0))
    for name, blueprint in blueprints.items():
        if fresh and not isinstance(blueprint.encoder, str) and blueprint.agent is None:
            check_encoder(blueprint)
        _check_freezing(config, name, blueprint)
        extras = check_agent(blueprint) if blueprint.agent else []
        if problems := list(_problems(config, name, blueprint, extras)):
            raise Refused(*problems)


def _check_freezing(config: Config, policy: str, blueprint: Blueprint) -> None:
    warms_up = algo_for(config, policy).built_in("critic_steps", 0)
    if not (config.model.freeze or (warms_up and blueprint.agent)):
        return
    from pronk.agents.building import make_agent
    from pronk.agents.freezing import matching, weight_names

    agent = make_agent(blueprint)
    modules = dict.fromkeys(name.rpartition(".")[0] or name for name in weight_names(agent))
    for pattern in (one for one in config.model.freeze if not matching(agent, [one])):
        raise Refused(f"model.freeze: no weight's name fits {pattern}. They are under {', '.join(modules)}.")
    if warms_up and not agent.critic_parameters:
        raise Refused("algo.critic_steps needs the agent's critic_parameters. Set those, or algo.critic_steps=0.")


def _problems(config: Config, policy: str, blueprint: Blueprint, extras: list[str]) -> Iterator[str]:
    if blueprint.agent and "log_probs" not in extras and algo_for(config, policy).weighs_actions:
        yield (
            f"algo={config.algo.name} weighs each action by the chance that it had, so the agent's act must return "
            f"log_probs among its extras. It returns {', '.join(extras) or 'none'}."
        )
    extras = [name for name in extras if name not in ("log_probs", "outputs")]
    for key in set(extras) & set(config.env.sums):
        yield f"env.sums names {key}, and so does the agent among its extras. Rename one of them."
    if config.env.sums and (config.collection.offline or config.pipeline.demonstrations):
        yield "env.sums needs each step's info, which a dataset is not read for. Set env.sums=[]."
    if extras and config.pipeline.demonstrations:
        yield f"The agent keeps {extras[0]} with each step, and pipeline.demonstrations has none. Remove one of them."
    if blueprint.agent and config.engine.name != "native":
        yield f"engine={config.engine.name} cannot run an algorithm's own agent. Set engine=native."
    if blueprint.agent and config.eval.off_policy_episodes:
        yield "eval.off_policy_episodes needs the default agent's distribution. Set eval.off_policy_episodes=0."
    draws = algo_for(config, policy).draws()
    length = config.collection.rollout_length
    if draws and draws.burn_in and not blueprint.state_size:
        yield "algo.burn_in warms a memory up, and the agent has none. Set algo.burn_in=0, or model.memory=gru."
    if draws and blueprint.state_size and (draws.sequence_length or length) < length:
        yield (
            f"A sequence begins where a memory's state was stored, every {length} steps, so algo.sequence_length="
            f"{draws.sequence_length} would never reach some. Set collection.rollout_length={draws.sequence_length}."
        )


def _check_optimizer(target: dict[str, Any], weight_decay: float) -> None:
    """Refuse a user's optimiser that pronk cannot configure, or that cannot step a matrix and a vector."""
    import torch

    name = target_name(target)
    for key in {"lr", "weight_decay"} & target.keys():
        if key == "lr" or weight_decay:
            raise Refused(f"algo.optimizer.{key} would be overruled by algo.{key}. Remove it, and set that.")
    make = bind(target, "algo.optimizer")
    if not (isinstance(make.func, type) and issubclass(make.func, torch.optim.Optimizer)):
        raise Refused(f"algo.optimizer: {name} must be a subclass of torch.optim.Optimizer.")
    weights = [torch.ones(2, 2), torch.ones(2)]
    try:
        optimizer = make([{"params": weights}])
        for one in weights:
            one.grad = torch.ones_like(one)
        optimizer.step()
    except Exception as error:
        advice = " Set algo.optimizer=muon, which leaves the others to AdamW." * name.endswith("Muon")
        raise Refused(with_frames(f"algo.optimizer: {name} cannot take a step: {error}.{advice}", error)) from error
    for key in ["lr", *["weight_decay"] * bool(weight_decay)]:
        if key not in optimizer.param_groups[0]:
            raise Refused(f"algo.optimizer: {name} has no {key} in its param_groups, so algo.{key} cannot reach it.")
