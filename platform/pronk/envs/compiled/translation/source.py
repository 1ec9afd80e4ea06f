"""The syntax trees of functions, checked against the code that Python is really running."""

import ast
import functools
import linecache
import re
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pronk.envs.compiled.kinds import Unsupported

Definition = ast.FunctionDef | ast.Lambda
SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.ClassDef)
PLAIN_CALL = re.compile(r"abs|min|max|int|float|len|math\.\w+")
COMPREHENSION = "<comprehension>"
FIRST_ROWS = ".0"


@dataclass(frozen=True)
class Scope:
    """The variables of a function, and whether it yields."""

    names: frozenset[str]
    is_generator: bool


def file_of(function: types.FunctionType) -> str:
    """Return a function's file. In a worker, a script's function has that name only in its globals."""
    name = function.__code__.co_filename
    return function.__globals__.get("__file__", name) if name == "<dynamic-code>" else name


def definition(function: types.FunctionType, is_trusted: bool) -> Definition:
    """Return a function's syntax tree. Unless it is trusted, refuse one whose file has changed since its import."""
    code = function.__code__
    linecache.checkcache(file_of(function))
    text = "".join(linecache.getlines(file_of(function), function.__globals__))
    found = _definitions(text).get((code.co_name, code.co_firstlineno), [])
    if len(found) > 1:  # Several lambdas are on one line.
        spans = set(code.co_positions())
        found = [one for one in found if _span(one[0].body) in spans]
    if len(found) != 1:
        raise Unsupported(f"calls {function.__qualname__}, whose source cannot be found")
    node, statement = found[0]
    # A notebook compiles each statement of a cell by itself, which gives slightly other code.
    if not (is_trusted or code in _codes(text, None) or code in _codes(text, statement)):
        raise Unsupported(f"calls {function.__qualname__}, whose file has changed since it was imported")
    return node


def _span(node: Any) -> tuple[int, ...]:
    return node.lineno, node.end_lineno, node.col_offset, node.end_col_offset


@functools.lru_cache(maxsize=128)
def _parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:  # The file is being edited.
        return ast.Module([], [])


@functools.lru_cache(maxsize=128)
def _definitions(text: str) -> dict[tuple[str, int], list[tuple[Definition, ast.stmt]]]:
    """Find each function by its name and first line. It comes with the top-level statement that it is in."""
    found: dict[tuple[str, int], list[tuple[Definition, ast.stmt]]] = {}
    for statement in _parsed(text).body:
        for node in ast.walk(statement) if "lambda" in text else _statements(statement):
            if isinstance(node, ast.FunctionDef):
                found.setdefault(
                    (node.name, (node.decorator_list[0] if node.decorator_list else node).lineno), []
                ).append((node, statement))
            elif isinstance(node, ast.Lambda):
                found.setdefault(("<lambda>", node.lineno), []).append((node, statement))
    return found


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for name in ("body", "orelse", "handlers", "finalbody", "cases"):
        for child in getattr(node, name, ()):
            yield from _statements(child)


@functools.lru_cache(maxsize=128)
def _codes(text: str, statement: ast.stmt | None) -> set[types.CodeType]:
    module = _parsed(text)
    if statement:
        futures = [one for one in module.body if isinstance(one, ast.ImportFrom) and one.module == "__future__"]
        module = ast.Module([*futures, statement], [])
    return set(_nested_codes(compile(module, "", "exec", dont_inherit=True)))


def _nested_codes(outer: types.CodeType) -> list[types.CodeType]:
    """List a code object, and then all those that are inside it."""
    codes = [outer]
    for code in codes:
        codes += [one for one in code.co_consts if isinstance(one, types.CodeType)]
    return codes


@functools.lru_cache(maxsize=4096)
def scope_of(node: Any) -> Scope:
    """Find the variables of a function."""
    names = {one.arg for one in ast.walk(node.args) if isinstance(one, ast.arg)}
    outer = set()
    is_generator = False
    waiting: list[ast.AST] = [*node.body] if isinstance(node, ast.FunctionDef) else [node.body]
    while waiting:
        match one := waiting.pop():
            case ast.Name(name, ast.Store() | ast.Del()) | ast.FunctionDef(name) | ast.MatchAs(_, str(name)):
                names.add(name)
            case ast.alias(name, asname):
                names.add(asname or name.partition(".")[0])
            case ast.Global(declared) | ast.Nonlocal(declared):
                outer.update(declared)
            case ast.Yield() | ast.YieldFrom():
                is_generator = True
        if not isinstance(one, SCOPES):
            waiting += ast.iter_child_nodes(one)
        elif not isinstance(one, Definition):
            names.update(inner.target.id for inner in ast.walk(one) if isinstance(inner, ast.NamedExpr))
    return Scope(frozenset(names - outer), is_generator)


