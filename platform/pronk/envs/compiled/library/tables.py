"""Dicts and sets. A dict's texts and enum members are fields, each with its own kind, and other keys are hashed."""

import collections
import dataclasses
import enum
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from pronk.envs.compiled.kinds import KEY
from pronk.envs.compiled.library.builtin import NOTHING, in_any_order, is_equal, not_none
from pronk.envs.compiled.library.primitives import (
    Item,
    field,
    field_names,
    has_field,
    is_hashed,
    is_known,
    may_change,
    new_object,
    note_change,
    refuse,
    set_field,
)
from pronk.envs.compiled.registry import StandIn, lazy, replaces, stands_in_for, static
from pronk.envs.compiled.translation.calls import is_generated

NAMES = (str, bytes, type, type(None))


def is_name(key: Any) -> bool:
    return isinstance(key, NAMES) or (isinstance(key, enum.Enum) and not isinstance(key, int))


@static
def is_hashable(cls: type) -> bool:
    return cls.__hash__ is not None


@static
def hashed_fields(cls: Any) -> tuple[str, ...]:
    """Name the fields by which a frozen dataclass is compared."""
    is_by_value = dataclasses.is_dataclass(cls) and is_generated(cls.__eq__) and "__eq__" in vars(cls)
    return tuple(one.name for one in dataclasses.fields(cls) if one.compare) if is_by_value else ()


def hash_of(key: Item) -> int:
    """Hash a key. It runs both in Python and compiled."""
    return 0 if isinstance(key, NAMES) else _hash_by_type(key)


def _hash_by_type(key: Any) -> int:
    assert not isinstance(key, (list, dict, set, np.ndarray))
    if isinstance(key, tuple):
        mixed = 0
        for item in key:
            mixed = (mixed * 31 + hash_of(item)) & 0xFFFFFFF
        return mixed
    if isinstance(key, (int, float, np.number, np.bool_)) and -1e18 < key < 1e18:
        fraction = int(float(key) % 1 * 2**24) if isinstance(key, (float, np.floating)) else 0
        return ((int(key) + fraction) & 0xFFFFFFF) * 2654435761 >> 20
    assert key == key and is_hashable(type(key))
    mixed = 0
    for name in hashed_fields(type(key)):
        mixed = (mixed * 31 + hash_of(getattr(key, name))) & 0xFFFFFFF
    return mixed


class Table:
    """Keys in the order in which they came, with an index into them. It runs both in Python and compiled."""

    def __init__(self, keys: list[Any], values: list[Any]) -> None:
        self.keys = keys
        self.values = values
        self.reindex()

    def reindex(self) -> None:
        size = 8
        while size < 4 * len(self.keys):
            size *= 2
        self.index = np.zeros(size, np.int32)
        for place in range(len(self.keys)):
            slot = hash_of(self.keys[place]) & (size - 1)
            while self.index[slot]:
                slot = (slot + 1) & (size - 1)
            self.index[slot] = place + 1

    def slot_of(self, key: Item) -> int:
        mask = len(self.index) - 1
        slot = hash_of(key) & mask
        while self.index[slot] and not self.keys[self.index[slot] - 1] == key:  # noqa: SIM201
            slot = (slot + 1) & mask
        return slot

    def find(self, key: Item) -> int:
        return int(self.index[self.slot_of(key)]) - 1

    def put(self, key: Item, value: Item) -> None:
        slot = self.slot_of(key)
        if self.index[slot]:
            self.values[self.index[slot] - 1] = value
            return
        self.keys.append(key)
        self.values.append(value)
        self.index[slot] = len(self.keys)
        if 2 * len(self.keys) > len(self.index):
            self.reindex()

    def remove(self, place: int) -> Any:
        """Remove an entry, and keep the others in order."""
        self._unlink(place)
        if place < len(self.keys) - 1:
            for slot in range(len(self.index)):
                self.index[slot] -= self.index[slot] > place
        self.keys.pop(place)
        return self.values.pop(place)

    def discard(self, place: int) -> None:
        """Remove a key of a set, whose last key takes its place."""
        self._unlink(place)
        if place < len(self.keys) - 1:
            self.index[self.slot_of(self.keys[-1])] = place + 1
            self.keys[place] = self.keys[-1]
        self.keys.pop()
        self.values.pop()

    def _unlink(self, place: int) -> None:
        """Empty a key's slot. The keys in the slots after it may have passed it over, so they are put in again."""
        slot = self.slot_of(self.keys[place])
        self.index[slot] = 0
        while entry := self.index[slot := (slot + 1) & (len(self.index) - 1)]:
            self.index[slot] = 0
            self.index[self.slot_of(self.keys[entry - 1])] = entry


