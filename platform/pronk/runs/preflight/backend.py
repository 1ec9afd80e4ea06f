"""Which back end a job learns on, and why."""

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pronk.agents.blueprint import Blueprint
from pronk.config.schema import Config
from pronk.errors import Refused
from pronk.runs.preflight.device import in_bf16

LONGEST_UNROLL = 512  # steps of a recurrent cell, past which capturing a CUDA graph would take long and is sure to fail


class Choice(NamedTuple):
    name: str  # compiled or torch
    why: str | None  # It is None unless the choice was left to pronk.


def acts_compiled(config: Config) -> bool:
    """Return whether workers act through compiled code, which they can even if the learner falls back to torch."""
    return config.engine.name == "native" and config.engine.backend != "torch" and not jit_is_off()


def jit_is_off() -> bool:
    """Return whether Numba's JIT is off, as it is while someone debugs a Numba env."""
    return os.environ.get("NUMBA_DISABLE_JIT", "0") != "0"


def choose_backend(config: Config, blueprints: Mapping[str, Blueprint], device: str) -> Choice:
    asked = config.engine.backend
    obstacle = next(_obstacles(config, blueprints, device), None)
    if asked == "auto":
        return Choice("torch", obstacle) if obstacle else Choice("compiled", "its step can be recorded")
    if asked == "compiled" and obstacle:
        raise Refused(f"engine.backend=compiled cannot run this job: {obstacle}. Set engine.backend=auto.")
    return Choice(asked, None)


def _obstacles(config: Config, blueprints: Mapping[str, Blueprint], device: str) -> Iterator[str]:
    if config.engine.name != "native":
        yield f"engine={config.engine.name} learns on torch"
    if config.engine.compile:
        yield "engine.compile asks for torch.compile"
    yield from _obstacles_on_cpu(config, blueprints) if device == "cpu" else _obstacles_on_gpu(config, blueprints)


def _obstacles_on_cpu(config: Config, blueprints: Mapping[str, Blueprint]) -> Iterator[str]:
    if jit_is_off():
        yield "NUMBA_DISABLE_JIT is set"
    if any(in_bf16(config, blueprints[name], "cpu") for name in config.policies.scored):
        yield "engine.precision is bf16" + " on this CPU" * (config.engine.precision == "auto")


def _obstacles_on_gpu(config: Config, blueprints: Mapping[str, Blueprint]) -> Iterator[str]:
    import torch

    is_unrolled = any(blueprints[name].memory in ("lstm", "gru", "lru") for name in config.policies.scored)
    if is_unrolled and config.collection.rollout_length > LONGEST_UNROLL:
        yield f"a memory over collection.rollout_length={config.collection.rollout_length} is too long for a CUDA graph"
    if config.learners.name != "single":
        yield "several learners are on GPUs"
    if not (torch.version.cuda or torch.version.hip):
        yield "the learner is on a GPU, and this build of torch has no CUDA graphs"
    collection = config.collection
    draws_meanwhile = collection.overlaps and not collection.on_ray and config.env.batched
    if draws_meanwhile and torch.__version__ < (2, 13):  # type: ignore[operator]
        yield "before torch 2.13, an env on another thread cannot draw random numbers while a CUDA graph is captured"
