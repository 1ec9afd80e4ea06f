"""Numba: where a function is cached, its compiled form, and the LLVM that pronk shares with it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import cgutils, codegen
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps

__all__ = ["cgutils", "dumps", "global_compiler_lock"]


def cpu_features() -> str:
    """Return the CPU features that Numba compiles for."""
    named = numba.config.CPU_FEATURES
    return codegen.get_host_cpu_features() if named is None else named


class _Cache(FunctionCache):
    """A function cache in which an entry that cannot be read or written costs a compile, and no more."""

    def __init__(self, function: Callable[..., Any], entries: Callable[[str, str], Any]) -> None:
        super().__init__(function)
        self._cache_file = entries(self.cache_path, self._impl.filename_base)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load an entry. Numba's own method first loads all that it could compile, SciPy too: 60 MB and 0.4 s."""
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            self._save_overload(sig, data)


def cache_in(compiled: Any, entries: Callable[[str, str], Any]) -> None:
    """Cache a function in `entries(folder, name)`, which has `load` and `save`.

    Raise RuntimeError if no folder can be written.
    """
    compiled._cache = _Cache(compiled.py_func, entries)


def allow_c_calls(compiled: Any) -> None:
    compiled.targetoptions["no_cfunc_wrapper"] = False


def c_address(compiled: Any) -> int:
    """Return the address of the C entry point of a function that has one signature."""
    (only,) = compiled.overloads.values()
    return only.library.get_pointer_to_function(only.fndesc.llvm_cfunc_wrapper_name)