@functools.lru_cache(maxsize=4096)
def as_generator(node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> ast.FunctionDef:
    """Rewrite a comprehension as a generator function, whose argument is what its first `for` goes through."""
    item = ast.Tuple([node.key, node.value], ast.Load()) if isinstance(node, ast.DictComp) else node.elt
    body: ast.stmt = ast.Expr(ast.Yield(item))
    for clause in reversed(node.generators):
        for condition in reversed(clause.ifs):
            body = ast.If(condition, [body], [])
        rows = ast.Name(FIRST_ROWS, ast.Load()) if clause is node.generators[0] else clause.iter
        body = ast.For(clause.target, rows, [body], [])
    outer = ast.Nonlocal([one.target.id for one in ast.walk(node) if isinstance(one, ast.NamedExpr)])
    arguments = ast.arguments([], [ast.arg(FIRST_ROWS)], None, [], [], None, [])
    function = ast.FunctionDef(COMPREHENSION, arguments, [outer, body], [])
    return ast.fix_missing_locations(ast.copy_location(function, node))


@functools.lru_cache(maxsize=4096)
def parameters(node: Definition) -> dict[str, ast.arg]:
    given = node.args
    every = (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg)
    return {one.arg: one for one in every if one}


@functools.lru_cache(maxsize=4096)
def exact_parameters(node: Definition) -> list[str]:
    """List the parameters of a library function but for those of type `Item`, whose type it never looks at."""
    return [name for name, one in parameters(node).items() if getattr(one.annotation, "id", None) != "Item"]


def defaults_of(function: types.FunctionType) -> dict[str, Any]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    return dict(zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)) | (
        function.__kwdefaults__ or {}
    )


def only_reads(*nodes: ast.AST) -> bool:
    """Say whether some expressions plainly do nothing but work out a value."""
    for node in (inner for one in nodes for inner in ast.walk(one)):
        is_other_call = isinstance(node, ast.Call) and not PLAIN_CALL.fullmatch(ast.unparse(node.func))
        if is_other_call or isinstance(node, ast.NamedExpr | ast.Yield):
            return False
    return True


def is_order_free(loop: ast.For) -> bool:
    """Say whether a loop only sets some items to one constant, so that the order of its rounds cannot matter."""
    tests = []
    body = loop.body
    while len(body) == 1 and isinstance(body[0], ast.If) and not body[0].orelse:
        tests.append(body[0].test)
        body = body[0].body
    match body:
        case [ast.Assign([ast.Subscript() as target], value)] if not loop.orelse:
            names = [{one.id for one in ast.walk(node) if isinstance(one, ast.Name)} for node in (loop.target, value)]
            marked: ast.expr = target
            while isinstance(marked, ast.Subscript):
                marked = marked.value
            is_read = ast.unparse(loop).count(ast.unparse(marked) + "[") > 1
            return only_reads(target, value, *tests) and not names[0] & names[1] and not is_read
    return False


def code_of(node: ast.Lambda, outer: types.CodeType) -> types.CodeType | None:
    """Find the code of a lambda among that of the function that it is in."""
    inner = _nested_codes(outer)[1:]
    found = [one for one in inner if one.co_name == "<lambda>" and _span(node.body) in set(one.co_positions())]
    return found[0] if len(found) == 1 else None


def is_simple_retry(node: Definition) -> bool:
    """Say whether a function names itself just once and not in a loop, as one that retries a random draw does."""

    def mentions(within: ast.AST) -> int:
        names = (getattr(one, "attr", getattr(one, "id", "")) for one in ast.walk(within))
        return sum(name == getattr(node, "name", None) for name in names)

    loops = (one for one in ast.walk(node) if isinstance(one, (ast.For, ast.While, *SCOPES)) and one is not node)
    return mentions(node) == 1 and not any(map(mentions, loops))
