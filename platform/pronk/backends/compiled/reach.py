"""Everything that Python code could reach from some objects, through attributes, items, globals and closures."""

import enum
import functools
import inspect
import operator
import sys
import types
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from pronk.internals.torch import identity_of
from pronk.networks.blueprint import Blueprint

LARGEST = 2000  # items of a container or an array that can be watched
MOST_OBJECTS = 20_000
# Their functions give the same answer each time, or else are recorded.
STEADY = frozenset([
    "pronk", "torch", "numpy", "math", "operator", "_operator", "functools", "_functools", "itertools", "collections",
    "dataclasses", "typing", "typing_extensions", "contextlib", "enum", "abc", "copy", "numbers", "builtins", "types",
    "bisect", "einops", "sitecustomize",
])  # fmt: skip
PLAIN: tuple[type, ...] = (
    type(None), bool, int, float, complex, str, bytes, range, slice, enum.Enum, np.generic, np.dtype, np.ufunc,
    torch.dtype, torch.device, torch.Size, torch.memory_format, torch.Generator, Blueprint,
)  # fmt: skip
VARIES = "which may answer otherwise each time"


def _package(module: str | None) -> str:
    """A named tuple's constructor is in a module of its own."""
    return "builtins" if not module or module.startswith("namedtuple_") else module.partition(".")[0]


def is_steady(module: str | None) -> bool:
    return _package(module) in STEADY and not str(module).startswith("numpy.random")


def is_own(module: str | None) -> bool:
    """Whether it is the user's, or a library of theirs that pronk knows nothing of."""
    package = _package(module)
    return package not in STEADY and package not in sys.stdlib_module_names


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        yield from codes_in(inner) if isinstance(inner, types.CodeType) else ()


def names_in(code: types.CodeType) -> set[str]:
    """Its text constants too, since one may be given to `getattr`."""
    each = (one.co_names + one.co_freevars + one.co_consts for one in codes_in(code))
    return {name for names in each for name in names if isinstance(name, str)}


def summary(value: Any, _: Any = None) -> Any:
    """All that a tape takes for granted of a tensor or an array, or else of a container but for its items."""
    if isinstance(value, torch.Tensor):
        return value.data_ptr(), value.requires_grad, value.shape
    if isinstance(value, np.ndarray):
        return value.shape, value.tobytes()
    return frozenset(map(id, value)) if isinstance(value, set | frozenset) else len(value)


class Edge(NamedTuple):
    """`read(holder, key)` gave `value`."""

    read: Callable[[Any, Any], Any]
    holder: Any
    key: Any
    value: Any
    name: str | None = None  # by which alone code can reach it

    def holds(self) -> bool:
        try:
            now = self.read(self.holder, self.key)
        except (LookupError, AttributeError, ValueError):
            return False
        is_plain = type(now) is type(self.value) and (self.read is summary or isinstance(now, PLAIN))
        return now is self.value or (is_plain and bool(now == self.value))


def _named(namespace: Mapping[str, Any], names: Collection[str]) -> Iterator[Edge]:
    return (Edge(operator.getitem, namespace, name, namespace[name], name) for name in names)


def _attributes(value: Any, *names: str) -> Iterator[Edge]:
    return (Edge(getattr, value, name, getattr(value, name)) for name in names if hasattr(value, name))


