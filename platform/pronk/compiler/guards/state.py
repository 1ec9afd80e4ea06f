"""Everything that Python code could reach from some objects, through attributes, items, globals, closures and imports.

An object is watched only if it is of a kind that is listed here. Any other is noted, with the reason.
"""

import dataclasses
import dis
import enum
import functools
import operator
import sys
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from pronk.compiler.guards.understood import (
    is_own,
    keeps_state_in_attributes,
    understands,
    understands_builtin,
    understands_class,
    understands_module,
)
from pronk.compiler.program import Constant
from pronk.internals.torch import TENSOR_HOOKS, identity_of

LARGEST = 2000  # the most items in a container or an array that can be watched
MOST_OBJECTS = 20_000
# These cannot change. A generator can, and the tape draws from it as torch does.
PLAIN: tuple[type, ...] = (
    type(None), bool, int, float, complex, str, bytes, range, slice, enum.Enum, np.number, np.bool_, np.dtype, np.ufunc,
    torch.dtype, torch.device, torch.Size, torch.memory_format, torch.layout, torch.finfo, torch.iinfo, torch.Generator,
    Constant, types.CodeType, types.EllipsisType, types.NotImplementedType, types.MemberDescriptorType,
    types.GetSetDescriptorType, operator.itemgetter, dataclasses.Field,
)  # fmt: skip
CONTAINERS = (dict, list, tuple, deque, set, frozenset, types.MappingProxyType)
IN_C = (types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType, types.MethodWrapperType)
WRAPPERS = (types.MethodType, functools.partial, property, staticmethod, classmethod)
UNKNOWN = "which the compiled back end cannot follow"
STATEFUL = "which has a state that cannot be watched"


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in code.co_consts:
        yield from codes_in(inner) if isinstance(inner, types.CodeType) else ()


def names_in(code: types.CodeType) -> set[str]:
    """Collect the names that some code mentions, and its strings, since one may be given to `getattr`."""
    each = (one.co_names + one.co_freevars + one.co_consts for one in codes_in(code))
    return {name for names in each for name in names if isinstance(name, str)}


