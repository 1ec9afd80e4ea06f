"""The Python state that a recorded step could have read. Its tape holds only while all of that stays as it was.

Before the step, all that can be reached from the roots is noted. After it, only what the code that ran has a name
for is watched. So a counter that the step never mentions may change freely. All that the user's code calls, or has a
name for, must be listed in `understood.py` or be of a kind that `state.py` can watch.
"""

import builtins
import dis
import functools
import gc
import inspect
import itertools
import math
import operator
import sys
import traceback
import types
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from pronk.compiler.guards.numbers import Live, Slot, is_number, value_of
from pronk.compiler.guards.state import UNKNOWN, Edge, Reachable, codes_in, imports_in, names_in, summary
from pronk.compiler.guards.understood import is_own, understands, understands_builtin
from pronk.internals.torch import global_hooks, global_switches

BOUNDARY = "CALLS_TRACED_CODE"  # A module with this global calls what is traced, so no line beyond it is the step's.
IN_MODULES = ("_parameters", "_buffers", "_modules")  # where a torch module keeps what seem to be its attributes
ANY_NAME = frozenset([
    "getattr", "hasattr", "setattr", "vars", "globals", "__dict__", "__getattribute__", "attrgetter", "methodcaller",
    "asdict", "astuple",
])  # fmt: skip
# Python enters these for a step that has not called them by name. A NumPy function is checked where it is named.
INDIRECT = ("importlib.", "warnings.", "numpy.", "weakref.", "_weakrefset.", "torch._library.simple_registry.")
READS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")


class Obstacle(NamedTuple):
    """The reason why a step cannot be compiled, and the user's line that causes it."""

    why: str
    line: str | None

    def __str__(self) -> str:
        return f"{self.line or 'the step'} {self.why}"


class Change(NamedTuple):
    """A change to the watched state."""

    name: str | None  # the last name on the path to what changed
    slot: Slot | None  # set if one number has replaced another
    edge: Edge | None = None


def _file(name: str) -> Path:
    path = Path(name)
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _line(file: str, number: int | None) -> str:
    return f"{_file(file)}:{number}"


