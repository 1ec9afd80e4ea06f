"""From an algorithm's settings to its class."""

import importlib
from typing import Any

from pronk.algorithms.bases.algorithm import Algorithm
from pronk.config.algo_base import AlgoSettings
from pronk.system.plugins import locate


def algorithm_class(settings: AlgoSettings) -> type[Algorithm[Any]]:
    """Return the class that `_target_` names, or else the built-in: `algo=ppo` is `Ppo` in `ppo.py`."""
    if settings._target_:
        return locate(settings._target_, "algo._target_")
    return getattr(importlib.import_module(f"{__package__}.{settings.name}"), settings.name.title())
