"""The Python state that a recorded step could have read. Its tape holds only while all of that stays as it was.

Before the step, all that can be reached from the algorithm is noted. After it, only what the code that ran has a name
for is watched. So a counter that the step never mentions may change freely.
"""

import dis
import gc
import inspect
import math
import operator
import sys
import traceback
import types
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pronk.backends.compiled.numbers import Live, Slot, is_number, value_of
from pronk.backends.compiled.reach import VARIES, Edge, Reach, codes_in, is_own, is_steady, names_in, summary

UNSEEN_GLOBALS = frozenset(["print", "open", "input", "eval", "exec", "breakpoint", "__import__"])
UNSEEN_METHODS = frozenset(["numpy", "tolist", "manual_seed", "set_rng_state", "set_state", "fork_rng", "as_strided"])
CALLERS = (f"{__package__}.backend", f"{__package__}.actor")  # beyond their frames is whoever began the job
IN_MODULES = ("_parameters", "_buffers", "_modules")  # where a torch module keeps what seem to be its attributes
ANY_NAME = frozenset(["getattr", "hasattr", "setattr", "vars", "globals", "__dict__", "attrgetter", "asdict"])


class Obstacle(NamedTuple):
    why: str
    line: str | None

    def __str__(self) -> str:
        return f"{self.line or 'the step'} {self.why}"


class Change(NamedTuple):
    name: str | None  # the last on the way to it
    slot: Slot | None  # if it is of one number to another


def _line(file: str, number: int | None) -> str:
    path = Path(file)
    return f"{path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path}:{number}"