def users_line(frame: types.FrameType | None) -> str | None:
    """Return the innermost line of the user's code that the step is in, if there is one."""
    while frame and BOUNDARY not in frame.f_globals:
        if is_own(frame.f_globals.get("__name__")):
            return _line(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


def line_of_error(error: BaseException) -> str | None:
    own = [pair for pair in traceback.walk_tb(error.__traceback__) if is_own(pair[0].f_globals.get("__name__"))]
    return _line(own[-1][0].f_code.co_filename, own[-1][1]) if own else None


def _serves_an_import(frame: types.FrameType) -> bool:
    """Say whether the import machinery has called a frame.

    torch imports some modules in a process's first step, and any package may have a hook that looks for them.
    """
    for one, _ in traceback.walk_stack(frame):
        if one.f_code.co_name == "<module>":
            return False
        if str(one.f_globals.get("__name__")).startswith("importlib._bootstrap"):
            return True
    return False


class Watch:
    """The guard on the Python state that one step could have read."""

    def __init__(self, roots: Collection[Any], ignored: Collection[Any]) -> None:
        self._roots = [*roots, *global_hooks()]
        self._reachable = Reachable(self._roots, ignored)
        self._switches = global_switches()
        self.reaches_users_code = bool(self._reachable.functions)
        self.generators = self._reachable.generators
        self._ran: dict[types.CodeType, bool] = {}  # whether each is the user's
        self._globals: dict[types.CodeType, dict[str, Any]] = {}  # the globals of each piece of code that ran
        self._unknown_call: Obstacle | None = None
        self._names: set[str] | None = None  # the names that the step could read, or None for any
        self._edges: list[tuple[Edge, str | None]] = []
        self._namespaces: list[tuple[Mapping[str, Any], frozenset[str]]] = []

    @contextmanager
    def following(self) -> Iterator[None]:
        """Note the code that runs in this thread, and check each function that the user's code calls."""
        ran = self._ran

        def note(frame: types.FrameType, event: str, function: Any) -> None:
            if event == "c_call":
                if ran.get(frame.f_code) and not understands_builtin(function):
                    self._refuse_call(function.__name__, frame)
            elif event == "call":
                code = frame.f_code
                if code not in ran:
                    self._note_code(frame)
                if not ran.get(code, True) and (caller := frame.f_back) and ran.get(caller.f_code):
                    module = frame.f_globals.get("__name__")
                    is_indirect = f"{module}.".startswith(INDIRECT) or code.co_name in ("__del__", "__getattr__")
                    if not (is_indirect or understands(module, code.co_name)):
                        self._refuse_call(code.co_name, caller)

        before = sys.getprofile()
        collects = gc.isenabled()
        gc.disable()  # The collector's callbacks would seem to be part of the step.
        sys.setprofile(note)
        try:
            yield
        finally:
            if collects:
                gc.enable()
            sys.setprofile(before if callable(before) else None)

    def _note_code(self, frame: types.FrameType) -> None:
        own = is_own(frame.f_globals.get("__name__"))
        if not (own and _serves_an_import(frame)):
            self._ran[frame.f_code] = own
            self._globals[frame.f_code] = frame.f_globals

    def _refuse_call(self, name: str, caller: types.FrameType) -> None:
        line = _line(caller.f_code.co_filename, caller.f_lineno)
        self._unknown_call = self._unknown_call or Obstacle(f"calls {name}, {UNKNOWN}", line)

    def uses_of_math(self) -> list[Slot]:
        """List the user's globals that are the module `math`, or one of its functions."""
        edges = (edge for function in self._reachable.functions for edge in self._reachable.edges[id(function)])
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

    @property
    def catches_errors(self) -> bool:
        """Say whether the user's code that ran has an `except` clause, or could be suppressing an error."""
        pairs = itertools.pairwise(one for one, _ in self._instructions())
        return any(
            one.argval == "suppress" or (one.opname == "PUSH_EXC_INFO" and after.opname != "WITH_EXCEPT_START")
            for one, after in pairs
        )

    def _instructions(self, *codes: types.CodeType) -> Iterator[tuple[dis.Instruction, str]]:
        for code in codes or self.users_code:
            file = _file(code.co_filename)
            for one in (one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG"):
                yield one, f"{file}:{one.positions.lineno if one.positions else None}"

    def line_of(self, name: str | None) -> str | None:
        """Return the line where the user's code sets that name, or else first mentions it, or else begins."""
        found = [pair for pair in self._instructions() if name and pair[0].argval == name]
        found.sort(key=lambda pair: not pair[0].opname.startswith("STORE"))
        beginnings = (_line(code.co_filename, code.co_firstlineno) for code in self.users_code)
        return found[0][1] if found else next(beginnings, None)

    def settle(self, live: Collection[Any]) -> Obstacle | None:
        """Start to watch what the finished step could have read, but for the `live` slots. Return any obstacle."""
        own_names = set[str]().union(*map(names_in, self.users_code))
        names = own_names.union(IN_MODULES, *(code.co_names for code in self._ran))
        self._names = None if own_names & ANY_NAME else names
        reachable = self._reachable
        seen = set[Any]()
        idle = {id(one) for one in reachable.functions if one.__code__ not in self._ran}
        waiting: list[tuple[Any, str | None]] = [(one, None) for one in (*self._roots, *reachable.functions)]
        members = self._members_read(own_names)
        obstacle = self._unknown_code()
        while waiting:
            value, name = waiting.pop()
            # torch keeps a module's hooks and parts under names that begin with an underscore.
            is_used = name is None or name in own_names or name.startswith("_") or self._names is None
            if id(value) in reachable.unwatchable and is_used and id(value) not in idle:
                why = f"uses {name or 'a default'}, {reachable.unwatchable[id(value)]}"
                obstacle = obstacle or Obstacle(why, self.line_of(name))
            is_library = isinstance(value, types.ModuleType) and not is_own(value.__name__)
            identity = (id(value), name) if is_library else id(value)
            if identity in seen or id(value) in idle:
                continue
            seen.add(identity)
            self._namespaces += reachable.namespaces.get(id(value), ())
            edges = reachable.edges.get(id(value), [])
            if is_library:
                wanted = members.get(name, own_names) if is_used else set()
                edges = [edge for edge in edges if edge.name in wanted]
                for late in wanted.intersection(vars(value)) - {edge.name for edge in edges}:
                    obstacle = obstacle or Obstacle(f"uses {late}, {UNKNOWN}", self.line_of(late))
            for edge in edges:
                if self._can_name(edge.name) and (id(edge.holder), edge.key) not in live:
                    self._edges.append((edge, edge.name or name))
                    waiting += [(edge.value, edge.name or name)] * (edge.read is not summary)
        self._prepare()
        del self._reachable, self._globals
        return obstacle or self._unknown_call

    def _can_name(self, name: str | None) -> bool:
        return name is None or (not name.startswith("__") if self._names is None else name in self._names)

    def _members_read(self, own_names: set[str]) -> dict[Any, set[str]]:
        """Map each name to the attributes that the user's code reads of it, or to any if it hands the name on."""
        members: dict[Any, set[str]] = {}
        for (one, _), (after, _) in itertools.pairwise(self._instructions()):
            if isinstance(one.argval, str) and one.opname.startswith(("LOAD", "IMPORT")):
                is_read = after.opname in READS_ATTRIBUTE and one.opname.startswith("LOAD")
                if not is_read:
                    members[one.argval] = own_names
                elif members.get(one.argval) is not own_names:
                    members.setdefault(one.argval, set()).add(after.argval)
        return members

    def _unknown_code(self) -> Obstacle | None:
        for code in self.users_code:
            for one, line in self._instructions(code):
                is_global = one.opname == "LOAD_GLOBAL" and one.argval not in self._globals[code]
                if is_global and hasattr(builtins, one.argval) and not understands("builtins", one.argval):
                    return Obstacle(f"calls {one.argval}, {UNKNOWN}", line)
            for name in sorted(set(imports_in(code)) - self._reachable.imports):
                return Obstacle(f"imports {name}, {UNKNOWN}", self.line_of(name.lstrip(".")))
        known = {code for function in self._reachable.functions for code in codes_in(function.__code__)}
        for code in (code for code in self.users_code if code not in known):
            return Obstacle("is called in a way that cannot be watched", _line(code.co_filename, code.co_firstlineno))
        return None

    def _prepare(self) -> None:
        """Build the lists that `holds` goes through without a loop in Python."""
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
        if global_switches() != self._switches:
            return False
        with suppress(LookupError, AttributeError, ValueError):
            alike = all(map(operator.is_, map(operator.call, reads, holders, keys), values))
            if alike and [*map(len, self._sized)] == self._sizes and [*map(summary, self._others)] == self._summaries:
                return True
        if self.changes():
            return False
        # Keeping the equal objects makes the next check quick.
        self._same[3] = [*map(operator.call, reads, holders, keys)]
        self._sizes = [*map(len, self._sized)]
        return True

    def changes(self) -> list[Change]:
        changes = [Change(name, _slot_of(edge), edge) for edge, name in self._edges if not edge.holds()]
        for namespace, had in self._namespaces:
            changes += [Change(name, None) for name in namespace.keys() - had if self._can_name(name)]
        return changes + [Change("a setting of torch", None)] * (global_switches() != self._switches)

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

    def undo(self) -> list[Callable[[], Any]]:
        """Put back the attributes and items that have changed, and return the calls that would change them again."""
        redo: list[Callable[[], Any]] = []
        for read, holder, key, value, _ in (edge for edge, _ in self._edges if not edge.holds()):
            if read is not operator.getitem or not isinstance(holder, dict | list):
                continue
            if key in (holder if isinstance(holder, dict) else range(len(holder))):
                redo.insert(0, functools.partial(operator.setitem, holder, key, holder[key]))
                holder[key] = value
            elif isinstance(holder, dict):
                redo.insert(0, functools.partial(holder.pop, key))
                holder[key] = value
        return redo


def _slot_of(edge: Edge) -> Slot | None:
    if edge.read is operator.getitem and isinstance(edge.holder, dict | list) and is_number(edge.value):
        with suppress(LookupError):
            return Slot(edge.holder, edge.key) if is_number(value_of(edge.holder[edge.key])) else None
    return None
