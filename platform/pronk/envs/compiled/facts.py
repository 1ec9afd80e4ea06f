"""What is known of the kinds in one env. Facts only ever widen, and translation repeats until none does."""

import collections
import types
import typing
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pronk.envs.compiled.kinds import (
    INT,
    ITEM,
    KEPT,
    KEY,
    ORIGIN,
    UNSET,
    Array,
    Const,
    Kind,
    Layout,
    Marker,
    Number,
    Site,
    Tuple,
    Union,
    Unsupported,
    is_deferred,
    kind_of_number,
    layout_of,
    members,
    number,
    sites_under,
)
from pronk.envs.compiled.registry import IMMUTABLE, SEQUENCES, STAND_INS, full_name, is_foreign, is_library, lazy

LONGEST_TUPLE = 32  # items. A longer tuple is held in the same way as a list.
LONGEST_FIXED_SIDE = 8  # items. A longer side of an array is data, so tables of any length share their code.
MOST_MEMBERS = 128
PLAIN_BASES = (object, typing.Generic, types.SimpleNamespace)


def widened(kind: Kind) -> Kind:
    """Return the kind of number that holds a numeric constant, and any other kind as it is."""
    return kind_of_number(kind.value) if isinstance(kind, Const) and kind.is_number else kind


def as_data(kind: Kind) -> Kind:
    """Return the kind under which a value is stored. Numbers are data, while a switch may stay a constant."""
    if isinstance(kind, Tuple):
        return Tuple([as_data(item) for item in kind.items], kind.cls)
    return kind if isinstance(kind, Const) and isinstance(kind.value, bool) else widened(kind)


def own_attribute(sample: Any, name: Hashable) -> Any:
    """Return what the object itself holds under a name, without running any of the user's code."""
    if isinstance(name, str) and isinstance(getattr(type(sample), name, None), types.MemberDescriptorType | lazy):
        return getattr(sample, name, Marker.UNSET)
    return getattr(sample, "__dict__", {}).get(name, Marker.UNSET)


def is_row(value: Any) -> bool:
    """Say whether a value is held as a site of items."""
    return type(value) in SEQUENCES and (type(value) is not tuple or len(value) > LONGEST_TUPLE)


def fixed_parts(value: Any) -> tuple[type, Sequence[Any]] | None:
    """Return the class and the items of a value that is held as a `Tuple`."""
    if isinstance(value, tuple):
        return None if is_row(value) else (type(value), value)
    if isinstance(value, slice | range):
        return type(value), (value.start, value.stop, value.step)
    if isinstance(value, types.MethodType):
        return types.MethodType, (value.__func__, value.__self__)
    return None


def is_immutable(value: Any) -> bool:
    """Say whether a value can be a constant. A local function cannot, since it may hold one copy's values."""
    return isinstance(value, IMMUTABLE) and not (
        isinstance(value, types.FunctionType) and "<locals>" in value.__code__.co_qualname
    )


def memory_of(array: np.ndarray) -> np.ndarray:
    """Return the array that owns the memory of a view."""
    while isinstance(array.base, np.ndarray) and array.base.dtype == array.dtype:
        array = array.base
    return array


def can_be_moved(array: np.ndarray) -> bool:
    """Say whether compiled code may change a copy of an array's memory in its place."""
    flags = memory_of(array).flags
    return array.flags.writeable and flags.forc and flags.owndata


