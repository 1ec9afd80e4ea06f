"""What the translator understands beyond the user's own code. `library/` fills these tables as it is imported."""

import collections
import enum
import functools
import logging
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

LIBRARY = f"{__package__}.library"
REPLACEMENTS: dict[Any, Any] = {}  # from a function or a class to what is translated in its place
SCALAR_FORMS: dict[Any, Any] = {}  # from a NumPy ufunc to a function of its single items
METHODS: dict[type, type] = {}  # from a built-in type to a class that has its methods
STAND_INS: dict[str, Callable[[Any], Any]] = {}  # from a class's full name to what makes a plain object of its value
PURE: set[Any] = set()  # functions that are simply called while translating, if all their arguments are constants
SEQUENCES = (list, collections.deque, tuple)  # the classes of a site that is a row of items
# Code of these packages is never translated. What is understood of them is in the tables above.
FOREIGN = frozenset([*sys.stdlib_module_names, "numpy", "pandas", "scipy", "torch", "jax", "matplotlib", "numba"])
NUMERICAL = (
    "math.",
    "statistics.",
    "scipy.special.",
    "scipy.linalg.",
    "scipy.signal.",
    "scipy.ndimage.",
    "scipy.spatial.distance.",
)
IMMUTABLE = (
    type(None), type(...), type(NotImplemented), int, float, str, bytes, np.generic, np.dtype, np.finfo, np.iinfo,
    enum.Enum, type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, np.ufunc, type(np.sum),
    type(np.random.default_rng), logging.Logger, types.UnionType, type(np.r_), type(np.c_), type(np.mgrid),
)  # fmt: skip


class Primitive:
    """A function of the library that writes LLVM itself. It is given the translator, and then the values."""

    def __init__(self, write: Callable[..., Any], splits: bool) -> None:
        self.write = write
        self.splits = splits  # whether it is called once for each member of a union


class lazy(functools.cached_property):
    """An attribute of a stand-in that is worked out in Python, and only if compiled code reads it."""


class StandIn:
    """A plain object that holds the value of one whose class is written in C, such as a dict."""

    stands_for: type
    original: Any  # the value that it was made from, unless compiled code made it
    is_stream = False  # whether it is a source of random numbers, which envs may share

    def begin(self) -> Any:
        """Return the object that `restore` will fill, if the things in it may refer back to it."""

    def restore(self) -> Any:
        """Return the value in Python's own form."""
        raise NotImplementedError


def primitive(write: Callable[..., Any]) -> Any:
    """Mark a primitive that is called once for each member of a union."""
    return Primitive(write, splits=True)


def whole_primitive(write: Callable[..., Any]) -> Any:
    """Mark a primitive that is given each union whole, and not one member at a time."""
    return Primitive(write, splits=False)


def registering(table: dict[Any, Any]) -> Callable[..., Callable[[T], T]]:
    """Return a decorator factory, which enters what it decorates in a table under some keys."""

    def for_keys(*keys: Any) -> Callable[[T], T]:
        def enter(value: T) -> T:
            table.update(dict.fromkeys(keys, value))
            return value

        return enter

    return for_keys


replaces = registering(REPLACEMENTS)
scalar_form = registering(SCALAR_FORMS)
methods_of = registering(METHODS)
stands_in_for = registering(STAND_INS)


def static(function: T) -> T:
    """Mark a function of the library that runs while translating, on constants."""
    PURE.add(function)
    return function


def full_name(cls: type) -> str:
    return f"{cls.__module__.partition('.')[0]}.{cls.__name__}"


def is_foreign(value: Any) -> bool:
    """Say whether a function, a class or a module is of a package whose code is not translated."""
    module = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
    if isinstance(value, types.FunctionType):  # A decorator may have given it the name of the user's module.
        module = value.__globals__.get("__name__")
    return str(module or "builtins").partition(".")[0] in FOREIGN


def is_library(value: Any) -> bool:
    return str(getattr(value, "__module__", None)).startswith(LIBRARY)


def is_numerical(function: Any) -> bool:
    """Say whether a function of a library only works out a result from its arguments."""
    if isinstance(function, np.ufunc | type(np.sum)):
        return not function.__name__.startswith("save")
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        return function.__name__ in ("reduce", "accumulate", "outer")
    if isinstance(function, types.MethodDescriptorType):
        return function.__objclass__ is np.ndarray and not function.__name__.startswith(("dump", "tofile", "set"))
    return not isinstance(function, type) and f"{getattr(function, '__module__', '')}.".startswith(NUMERICAL)


def is_stream(value: Any) -> bool:
    """Say whether a value is a generator of random numbers."""
    return getattr(STAND_INS.get(full_name(type(value))), "is_stream", False)


class Keywords(tuple):
    """What `**kwargs` holds in the library, as pairs of a name and a value."""
