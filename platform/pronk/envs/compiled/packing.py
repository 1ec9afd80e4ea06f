"""The packing of a copy's Python objects into the words of its arena."""

import array
import collections
import pickle
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pronk.envs.compiled.facts import (
    as_plain,
    can_be_moved,
    fixed_parts,
    geometry,
    has_plain_form,
    is_immutable,
    is_row,
    memory_of,
    most_items,
    own_attribute,
    widened,
)
from pronk.envs.compiled.kinds import (
    ITEM,
    KEPT,
    LIST,
    ORIGIN,
    UNSET,
    WORD,
    Array,
    Const,
    Kind,
    Layout,
    Number,
    Site,
    Tuple,
    Union,
    Unsupported,
    as_word,
    layout_of,
    members,
    parts_of,
    sites_under,
)
from pronk.envs.compiled.program import Program
from pronk.envs.compiled.registry import SEQUENCES, is_library, is_stream

BASE = 1 << 58  # the address from which packed pointers count until they are moved into an arena
LARGE_ARRAY = 4096  # bytes. Copies share a constant array of at least this size.
FINGERPRINT = 256  # bytes that are sampled from a large array, to look up one that may be equal
MOST_MEMORIES = 2**16
LONG_TABLE = 32  # items. Copies share a constant list or dict of at least this length.


class KindMismatch(Exception):
    """The error for a value that is not of the kind that the code was translated for."""


@dataclass
class Packed:
    """One copy's words, and the Python objects that they stand for."""

    words: list[int] = field(default_factory=lambda: [0, 0])
    origins: list[Any] = field(default_factory=lambda: [None])
    statics: dict[int, tuple[Any, Any]] = field(default_factory=dict)  # by address, the object and its memory
    memories: list[Any] = field(default_factory=lambda: [None, None])  # by the stride in their blocks' headers
    streams: list[Any] = field(default_factory=list)
    changing: list[Any] = field(default_factory=list)  # the objects that were moved into the arena


def _plain_tables(program: Program) -> set[Site]:
    """Find the constant lists and dicts of plain data to whose parts nothing else refers."""
    holders = collections.defaultdict(list)
    for site in sites_under(program.root):
        for part in (part for kind in site.fields.values() for part in parts_of(kind)):
            if isinstance(held := getattr(part, "site", part), Site):
                holders[held.root].append(site)
    found = set()
    for site in (site for site in program.static if len(holders[site]) == 1):
        parts = sites_under(site)
        is_plain = all(
            one.cls in (*SEQUENCES, np.ndarray) or one.cls.__module__.endswith("library.tables") for one in parts
        )
        if is_plain and all(set(parts).issuperset(holders[one]) for one in parts[1:]):
            found.add(site)
    return found


