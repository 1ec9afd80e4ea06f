"""torch: watching each operation, telling storages apart, and process groups that are not the global one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

__all__ = ["TorchDispatchMode", "tree_flatten", "tree_leaves", "tree_map", "tree_unflatten"]

TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")  # a tensor's attributes: None or dicts of functions


def without_function_modes() -> AbstractContextManager[Any]:
    return torch._C.DisableTorchFunction()


def dispatch_modes() -> list[Any]:
    return _get_current_dispatch_mode_stack()


def fused_adam(decoupled: bool, *tensors: list[torch.Tensor], **settings: Any) -> None:
    """Take Adam's step, or AdamW's. A `torch.optim.Adam` would import torch's compiler, which takes seconds."""
    weights, gradients, firsts, seconds, counts = tensors
    kernel = torch._fused_adamw_ if decoupled else torch._fused_adam_
    kernel(weights, gradients, firsts, seconds, [], counts, amsgrad=False, maximize=False, **settings)


def identity_of(one: Any) -> int:
    """Identify a storage or a generator. An operation may be given another Python object for the same one."""
    return one._cdata


def storage_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def require(condition: torch.Tensor, message: str) -> None:
    """Raise a RuntimeError unless a tensor of one value is true. It is an operation, so a tape can hold it."""
    torch.ops.aten._assert_async.msg(condition, message)


def changes_in_place(tensor: torch.Tensor) -> int:
    return tensor._version


@contextmanager
def distributions_unchecked() -> Iterator[None]:
    """Keep `torch.distributions` from checking its arguments, and then put the setting back as it was."""
    before = torch.distributions.Distribution._validate_args
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        torch.distributions.Distribution.set_default_validate_args(before)


def schema_of(operation: Any) -> Any:
    return operation._schema


def is_operator(name: str) -> bool:
    """Say whether torch's dispatcher has an operator of that name."""
    return bool(_overloads(name))


def is_composite(name: str) -> bool:
    """Say whether torch may take an operator apart before a dispatch mode sees it."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return any(has_kernel(one, "CompositeImplicitAutograd") for one in _overloads(name))


def _overloads(name: str) -> list[str]:
    schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name}")
    # Before torch 2.13, an overload for named tensors is a composite even where the usual one is not.
    plain = [one for one in schemas if "names" not in one.overload_name and "imname" not in one.overload_name]
    names = (f"{one.name}.{one.overload_name}".removesuffix(".") for one in plain)
    return [one for one in names if torch._C._dispatch_has_kernel(one)]


def global_hooks() -> list[dict[int, Any]]:
    """List the tables of the hooks that apply to every module."""
    members = vars(torch.nn.modules.module).items()
    return [one for name, one in members if name.startswith("_global_") and isinstance(one, dict)]


def global_switches() -> tuple[Any, ...]:
    """Read the settings of the process that change which operations a step makes."""
    validates = torch.distributions.Distribution._validate_args
    casts = torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")
    modes = torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()
    return torch.get_default_dtype(), torch.is_anomaly_enabled(), validates, casts, modes


def gloo_group(store: dist.Store, rank: int, size: int, host: str, timeout: timedelta) -> Any:
    """Make a Gloo process group that listens on `host` alone."""
    kind: Any = dist.ProcessGroupGloo
    options = kind._Options()
    options._devices = [kind.create_device(hostname=host)]
    options._timeout = timeout
    return kind(store, rank, size, options)


def nccl_group(store: dist.Store, rank: int, size: int, timeout: timedelta) -> Any:
    kind: Any = dist.ProcessGroupNCCL
    options = kind.Options()
    options._timeout = timeout
    return kind(store, rank, size, options)