def _by_type(key: Any, in_field: Any, in_table: Any) -> Any:
    return in_field(key) if is_name(key) else in_table(key)


def _is_entry(name: Any) -> bool:
    return isinstance(name, tuple) and name[0] == KEY


@stands_in_for("builtins.dict")
class Dict(StandIn):
    """The stand-in for a dict.

    If it has both names and other keys, or is asked for any of many names, all its keys are in the table `whole`.
    """

    stands_for: type = dict

    def __init__(self, original: Any) -> None:
        names = [key for key in original if is_name(key)]
        self.original = original
        self.named = len(names)
        self.stamps = len(names)
        vars(self).update({(KEY, key): (at, original[key]) for at, key in enumerate(names)})
        if others := [key for key in original if not is_name(key)]:
            self.table = Table(others, [original[key] for key in others])
        self.is_mixed = bool(names and others)
        self.default_factory = getattr(original, "default_factory", None)

    @lazy
    def whole(self) -> Table:
        return Table(list(self.original), list(self.original.values()))

    def begin(self) -> Any:
        self.result = vars(self).get("original", self.stands_for())
        self.result.clear()
        return self.result

    def restore(self) -> Any:
        held = vars(self)
        named = [(*entry, name[1]) for name, entry in held.items() if _is_entry(name) and "whole" not in held]
        for _, value, key in sorted(named, key=operator.itemgetter(0)):
            self.result[key] = value
        if table := held.get("whole", held.get("table")):
            for key, value in zip(table.keys, table.values, strict=True):
                self.result[key] = value
        if isinstance(self.result, collections.defaultdict):
            self.result.default_factory = self.default_factory
        return self.result

    def _table_name(self) -> str:
        return "whole" if is_hashed(self) else "table"

    def _has_table(self) -> bool:
        return has_field(self, self._table_name())

    def _table(self) -> Table:
        return field(self, self._table_name())

    def _named(self) -> int:
        return 0 if is_hashed(self) else self.named

    def _place(self, key: Item) -> int:
        return self._table().find(key) if self._has_table() else -1

    def _by_key(self, key: Item, in_field: Any, in_table: Any) -> Any:
        return in_table(key) if is_hashed(self, key) else _by_type(key, in_field, in_table)

    def __len__(self) -> int:
        return self._named() + (len(self._table().keys) if self._has_table() else 0)

    def __contains__(self, key: Item) -> bool:
        return self._by_key(key, lambda name: has_field(self, (KEY, name)), lambda one: self._place(one) >= 0)

    def _find(self, key: Item, otherwise: Any) -> Any:
        def in_field(name: Any) -> Any:
            return field(self, (KEY, name))[1] if has_field(self, (KEY, name)) else otherwise(name)

        def in_table(one: Item) -> Any:
            place = self._place(one)
            return self._table().values[place] if place >= 0 else otherwise(one)

        return self._by_key(key, in_field, in_table)

    def _missing(self, key: Item) -> Any:
        raise KeyError

    def __getitem__(self, key: Item) -> Any:
        return self._find(key, self._missing)

    def get(self, key: Item, default: Item = None) -> Any:
        return self._find(key, lambda _: default)

    def __setitem__(self, key: Item, value: Item) -> None:
        def in_field(name: Any) -> None:
            if not is_known(key):
                note_change(self, "stamps")
            if has_field(self, (KEY, name)):
                set_field(self, (KEY, name), (field(self, (KEY, name))[0], value))
            else:
                set_field(self, (KEY, name), (self.stamps, value))
                self.stamps += 1
                self.named += 1

        def in_table(one: Item) -> None:
            if not self._has_table():
                set_field(self, self._table_name(), Table([], []))
            self._table().put(one, value)

        self._by_key(key, in_field, in_table)

    def setdefault(self, key: Item, default: Item = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: Item, default: Item = NOTHING) -> Any:
        def in_field(name: Any) -> Any:
            value = self[name]
            set_field(self, (KEY, name))
            self.named -= 1
            return value

        if key not in self:
            assert default is not NOTHING
            return default
        return self._by_key(key, in_field, lambda one: self._table().remove(self._place(one)))

    def __delitem__(self, key: Item) -> None:
        self.pop(key)

    def popitem(self) -> tuple[Any, Any]:
        key = list(self)[-1]
        return key, self.pop(key)

    def clear(self) -> None:
        for key in field_names(self, KEY):
            set_field(self, (KEY, key))
        self.named = 0
        if self._has_table():
            set_field(self, self._table_name(), Table([], []))

    def items(self) -> Iterator[tuple[Any, Any]]:
        """Yield the entries. Names that come in their fields' order are unrolled, so each value keeps its own kind."""
        count = len(self)
        assert self._named() in (0, count)
        stamp = -1
        if may_change(self, "stamps"):
            for _ in range(self._named()):
                stamp, key = self._name_after(stamp)
                yield key, self[key]
        else:
            for key in field_names(self, KEY):
                if has_field(self, (KEY, key)):
                    entry = field(self, (KEY, key))
                    assert entry[0] > stamp
                    stamp = entry[0]
                    yield key, entry[1]
        if self._has_table():
            for place in range(len(self._table().keys)):
                assert count == len(self._table().keys)
                yield self._table().keys[place], self._table().values[place]
        assert count == len(self)

    def _name_after(self, stamp: int) -> tuple[int, Any]:
        least = self.stamps
        found = None
        for key in field_names(self, KEY):
            if has_field(self, (KEY, key)) and stamp < field(self, (KEY, key))[0] < least:
                least = field(self, (KEY, key))[0]
                found = key
        assert least < self.stamps
        return least, not_none(found)

    def keys(self) -> Iterator[Any]:
        for key, _ in self.items():
            yield key

    def values(self) -> Iterator[Any]:
        for _, value in self.items():
            yield value

    def __iter__(self) -> Iterator[Any]:
        return self.keys()

    def update(self, given: Any = (), **named: Any) -> None:
        for key, value in given.items() if isinstance(given, dict) else given:
            self[key] = value
        for key, value in named:  # type: ignore[str-unpack]
            self[key] = value

    def copy(self) -> Any:
        result = empty(self.stand_in())
        result.default_factory = self.default_factory
        Dict.update(result, self)
        return result

    def stand_in(self) -> type:
        return Dict

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, dict):
            return False
        return len(self) == len(other) and all(
            key in other and is_equal(value, other[key]) for key, value in self.items()
        )

    def __or__(self, other: Any) -> Any:
        result = self.copy()
        result.update(other)
        return result

    def __ior__(self, other: Any) -> Any:
        self.update(other)
        return self