def geometry(array: np.ndarray) -> tuple[int, ...]:
    """Return an array's offset in its memory, its shape and its strides, all in items."""
    memory = memory_of(array)
    offset = 0 if memory is array else (array.ctypes.data - memory.ctypes.data) // array.itemsize
    return offset, *array.shape, *(stride // array.itemsize for stride in array.strides)


def keeps_state_in_attributes(cls: type) -> bool:
    """Say whether a class is plain Python, so that its objects' attributes are all of their state."""
    is_python = 1 << 9  # the flag of a class that is made as the program runs
    own = [
        base for base in cls.__mro__ if base not in PLAIN_BASES and base.__module__ not in ("abc", "collections.abc")
    ]
    return all(base.__flags__ & is_python and not is_foreign(base) and "__new__" not in vars(base) for base in own)


class Lifetimes(NamedTuple):
    """The sites whose objects may still be in use after a step, and after one round of a loop."""

    past_a_step: frozenset[Site]
    past_a_round: frozenset[Site]


class Facts:
    """The kinds, sites and tags that the passes over one env's code have found so far."""

    def __init__(self, fixes_numbers: bool = False) -> None:
        self.fixes_numbers = fixes_numbers  # whether an attribute that the code never changes is taken as a constant
        self.have_changed = False
        self.tags: dict[Hashable, int] = {UNSET.kind.key: 0}  # UNSET is 0, so that new memory holds no values.
        self.loops: dict[Hashable, dict[Hashable, Kind]] = {}  # the variables that each loop changes
        self.paths: dict[Hashable, int] = {}
        self.definitions: dict[types.CodeType, Any] = {}
        self.closures: dict[Hashable, Any] = {}
        self.shared: dict[int, Any] = {}  # by id, the mutable globals and class attributes that the code reads
        self.assumed: dict[tuple[int, str], tuple[Any, Any]] = {}  # each global or class attribute, with its owner
        self._sites: dict[Hashable, Site] = {}
        self._seen: dict[int, tuple[Any, Site]] = {}

    def tag(self, kind: Kind) -> int:
        return self.tags.setdefault(kind.key, len(self.tags))

    def join(self, old: Kind | None, new: Kind) -> Kind:
        """Return a kind that holds the values of both. That is `old` itself if it already does."""
        if old is None or old is new:
            return new
        if old.key == new.key:
            return self._merge(old, new)
        joined = {member.key: member for member in map(widened, members(old))}
        for member in map(widened, members(new)):
            joined[member.key] = self._merge(joined[member.key], member) if member.key in joined else member
        kinds = tuple(joined.values())
        if len(kinds) > MOST_MEMBERS:
            raise Unsupported(f"uses a value that can be one of over {MOST_MEMBERS} different texts or types")
        return old if kinds == members(old) else Union(kinds) if len(kinds) > 1 else kinds[0]

    def _merge(self, old: Any, new: Any) -> Kind:
        if isinstance(old, Number):
            return old if old.weak in (new.weak, None) else number(old.dtype, None)
        if isinstance(old, Tuple):
            items = tuple(map(self.join, old.items, new.items))
            return old if items == old.items else Tuple(items, old.cls)
        if isinstance(old, Array):
            self._unite(old.site.root, new.site.root)
            fixed = tuple(ours if ours == theirs else None for ours, theirs in zip(old.fixed, new.fixed, strict=True))
            return old if fixed == old.fixed else Array(old.dtype, fixed, old.site)
        if isinstance(old, Site):
            self._unite(old.root, new.root)
        return old

    def _unite(self, site: Site, other: Site) -> None:
        if site is other:
            return
        self.have_changed = True
        if site.is_hashed or other.is_hashed:
            self.hash_keys(site)
            self.hash_keys(other)
        lacking = [(name, other.samples, other.is_made) for name in site.fields if name not in other.fields]
        lacking += [(name, [*site.samples], site.is_made) for name in other.fields if name not in site.fields]
        other.merged_into = site
        site.samples += other.samples
        site.is_made |= other.is_made
        site.is_read_only |= other.is_read_only
        site.changes |= other.changes
        for name, kind in other.fields.items():
            self.widen(site, name, kind)
        for name, samples, is_made in lacking:
            if name not in (ITEM, ORIGIN):
                self._learn(site, name, samples, is_made)

    def hash_keys(self, site: Site) -> None:
        """Let a dict keep all its entries in one table."""
        if not site.is_hashed:
            site.is_hashed = True
            site.layout = None
            site.fields = {name: kind for name, kind in site.fields.items() if name != "table" and name[0] != KEY}  # type: ignore[index]
            self.have_changed = True

    def widen(self, site: Site, name: Hashable, kind: Kind, is_fixed: bool = False) -> Kind:
        """Let a field hold another kind too, and return all that it may hold."""
        while True:
            old = site.root.fields.get(name)
            new = self.join(old, kind if is_fixed else as_data(kind))
            if any(map(is_deferred, members(new))):
                new = self.join(new, KEPT)
            if site.root.fields.get(name) is old:  # Joining may have merged this very site with another.
                break
        if new is not old:
            site.root.fields[name] = new
            site.root.layout = None
            self.have_changed |= old is not None or name == ITEM or bool(new.slots)
        return new

    def field(self, site: Site, name: Hashable) -> Kind:
        if name not in site.root.fields:
            self._learn(site, name, site.root.samples, site.root.is_made)
        return site.root.fields[name]

    def _learn(self, site: Site, name: Hashable, samples: list[Any], is_made: bool) -> None:
        if is_made:
            self.widen(site, name, UNSET.kind)
        for value in [own_attribute(sample, name) for sample in samples]:
            is_fixed = self.fixes_numbers and type(value) in (int, float) and not is_library(site.cls)
            self.widen(site, name, Const(value) if is_fixed else self.describe(value), is_fixed)

    def allocation_site(self, key: Hashable, cls: type) -> Site:
        """Return the site of the objects that one place in the code makes."""
        if (key, cls) not in self._sites:
            self._sites[key, cls] = Site(cls)
            self._sites[key, cls].is_made = True
        return self._sites[key, cls]

    def lifetimes(self, root: Site) -> Lifetimes:
        kept = frozenset(sites_under(root))
        carried = [kind for kinds in self.loops.values() for kind in kinds.values()]
        held = [kind for site in self._sites.values() for kind in site.root.fields.values()]
        return Lifetimes(kept, kept.union(sites_under(Tuple([*carried, *held]))))

    def layout(self, site: Site) -> tuple[Layout, dict[Hashable, tuple[int, ...]]]:
        """Return an object's layout, and the words of each of its fields."""
        site = site.root
        if site.layout is None:
            layout = layout_of(tuple(slot for kind in site.fields.values() for slot in kind.slots))
            places = iter(layout.places)
            site.layout = layout, {name: tuple(next(places) for _ in kind.slots) for name, kind in site.fields.items()}
        return site.layout

    def describe(self, value: Any) -> Kind:
        """Return the kind of a value that an env holds."""
        if is_immutable(value):
            return as_data(Const(value))
        if parts := fixed_parts(value):
            return Tuple([self.describe(item) for item in parts[1]], parts[0])
        if type(value) is np.ndarray:
            return self._describe_array(value)
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        if is_row(value):
            site = self._new_site(value, Site(type(value)))
            for item in value:
                self.widen(site, ITEM, self.describe(item))
            return site
        plain = as_plain(value)
        site = self._new_site(value, Site(type(plain), getattr(value, "__code__", None)))
        site.samples.append(plain)
        site.fields[ORIGIN] = INT
        site.is_hashed = isinstance(value, dict) and plain.is_mixed
        return site

    def _new_site(self, value: Any, site: Site) -> Site:
        self._seen[id(value)] = (value, site)
        return site

    def _describe_array(self, array: np.ndarray) -> Array:
        memory = memory_of(array)
        site = self._seen[id(memory)][1] if id(memory) in self._seen else self._new_site(memory, Site(np.ndarray))
        site.root.is_read_only |= not can_be_moved(array)
        if array.dtype.kind in "SU":
            for text in np.unique(memory).tolist():
                self.widen(site, ITEM, Const(text))
        else:
            number(array.dtype)
        if any(stride % array.itemsize for stride in array.strides):
            raise Unsupported("uses a field of a structured array")
        offset, *rest = geometry(array)
        fixed = [None if offset else 0, *(one if abs(one) <= LONGEST_FIXED_SIDE else None for one in rest)]
        return Array(array.dtype, fixed, site)


def has_plain_form(cls: type) -> bool:
    return full_name(cls) in STAND_INS or keeps_state_in_attributes(cls)


def as_plain(value: Any) -> Any:
    """Return the object itself if its attributes are all of its state, or else its stand-in."""
    cls = type(value)
    if full_name(cls) in STAND_INS:
        return STAND_INS[full_name(cls)](value)
    if not keeps_state_in_attributes(cls):
        raise Unsupported(f"uses a {full_name(cls).removeprefix('builtins.')}")
    return value


def most_items(row: Any) -> int:
    """Return a deque's `maxlen`, or -1 if the row has no limit."""
    return row.maxlen if isinstance(row, collections.deque) and row.maxlen is not None else -1
