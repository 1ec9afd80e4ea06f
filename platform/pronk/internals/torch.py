"""torch: watching each operation, telling storages apart, and process groups that are not the global one."""

from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

__all__ = ["TorchDispatchMode", "tree_flatten", "tree_leaves", "tree_map", "tree_unflatten"]


def without_function_modes() -> AbstractContextManager[Any]:
    return torch._C.DisableTorchFunction()


def identity_of(one: Any) -> int:
    """Of a storage or a generator. An operation may be given another Python object for the same one."""
    return one._cdata


def storage_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def schema_of(operation: Any) -> Any:
    return operation._schema


def validates_distributions() -> bool:
    return torch.distributions.Distribution._validate_args


def gloo_group(store: dist.Store, rank: int, size: int, host: str, timeout: timedelta) -> Any:
    """It listens on `host` alone."""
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