class Reach:
    """Its mappings are by the `id` of an object."""

    def __init__(self, roots: Collection[Any], ignored: Collection[Any]) -> None:
        self.edges: dict[int, list[Edge]] = {id(one): [] for one in ignored}
        self.namespaces: dict[int, tuple[dict[str, Any], frozenset[str]]] = {}  # each with the names that it had
        self.unsteady: dict[int, str] = {}  # why it cannot be watched
        self.functions: list[types.FunctionType] = []  # the user's
        self.generators = {*map(identity_of, (torch.default_generator, *torch.cuda.default_generators))}
        self.optimizers: list[torch.optim.Optimizer] = []
        waiting = deque(roots)
        while waiting:
            value = waiting.popleft()
            if isinstance(value, torch.Generator):
                self.generators.add(identity_of(value))
            if isinstance(value, torch.optim.Optimizer):
                self.optimizers.append(value)
            if id(value) in self.edges or isinstance(value, PLAIN):
                continue
            if len(self.edges) > MOST_OBJECTS:
                self.unsteady[id(value)] = "which is among too many objects to watch"
                continue
            self.edges[id(value)] = edges = list(self._edges_of(value))
            waiting += (edge.value for edge in edges if edge.read is not summary)

    def _edges_of(self, value: Any) -> Iterator[Edge]:
        kind = type(value)
        if isinstance(value, dict | list | tuple | deque | set | frozenset | np.ndarray):
            yield from self._items_of(value)
            yield from self._attributes_of(value) if is_own(kind.__module__) and hasattr(value, "__dict__") else ()
        elif isinstance(value, torch.Tensor) and (torch.nn.parameter.is_lazy(value) or value.layout != torch.strided):
            self.unsteady[id(value)] = "which is a lazy or a sparse tensor"
        elif isinstance(value, torch.Tensor):
            yield Edge(summary, value, None, summary(value))
        elif isinstance(value, types.FunctionType):
            yield from self._edges_of_function(value)
        elif isinstance(value, types.ModuleType):
            self._judge(value, value.__name__)
        elif isinstance(value, type):
            self._judge(value, value.__module__)
            for base in (base for base in value.__mro__ if is_own(base.__module__)):
                yield from _named(vars(base), vars(base))
        elif isinstance(value, types.BuiltinFunctionType | types.MethodType | functools.partial | property):
            yield from _attributes(value, "__self__", "__func__", "func", "args", "keywords", "fget")
        elif isinstance(value, staticmethod | classmethod) or inspect.getattr_static(value, "__wrapped__", None):
            yield from _attributes(value, "__wrapped__")
        elif hasattr(kind, "__next__") or not (is_steady(kind.__module__) or is_own(kind.__module__)):
            self.unsteady[id(value)] = "which has a state that cannot be watched"
        else:
            yield from self._attributes_of(value)
        if is_own(kind.__module__):
            yield from _attributes(value, "__class__")

    def _judge(self, value: Any, module: str | None) -> None:
        if not (is_steady(module) or is_own(module)):
            self.unsteady[id(value)] = VARIES

    def _items_of(self, value: Any) -> Iterator[Edge]:
        if (value.size if isinstance(value, np.ndarray) else len(value)) > LARGEST:
            self.unsteady[id(value)] = f"which has over {LARGEST:,} items. Keep them in a tensor"
            return
        yield Edge(summary, value, None, summary(value))
        if not isinstance(value, set | frozenset | np.ndarray):
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            yield from (Edge(operator.getitem, value, key, item) for key, item in pairs)

    def _attributes_of(self, value: Any) -> Iterator[Edge]:
        slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
        yield from (edge._replace(name=edge.key) for edge in _attributes(value, *slots) if edge.key[:2] != "__")
        if isinstance(namespace := getattr(value, "__dict__", None), dict):
            self.namespaces[id(value)] = namespace, frozenset(namespace)
            yield from _named(namespace, namespace)
        elif not slots and is_own(type(value).__module__):
            self.unsteady[id(value)] = "which has a state that cannot be watched"

    def _edges_of_function(self, function: types.FunctionType) -> Iterator[Edge]:
        module = function.__globals__.get("__name__")
        self._judge(function, module)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is empty
                yield Edge(getattr, cell, "cell_contents", cell.cell_contents, name if is_own(module) else None)
        if not is_own(module):
            return
        self.functions.append(function)
        yield from _attributes(function, "__defaults__", "__kwdefaults__")
        yield from self._attributes_of(function)
        names = names_in(function.__code__)
        namespaces = [function.__globals__]
        for namespace in namespaces:  # and those of the user's modules that it names
            for edge in _named(namespace, names & namespace.keys()):
                yield edge
                is_module = isinstance(edge.value, types.ModuleType) and is_own(edge.value.__name__)
                if is_module and all(vars(edge.value) is not one for one in namespaces):
                    namespaces.append(vars(edge.value))