def imports_in(code: types.CodeType) -> Iterator[str]:
    """Name the modules that some code imports. A relative import keeps its dots, and so is never found."""
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        instructions = [one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG"]
        for level, one in zip(instructions, instructions[2:], strict=False):
            if one.opname == "IMPORT_NAME":
                yield "." * level.argval + one.argval


def summary(value: Any, _: Any = None) -> Any:
    """Return what a tape assumes of a tensor or an array, or of a container apart from its items."""
    if isinstance(value, torch.Tensor):
        grad = value.grad if value.is_leaf else None
        address = None if grad is None else grad.layout == torch.strided and grad.data_ptr()
        return value.data_ptr(), value.requires_grad, value.shape, value.stride(), value.dtype, address
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    has_keys = isinstance(value, set | frozenset) or (isinstance(value, dict) and len(value) > 1)
    return tuple(map(id, value)) if has_keys and len(value) else len(value)


def _itself(_: Any, key: Any) -> Any:
    return key


def _referent(reference: Any, _: Any) -> Any:
    return reference()


def _imported(_: Any, name: str) -> Any:
    return sys.modules[name]


class Edge(NamedTuple):
    """One link from an object to another: `read(holder, key)` gave `value`."""

    read: Callable[[Any, Any], Any]
    holder: Any
    key: Any
    value: Any
    name: str | None = None  # the only name by which code can reach the value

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


class Reachable:
    """The graph of the objects that can be reached from some roots. Its mappings are keyed by an object's `id`."""

    def __init__(self, roots: Collection[Any], ignored: Collection[Any]) -> None:
        self.edges: dict[int, list[Edge]] = {id(one): [] for one in ignored}
        self.namespaces: dict[int, list[tuple[Mapping[str, Any], frozenset[str]]]] = {}  # with the names that they had
        self.unwatchable: dict[int, str] = {}  # why each cannot be watched
        self.functions: list[types.FunctionType] = []  # the user's functions
        self.imports: set[str] = set()  # the modules that those functions import
        self.generators = {*map(identity_of, (torch.default_generator, *torch.cuda.default_generators))}
        self._names: set[str] = set()  # the names that those functions mention
        self._modules: list[types.ModuleType] = []
        waiting = deque(roots)
        while waiting:
            self._walk(waiting)
            for module in self._modules:  # A module may be handed to any function, which then names its members.
                edges = self.edges[id(module)]
                new = [*_named(vars(module), self._names.intersection(vars(module)) - {one.name for one in edges})]
                edges += new
                waiting += (edge.value for edge in new)

    def _walk(self, waiting: deque[Any]) -> None:
        while waiting:
            value = waiting.popleft()
            if isinstance(value, torch.Generator):
                self.generators.add(identity_of(value))
            is_plain = isinstance(value, PLAIN) and not is_own(type(value).__module__)
            if id(value) in self.edges or is_plain or type(value) is type(Edge.read):
                continue
            if len(self.edges) > MOST_OBJECTS:
                self.unwatchable[id(value)] = "which is among too many objects to watch"
                continue
            self.edges[id(value)] = edges = list(self._edges_of(value))
            waiting += (edge.value for edge in edges if edge.read is not summary)

    def _edges_of(self, value: Any) -> Iterator[Edge]:
        kind = type(value)
        if isinstance(value, torch.Tensor):
            yield from self._edges_of_tensor(value)
        elif isinstance(value, CONTAINERS) or (kind is np.ndarray and not value.dtype.hasobject):
            yield from self._items_of(value)
            yield from _attributes(value, "default_factory") if isinstance(value, defaultdict) else ()
            yield from self._attributes_of(value) if is_own(kind.__module__) else ()
        elif isinstance(value, types.FunctionType):
            yield from self._edges_of_function(value)
        elif isinstance(value, types.ModuleType):
            self._modules += [value] if self._require(value, understands_module(value.__name__)) else []
        elif isinstance(value, type):
            self._require(value, understands_class(value))
            for base in (base for base in value.__mro__ if is_own(base.__module__)):
                yield from self._members_of(value, vars(base))
        elif isinstance(value, IN_C):
            self._require(value, understands_builtin(value))
            is_bound = not isinstance(getattr(value, "__self__", None), types.ModuleType)
            yield from _attributes(value, "__self__") if is_bound else ()
        elif isinstance(value, WRAPPERS):
            yield from _attributes(value, "__self__", "__func__", "func", "args", "keywords", "fget", "fset")
        elif kind is weakref.ref:
            yield Edge(_referent, value, None, value())
        elif kind is type(np.clip):
            self._require(value, understands(value.__module__, value.__name__))
        elif keeps_state_in_attributes(kind) and understands_class(kind):
            yield from self._attributes_of(value)
        elif kind is not object:
            self.unwatchable[id(value)] = STATEFUL
        if is_own(kind.__module__):
            yield from _attributes(value, "__class__")

    def _require(self, value: Any, is_understood: bool) -> bool:
        if not is_understood:
            self.unwatchable[id(value)] = UNKNOWN
        return is_understood

    def _edges_of_tensor(self, tensor: torch.Tensor) -> Iterator[Edge]:
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
            self.unwatchable[id(tensor)] = "which is a lazy, a sparse or a subclassed tensor"
            return
        if not tensor.is_leaf:
            self.unwatchable[id(tensor)] = "which has the gradient history of an earlier step"
        yield Edge(summary, tensor, None, summary(tensor))
        yield from _attributes(tensor, *TENSOR_HOOKS)
        yield from self._members_of(tensor, vars(tensor))

    def _items_of(self, value: Any) -> Iterator[Edge]:
        if (value.size if isinstance(value, np.ndarray) else len(value)) > LARGEST:
            self.unwatchable[id(value)] = f"which has over {LARGEST:,} items. Keep them in a tensor"
            return
        yield Edge(summary, value, None, summary(value))
        if isinstance(value, Mapping | set | frozenset):
            yield from (Edge(_itself, value, key, key) for key in value if not isinstance(key, str | int))
        if not isinstance(value, set | frozenset | np.ndarray):
            pairs = value.items() if isinstance(value, Mapping) else enumerate(value)
            yield from (Edge(operator.getitem, value, key, item) for key, item in pairs)

    def _members_of(self, value: Any, namespace: Mapping[str, Any]) -> Iterator[Edge]:
        self.namespaces.setdefault(id(value), []).append((namespace, frozenset(namespace)))
        return _named(namespace, namespace)

    def _attributes_of(self, value: Any) -> Iterator[Edge]:
        slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
        yield from (edge._replace(name=edge.key) for edge in _attributes(value, *slots) if edge.key[:2] != "__")
        if isinstance(namespace := getattr(value, "__dict__", None), dict):
            yield from self._members_of(value, namespace)

    def _edges_of_function(self, function: types.FunctionType) -> Iterator[Edge]:
        module = function.__globals__.get("__name__")
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is empty.
                yield Edge(getattr, cell, "cell_contents", cell.cell_contents, name if is_own(module) else None)
        if not is_own(module):
            self._require(function, understands(module, function.__name__))
            return
        self.functions.append(function)
        yield from _attributes(function, "__code__", "__defaults__", "__kwdefaults__")
        yield from self._attributes_of(function)
        names = names_in(function.__code__)
        self._names |= names
        yield from _named(function.__globals__, names & function.__globals__.keys())
        for name in {name for code in codes_in(function.__code__) for name in imports_in(code)} & sys.modules.keys():
            self.imports.add(name)
            for module in {name, name.partition(".")[0]}:
                yield Edge(_imported, None, module, sys.modules[module], name)
