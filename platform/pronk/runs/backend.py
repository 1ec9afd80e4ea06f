"""Which back end a job learns on, and why."""

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pronk.config.schema import Config
from pronk.errors import Refused
from pronk.policy.blueprint import Blueprint

# What a subclass of a built-in algorithm may override, and still learn as the kernels do.
HARMLESS = frozenset(["Settings", "make_exploration", "learning_rate", "counters", "state_dict", "load_state_dict"])
HEADS = [("action", None, "actor"), ("value", 1, "critic"), ("aux", 1, "actor")]  # that they know, in this order


class Choice(NamedTuple):
    name: str  # compiled or torch
    why: str | None  # if it was left to pronk


def acts_compiled(config: Config) -> bool:
    """Whether MLPs act through the kernels. They can, whichever back end learns."""
    return config.engine.name == "native" and config.engine.backend != "torch" and not _jit_is_off()


def _jit_is_off() -> bool:
    """As it is while someone debugs a Numba env."""
    return os.environ.get("NUMBA_DISABLE_JIT", "0") != "0"


def choose_backend(config: Config, blueprints: Mapping[str, Blueprint], device: str) -> Choice:
    asked, obstacle = config.engine.backend, next(_obstacles(config, blueprints, device), None)
    if asked == "auto":
        return Choice("torch", obstacle) if obstacle else Choice("compiled", "it is an MLP on the CPU")
    if asked == "compiled" and obstacle:
        raise Refused(f"engine.backend=compiled cannot run this job: {obstacle}. Set engine.backend=auto.")
    return Choice(asked, None)


def _obstacles(config: Config, blueprints: Mapping[str, Blueprint], device: str) -> Iterator[str]:
    from pronk.algorithms.lookup import algorithm_class

    if config.engine.name != "native":
        yield f"engine={config.engine.name} learns on torch"
    for blueprint in (blueprints[name] for name in config.policies.scored):
        if blueprint.memory != "none":
            yield "the model has memory"
        if blueprint.encoder != "mlp":
            yield f"the encoder is {blueprint.encoder if isinstance(blueprint.encoder, str) else 'your own'}"
    algorithm = algorithm_class(config.algo)
    if not algorithm.kernel:
        yield f"{algorithm.__name__} has a loss of its own"
    built_in = next(kind for kind in algorithm.__mro__ if kind.__module__.startswith("pronk."))
    for name in dir(built_in):
        own = (kind for kind in algorithm.__mro__[: algorithm.__mro__.index(built_in)] if name in vars(kind))
        if name not in HARMLESS and (name == "__init__" or not name.startswith("__")) and any(own):
            yield f"{algorithm.__name__} overrides {name}"
    for blueprint in blueprints.values():
        heads = [(name, head.size, head.tower) for name, head in blueprint.heads.items()]
        as_made = blueprint.heads == algorithm.make_heads(config.algo)
        if not (heads in (HEADS[:2], HEADS) if algorithm.kernel == "actor_critic" else as_made):
            yield "a loaded policy has heads of another algorithm"
    if _jit_is_off():
        yield "NUMBA_DISABLE_JIT is set"
    if config.engine.precision == "bf16":
        yield f"engine.precision is {config.engine.precision}"
    if config.engine.compile:
        yield "engine.compile asks for torch.compile"
    if device != "cpu":
        yield "the learner is on a GPU"
