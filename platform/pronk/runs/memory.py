"""Refuse a job whose buffers could not fit in this machine's memory, before it fills them."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from pronk.config.schema import Config
from pronk.envs.spaces import Spaces
from pronk.errors import Refused
from pronk.machine import memory_bytes

STEP_BYTES = 16  # rewards, log-probabilities, weights and flags
WEIGHT_COPIES = 6  # weights, gradient, two Adam moments, a snapshot and an actor


def _row_bytes(spaces: Spaces, stacked: Mapping[str, int], length: int) -> int:
    """Of a stacked part, a rollout of that length stores its first stack, and then a frame for each step."""
    size = STEP_BYTES + 8 * spaces.actions.head_shape[0]
    for part in spaces.parts:
        whole = math.prod(part.shape) * np.dtype(part.dtype).itemsize
        size += whole // part.shape[stacked[part.name]] + whole // length if part.name in stacked else whole
    return size


def check_memory(
    config: Config, spaces: Mapping[str, Spaces], stacked: Mapping[str, Mapping[str, int]], learners_here: int
) -> None:
    """The sum is a lower bound: it counts one agent for each policy, and no activations."""
    length, draws = config.collection.rollout_length, config.algo.draws()
    row = sum(_row_bytes(one, {}, length) for one in spaces.values())
    stored_row = sum(_row_bytes(one, stacked[name], length) for name, one in spaces.items())
    collection, pipeline, batch = config.collection, config.pipeline, row * config.batch_size
    round_bytes = row * collection.num_envs * collection.rollout_length
    needs = {
        "collection.num_envs x rollout_length x in_flight": round_bytes * collection.in_flight,
        "pipeline.batch_size": batch * (1 + pipeline.loader_threads),
        "pipeline.loader_queue_size": batch * pipeline.loader_queue_size,
        "pipeline.learner_queue_size": batch * pipeline.learner_queue_size,
        "pipeline.buffer_batches": batch * pipeline.buffer_batches,
        "pipeline.capacity": stored_row * pipeline.capacity,
        "algo.minibatch_size": row * (draws.n_step + 1) * draws.minibatch_size if draws else 0,
        **{key: row * rows for key, rows in config.algo.rows_stored(config.around_algo).items()},
        "model.hidden": 4 * WEIGHT_COPIES * sum(a * b for a, b in itertools.pairwise(config.model.hidden or ())),
        "model.memory_size": 4 * WEIGHT_COPIES * 3 * config.model.memory_size**2 * (config.model.memory != "none"),
    }
    total, limit = learners_here * sum(needs.values()), memory_bytes()
    if total > limit:
        largest = sorted(needs, key=needs.__getitem__, reverse=True)
        parts = [f"{_gib(needs[key])} for {key}" for key in largest if learners_here * needs[key] > total / 20]
        raise Refused(
            f"The job needs at least {_gib(total)} of memory and may use {_gib(limit)} here. "
            f"At {row:,} bytes a row, each learner needs {', '.join(parts)}. Lower {largest[0]}."
        )


def _gib(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB"
