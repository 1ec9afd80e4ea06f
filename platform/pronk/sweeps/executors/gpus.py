"""How much of a GPU a sweep's jobs need, and how many of them one holds."""

import math
from collections.abc import Sequence

import torch

from pronk.config.schema import Config
from pronk.config.values import dump
from pronk.errors import Refused
from pronk.processes.cluster.start import is_on_cluster
from pronk.runs.preflight.device import gpu_fault, wants_gpu
from pronk.runs.preflight.job import prepare
from pronk.runs.preflight.memory import CONTEXT_BYTES, gpu_bytes

MOST_SHARING = 100  # Ray's shares are of a hundredth or more


def largest_need(configs: Sequence[Config], auto: bool) -> float:
    """Return the most bytes of a GPU that any job needs, or 0. `auto` says that `device=auto` can choose a GPU."""
    distinct = {repr(dump(one) | {"seed": 0}): one for one in configs}.values()
    return max(_need(config, auto) for config in distinct)


def _need(config: Config, auto: bool) -> float:
    acts = config.collection.device == "cuda"
    on_cpu = config.device == "cpu" or (config.device == "auto" and not auto)
    if on_cpu and not config.env.batched:
        return CONTEXT_BYTES * acts
    try:
        job = prepare(config, here=False)
    except Refused:  # The job may yet resume from its checkpoint, or else will say why it cannot.
        return math.inf
    if job.env.on_gpu:  # Nothing says how much memory a simulator takes.
        return math.inf
    blueprints = job.plan.blueprints
    wanted = not on_cpu and wants_gpu(config, blueprints.values(), env_on_gpu=False)
    if not wanted or (config.device == "auto" and not is_on_cluster() and gpu_fault()):
        return CONTEXT_BYTES * acts
    return gpu_bytes(config, blueprints)


def jobs_that_fit(needed: float) -> int:
    """Return how many jobs of `needed` bytes fit in the free memory of each of this machine's GPUs."""
    try:
        free = min(torch.cuda.mem_get_info(index)[0] for index in range(torch.cuda.device_count()))
    except (RuntimeError, AssertionError):  # A GPU is too full to be asked, or another process has it to itself.
        return 1
    return max(1, min(MOST_SHARING, int(free // needed)))
