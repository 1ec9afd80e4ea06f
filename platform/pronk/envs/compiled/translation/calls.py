"""Calls: finding what a value calls, binding its arguments, and translating its body in place."""

import ast
import dataclasses
import enum
import inspect
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pronk.envs.compiled.facts import fixed_parts, is_immutable, keeps_state_in_attributes
from pronk.envs.compiled.kinds import (
    NONE,
    Const,
    Site,
    Tuple,
    Union,
    Unsupported,
    Value,
    const,
    is_const,
    is_deferred,
    known,
    pack,
    parts_of,
    python_class,
    unpack,
)
from pronk.envs.compiled.registry import (
    METHODS,
    PURE,
    REPLACEMENTS,
    Keywords,
    Primitive,
    is_foreign,
    is_library,
    is_numerical,
)
from pronk.envs.compiled.translation import memory, source
from pronk.envs.compiled.translation.translator import Closure, Frame, Place, Translator

MOST_RETRIES = 5  # nested calls of a function that retries itself. Python takes a step that needs more.
DEEPEST = 12  # calls of a library function within itself, such as one for each axis
# These functions of NumPy's take a pandas table for its values. Most others would return a table.
TAKE_TABLES = frozenset([
    "sum", "mean", "std", "var", "min", "max", "amin", "amax", "argmin", "argmax", "median", "percentile", "quantile",
    "average", "dot", "norm", "diff", "interp", "where", "clip", "concatenate", "append", "stack", "hstack", "vstack",
    "column_stack", "shape", "size", "ndim", "nan_to_num", "zeros_like",
])  # fmt: skip
MISSING: Any = object()
NO_KEYWORDS: Mapping[str, Value] = types.MappingProxyType({})


def find_member(classes: Sequence[type], name: str) -> Any:
    """Look a name up in a class's bases. A built-in class has only the methods that the library gives it."""
    for base in classes:
        for holder in METHODS[base].__mro__[:-1] if base in METHODS else () if is_foreign(base) else (base,):
            if name in vars(holder) and not (name == "_replace" and holder is base):  # namedtuple's has no source.
                return vars(holder)[name]
    return MISSING


def class_of(value: Value) -> type:
    return (
        value.kind.cls
        if isinstance(value.kind, Site | Tuple) and not is_deferred(value.kind)
        else python_class(value.kind)
    )


def special_method(owner: Value, name: str) -> Value | None:
    """Return a method such as `__len__`, bound to its object."""
    member = find_member(class_of(owner).__mro__, name)
    if member is MISSING or member is None:
        return None
    if is_generated(member):
        member = REPLACEMENTS.get(f"dataclass.{name}", member)
    return pack([const(member), owner], types.MethodType)


def call_special(t: Translator, owner: Value, name: str, *arguments: Value) -> Value:
    if method := special_method(owner, name):
        return call(t, method, arguments)
    return missing_member(t, owner, name)


def missing_member(t: Translator, owner: Value, name: str) -> Value:
    """Refuse a member that Python has and compiled code lacks, or trap if Python lacks it too."""
    cls = python_class(owner.kind)
    if hasattr(cls, name) or hasattr(cls, "__getattr__") or cls is types.GeneratorType:
        raise Unsupported()
    t.trap()


def is_generated(function: Any) -> bool:
    """Say whether a method was written by `dataclasses`, and so has no source."""
    return isinstance(function, types.FunctionType) and function.__code__.co_qualname.startswith("__create_fn__")


def call_library(t: Translator, name: Any, *arguments: Value) -> Value:
    """Call the library's function of that name, or its form of a built-in."""
    return call(t, const(REPLACEMENTS[name]), arguments)


def folded(
    t: Translator, function: Callable[..., Any], arguments: Sequence[Value], keywords: Mapping[str, Value] = NO_KEYWORDS
) -> Value | None:
    """Call a pure function now, if its arguments and its result are constants."""
    given = (*arguments, *keywords.values())
    if not all(is_const(one.kind) for one in given):
        return None
    if any(isinstance(part.value, Closure | types.FunctionType) for one in given for part in parts_of(one.kind)):  # type: ignore[attr-defined]
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(*map(known, arguments), **{name: known(one) for name, one in keywords.items()})
    except Unsupported:
        raise
    except Exception:  # Python raises it again, from the user's line, if a step ever gets here.
        t.trap()
    if isinstance(result, list) and all(map(_is_constant, result)):
        return memory.new_list(t, [const(item) for item in result])
    return const(result) if _is_constant(result) else None


def _is_constant(value: Any) -> bool:
    parts = fixed_parts(value)
    return all(map(_is_constant, parts[1])) if parts else is_immutable(value)


