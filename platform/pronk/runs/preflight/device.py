"""Whether a job learns on the CPU or on a GPU."""

from collections.abc import Iterable
from typing import NamedTuple

from pronk.agents.blueprint import Blueprint
from pronk.config.schema import Config
from pronk.errors import Refused
from pronk.processes.cluster.start import address_of

# A gradient step on a GPU takes some milliseconds however small it is, since torch launches each operation from Python.
# In that time a CPU takes this many weights through a row each, forwards and backwards.
GPU_WORK = 50_000_000
ADAM_ROWS = 32  # Adam's step takes as long as this many rows.


class Device(NamedTuple):
    name: str  # cpu or cuda
    warning: str | None = None


def step_rows(config: Config) -> int:
    """Return the number of rows in one gradient step."""
    return min(getattr(config.algo, "minibatch_size", None) or config.batch_size, _most_rows(config))


def _most_rows(config: Config) -> int:
    return config.pipeline.capacity if config.algo.draws() else config.batch_size


def wants_gpu(config: Config, blueprints: Iterable[Blueprint], env_on_gpu: bool) -> bool:
    """Return whether the job would learn on a GPU, if it had one."""
    if config.device != "auto" or config.engine.backend == "compiled":
        return config.device == "cuda"
    rows = step_rows(config) + ADAM_ROWS
    return env_on_gpu or any(one.may_convolve or one.dense_weights * rows > GPU_WORK for one in blueprints)


def in_bf16(config: Config, blueprint: Blueprint, device: str) -> bool:
    """Return whether a policy learns in bf16. `auto` needs hardware support, without which it is slower than fp32."""
    if config.engine.precision != "auto" or not str(blueprint.encoder).endswith("_cnn"):
        return config.engine.precision == "bf16"
    import torch

    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return config.engine.backend != "compiled" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def gpu_fault() -> str | None:
    """Return why torch cannot use the GPU, or None if it can. torch also finds GPUs that it has no kernels for."""
    import torch

    try:
        torch.ones(1, device="cuda").add(1).item()
    except torch.OutOfMemoryError:  # The GPU works, and the job may be given another.
        return None
    except RuntimeError as error:
        return f"this build of torch cannot use the GPU ({str(error).strip().splitlines()[0]})"
    return None


def choose_device(config: Config, blueprints: Iterable[Blueprint], env_on_gpu: bool) -> Device:
    import torch

    asked = {"device": config.device, "collection.device": config.collection.device}
    keys = [key for key, device in asked.items() if device == "cuda"]
    wanted = wants_gpu(config, blueprints, env_on_gpu)
    if not (keys or wanted):
        return Device("cpu")
    found = torch.cuda.is_available()
    fault = gpu_fault() if found else "torch finds no CUDA device"
    if fault is None:
        return Device("cuda" if wanted else "cpu")
    if keys:
        elsewhere = ", or launch the job on a node that has one" if address_of(config.ray) else ""
        raise Refused(*(f"{key}=cuda, but {fault}. Set {key}=cpu{elsewhere}." for key in keys))
    return Device("cpu", f"The job runs on the CPU, since {fault}." if found else None)
