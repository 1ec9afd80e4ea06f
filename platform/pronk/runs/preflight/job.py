"""A job: a config with everything that can be found out, and refused, before it starts."""

import dataclasses
import importlib.util
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pronk.agents.blueprint import MODEL_KEYS, Blueprint, check_heads, plan
from pronk.agents.parts.feedback import feedback_keys
from pronk.agents.parts.images import channel_warnings
from pronk.collection.datasets.minari_reader import DatasetSource
from pronk.collection.evaluation import Evaluator
from pronk.collection.global_random import GlobalRandom
from pronk.collection.runner import RunnerPlan
from pronk.config.checks import algo_for
from pronk.config.revise import with_changes
from pronk.config.schema import Config
from pronk.config.sections import EnvSettings
from pronk.envs.adapters.multi_agent import league_seats
from pronk.envs.probe import Probed, probe
from pronk.envs.spaces import Spaces
from pronk.errors import Refused, missing_extra
from pronk.processes.cluster.start import address_of
from pronk.runs.preflight.agent_checks import check_agents
from pronk.runs.preflight.backend import Choice, acts_compiled, choose_backend
from pronk.runs.preflight.dataset_checks import check_goals, find_datasets
from pronk.runs.preflight.device import Device, choose_device
from pronk.runs.preflight.env_backend import EnvChoice, choose_env_backend, training_recipe
from pronk.runs.preflight.frame_stacks import find_stacks
from pronk.runs.preflight.memory import check_memory
from pronk.system.plugins import bind, target_name
from pronk.system.seeds import derive
from pronk.text.redaction import redacted


@dataclass(frozen=True)
class Job:
    """A config that has passed its checks, with its probed env and its plans for the workers and for evaluation."""

    config: Config
    env: Probed
    plan: RunnerPlan  # for each worker
    evaluator: Evaluator
    device: str
    loaded: dict[str, Any]  # the policies that `policies.load` starts from another run's weights
    stacked: dict[str, dict[str, int]]  # by policy, the axis of each part that a replay buffer may store by frame
    machine_warnings: list[str]  # A resume gives these too.

    @property
    def datasets(self) -> dict[str, DatasetSource]:
        return find_datasets(self.config, self.env)

    @property
    def backend(self) -> Choice:
        return choose_backend(self.config, self.plan.blueprints, self.device)

    @property
    def env_backend(self) -> EnvChoice | None:
        """How the training envs run, or None if the job learns from a dataset alone."""
        recipe = self.plan.recipe if self.plan.recipe.compiled else self.env.recipe
        return None if self.config.collection.offline else choose_env_backend(self.config, recipe)

    @property
    def warnings(self) -> list[str]:
        """The warnings about the machine, and about what was guessed or looks wrong in the env."""
        guessed = self.config.model.channels == "auto" and self.config.model.encoder != "mlp"
        fresh = [one.spaces for name, one in self.plan.blueprints.items() if guessed and name not in self.loaded]
        of_images = dict.fromkeys(doubt for spaces in fresh for doubt in channel_warnings(spaces))
        return [*self.machine_warnings, *self.env.warnings, *of_images]


def prepare(
    config: Config, checkpoint: dict[str, Any] | None = None, here: bool = True, env: Probed | None = None
) -> Job:
    """Check a config, and make its job. Pass `env` if the job's env has been probed already."""
    loaded = {} if checkpoint else load_policies(config)
    stored = checkpoint["policies"] if checkpoint else loaded
    central = has_central_critic(config, stored)
    env = env if env and central == config.model.central_critic else probe_env(config, central=central)
    stacked = find_stacks(config, env)
    if here:
        check_memory(config, env, stacked, 1 if address_of(config.ray) else config.learners.count)
    blueprints = {name: _blueprint(config, name, own, stored.get(name)) for name, own in env.spaces.items()}
    for event in config.policies.events:
        if event.successor and blueprints[event.successor] != blueprints[event.policy]:
            raise Refused(f"policies.events: {event.successor} has other spaces or another model than {event.policy}.")
    for step in {change.step for change in config.changes}:
        _check_changes(config, env, step)
    _check_users_code(config, blueprints, fresh=not checkpoint)
    if config.pipeline.hindsight:
        check_goals(config, env)
    for source in find_datasets(config, env).values():
        source.check()
    by_life = env.recipe.is_atari and any(map(config.env.kwargs.get, ("episodic_life", "life_loss_info")))
    if by_life and config.eval.off_policy_episodes:
        raise Refused("eval.off_policy_episodes cannot join the lives of a game. Set eval.off_policy_episodes=0.")
    # This is called only for its refusal.
    choose_backend(config, blueprints, "cuda" if config.device == "cuda" else "cpu")
    collection = config.collection
    compiled = acts_compiled(config)
    runners = RunnerPlan(
        env.recipe, blueprints, collection.envs_per_worker, collection.rollout_length, collection.device, compiled
    )
    runners = dataclasses.replace(runners, job_envs=config.learners.count * collection.num_envs)
    evaluator = make_evaluator(config, env, runners)
    if not collection.offline:  # Evaluation always plays the user's Python.
        runners = dataclasses.replace(runners, recipe=training_recipe(config, env))
    acts_by_values = any(one.acting_kind == "values" for one in blueprints.values())
    if (config.algo.draws() or acts_by_values) and not env.recipe.settings.batched:
        runners = dataclasses.replace(runners, dithers=True)
    if config.policies.league:
        runners = dataclasses.replace(runners, league=league_seats(env.agents, config.policies.league))
    device = choose_device(config, blueprints.values(), env.on_gpu) if here else Device("cpu")
    return Job(config, env, runners, evaluator, device.name, loaded, stacked, [*filter(None, [device.warning])])


