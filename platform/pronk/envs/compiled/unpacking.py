"""The unpacking of the words of a copy's arena into its Python objects."""

import collections
import ctypes
import struct
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pronk.envs.compiled.kinds import (
    FROM,
    ITEM,
    ITEMS,
    KEPT,
    LENGTH,
    MOST,
    ORIGIN,
    WORD,
    Array,
    Const,
    Marker,
    Number,
    Site,
    Tuple,
    build,
    layout_of,
    members,
    sites_under,
)
from pronk.envs.compiled.packing import Packed
from pronk.envs.compiled.program import Program
from pronk.envs.compiled.registry import SEQUENCES, StandIn, is_library


def words_at(address: int, count: int) -> Any:
    """Return a view of some words of an arena or of a static block."""
    return (ctypes.c_int64 * count).from_address(address)


def _set(owner: Any, name: Any, value: Any) -> None:
    """Set or delete an attribute without running any of the user's code."""
    slot = getattr(type(owner), name, None) if isinstance(name, str) else None
    if isinstance(slot, types.MemberDescriptorType):
        slot.__set__(owner, value)
        if value is Marker.UNSET:
            slot.__delete__(owner)
    elif value is not Marker.UNSET:
        vars(owner)[name] = value
    else:
        getattr(owner, "__dict__", {}).pop(name, None)


class Unpacker:
    """The reader of arenas. It updates what came from Python in place, so that every reference sees the change."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._tags = program.facts.tags
        sites = sites_under(program.root)
        self._live = {site: [name for name in site.fields if program.is_live(site, name)] for site in sites}

    def unpack(self, packed: Packed, root: int) -> None:
        self._packed = packed
        self._made: dict[int, Any] = {}
        self._in_place = True
        self._waiting: list[Callable[[], None]] = []
        self._value(self._program.root, [root])
        while self._waiting:
            self._waiting.pop()()
        for stream in packed.streams:
            stream.restore()

    def value(self, packed: Packed, kind: Any, address: int) -> Any:
        """Return a copy of some plain data, whose slots are at an address."""
        self._packed = packed
        self._made = {}
        self._in_place = False
        return self._value(kind, words_at(address, len(kind.slots)))

    def _value(self, kind: Any, words: Sequence[int]) -> Any:
        if isinstance(kind, Const):
            return kind.value
        if isinstance(kind, Number):
            held = struct.unpack("d", struct.pack("q", words[0]))[0] if kind.is_float else words[0]
            return kind.python_type(bool(words[1]) if kind.weak is None else kind.weak)(held)
        if isinstance(kind, Array):
            return self._array(kind, words)
        if isinstance(kind, Site):
            if words[0] in self._packed.statics:
                return self._packed.statics[words[0]][0]
            if words[0] not in self._made:
                (self._row if kind.cls in SEQUENCES else self._object)(kind.root, words[0])
            return self._made[words[0]]
        if kind.key == KEPT.key:
            return self._packed.origins[words[0]]
        items = []
        at = int(not isinstance(kind, Tuple))
        for part in kind.items if isinstance(kind, Tuple) else kind.members:
            own = words[at : at + len(part.slots)]
            at += len(part.slots)
            if isinstance(kind, Tuple):
                items.append(self._value(part, own))
            elif self._tags.get(part.key) == words[0]:
                return self._value(part, own)
        return build(kind.cls, items)

    def _object(self, site: Site, address: int) -> None:
        layout, places = self._program.facts.layout(site)
        words = words_at(address, len(layout.places))
        origin = words[places[ORIGIN][0]] if ORIGIN in places else 0
        blank: Any = types.SimpleNamespace if issubclass(site.cls, types.SimpleNamespace) else object
        plain = self._packed.origins[origin] if origin else blank.__new__(site.cls)
        self._made[address] = plain.begin() if isinstance(plain, StandIn) else plain

        def fill() -> None:
            for name in self._live[site] if origin else [one for one in site.fields if one != ORIGIN]:
                _set(plain, name, self._value(site.fields[name], [words[at] for at in places[name]]))

        if is_library(site.cls) or site.cls.__hash__ not in (None, object.__hash__):
            fill()
        else:  # The user's objects may be linked more deeply than Python can recurse.
            self._waiting.append(fill)
        if isinstance(plain, StandIn):
            self._made[address] = plain.restore()

    def _row(self, site: Site, address: int) -> None:
        words = words_at(address, FROM + 1)
        row: Any = self._packed.origins[words[FROM]] if self._in_place and site.cls is not tuple else None
        if row is None:
            most = None if words[MOST] < 0 else words[MOST]
            row = collections.deque(maxlen=most) if site.cls is collections.deque else []
        row.clear()
        self._made[address] = row
        if words[LENGTH]:
            kind = site.fields[ITEM]
            places = layout_of(kind.slots).places
            items = words_at(words[ITEMS], words[LENGTH] * len(places))
            for index in range(words[LENGTH]):
                row.append(self._value(kind, [items[index * len(places) + at] for at in places]))
        if site.cls is tuple:
            self._made[address] = tuple(row)

    def _array(self, kind: Array, words: Sequence[int]) -> np.ndarray:
        given = iter(words[1:])
        offset, *rest = (next(given) if one is None else one for one in kind.fixed)
        if words[0] not in self._made:
            self._made[words[0]] = self._memory(kind, words[0])
        memory = self._made[words[0]]
        shape = tuple(rest[: kind.ndim])
        strides = tuple(one * kind.dtype.itemsize for one in rest[kind.ndim :])
        if not offset and (memory.shape, memory.strides) == (shape, strides):
            return memory
        if not all(shape):
            return np.zeros(shape, kind.dtype)
        if not memory.flags.forc:
            first = np.lib.stride_tricks.as_strided(memory, (2,), (offset * kind.dtype.itemsize,))[1:]
            return np.lib.stride_tricks.as_strided(first, shape, strides)
        return np.ndarray(shape, kind.dtype, memory.ravel("A"), offset * kind.dtype.itemsize, strides)

    def _memory(self, kind: Array, address: int) -> np.ndarray:
        if address in self._packed.statics:
            return self._packed.statics[address][0]
        words = words_at(address, words_at(address - WORD, 1)[0] & 0xFFFFFFFF)
        original = self._packed.memories[words_at(address - WORD, 1)[0] >> 32]
        values = self._texts(kind, words) if kind.is_text else np.frombuffer(words, kind.dtype)
        if original is None or not self._in_place:
            return values.copy()
        original.ravel("A")[:] = values[: original.size]
        return original

    def _texts(self, kind: Array, words: Sequence[int]) -> np.ndarray:
        texts = {self._tags.get(one.key): one.value for one in members(kind.site.root.fields[ITEM])}  # type: ignore[attr-defined]
        return np.array([texts.get(tag, "") for tag in words], kind.dtype)
