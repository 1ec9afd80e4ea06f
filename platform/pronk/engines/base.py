"""What a session asks of an engine, and the wiring that both engines share."""

from typing import Any, Protocol, cast

import torch

from pronk.agents.building import make_agent
from pronk.agents.freezing import matching
from pronk.agents.parts.rewards import Mode, RewardScaler
from pronk.agents.policy import Policy
from pronk.algorithms.companions.constraints import Constraints
from pronk.algorithms.companions.curiosity import Curiosity
from pronk.algorithms.lookup import algorithm_class
from pronk.config.checks import algo_for
from pronk.config.schema import Config
from pronk.learners.interest import Interest
from pronk.learners.modules import load_modules
from pronk.learners.policies import PolicySet
from pronk.learners.schemes.base import Scheme
from pronk.learners.trainer import PolicyTrainer, restore
from pronk.runs.preflight.device import in_bf16
from pronk.runs.preflight.job import Job
from pronk.runs.run import Run
from pronk.system.process import cores
from pronk.system.seeds import derive


class Engine(Protocol):
    """What trains a job: pronk's own parts, or RLlib."""

    saves_checkpoints: bool

    def check(self, job: Job) -> None:
        """Refuse what this engine cannot run."""

    def train(self, run: Run, checkpoint: dict[str, Any] | None) -> None:
        """Train and evaluate: report to `run`, fill in its result, and write the final policy to its folder."""


def spare_cores(config: Config) -> int:
    """Return the learner's share of the cores, less those that collect at the same time."""
    busy = config.collection.workers if config.collection.overlaps else 0
    return max(1, cores() // config.learners.count - busy)


def build_policies(job: Job, scheme: Scheme, device: torch.device, checkpoint: dict[str, Any] | None) -> PolicySet:
    config = job.config
    model = job.config.model
    trainers = {}
    mode: Mode = "sign" if model.clip_rewards else "scaled" if model.normalize_rewards else "raw"
    stored = checkpoint["policies"] if checkpoint else job.loaded
    for name, blueprint in job.plan.blueprints.items():
        algo = algo_for(config, name)
        policy = make_agent(blueprint, derive(config.seed, "policy", name)).to(device)
        if isinstance(policy, Policy):
            policy.bf16 = in_bf16(config, blueprint, device.type)
        rewards = RewardScaler(mode, algo.gamma, device, model.reward_limit)
        tames = model.tame_runaways and not model.clip_rewards
        interest = Interest(device, replayed=algo.draws() is not None) if tames else None
        if name in stored:
            restore(policy, rewards, interest, stored[name], same_run=checkpoint is not None)
            if mode != "scaled" and name in config.policies.scored:  # Its critic will learn this run's units.
                rewards.scale.fill_(1)
        for parameter in matching(policy, config.model.freeze):
            parameter.requires_grad_(False)
        algorithm = algorithm_class(algo)(
            algo, cast(Policy, policy), derive(config.seed, "algorithm", name, scheme.rank), scheme.total
        )
        if name in stored and not checkpoint and name in config.policies.scored:
            load_modules(algorithm, stored[name]["modules"], name)
        trainers[name] = PolicyTrainer(name, policy, rewards, algorithm, interest)
        trainers[name].offline = config.collection.offline
        trainers[name].is_loaded = name in config.policies.load
        for kind in [Curiosity] * algo.is_curious + [Constraints] * bool(algo.budgets):
            key = kind.__name__.lower()
            trainers[name].companions[key] = kind(algo, algorithm.policy, derive(config.seed, key, name), scheme.total)
        # This comes after the algorithm is made, since its copies of the policy must stay uncompiled.
        if config.engine.compile and isinstance(policy, Policy):
            for tower in dict.fromkeys(map(policy.tower_of, blueprint.heads)):
                tower.encoder.compile()
                tower.hidden.compile()
    return PolicySet(config.policies, trainers)