def call(
    t: Translator, function: Value, arguments: Sequence[Value], keywords: Mapping[str, Value] = NO_KEYWORDS
) -> Value:
    kind = function.kind
    if isinstance(kind, Union):
        return t.split(function, lambda one: call(t, one, arguments, keywords))
    if isinstance(kind, Tuple) and kind.cls is types.MethodType:
        method, owner = unpack(function)
        return call(t, method, [owner, *arguments], keywords)
    if isinstance(kind, Site) and python_class(kind) is types.FunctionType:
        return _call_python(t, function, arguments, keywords)
    if not isinstance(kind, Const):
        method = special_method(function, "__call__") or missing_member(t, function, "__call__")
        return call(t, method, arguments, keywords)
    callee = kind.value
    if isinstance(callee, Closure):
        return _call_python(t, function, arguments, keywords)
    if not callable(callee) and not isinstance(callee, Primitive):
        t.trap()
    if not t.frame.is_library and is_numerical(callee):
        given = (part for one in (*arguments, *keywords.values()) for part in parts_of(one.kind))
        has_table = any(hasattr(getattr(part, "cls", None), "iloc") for part in given)
        if has_table and not isinstance(callee, np.ufunc) and callee.__name__ not in TAKE_TABLES:
            raise Unsupported()
        pairs = pack([pack([const(name), value]) for name, value in keywords.items()])
        return t.either(
            lambda: _call_constant(t, callee, arguments, keywords),
            lambda: call_library(t, "call_out", function, pack(arguments), pairs),
        )
    return _call_constant(t, callee, arguments, keywords)


