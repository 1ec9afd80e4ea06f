"""Reading and setting attributes, in the order in which Python looks for them."""

import dataclasses
import enum
import functools
import logging
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from pronk.envs.compiled.kinds import (
    UNSET,
    Array,
    Const,
    Site,
    Tuple,
    Unsupported,
    Value,
    const,
    known,
    pack,
    python_class,
    unpack,
)
from pronk.envs.compiled.registry import PURE, SEQUENCES, Primitive, is_foreign, is_library, is_numerical, lazy
from pronk.envs.compiled.translation import memory
from pronk.envs.compiled.translation.calls import (
    MISSING,
    call,
    class_of,
    find_member,
    is_generated,
    missing_member,
    special_method,
)
from pronk.envs.compiled.translation.translator import Translator

Otherwise = Callable[[], Value] | None


def is_object(value: Value) -> bool:
    return isinstance(value.kind, Site) and value.kind.cls not in SEQUENCES


def assume(t: Translator, owner: Any, name: str, value: Any) -> Value:
    """Lift what a namespace holds now, and note it, so that a later change is noticed."""
    is_users = not is_foreign(owner) if isinstance(owner, type | types.ModuleType) else not t.frame.is_library
    if is_users and not is_library(owner) and not isinstance(owner, enum.EnumType):
        t.facts.assumed[id(owner), name] = (owner, value)
    return memory.lift(t, value)


def get_attribute(t: Translator, owner: Value, name: str, otherwise: Otherwise = None) -> Value:
    """Read an attribute. If there is no such attribute, `otherwise` gives the value."""
    return t.split(owner, lambda one: _get(t, one, name, otherwise))


def _get(t: Translator, owner: Value, name: str, otherwise: Otherwise) -> Value:
    kind = owner.kind
    if isinstance(kind, Tuple) and kind.cls is super:
        start, instance = unpack(owner)
        if isinstance(instance.kind, Const) and isinstance(instance.kind.value, type):
            raise Unsupported()
        bases = class_of(instance).__mro__
        member = find_member(bases[bases.index(known(start)) + 1 :], name)
        if member is MISSING:
            return const(_nothing) if name == "__init__" else missing_member(t, instance, name)
        return _bound(t, instance, name, member)
    if isinstance(kind, Tuple) and name in getattr(
        kind.cls, "_fields", ("start", "stop", "step") * (kind.cls in (slice, range))
    ):
        return unpack(owner)[getattr(kind.cls, "_fields", ("start", "stop", "step")).index(name)]
    if isinstance(kind, Const) and isinstance(kind.value, type | types.ModuleType):
        return _of_namespace(t, kind.value, name, otherwise)
    if name == "__class__":
        return const(python_class(kind))
    cls = class_of(owner)
    member = find_member(cls.__mro__, name)
    is_stand_in = is_object(owner) and is_library(cls)
    if is_stand_in and t.frame.is_library and member is MISSING:
        held = memory.get_field(t, owner, name)
        return (
            missing_member(t, owner, name)
            if held.kind.key == UNSET.kind.key and not otherwise
            else memory.if_set(t, held, otherwise)
        )
    if is_stand_in and not t.frame.is_library and not hasattr(python_class(kind), name):
        member = MISSING  # The user's code sees only what the real class has.

    def from_class() -> Value:
        if member is not MISSING and not isinstance(member, types.MemberDescriptorType | lazy):
            return _bound(t, owner, name, member)
        if isinstance(member, types.MemberDescriptorType):  # The attribute is a slot that has no value.
            return otherwise() if otherwise else t.trap()
        if fallback := special_method(owner, "__getattr__"):
            return missing_member(t, owner, name) if otherwise else call(t, fallback, [const(name)])
        if isinstance(kind, Array) and not otherwise and is_numerical(method := getattr(np.ndarray, name, None)):
            return pack([const(method), owner], types.MethodType)
        if isinstance(kind, Const) and hasattr(kind.value, name):
            return _of_constant(t, kind.value, name)
        return otherwise() if otherwise and not hasattr(python_class(kind), name) else missing_member(t, owner, name)

    is_field = is_object(owner) and not isinstance(member, property)
    if not is_field or (is_stand_in and not isinstance(member, lazy)):
        return from_class()
    if find_member(cls.__mro__, "__getattribute__") is not MISSING:
        raise Unsupported(f"uses a {cls.__name__}, which has its own __getattribute__")
    return memory.if_set(t, memory.get_field(t, owner, name), from_class)


def _nothing() -> None:
    """Stand in for `object.__init__`."""


PURE.add(_nothing)


def _bound(t: Translator, owner: Value, name: str, member: Any) -> Value:
    """Return a member of the owner's class as the owner sees it."""
    if isinstance(member, property):
        return call(t, const(member.fget), [owner])
    if isinstance(member, functools.cached_property):
        value = call(t, const(member.func), [owner])
        memory.set_field(t, owner, name, value)
        return value
    if isinstance(member, staticmethod):
        return const(member.__func__)
    if isinstance(member, classmethod):
        return pack([const(member.__func__), const(python_class(owner.kind))], types.MethodType)
    if isinstance(member, types.FunctionType | Primitive):
        return pack([const(member), owner], types.MethodType)
    if hasattr(type(member), "__get__"):
        raise Unsupported()
    return assume(t, class_of(owner), name, member)


def _of_namespace(t: Translator, namespace: Any, name: str, otherwise: Otherwise) -> Value:
    if not hasattr(namespace, name):
        return otherwise() if otherwise else t.trap()
    return assume(t, namespace, name, getattr(namespace, name))


def _of_constant(t: Translator, value: Any, name: str) -> Value:
    found = getattr(value, name)
    if isinstance(value, str | bytes) and callable(found):
        return pack([const(getattr(bytes if isinstance(value, bytes) else str, name)), const(value)], types.MethodType)
    if is_numerical(found):
        return const(found)
    if callable(found) and not isinstance(found, type) and not isinstance(value, types.FunctionType):
        raise Unsupported()
    if isinstance(value, logging.Logger):
        raise Unsupported()
    return assume(t, value, name, found) if isinstance(value, types.FunctionType) else memory.lift(t, found)


def set_attribute(t: Translator, owner: Value, name: str, value: Value) -> None:
    t.split(owner, lambda one: _set(t, one, name, value))


def _set(t: Translator, owner: Value, name: str, value: Value) -> None:
    kind = owner.kind
    if isinstance(kind, Const) and kind.value is None:
        t.trap()
    if isinstance(kind, Const):
        raise Unsupported(
            f"changes {name}, which belongs to a {'class' if isinstance(kind.value, type) else 'module or a function'}"
        )
    cls = class_of(owner)
    if not is_object(owner) or (is_library(cls) and not t.frame.is_library):
        raise Unsupported()
    own_way = find_member(cls.__mro__, "__setattr__")
    if is_generated(own_way) and dataclasses.is_dataclass(cls):  # The dataclass is frozen.
        t.trap()
    member = find_member(cls.__mro__, name)
    has_setter = hasattr(type(member), "__set__") and not isinstance(member, types.MemberDescriptorType)
    if own_way is not MISSING or (has_setter and not isinstance(member, property)):
        raise Unsupported(f"sets an attribute of a {cls.__name__}, which has its own way of setting them")
    if has_setter:
        call(t, const(member.fset), [owner, value])
    elif member is MISSING and not cls.__dictoffset__:  # The name is not among the class's slots.
        t.trap()
    else:
        memory.set_field(t, owner, name, value)
