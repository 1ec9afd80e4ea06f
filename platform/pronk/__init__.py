"""pronk: reinforcement-learning experiments. The names below are its public Python surface.

Each is imported on first use, so that the command line answers before torch has loaded.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pronk import returns
    from pronk.algorithms.base import Algorithm, Loss, Mean
    from pronk.config.algorithms import AlgoSettings
    from pronk.errors import Refused
    from pronk.launch import train
    from pronk.policy.saved import load_policy
    from pronk.runs.callback import Callback
    from pronk.runs.folder import Result

__all__ = [
    "AlgoSettings", "Algorithm", "Callback", "Loss", "Mean", "Refused", "Result", "load_policy", "returns", "train",
]  # fmt: skip

_HOMES = (
    ("algorithms.base", "Algorithm Loss Mean"),
    ("config.algorithms", "AlgoSettings"),
    ("errors", "Refused"),
    ("launch", "train"),
    ("policy.saved", "load_policy"),
    ("runs.callback", "Callback"),
    ("runs.folder", "Result"),
)


def __getattr__(name: str) -> Any:
    if name == "returns":
        return importlib.import_module("pronk.returns")
    for module, names in _HOMES:
        if name in names.split():
            return getattr(importlib.import_module(f"pronk.{module}"), name)
    raise AttributeError(f"module 'pronk' has no attribute {name!r}")
