"""Users' own code, named in a config as `module:name` or `module.name`."""

import copy
import functools
import importlib
import pkgutil
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pronk.errors import Refused, user_frames, with_frames

Target = str | Mapping[str, Any]
"""A bare name, or a mapping of `_target_` and keyword arguments."""


def use_launch_folder() -> None:
    """Let `env.id=my_env:Id-v0` and the like find modules there, as `python -m` would."""
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))


def is_library(module: object) -> bool:
    """Return whether a module is pronk's, Python's, or an installed package's."""
    homes = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    homes.append(str(Path(__file__).parents[1]))
    file = getattr(module, "__dict__", {}).get("__file__")
    return not isinstance(file, str) or any(map(Path(file).is_relative_to, homes))


def target_name(target: Target) -> str:
    return target if isinstance(target, str) else str(target.get("_target_", ""))


def locate(name: str, key: str) -> Any:
    """Import `name`, which the config gave under `key`."""
    importlib.invalidate_caches()
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        problem = f"{key}: cannot import {name!r} ({error})."
        if not user_frames(error):
            problem += " Write module:name, for a module that is installed or lies in the launch folder."
        raise Refused(with_frames(problem, error)) from error


def bind(target: Target, key: str) -> functools.partial[Any]:
    """Return the callable that `target` names, with a copy of the target's keyword arguments filled in."""
    found = locate(target_name(target), key)
    if not callable(found):
        raise Refused(f"{key}: {target_name(target)} is not a class or function.")
    arguments = {} if isinstance(target, str) else {k: v for k, v in target.items() if k != "_target_"}
    return functools.partial(found, **copy.deepcopy(arguments))