def users_line(frame: types.FrameType | None) -> str | None:
    """The innermost line of the user's that the step is in."""
    while frame and frame.f_globals.get("__name__") not in CALLERS:
        if is_own(frame.f_globals.get("__name__")):
            return _line(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


def line_of_error(error: BaseException) -> str | None:
    own = [pair for pair in traceback.walk_tb(error.__traceback__) if is_own(pair[0].f_globals.get("__name__"))]
    return _line(own[-1][0].f_code.co_filename, own[-1][1]) if own else None


def _serves_an_import(frame: types.FrameType) -> bool:
    """torch imports some modules in a process's first step, and any package may have a hook that looks for them."""
    for one, _ in traceback.walk_stack(frame):
        if one.f_code.co_name == "<module>":
            return False
        if str(one.f_globals.get("__name__")).startswith("importlib._bootstrap"):
            return True
    return False


class Watch:
    def __init__(self, roots: Collection[Any], ignored: Collection[Any]) -> None:
        self._roots = roots
        self._reach = Reach(roots, ignored)
        self.generators = self._reach.generators
        self.optimizers = self._reach.optimizers
        self._ran: dict[types.CodeType, bool] = {}  # whether each is the user's
        self._names: set[str] | None = None  # by which the step could read. None is any
        self._edges: list[tuple[Edge, str | None]] = []
        self._namespaces: list[tuple[dict[str, Any], frozenset[str]]] = []

    @contextmanager
    def following(self) -> Iterator[None]:
        """Note the code that runs in this thread."""

        def note(frame: types.FrameType, event: str, _: Any) -> None:
            if event == "call" and frame.f_code not in self._ran:
                own = is_own(frame.f_globals.get("__name__"))
                if not (own and _serves_an_import(frame)):
                    self._ran[frame.f_code] = own

        before = sys.getprofile()
        collects = gc.isenabled()
        gc.disable()  # or its callbacks would seem to be part of the step
        sys.setprofile(note)
        try:
            yield
        finally:
            if collects:
                gc.enable()
            sys.setprofile(before if callable(before) else None)

    def uses_of_math(self) -> list[Slot]:
        """The user's globals that are the module `math`, or one of its functions."""
        edges = (edge for function in self._reach.functions for edge in self._reach.edges[id(function)])
        found = (
            edge
            for edge in edges
            if edge.value is math or (inspect.isbuiltin(edge.value) and edge.value.__self__ is math)
        )
        return list(
            {(id(one.holder), one.key): Slot(one.holder, one.key) for one in found if type(one.holder) is dict}.values()
        )

    @property
    def users_code(self) -> list[types.CodeType]:
        return [code for code, own in self._ran.items() if own]

    def _instructions(self) -> Iterator[tuple[dis.Instruction, str]]:
        for code in self.users_code:
            for one in dis.get_instructions(code):
                yield one, _line(code.co_filename, one.positions.lineno if one.positions else None)

    def line_of(self, name: str | None) -> str | None:
        """Where the user's code sets that name, or else first mentions it, or else begins."""
        found = [pair for pair in self._instructions() if name and pair[0].argval == name]
        found.sort(key=lambda pair: not pair[0].opname.startswith("STORE"))
        beginnings = (_line(code.co_filename, code.co_firstlineno) for code in self.users_code)
        return found[0][1] if found else next(beginnings, None)

    def settle(self, live: Collection[Any]) -> Obstacle | None:
        """Once the step has run: watch what it could have read, but for the `live` slots; or say why that cannot be."""
        own_names = set[str]().union(*map(names_in, self.users_code))
        names = own_names.union(IN_MODULES, *(code.co_names for code in self._ran))
        self._names = None if own_names & ANY_NAME else names
        reach = self._reach
        seen = set[int]()
        idle = {id(one) for one in reach.functions if one.__code__ not in self._ran}
        waiting: list[tuple[Any, str | None]] = [(one, None) for one in (*self._roots, *reach.functions)]
        obstacle = self._unseen_calls()
        while waiting:
            value, name = waiting.pop()
            if id(value) in reach.unsteady and (name is None or name in own_names or self._names is None):
                obstacle = obstacle or Obstacle(
                    f"uses {name or 'a default'}, {reach.unsteady[id(value)]}", self.line_of(name)
                )
            if value is np and "random" in own_names:
                obstacle = obstacle or Obstacle("draws from NumPy, and not from torch", self.line_of("random"))
            if id(value) in seen or id(value) in idle:
                continue
            seen.add(id(value))
            self._namespaces += [reach.namespaces[id(value)]] if id(value) in reach.namespaces else []
            for edge in reach.edges.get(id(value), ()):
                if self._can_name(edge.name) and (id(edge.holder), edge.key) not in live:
                    self._edges.append((edge, edge.name or name))
                    waiting += [(edge.value, edge.name or name)] * (edge.read is not summary)
        self._prepare()
        del self._reach
        return obstacle

    def _can_name(self, name: str | None) -> bool:
        return name is None or (not name.startswith("__") if self._names is None else name in self._names)

    def _unseen_calls(self) -> Obstacle | None:
        for one, line in self._instructions():
            is_method = one.opname in ("LOAD_ATTR", "LOAD_METHOD") and one.argval in UNSEEN_METHODS
            if is_method or (one.opname == "LOAD_GLOBAL" and one.argval in UNSEEN_GLOBALS):
                return Obstacle(f"calls {one.argval}", line)
            if one.opname == "IMPORT_NAME" and not is_steady(one.argval):
                return Obstacle(f"imports {one.argval}, {VARIES}", line)
        known = {code for function in self._reach.functions for code in codes_in(function.__code__)}
        for code in (code for code in self.users_code if code not in known):
            return Obstacle("is called in a way that cannot be watched", _line(code.co_filename, code.co_firstlineno))
        return None

    def _prepare(self) -> None:
        """Lists for `holds` to go through without a loop in Python."""
        edges = [edge for edge, _ in self._edges]
        self._same: list[list[Any]] = [
            [edge[field] for edge in edges if edge.read is not summary] for field in range(4)
        ]
        summarised = [edge for edge in edges if edge.read is summary]
        self._sized = [edge.holder for edge in summarised if type(edge.value) is int]
        self._sizes = [edge.value for edge in summarised if type(edge.value) is int]
        self._sized += [namespace for namespace, _ in self._namespaces]
        self._sizes += [len(names) for _, names in self._namespaces]
        self._others = [edge.holder for edge in summarised if type(edge.value) is not int]
        self._summaries = [edge.value for edge in summarised if type(edge.value) is not int]

    def holds(self) -> bool:
        reads, holders, keys, values = self._same
        with suppress(LookupError, AttributeError, ValueError):
            alike = all(map(operator.is_, map(operator.call, reads, holders, keys), values))
            if alike and [*map(len, self._sized)] == self._sizes and [*map(summary, self._others)] == self._summaries:
                return True
        if self.changes():
            return False
        self._same[3] = [*map(operator.call, reads, holders, keys)]  # they are equal, so this is quick next time
        self._sizes = [*map(len, self._sized)]
        return True

    def changes(self) -> list[Change]:
        changes = [Change(name, _slot_of(edge)) for edge, name in self._edges if not edge.holds()]
        for namespace, had in self._namespaces:
            changes += [Change(name, None) for name in namespace.keys() - had if self._can_name(name)]
        return changes

    def _holders(self) -> list[Any]:
        every = [*(edge.holder for edge, _ in self._edges), *(namespace for namespace, _ in self._namespaces)]
        return [one for one in {id(one): one for one in every}.values() if isinstance(one, dict | list | deque)]

    def settle_numbers(self) -> None:
        """Give plain numbers back to whatever the step has stored a live one in."""
        for holder in self._holders():
            for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
                if type(value) is Live:
                    holder[key] = value.value
                elif type(value) is tuple and Live in map(type, value):
                    holder[key] = tuple(map(value_of, value))

    def undo(self) -> None:
        """As far as it is a matter of attributes and items."""
        for edge, _ in self._edges:
            if edge.read is operator.getitem and isinstance(edge.holder, dict | list) and not edge.holds():
                edge.holder[edge.key] = edge.value


def _slot_of(edge: Edge) -> Slot | None:
    if edge.read is operator.getitem and isinstance(edge.holder, dict | list) and is_number(edge.value):
        with suppress(LookupError):
            return Slot(edge.holder, edge.key) if is_number(value_of(edge.holder[edge.key])) else None
    return None
