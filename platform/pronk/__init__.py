"""pronk: reinforcement-learning experiments. The names below are its public Python surface.

Each is imported on first use, so that the command line answers before torch has loaded.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pronk import returns
    from pronk.agents.agent import Agent
    from pronk.agents.blueprint import Head
    from pronk.agents.loading import load_policy
    from pronk.agents.parts.memory import Memory
    from pronk.agents.policy import Policy
    from pronk.algorithms.appo import Appo
    from pronk.algorithms.bases.algorithm import Algorithm, Loss, Mean
    from pronk.algorithms.bases.off_policy import OffPolicy
    from pronk.algorithms.bc import Bc
    from pronk.algorithms.dqn import Dqn
    from pronk.algorithms.impala import Impala
    from pronk.algorithms.iql import Iql
    from pronk.algorithms.ppg import Ppg
    from pronk.algorithms.ppo import Ppo
    from pronk.algorithms.pqn import Pqn
    from pronk.algorithms.sac import Sac
    from pronk.algorithms.td3 import Td3
    from pronk.api import compare, evaluate, sweep, train
    from pronk.config.algo_base import AlgoSettings
    from pronk.config.algorithms import (
        AppoSettings,
        BcSettings,
        DqnSettings,
        ImpalaSettings,
        IqlSettings,
        OffPolicySettings,
        PpgSettings,
        PpoSettings,
        PqnSettings,
        SacSettings,
        Td3Settings,
    )
    from pronk.config.values import Schedule
    from pronk.errors import Refused
    from pronk.rollout import Exploration
    from pronk.runs.callback import Callback
    from pronk.store.result import Result

__all__ = [
    "Agent",
    "AlgoSettings",
    "Algorithm",
    "Appo",
    "AppoSettings",
    "Bc",
    "BcSettings",
    "Callback",
    "Dqn",
    "DqnSettings",
    "Exploration",
    "Head",
    "Impala",
    "ImpalaSettings",
    "Iql",
    "IqlSettings",
    "Loss",
    "Mean",
    "Memory",
    "OffPolicy",
    "OffPolicySettings",
    "Policy",
    "Ppg",
    "PpgSettings",
    "Ppo",
    "PpoSettings",
    "Pqn",
    "PqnSettings",
    "Refused",
    "Result",
    "Sac",
    "SacSettings",
    "Schedule",
    "Td3",
    "Td3Settings",
    "compare",
    "evaluate",
    "load_policy",
    "returns",
    "sweep",
    "train",
]  # fmt: skip

_HOMES = (
    ("agents.agent", "Agent"),
    ("agents.policy", "Policy"),
    ("algorithms.bases.off_policy", "OffPolicy"),
    ("algorithms.appo", "Appo"),
    ("algorithms.bases.algorithm", "Algorithm Loss Mean"),
    ("algorithms.bc", "Bc"),
    ("algorithms.dqn", "Dqn"),
    ("algorithms.impala", "Impala"),
    ("algorithms.iql", "Iql"),
    ("algorithms.ppg", "Ppg"),
    ("algorithms.ppo", "Ppo"),
    ("algorithms.pqn", "Pqn"),
    ("algorithms.sac", "Sac"),
    ("algorithms.td3", "Td3"),
    ("api", "compare evaluate sweep train"),
    ("config.algo_base", "AlgoSettings"),
    ("config.algorithms", "AppoSettings DqnSettings ImpalaSettings PpgSettings PpoSettings"),
    ("config.algorithms", "BcSettings IqlSettings OffPolicySettings PqnSettings SacSettings Td3Settings"),
    ("config.values", "Schedule"),
    ("errors", "Refused"),
    ("agents.blueprint", "Head"),
    ("agents.loading", "load_policy"),
    ("agents.parts.memory", "Memory"),
    ("rollout", "Exploration"),
    ("runs.callback", "Callback"),
    ("store.result", "Result"),
)


def __getattr__(name: str) -> Any:
    if name == "returns":
        return importlib.import_module("pronk.returns")
    for module, names in _HOMES:
        if name in names.split():
            return getattr(importlib.import_module(f"pronk.{module}"), name)
    raise AttributeError(f"module 'pronk' has no attribute {name!r}")