def _call_constant(t: Translator, callee: Any, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    named = const(callee)
    if callee in PURE:
        if result := folded(t, callee, arguments, keywords):
            return result
        if callee not in REPLACEMENTS and not (isinstance(callee, type) and issubclass(callee, np.generic)):
            return t.split_all(arguments, lambda *each: folded(t, callee, each, keywords) or _refuse())
    callee = REPLACEMENTS.get(callee, callee)
    if isinstance(callee, Primitive):
        if isinstance(known(named), np.ufunc) and keywords.keys() == {"out"}:
            return call_library(t, "into", keywords["out"], call(t, named, arguments))
        if keywords:
            raise Unsupported()
        return t.split_all(arguments if callee.splits else (), lambda *each: callee.write(t, *each or arguments))
    if isinstance(callee, type):
        return _construct(t, callee, arguments, keywords)
    if hasattr(callee, "dispatch") and hasattr(callee, "registry") and arguments:  # functools.singledispatch
        first, *others = arguments
        return t.split(
            first, lambda one: call(t, const(callee.dispatch(python_class(one.kind))), [one, *others], keywords), True
        )
    if not isinstance(callee, types.FunctionType) or (is_foreign(callee) and callee not in REPLACEMENTS):
        name = getattr(callee, "__name__", type(callee).__name__)
        raise Unsupported("" if t.frame.is_library else f"calls {name}, which pronk cannot compile")
    return _call_python(t, const(callee), arguments, keywords)


def _refuse() -> Value:
    raise Unsupported()


def resolve(t: Translator, function: Value) -> tuple[types.FunctionType, Any]:
    """Return the Python function whose globals a callable value has, and its syntax tree."""
    kind = function.kind
    if isinstance(kind, Const) and isinstance(kind.value, Closure):
        return kind.value.frame.function, kind.value.node
    own = kind.root.samples[0].function if isinstance(kind, Site) else known(function)
    if own.__code__ not in t.facts.definitions:
        t.facts.definitions[own.__code__] = source.definition(own, is_library(own))
    return own, t.facts.definitions[own.__code__]


def _call_python(t: Translator, function: Value, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    own, node = resolve(t, function)
    bound = _bind(t, function, arguments, keywords)
    # The library tests its arguments' types as it is translated, so it is given one member of a union at a time.
    exact = source.exact_parameters(node) if is_library(own) else ()

    def enter(*each: Value) -> Value:
        given = bound | dict(zip(exact, each, strict=True))
        if not source.scope_of(node).is_generator:
            return inline(t, function, given)
        mark = t.new_flag()
        return pack([function, mark, *(given[name] for name in source.parameters(node))], types.GeneratorType)

    return t.split_all([bound[name] for name in exact], enter)


def _bind(
    t: Translator, function: Value, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> dict[str, Value]:
    own, node = resolve(t, function)
    signature = node.args
    names = [one.arg for one in (*signature.posonlyargs, *signature.args)]
    by_name = [one.arg for one in (*signature.args, *signature.kwonlyargs)]
    bound = dict(zip(names, arguments, strict=False))
    others = [pack([const(name), value]) for name, value in keywords.items() if name not in by_name]
    is_wrong = (others and not signature.kwarg) or (len(arguments) > len(names) and not signature.vararg)
    is_wrong = is_wrong or any(name in bound and name in by_name for name in keywords)
    bound |= {name: value for name, value in keywords.items() if name in by_name}
    defaults = dict(zip(reversed(names), reversed(signature.defaults), strict=False))
    defaults |= {
        one.arg: default for one, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True) if default
    }
    for name in dict.fromkeys([*names, *by_name]):
        if name not in bound and name in defaults:
            bound[name] = _default(t, function, name, defaults[name])
        is_wrong = is_wrong or name not in bound
    if is_wrong:
        return _refuse() if is_library(own) else t.trap()  # type: ignore[return-value]
    if signature.vararg:
        bound[signature.vararg.arg] = pack(arguments[len(names) :])
    if signature.kwarg:
        bound[signature.kwarg.arg] = pack(others, Keywords) if is_library(own) else call_library(t, dict, pack(others))
    return bound


def _default(t: Translator, function: Value, name: str, written: ast.expr) -> Value:
    if isinstance(function.kind, Site):
        return memory.get_field(t, function, ("default", name))
    if isinstance(own := known(function), Closure):
        return const(written.value) if isinstance(written, ast.Constant) else _refuse()
    return memory.lift(t, source.defaults_of(own)[name])


def inline(
    t: Translator, function: Value, bound: Mapping[str, Value], on_yield: Callable[[Value], Any] | None = None
) -> Value:
    """Translate a function's body in place, with its parameters bound, and return its result."""
    own, node = resolve(t, function)
    outer = t.place
    path = t.path
    first = next(iter(bound.values()), NONE)
    entered = (node, first.kind.root if isinstance(first.kind, Site) else None)
    depth = outer.calls.count(entered)
    if depth and not is_library(own) and source.is_simple_retry(node):
        t.guard(depth < MOST_RETRIES)
    elif depth > (DEEPEST if is_library(own) else 1):
        raise Unsupported("is in a function that calls itself")
    t.path = t.step_into((outer.node, node))
    frame = Frame(t.path, own, source.scope_of(node), on_yield=on_yield)
    frame.first_argument = first
    if isinstance(function.kind, Site):
        frame.holder = function
    elif isinstance(closure := known(function), Closure):
        frame.parent = closure.frame
    if not frame.is_library and getattr(node, "name", None) != source.COMPREHENSION:
        t.users_frames.add(frame.number)
    t.variables.update(((frame.number, name), value) for name, value in bound.items())
    t.place = Place(frame, node, outer.users, (*outer.calls, entered))
    t.attempt(lambda: t.translate(node.body) if isinstance(node, ast.Lambda) else t.run(node.body), frame.returns)
    result = t.land(frame.returns)
    t.place = outer
    t.path = path
    for name in frame.scope.names:
        t.variables.pop((frame.number, name), None)
    if any(getattr(getattr(part, "value", None), "frame", None) is frame for part in parts_of(result.kind)):
        raise Unsupported("calls a function that returns a function or a generator expression of its own")
    return result


def _construct(t: Translator, cls: type, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    if issubclass(cls, enum.Enum):
        return call_library(t, "member_with_value", const(tuple(cls)), *arguments)
    if issubclass(cls, tuple) and str(getattr(cls.__new__, "__module__", "")).startswith("namedtuple_"):
        return pack(list(_by_signature(t, inspect.signature(cls), arguments, keywords).values()), cls)
    if issubclass(cls, np.number | np.bool_) and len(arguments) == 1:
        return call_library(t, "as_type", const(np.dtype(cls)), *arguments)
    if inspect.isabstract(cls):
        t.trap()
    has_hooks = type(cls).__call__ is not type.__call__ or hasattr(cls, "__del__")
    if not keeps_state_in_attributes(cls) or cls is object or has_hooks:
        raise Unsupported(f"makes a {cls.__name__}, which pronk cannot compile")
    made = memory.new_object(t, cls)
    start = find_member(cls.__mro__, "__init__")
    if start is not MISSING and not is_generated(start):
        call(t, const(start), [made, *arguments], keywords)
        return made
    t.guard(start is not MISSING or not (arguments or (keywords and not issubclass(cls, types.SimpleNamespace))))
    own_way = find_member(cls.__mro__, "__setattr__")
    if own_way is not MISSING and not is_generated(own_way):
        raise Unsupported()
    given = keywords if start is MISSING else _by_signature(t, inspect.signature(cls), arguments, keywords)
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    if fields and given.keys() - {one.name for one in fields}:
        raise Unsupported()
    for name, value in given.items():
        if value is not MISSING:
            memory.set_field(t, made, name, value)
    for one in (one for one in fields if given.get(one.name, MISSING) is MISSING):
        path = t.path
        t.path = t.step_into(one.name)
        if one.default_factory is not dataclasses.MISSING:
            memory.set_field(t, made, one.name, call(t, const(one.default_factory), []))
        elif one.default is not dataclasses.MISSING:
            memory.set_field(t, made, one.name, memory.lift(t, one.default))
        t.path = path
    if fields and "__post_init__" in start.__code__.co_names and (finish := special_method(made, "__post_init__")):
        call(t, finish, [])
    return made


def _by_signature(
    t: Translator, signature: inspect.Signature, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> dict[str, Value]:
    """Bind the arguments of a generated constructor. A field that has a factory and is not given is MISSING."""
    try:
        given = signature.bind(*arguments, **keywords).arguments
    except TypeError:
        t.trap()
    return {
        name: given[name]
        if name in given
        else MISSING
        if repr(one.default) == "<factory>"
        else memory.lift(t, one.default)
        for name, one in signature.parameters.items()
    }
