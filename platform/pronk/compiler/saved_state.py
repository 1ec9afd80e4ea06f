"""A copy of some objects' state, which can be put back into the very same objects."""

import functools
import random
import types
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pronk.errors import is_users
from pronk.internals.torch import TENSOR_HOOKS, storage_of

STATELESS = (type(None), bool, int, float, str, type, types.FunctionType, types.MethodType, types.ModuleType)
LIBRARIES = ("pronk.", "torch.nn.", "torch.optim.", "types")  # Their objects are followed, as the user's are.


def whole_storage(tensor: Tensor) -> Tensor:
    return tensor.new_empty(0).set_(tensor.untyped_storage())


class SavedState:
    """A snapshot that `restore` writes back in place."""

    def __init__(self, roots: Iterable[Any], ignored: Iterable[Any] = (), kinds: tuple[type, ...] = ()) -> None:
        """Copy the tensors, arrays, generators, containers and attributes that the roots hold.

        The `ignored` objects are left out, and so are any of those `kinds`.
        """
        self.nbytes = 0
        self._restorers: list[Callable[[], Any]] = []
        self._storages: set[int] = set()
        seen = {id(one): one for one in ignored}
        waiting = list(roots)
        while waiting:
            value = waiting.pop()
            if not isinstance(value, STATELESS + kinds) and id(value) not in seen:
                seen[id(value)] = value
                waiting += self._save(value)
        self.objects = len(seen)

    def restore(self) -> None:
        for restore in self._restorers:
            restore()

    def _save(self, value: Any) -> Iterable[Any]:
        """Copy one object's own state, and return the objects that it holds."""
        if isinstance(value, dict | list | deque | set):
            items = list(value.items() if isinstance(value, dict) else value)
            self._restorers.append(functools.partial(_refill, value, items))
            held = list(value.values() if isinstance(value, dict) else value)
            return held if type(value).__module__ in ("builtins", "collections") else [*held, vars(value)]
        if isinstance(value, tuple):
            return value
        if isinstance(value, Tensor):
            return self._save_tensor(value)
        if isinstance(value, np.ndarray) and value.flags.writeable:
            self.nbytes += value.nbytes
            self._restorers.append(functools.partial(np.copyto, value, value.copy()))
        elif isinstance(value, torch.Generator | np.random.RandomState):
            state: Any = value.get_state()
            self._restorers.append(functools.partial(value.set_state, state))
        elif isinstance(value, np.random.Generator):
            self._restorers.append(functools.partial(setattr, value.bit_generator, "state", value.bit_generator.state))
        elif type(value) is random.Random:
            self._restorers.append(functools.partial(value.setstate, value.getstate()))
        elif is_users(module := type(value).__module__) or module.startswith(LIBRARIES):
            slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
            in_slots = {name: getattr(value, name) for name in slots if name[:2] != "__" and hasattr(value, name)}
            self._restorers += (functools.partial(object.__setattr__, value, *pair) for pair in in_slots.items())
            return [*in_slots.values(), getattr(value, "__dict__", None)]
        return ()

    def _save_tensor(self, tensor: Tensor) -> Iterable[Any]:
        if torch.nn.parameter.is_lazy(tensor) or tensor.layout != torch.strided:
            return ()
        if (storage := storage_of(tensor)) not in self._storages:
            self._storages.add(storage)
            whole = whole_storage(tensor)
            self.nbytes += whole.nbytes
            self._restorers.append(functools.partial(whole.copy_, whole.clone()))
        if not (tensor.is_leaf and (tensor.requires_grad or isinstance(tensor, torch.nn.Parameter))):
            return ()
        hooks = [dict(getattr(tensor, name) or {}) for name in TENSOR_HOOKS]
        saved = tensor.data, tensor.grad, tensor.requires_grad, hooks
        self._restorers.append(functools.partial(_reattach, tensor, *saved))
        return [tensor.grad]


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, item in items:
            container[key] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


def _reattach(tensor: Tensor, data: Tensor, grad: Tensor | None, requires_grad: bool, hooks: list[Any]) -> None:
    tensor.data = data
    tensor.grad = grad
    tensor.requires_grad_(requires_grad)
    for name, saved in zip(TENSOR_HOOKS, hooks, strict=True):
        if table := getattr(tensor, name):
            _refill(table, list(saved.items()))
