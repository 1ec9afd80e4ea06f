"""The state of one pass over an env's code. Every call is translated in place, so it all becomes one function."""

import ast
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pronk.envs.compiled.facts import Facts
from pronk.envs.compiled.kinds import INT, NONE, WORD, Site, Unsupported, Value
from pronk.envs.compiled.registry import is_library, registering
from pronk.envs.compiled.translation.source import Scope, file_of
from pronk.envs.compiled.translation.writer import Label, Writer

RULES: dict[type, Callable[..., Any]] = {}  # how each class of syntax node is translated
rule = registering(RULES)
LEAVES = (ast.Name, ast.Constant)
PLAIN_WORDS = {
    ast.ClassDef: "defines a class",
    ast.AsyncFunctionDef: "defines a coroutine",
    ast.Starred: "unpacks a value with *",
}


@dataclass(eq=False)
class Frame:
    """One call of a function."""

    number: int
    function: types.FunctionType  # the function whose globals it has
    scope: Scope
    parent: "Frame | None" = None  # the frame that it was defined in
    holder: Value | None = None  # the object that has its function's cells, if each copy of the env has its own
    first_argument: Value = NONE
    returns: Label = field(default_factory=Label)
    loops: list[tuple[Label, Label]] = field(default_factory=list)  # where `break` and `continue` go
    on_yield: Callable[[Value], Any] | None = None

    def __post_init__(self) -> None:
        self.is_library = is_library(self.function)
        self.file = file_of(self.function)


@dataclass(eq=False)
class Closure:
    """A function that compiled code has defined. It may be handed to other functions, but not outlive its frame."""

    node: Any
    frame: Frame


class Place(NamedTuple):
    """The point of the code that is being translated."""

    frame: Frame
    node: Any
    users: tuple[str, Any] | None  # the innermost file and node that are not the library's
    calls: tuple[Any, ...]  # the functions that it is in, from the outermost


def short_path(file: str) -> str:
    path = Path(file)
    if "site-packages" in path.parts:
        return Path(*path.parts[path.parts.index("site-packages") + 1 :]).as_posix()
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


class Translator(Writer):
    """A writer that follows Python's syntax, and knows the frame and the line that it is in."""

    place: Place

    def __init__(self, facts: Facts, root: Site) -> None:
        super().__init__(facts)
        self.root = Value(root, ("%root",))  # the object that holds the env and its buffers
        self.callouts: list[Any] = []
        self.stack: list[str] = []
        self.lifetimes = facts.lifetimes(root)
        self.fresh: set[str] = set()  # the pointers that allocations have returned

    @property
    def frame(self) -> Frame:
        return self.place.frame

    def where(self) -> str:
        users = self.place.users
        return f"{users[0]}:{users[1].lineno}" if users else "what it returns"

    def here(self, key: Hashable = None) -> Hashable:
        """Return a key for this point of the code that is the same in each pass."""
        return self.path, self.place.node, key

    def on_stack(self, words: int) -> str:
        """Return some words on the stack, which have just been set to 0."""
        name = self.name()
        self.stack.append(f"{name} = alloca [{words} x i64], align 8")
        self.call("void", "llvm.memset.p0.i64", ("ptr", name), ("i8", "0"), ("i64", str(WORD * words)), ("i1", "false"))
        return name

    def new_flag(self) -> Value:
        return Value(INT, (self.emit(f"ptrtoint ptr {self.on_stack(1)} to i64"),))

    def is_short_lived(self, site: Site) -> bool:
        """Say whether an object is gone before the step ends, and before the code that is making it runs again."""
        return site.root not in (self.lifetimes.past_a_round if self.loops_entered else self.lifetimes.past_a_step)

    def translate(self, node: Any) -> Value:
        """Write an expression or a statement."""
        if type(node) in LEAVES:  # Most nodes are leaves, and their parent's place will do for them.
            return RULES[type(node)](self, node)
        outer = self.place
        frame = outer.frame
        users = outer.users if frame.is_library else (frame.file, node)
        self.place = Place(frame, node, users, outer.calls)
        if type(node) not in RULES:
            raise Unsupported(PLAIN_WORDS.get(type(node), ""))
        value = RULES[type(node)](self, node)
        self.place = outer
        return value

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.translate(statement)
