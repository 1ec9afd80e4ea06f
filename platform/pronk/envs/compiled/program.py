"""An env's program: translation is repeated until no fact changes, and the result is then checked as a whole."""

import ast
import functools
import gc
import sys
import threading
import types
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from pronk.envs.compiled import callouts
from pronk.envs.compiled.facts import Facts
from pronk.envs.compiled.kinds import Const, Marker, Site, Unsupported, const, parts_of, sites_under
from pronk.envs.compiled.library import elementwise, frames, harness, ndarray, objects, primitives, rows, tables
from pronk.envs.compiled.translation import memory, statements
from pronk.envs.compiled.translation.calls import call
from pronk.envs.compiled.translation.source import Scope
from pronk.envs.compiled.translation.translator import Frame, Place, Translator, short_path
from pronk.envs.compiled.translation.writer import TOO_MUCH, Label

MOST_PASSES = 40
RECURSION_LIMIT = 20_000  # Each call that is translated takes a dozen of Python's frames.
# Importing these modules fills the translator's tables.
REGISTERING = (callouts, elementwise, frames, ndarray, objects, rows, statements, tables)
_ONE_AT_A_TIME = threading.Lock()

primitives.register_ufuncs()


@contextmanager
def _set_up_for_translation() -> Iterator[None]:
    """Allow deep recursion, and hold back the garbage collector, which would add a third to the time."""
    with _ONE_AT_A_TIME, ExitStack() as stack:
        stack.callback(sys.setrecursionlimit, sys.getrecursionlimit())
        sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
        stack.callback(gc.enable if gc.isenabled() else gc.disable)
        gc.disable()
        yield


@contextmanager
def refusing_on_a_fault() -> Iterator[None]:
    """Turn a fault of the compiler's own into Unsupported, so that it does not end a run that Python can take."""
    try:
        yield
    except Unsupported:
        raise
    except Exception as error:
        raise Unsupported(f"cannot be compiled, through a fault in pronk ({type(error).__name__})") from error


class Program:
    """The LLVM text of one step of one copy, with what is needed to move a copy into its arena and back."""

    def __init__(self, copies: Sequence[harness.Copy], plan: harness.Plan) -> None:
        """Translate the env, or raise Unsupported if it cannot be compiled."""
        if {"raise", "call"} & set(np.geterr().values()):
            raise Unsupported("runs under np.seterr, which asks for errors that compiled code does not raise")
        with _set_up_for_translation(), refusing_on_a_fault():
            try:
                translator = self._run_passes(Facts(), copies, plan)
            except Unsupported as refusal:
                if refusal.why == TOO_MUCH:
                    raise
                # A number may switch off what cannot be compiled, as `verbose=0` does.
                translator = self._run_passes(Facts(fixes_numbers=True), copies, plan)
        self.facts = translator.facts
        self.root = memory.site_of(translator.root)
        self.traps = [short_path(where) for where in translator.traps]
        self.declarations = [*translator.declarations.values(), *memory.METADATA.strip().splitlines()]
        self.functions = list(translator.declarations)
        self.callouts = translator.callouts
        self.body = _function_body(translator)
        streams = [site for site in sites_under(self.root) if getattr(site.cls, "is_stream", False)]
        for site in (site for kind in (self.root.fields["buffers"], *streams) for site in sites_under(kind)):
            site.changes.clear()  # Buffers and generators are written in place, so they stay outside the arenas.
        self._check_changes()
        sites = sites_under(self.root)
        # These are never changed once they exist, so they stay outside the arenas, and copies can share them.
        self.static = {site for site in sites[1:] if not any(one.changes for one in sites_under(site))}

    def _run_passes(self, facts: Facts, copies: Sequence[harness.Copy], plan: harness.Plan) -> Translator:
        root: Any = functools.reduce(facts.join, map(facts.describe, copies))
        for _ in range(MOST_PASSES):
            facts.have_changed = False
            t = Translator(facts, root)
            t.place = Place(Frame(0, harness.advance, Scope(frozenset(), False)), None, None, ())  # type: ignore[arg-type]
            done = Label()
            try:
                with refusing_on_a_fault():
                    t.attempt(lambda: call(t, const(harness.advance), [t.root, const(plan)]), done)  # noqa: B023
            except Unsupported as refusal:
                raise _located(refusal, t) from refusal
            if not facts.have_changed and t.lifetimes == facts.lifetimes(root):
                if not done.edges:
                    raise Unsupported("raises an error at every step", short_path(next(reversed(t.traps))))
                done.edges[0][0].lines.append("br label %done")
                return t
        raise Unsupported("has an attribute whose type keeps changing, as a tuple that grows does")

    def _check_changes(self) -> None:
        fields = self.root.fields
        for kind in (kind for name, kind in fields.items() if name[0] == "shared"):  # type: ignore[index]
            for site in sites_under(kind):
                if site.changes:
                    raise Unsupported(
                        "changes a global, a class attribute or a default argument, which all copies share",
                        _line_of_change(site),
                    )
        for site in sites_under(self.root):
            if site.changes and site.is_read_only:
                raise Unsupported(
                    "changes an array that is read-only, or whose memory is not its own", _line_of_change(site)
                )
            for name, kind in site.fields.items():
                if any(getattr(part, "value", None) is Marker.LOST for part in parts_of(kind)):
                    raise Unsupported(
                        "keeps a text that it has made of an array or a list",
                        site.changes.get(name) and _line_of_change(site, name),
                    )

    def is_live(self, site: Site, name: Any) -> bool:
        """Say whether compiled code may have changed a field, or something that it refers to."""
        return name in site.changes or not self.static.issuperset(sites_under(site.fields[name]))

    def is_outdated(self) -> bool:
        """Say whether a global or a class attribute is no longer what it was when the code was translated."""
        for (_, name), (owner, value) in self.facts.assumed.items():
            now = owner.get(name) if isinstance(owner, dict) else getattr(owner, name, None)
            is_method = isinstance(now, types.MethodType)  # A method is bound anew at each lookup.
            if now is not value and not (now == value if is_method else Const(now).key == Const(value).key):
                return True
        return False


def _line_of_change(site: Site, name: Any = None) -> str:
    return short_path(site.changes[name] if name else next(iter(site.changes.values())))


def _located(refusal: Unsupported, t: Translator) -> Unsupported:
    if not t.place.users:
        return Unsupported(
            refusal.why or "returns an observation, a reward or an info of a kind that pronk cannot compile"
        )
    text = ast.unparse(t.place.users[1]).partition("\n")[0]
    shown = text if len(text) <= 70 else f"{text[:67]}..."
    return Unsupported(refusal.why or f"has `{shown}`, which pronk cannot compile", short_path(t.where()))


def _function_body(t: Translator) -> str:
    lines = [
        "entry:",
        *t.stack,
        "%top = alloca ptr",
        "%rounds = alloca i64",
        "store i64 0, ptr %rounds",
        "%first = load ptr, ptr %arena",
        "store ptr %first, ptr %top",
        "%limit = getelementptr i64, ptr %arena, i64 1",
        "%end = load ptr, ptr %limit",
        "%root = getelementptr i64, ptr %arena, i64 3",
        "br label %start",
    ]
    for block in t.blocks:
        lines += [f"{block.name}:", *block.lines]
    lines += ["done:", "%last = load ptr, ptr %top", "store ptr %last, ptr %arena", "ret i64 0", "full:", "ret i64 -1"]
    for number in t.traps.values():
        lines += [f"trap{number}:", f"ret i64 {number}"]
    return "\n".join(lines)