def probe_env(config: Config, settings: EnvSettings | None = None, central: bool = False) -> Probed:
    """Probe the env under seeded global generators, since the user's modules may draw numbers as they are imported."""
    with GlobalRandom(derive(config.seed, "probe"), config.env.batched).swapped_in():
        return probe(settings or config.env, config.policies.mapping, central or config.model.central_critic)


def has_central_critic(config: Config, stored: dict[str, Any]) -> bool:
    """Return whether the job has a central critic. A stored policy that had one keeps it."""
    saved = (Blueprint.from_dict(one["blueprint"]).spaces.is_central for one in stored.values())
    return config.env.has_agents and (config.model.central_critic or any(saved))


def make_evaluator(config: Config, env: Probed, runners: RunnerPlan) -> Evaluator:
    variants = {}
    for name, variant in config.eval.variants.items():
        try:
            settings = dataclasses.replace(config.env.with_kwargs(variant.kwargs), schedule={})
            probed = probe_env(config, settings, env.recipe.reading.central is not None)
        except Refused as refusal:
            raise Refused(*(f"eval.variants.{name}: {problem}" for problem in refusal.problems)) from refusal
        if probed.spaces != env.spaces:
            raise Refused(f"eval.variants.{name} has other spaces than the policy is trained on. Change its kwargs.")
        variants[name] = probed.recipe
    after_training_envs = config.learners.count * config.collection.num_envs
    plan = dataclasses.replace(runners, first_index=after_training_envs, first_episodes=True)
    return Evaluator(plan, variants, config.eval, config.policies.scored, config.seed)


def fitted(stored: dict[str, Any], spaces: Spaces, policy: str, config: Config) -> Blueprint:
    """Fit a stored policy's blueprint to the env as it is now, which may have gained or lost a mask."""
    saved = Blueprint.from_dict(stored["blueprint"])
    if (read := spaces.read_as(saved.spaces)) is None:
        raise Refused(f"The saved policy {policy} has other spaces than {config.env.label} gives it now.")
    with_secrets = config.model.encoder if redacted(config.model.encoder) == saved.encoder else saved.encoder
    return dataclasses.replace(saved, spaces=read, encoder=with_secrets)


def _blueprint(config: Config, policy: str, spaces: Spaces, stored: dict[str, Any] | None) -> Blueprint:
    from pronk.agents.building import describe_agent, make_agent
    from pronk.algorithms.lookup import algorithm_class

    algo = algo_for(config, policy)
    algorithm = algorithm_class(algo)
    heads = algorithm.make_heads(algo)
    check_heads(heads, f"algo={algo.name}" if algo._target_ is None else algorithm.__name__, spaces.actions)
    agent = describe_agent(algorithm.make_agent(algo), algorithm.__name__)
    if stored is None:
        return dataclasses.replace(plan(config.model, spaces, heads, algo), agent=agent)
    saved = fitted(stored, spaces, policy, config)
    names = [target_name(one) if one else "the default agent" for one in (saved.agent, agent)]
    if names[0] == names[1]:
        saved = dataclasses.replace(saved, agent=agent)
        if agent:
            make_agent(saved).load_weights(stored["weights"], strict=not stored["offline"])  # This refuses a mismatch.
    elif policy in config.policies.scored:
        raise Refused(f"The saved policy {policy} is {names[0]}, and {algorithm.__name__} trains {names[1]}.")
    return saved.with_heads(heads, policy, only=stored["offline"])


def with_loaded_model(job: Job) -> Config:
    """Return the job's config, with the `model` that its policies have if they were all loaded with the same one."""
    config = job.config
    first, *rest = job.plan.blueprints.values()
    if len(job.loaded) <= len(rest):
        return config
    model = config.model
    with suppress(Refused):
        usual = plan(model, first.spaces.with_fed_back(()), first.heads, config.algo)
        keys = [key for key in MODEL_KEYS if all(getattr(one, key) == getattr(first, key) for one in rest)]
        model = dataclasses.replace(
            model, **{key: getattr(first, key) for key in keys if getattr(first, key) != getattr(usual, key)}
        )
        if first.spaces.fed_back != usual.spaces.fed_back:
            model = dataclasses.replace(model, **feedback_keys(first.spaces))
    return dataclasses.replace(config, model=model)


def load_policies(config: Config) -> dict[str, Any]:
    if not config.policies.load:
        return {}
    from pronk.agents.loading import pick_policy, read_policies

    stored = {}
    for name, source in config.policies.load.items():
        run, _, wanted = source.partition("#")
        policies = read_policies(run, "last")
        stored[name] = pick_policy(policies, wanted or (name if name in policies else None))
    return stored


def _check_changes(config: Config, env: Probed, env_steps: int) -> None:
    if others := [one.key for one in config.changes if not one.key.startswith(("algo.", "policies.algo."))]:
        raise Refused(f"changes: {others[0]} is not a key of algo or policies.algo.")
    try:
        later = with_changes(config, env_steps)
    except Refused as refusal:
        raise Refused(*(f"changes: {problem}" for problem in refusal.problems)) from refusal
    if any(algo_for(later, name).is_curious > algo_for(config, name).is_curious for name in env.spaces):
        raise Refused("changes cannot turn algo.curiosity on. Give it a schedule.")


def _check_users_code(config: Config, blueprints: dict[str, Blueprint], fresh: bool) -> None:
    for stage in config.pipeline.stages:
        bind(stage, "pipeline.stages")
    check_agents(config, blueprints, fresh)
    if config.report.prometheus_port and importlib.util.find_spec("prometheus_client") is None:
        raise missing_extra("report.prometheus_port", "prometheus")