@stands_in_for("collections.defaultdict")
class DefaultDict(Dict):
    stands_for = collections.defaultdict

    def stand_in(self) -> type:
        return DefaultDict

    def _missing(self, key: Item) -> Any:
        value = self.default_factory()  # type: ignore[misc]
        self[key] = value
        return value


@stands_in_for("collections.OrderedDict")
class OrderedDict(Dict):
    stands_for = collections.OrderedDict

    def stand_in(self) -> type:
        return OrderedDict

    def __eq__(self, other: Any) -> Any:
        refuse()

    def move_to_end(self, key: Item) -> None:
        self[key] = self.pop(key)

    def popitem(self, last: bool = True) -> tuple[Any, Any]:
        key = list(self)[-1 if last else 0]
        return key, self.pop(key)


@stands_in_for("collections.Counter")
class Counter(Dict):
    stands_for = collections.Counter

    def stand_in(self) -> type:
        return Counter

    def _missing(self, key: Item) -> Any:
        return 0

    def update(self, given: Any = ()) -> None:  # type: ignore[override]
        for key, count in given.items() if isinstance(given, dict) else ((one, 1) for one in given):
            self[key] += count

    def most_common(self, count: Any = None) -> list[Any]:
        return sorted(self.items(), key=lambda entry: entry[1], reverse=True)[:count]

    def __delitem__(self, key: Item) -> None:
        self.pop(key, None)

    def total(self) -> Any:
        return sum(self.values())

    def __or__(self, other: Any) -> Any:
        refuse()

    __ior__ = __eq__ = __or__


@replaces("empty_dict")
def empty(cls: type = Dict) -> Any:
    result = new_object(cls)
    result.named = result.stamps = 0
    result.default_factory = None
    return result


@replaces(dict)
def dict_(given: Any = (), **named: Any) -> Any:
    result = empty()
    result.update(given, **named)
    return result