class Packer:
    """The packer of one vector env's copies, which lets them share their constant tables and arrays."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._facts = program.facts
        self._plain_tables = _plain_tables(program)
        self._tables: dict[Hashable, tuple[int, dict[int, Any]]] = {}
        self._arrays: dict[Hashable, np.ndarray] = {}
        self._streams: dict[int, Any] = {}
        self._begin()

    def _begin(self) -> None:
        self._packed = Packed()
        self._addresses: dict[int, tuple[Any, Site, int]] = {}
        self._plains: dict[int, tuple[Any, Any]] = {}
        self._in_table = False
        self._waiting: list[Callable[[], None]] = []

    def pack(self, copy: Any) -> Packed:
        self._begin()
        vars(copy).update({("shared", key): value for key, value in self._facts.shared.items()})
        self.slots(self._program.root, copy)
        while self._waiting:
            self._waiting.pop()()
        self._packed.words[0] = BASE + WORD * len(self._packed.words)
        return self._packed

    def _plain(self, value: Any) -> Any:
        if id(value) not in self._plains:
            plain = as_plain(value)
            if is_stream(value):
                self._packed.streams.append(plain)
                plain.join(self._streams.setdefault(id(value), plain))
            self._plains[id(value)] = (value, plain)
        return self._plains[id(value)][1]

    def _key(self, value: Any) -> Any:
        if is_immutable(value):
            return widened(Const(value)).key
        if parts := fixed_parts(value):
            return Tuple([Const(item) for item in parts[1]], parts[0]).key
        if type(value) is np.ndarray:
            return ("array", value.dtype, value.ndim)
        if not (is_row(value) or has_plain_form(type(value))):
            return None
        return ("site", type(value if is_row(value) else self._plain(value)), getattr(value, "__code__", None))

    def slots(self, kind: Any, value: Any) -> list[int]:
        """Return the words that hold a value as a kind, or raise KindMismatch."""
        if isinstance(kind, Const):
            if not (is_immutable(value) or value is kind.value) or Const(value).key != kind.key:
                raise KindMismatch
            return []
        if isinstance(kind, Site) and self._is_table(kind.root, value):
            return [self._table(kind.root, value)]
        if kind.key == KEPT.key:
            return [self._origin(value)]
        key = self._key(value)
        if isinstance(kind, Union):
            fitting = [one for one in kind.members if one.key == key or getattr(one, "value", self) is value]
            chosen = next(
                iter(fitting or [one for one in kind.members if one.key == KEPT.key and key != UNSET.kind.key]), None
            )
            if chosen is None:
                raise KindMismatch
            parts = (self.slots(one, value) if one is chosen else [0] * len(one.slots) for one in kind.members)
            return [self._facts.tag(chosen), *(word for part in parts for word in part)]
        if key != kind.key:
            raise KindMismatch
        if isinstance(kind, Number):
            is_weak = not isinstance(value, np.generic)
            if kind.weak not in (None, is_weak):
                raise KindMismatch
            return [as_word(value, kind), int(is_weak)][: len(kind.slots)]
        if isinstance(kind, Tuple):
            items = (fixed_parts(value) or (tuple, ()))[1]
            return [word for own, item in zip(kind.items, items, strict=True) for word in self.slots(own, item)]
        if isinstance(kind, Array):
            return self._array(kind, value)
        return [self._known(kind.root, value) or (self._row if is_row(value) else self._object)(kind.root, value)]

    def _origin(self, value: Any) -> int:
        self._packed.origins.append(value)
        return len(self._packed.origins) - 1

    def _known(self, site: Site, value: Any) -> int | None:
        """Return the address of a value that has already been packed for this site, or None."""
        _, own_site, address = self._addresses.get(id(value), (value, site, None))
        if own_site is not site:
            if {site, own_site} <= self._program.static:
                return None
            raise KindMismatch  # The code takes these two names for two objects.
        return address

    def _allocate(self, site: Site, value: Any, size: int, layout: Layout) -> tuple[Any, int, int]:
        """Return the words that hold a new block, its index among them and its address."""
        size = max(1, size)
        words: Any = self._packed.words
        if site in self._program.static:
            words = array.array("q", bytes(WORD * size))
            start = 0
            address = words.buffer_info()[0]
            self._packed.statics[address] = (value, words)
        else:
            words += [layout.header(size), *[0] * size]
            start = len(words) - size
            address = BASE + WORD * start
            self._packed.changing += [value] * bool(site.changes)
        self._addresses.setdefault(id(value), (value, site, address))
        return words, start, address

    def _object(self, site: Site, value: Any) -> int:
        plain = self._plain(value)
        layout, places = self._facts.layout(site)
        words, start, address = self._allocate(site, value, len(layout.places), layout)
        origin = self._origin(plain)

        def fill() -> None:
            for name, kind in site.fields.items():
                own = [origin] if name == ORIGIN else self.slots(kind, own_attribute(plain, name))
                for at, word in zip(places[name], own, strict=True):
                    words[start + at] = word

        if is_library(site.cls):
            fill()
        else:  # The user's objects may be linked more deeply than Python can recurse.
            self._waiting.append(fill)
        if site in self._program.static:
            self._packed.statics[address] = (value, (words, plain))
        return address

    def _row(self, site: Site, value: Any) -> int:
        words, start, address = self._allocate(site, value, len(LIST.places), LIST)
        items = 0
        if len(value):
            if ITEM not in site.fields:
                raise KindMismatch
            layout = layout_of(site.fields[ITEM].slots)
            stride = len(layout.places)
            held, first, items = self._allocate(site, [], len(value) * stride, layout)
            for index, item in enumerate(value):
                for at, word in zip(layout.places, self.slots(site.fields[ITEM], item), strict=True):
                    held[first + index * stride + at] = word
        for at, word in enumerate([items, len(value), len(value), most_items(value), self._origin(value)]):
            words[start + at] = word
        return address

    def _is_table(self, site: Site, value: Any) -> bool:
        is_long = type(value) in (list, dict, tuple) and len(value) >= LONG_TABLE
        return is_long and site in self._plain_tables and not self._in_table

    def _table(self, site: Site, value: Any) -> int:
        """Pack a long table of plain data once, for all the copies that have an equal one."""
        try:
            key: Hashable = (site, pickle.dumps(value))
        except (pickle.PicklingError, AttributeError, TypeError):
            key = (site, object())
        if key not in self._tables:
            outer = self._packed.statics
            self._packed.statics = {}
            self._in_table = True
            self._tables[key] = (self.slots(site, value)[0], self._packed.statics)
            self._in_table = False
            self._packed.statics = outer
        address, statics = self._tables[key]
        self._packed.statics |= statics
        return address

    def _array(self, kind: Array, value: np.ndarray) -> list[int]:
        measures = geometry(value)
        if any(fixed not in (None, own) for fixed, own in zip(kind.fixed, measures, strict=True)):
            raise KindMismatch
        site = kind.site.root
        memory = memory_of(value)
        if site not in self._program.static and not can_be_moved(value):
            raise KindMismatch
        address = self._known(site, memory) or self._memory(site, memory)
        return [address, *(own for fixed, own in zip(kind.fixed, measures, strict=True) if fixed is None)]

    def _memory(self, site: Site, memory: np.ndarray) -> int:
        held = self._as_tags(site, memory) if memory.dtype.kind in "SU" else memory
        if site not in self._program.static:
            data = held.tobytes("A")
            own = array.array("q", data.ljust(-(-len(data) // WORD) * WORD, b"\0"))
            words, start, address = self._allocate(site, memory, len(own), layout_of(()))
            words[start : start + len(own)] = own
            # The collector ignores the stride of a block with no pointers, so the stride can number the array.
            if len(self._packed.memories) < MOST_MEMORIES:
                words[start - 1] += (len(self._packed.memories) - 1) << 32
                self._packed.memories.append(memory)
            return address
        if held.nbytes >= LARGE_ARRAY and held.flags.forc and held.flags.owndata:
            raw = held.ravel("A").view(np.uint8)
            fingerprint = raw[:: len(raw) // FINGERPRINT | 1].tobytes()
            first = self._arrays.setdefault((held.dtype, held.shape, held.strides, fingerprint), held)
            held = first if np.array_equal(first.ravel("A").view(np.uint8), raw) else held
        address = held.ctypes.data
        self._packed.statics[address] = (memory, held)
        self._addresses.setdefault(id(memory), (memory, site, address))
        return address

    def _as_tags(self, site: Site, memory: np.ndarray) -> np.ndarray:
        if not memory.flags.forc:
            raise Unsupported("uses an array of texts that is a view of other memory")
        known: dict[Any, Kind] = {
            getattr(one, "value", None): one for one in members(site.fields.get(ITEM, Const(None)))
        }
        texts, places = np.unique(memory.ravel("A"), return_inverse=True)
        if not known.keys() >= set(texts.tolist()):
            raise KindMismatch
        return np.array([self._facts.tag(known[text]) for text in texts.tolist()], np.int64)[places]
