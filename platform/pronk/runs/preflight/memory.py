"""Estimate a job's memory: on this machine, to refuse a job that would not fit, and on a GPU."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import psutil

from pronk.agents.blueprint import Blueprint
from pronk.config.schema import Config
from pronk.envs.probe import Probed
from pronk.envs.spaces import Spaces
from pronk.errors import Refused
from pronk.processes.cluster.start import address_of
from pronk.runs.preflight.device import step_rows
from pronk.system.guest import random_states_kept
from pronk.system.limits import memory_bytes

STEP_BYTES = 16  # rewards, log-probabilities, weights and flags
WEIGHT_COPIES = 6  # weights, gradient, two Adam moments, a snapshot and an actor
STATE_COPIES = 16  # copies of one tower's memory, over two towers, an actor and a learner
CONTEXT_BYTES = 700 * 2**20  # what CUDA and its libraries take in each process
SLACK = 1.5  # for workspaces, and blocks that torch has freed and keeps
MOST_LOOPED = 100_000  # copies of an env that one worker steps in a loop
MANY_COPIES = 256  # With this many in one worker, a few are opened to measure their memory.
WEIGHED_COPIES = 8


def _row_bytes(spaces: Spaces, stacked: Mapping[str, int], length: int) -> int:
    """Return the bytes in a row. For a stacked part, a rollout stores its first stack and then one frame a step."""
    size = STEP_BYTES + 8 * spaces.actions.head_shape[0]
    for part in spaces.parts:
        whole = math.prod(part.shape) * np.dtype(part.dtype).itemsize
        size += whole // part.shape[stacked[part.name]] + whole // length if part.name in stacked else whole
    return size


def _needs(config: Config, spaces: Mapping[str, Spaces], stacked: Mapping[str, Mapping[str, int]]) -> dict[str, int]:
    """Return bytes by the key that sets them. The sum is a lower bound, with one agent a policy and no activations."""
    length = config.collection.rollout_length
    draws = config.algo.draws()
    row = sum(_row_bytes(one, {}, length) for one in spaces.values())
    stored_row = sum(_row_bytes(one, stacked[name], length) for name, one in spaces.items())
    collection = config.collection
    pipeline = config.pipeline
    batch = row * config.batch_size
    round_bytes = row * collection.num_envs * collection.rollout_length
    remembered = config.model.memory_steps * config.model.memory_size * (config.model.memory == "transformer")
    sequences = STATE_COPIES * collection.num_envs + pipeline.capacity // length
    return {
        "collection.num_envs x rollout_length x in_flight": round_bytes * collection.in_flight,
        "pipeline.batch_size": batch * (1 + pipeline.loader_threads),
        "pipeline.loader_queue_size": batch * pipeline.loader_queue_size,
        "pipeline.learner_queue_size": batch * pipeline.learner_queue_size,
        "pipeline.buffer_batches": batch * pipeline.buffer_batches,
        "pipeline.capacity": stored_row * pipeline.capacity,
        "algo.minibatch_size": row * (draws.n_step + 1) * draws.minibatch_size if draws else 0,
        "algo.sequence_length": row * (draws.burn_in + (draws.sequence_length or 0)) if draws else 0,
        **{key: row * rows for key, rows in config.algo.rows_stored(config.job_settings).items()},
        "model.hidden": 4 * WEIGHT_COPIES * sum(a * b for a, b in itertools.pairwise(config.model.hidden or ())),
        "model.memory_size": 4 * WEIGHT_COPIES * 3 * config.model.memory_size**2 * (config.model.memory != "none"),
        "model.memory_steps": 4 * remembered * sequences,
    }


def _copies_bytes(config: Config, env: Probed) -> int:
    """Estimate what one learner's envs take on this machine, if they are many and each is an object of its own."""
    collection = config.collection
    if env.recipe.native or collection.offline:
        return 0
    if collection.envs_per_worker > MOST_LOOPED:
        raise Refused(
            f"collection.num_envs={collection.num_envs} gives a worker {collection.envs_per_worker:,} copies of "
            f"{config.env.label} to step in a loop, and the limit is {MOST_LOOPED:,}. Lower collection.num_envs, "
            "or give the env a vector form."
        )
    if collection.envs_per_worker < MANY_COPIES or (collection.on_ray and address_of(config.ray)):
        return 0
    process = psutil.Process()
    with random_states_kept(), env.recipe.open(1) as first:  # The first copy pays for what all copies share.
        first.reset(0)
        before = process.memory_info().rss
        with env.recipe.open(WEIGHED_COPIES, 1) as others:
            others.reset(0)
            return max(0, process.memory_info().rss - before) * collection.num_envs // WEIGHED_COPIES


def check_memory(config: Config, env: Probed, stacked: Mapping[str, Mapping[str, int]], learners_here: int) -> None:
    """Refuse a job that cannot fit in this machine's memory."""
    spaces = env.spaces
    needs = _needs(config, spaces, stacked) | {"collection.num_envs": _copies_bytes(config, env)}
    row = sum(_row_bytes(one, {}, 1) for one in spaces.values())
    total = learners_here * sum(needs.values())
    limit = memory_bytes()
    if total > limit:
        largest = sorted(needs, key=needs.__getitem__, reverse=True)
        parts = [f"{_gib(needs[key])} for {key}" for key in largest if learners_here * needs[key] > total / 20]
        raise Refused(
            f"The job needs at least {_gib(total)} of memory and may use {_gib(limit)} here. "
            f"At {row:,} bytes a row, each learner needs {', '.join(parts)}. Lower {largest[0]}."
        )


def gpu_bytes(config: Config, blueprints: Mapping[str, Blueprint]) -> int:
    """Estimate the GPU memory that one learner needs, erring on the high side."""
    needs = _needs(config, {name: one.spaces for name, one in blueprints.items()}, {name: {} for name in blueprints})
    on_host = ("collection.", "pipeline.loader_queue_size", "pipeline.capacity", "model.")
    buffers = sum(size for key, size in needs.items() if not key.startswith(on_host))
    rows = max(step_rows(config), 0 if config.algo.draws() else config.batch_size)
    networks = sum(_network_bytes(one, rows) for one in blueprints.values())
    return CONTEXT_BYTES + int(SLACK * (buffers + networks))


def _network_bytes(blueprint: Blueprint, rows: int) -> int:
    import torch

    from pronk.agents.building import make_agent

    parts = {part.name: torch.zeros((2, *part.encoded_shape)) for part in blueprint.actor_inputs}
    numbers = [part.numel() for part in parts.values()]
    with random_states_kept(), torch.no_grad():
        policy: Any = make_agent(blueprint)
        encoder = policy.actor.encoder if blueprint.agent is None else torch.nn.Identity()
        for layer in (one for one in encoder.modules() if not any(one.children())):
            layer.register_forward_hook(
                lambda _, given, out: numbers.append(out.numel() if torch.is_tensor(out) else 0)
            )
        encoder(parts)
    per_row = sum(numbers) // 2 + 2 * sum(blueprint.hidden) + 16 * blueprint.memory_size * policy.recurrent
    weights = sum(parameter.numel() for parameter in policy.parameters())
    # Each activation has a gradient, which doubles it.
    return 4 * (WEIGHT_COPIES * weights + 2 * blueprint.towers * rows * per_row)


def _gib(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"
