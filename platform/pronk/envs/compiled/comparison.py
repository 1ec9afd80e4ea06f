"""The comparison of what a step did in compiled code with what it does in Python."""

import collections
import enum
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from pronk.envs.compiled.facts import is_immutable, own_attribute
from pronk.envs.compiled.kinds import sites_under
from pronk.envs.compiled.program import Program

# Rounding may differ, since NumPy has its own sines and sums. These tolerances cover one step in float32.
RELATIVE = 1e-4
ABSOLUTE = 1e-5  # as a share of an array's largest item, or of 1
WATCHED_LEAVES = 200
LONGEST_NAME = 60
Leaves = list[tuple[str, Any]]


class StateReader:
    """A reader that lists the values in an env's Python objects that compiled code may change."""

    def __init__(self, program: Program, everything: bool = False) -> None:
        """Choose the fields to list. With `everything`, include those that the code only reads."""
        self._fields: dict[type, dict[Any, None]] = collections.defaultdict(dict)
        for site in sites_under(program.root):
            self._fields[site.cls] |= {
                name: None
                for name in site.fields
                if isinstance(name, str) and (everything or program.is_live(site, name))
            }

    def __call__(self, value: Any, name: str) -> Iterator[tuple[str, Any]]:
        seen = set()
        waiting = [(name, value)]
        while waiting:
            name, value = waiting.pop()
            name = name[-LONGEST_NAME:]
            if is_immutable(value):
                yield name, value
            elif isinstance(value, np.ndarray):
                yield name, value.copy()
            elif isinstance(value, set | frozenset):
                yield name, {one if is_immutable(one) or isinstance(one, tuple) else type(one) for one in value}
            elif isinstance(value, tuple) or id(value) not in seen:
                seen.add(id(value))
                if isinstance(value, dict | list | tuple | collections.deque):
                    yield name, len(value)
                    pairs = value.items() if isinstance(value, dict) else enumerate(value)
                    waiting += [(f"{name}[{key if is_immutable(key) else ''}]", item) for key, item in pairs]
                waiting += [(f"{name}.{one}", own_attribute(value, one)) for one in self._fields.get(type(value), ())]


class GlobalsWatch:
    """A watch that notices when something outside the compiled code has changed a global that the code reads."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._read = StateReader(program, everything=True)
        # Compiled code reads a global array where it is, and a large table is left to the checks.
        every = (one for one in program.facts.shared.values() if not isinstance(one, np.ndarray))
        self._watched = [(one, leaves) for one in every if len(leaves := self._leaves_of(one)) < WATCHED_LEAVES]

    def _leaves_of(self, shared: Any) -> list[Any]:
        leaves = itertools.islice(self._read(shared, ""), WATCHED_LEAVES)
        return [(name, one.tobytes() if isinstance(one, np.ndarray) else one) for name, one in leaves]

    def have_changed(self) -> bool:
        return self._program.is_outdated() or any(self._leaves_of(one) != leaves for one, leaves in self._watched)


def agree(ours: Any, theirs: Any) -> bool:
    if not all(
        isinstance(one, int | float | np.generic | np.ndarray) and not isinstance(one, enum.Enum)
        for one in (ours, theirs)
    ):
        return not isinstance(ours, np.ndarray) and not isinstance(theirs, np.ndarray) and bool(ours == theirs)
    if np.shape(ours) != np.shape(theirs):
        return False
    if np.all(ours == theirs):
        return True
    if np.asarray(theirs).dtype.kind != "f":
        return False
    scale = np.abs(np.nan_to_num(theirs, posinf=0, neginf=0)).max(initial=1)
    return np.allclose(ours, theirs, RELATIVE, ABSOLUTE * scale, equal_nan=True)


def first_difference(ours: Leaves, theirs: Leaves) -> str | None:
    for (name, value), (their_name, wanted) in zip(ours, theirs, strict=False):
        if name != their_name or not (value is wanted or agree(value, wanted)):
            return f"{their_name} was {_shown(value)}, where Python has {_shown(wanted)}"
    return None if len(ours) == len(theirs) else "its state had other parts than in Python"


def _shown(value: Any) -> str:
    return f"{' '.join(str(value).split()):.60}"