@replaces(collections.defaultdict)
def defaultdict_(factory: Any = None, given: Any = ()) -> Any:
    result = empty(DefaultDict)
    result.default_factory = factory
    result.update(given)
    return result


@replaces(collections.OrderedDict)
def ordered_dict(given: Any = ()) -> Any:
    result = empty(OrderedDict)
    result.update(given)
    return result


@replaces(collections.Counter)
def counter(given: Any = ()) -> Any:
    result = empty(Counter)
    result.update(given)
    return result


@replaces(dict.fromkeys)
def from_keys(keys: Iterable[Any], value: Item = None) -> Any:
    return {key: value for key in keys}  # noqa: C420


@replaces("as_keywords")
def as_keywords(given: Any) -> Any:
    assert len(given) == len(field_names(given, KEY))
    return tuple((key, given[key]) for key in field_names(given, KEY))


@stands_in_for("builtins.set")
class Set(StandIn):
    """The stand-in for a set. Python's order depends on a set's history, so only an unchanged one can be iterated."""

    stands_for: type = set

    def __init__(self, original: Any) -> None:
        self.table = Table(list(original), [None] * len(original))
        self.original = original
        self.is_as_given = True

    def restore(self) -> Any:
        if not isinstance(result := vars(self).get("original"), set):
            return self.stands_for(self.table.keys)
        result.intersection_update(self.table.keys)
        result.update(self.table.keys)
        return result

    def __len__(self) -> int:
        return len(self.table.keys)

    def __contains__(self, item: Item) -> bool:
        return self.table.find(item) >= 0

    def __iter__(self) -> Iterator[Any]:
        if not (is_known(self.is_as_given) and self.is_as_given):
            refuse("goes through a set that it has made or changed, whose order only Python knows. Use sorted()")
        yield from self.table.keys

    def add(self, item: Item) -> None:
        self.is_as_given = False
        self.table.put(item, None)

    def discard(self, item: Item) -> None:
        self.is_as_given = False
        if (place := self.table.find(item)) >= 0:
            self.table.discard(place)

    def remove(self, item: Item) -> None:
        assert item in self
        self.discard(item)

    def clear(self) -> None:
        self.is_as_given = False
        self.table = Table([], [])

    def update(self, rows: Any) -> None:
        for item in in_any_order(rows):
            self.add(item)

    def difference_update(self, rows: Any) -> None:
        for item in list(in_any_order(rows)):
            self.discard(item)

    def copy(self) -> Any:
        return set_(self)

    def union(self, rows: Any) -> Any:
        result = set_(self)
        result.update(rows)
        return result

    def intersection(self, rows: Any) -> Any:
        return {item for item in in_any_order(rows) if item in self}

    def difference(self, rows: Any) -> Any:
        others = rows if isinstance(rows, (set, frozenset)) else set_(rows)
        return {item for item in self.table.keys if item not in others}

    def issubset(self, rows: Any) -> bool:
        return not Set.difference(self, rows)

    def issuperset(self, rows: Any) -> bool:
        return all(item in self for item in in_any_order(rows))

    def isdisjoint(self, rows: Any) -> bool:
        return not Set.intersection(self, rows)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, (set, frozenset)) and len(self) == len(other) and self.issuperset(other)

    def __or__(self, rows: Any) -> Any:
        return self.union(rows)

    def __and__(self, rows: Any) -> Any:
        return self.intersection(rows)

    def __sub__(self, rows: Any) -> Any:
        return self.difference(rows)

    def __ior__(self, rows: Any) -> Any:
        self.update(rows)
        return self

    def __isub__(self, rows: Any) -> Any:
        self.difference_update(rows)
        return self

    def __iand__(self, rows: Any) -> Any:
        self.difference_update(self.difference(rows))
        return self

    __le__ = issubset
    __ge__ = issuperset


@stands_in_for("builtins.frozenset")
class FrozenSet(Set):
    stands_for = frozenset

    def union(self, rows: Any) -> Any:
        refuse()

    intersection = difference = __ior__ = __isub__ = __iand__ = union

    def copy(self) -> Any:
        return self


@replaces(set)
def set_(rows: Any = (), cls: type = Set) -> Any:
    result = new_object(cls)
    result.clear()
    result.update(rows)
    return result


@replaces(frozenset)
def frozen_set(rows: Any = ()) -> Any:
    return set_(rows, FrozenSet)
