"""The kinds of value that compiled code holds, and the machine words, or slots, that stand for each.

Every whole number and truth value is an `i64`, and every float a `double`, whatever its width in Python.
"""

import enum
import functools
import struct
import types
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

WHOLE = "i64"
REAL = "double"
POINTER = "ptr"
WORD = 8  # bytes
BY_VALUE = (int, str, bytes, np.dtype)
BY_TEXT = (float, np.generic)  # These are keyed by `repr`, since equality would not tell -0.0 from 0.0.
WEAK_TYPES = {"b": bool, "i": int, "f": float}


class Unsupported(Exception):
    """The error for code that cannot be compiled. Its message reads on from a file and a line."""

    def __init__(self, why: str = "", where: str | None = None) -> None:
        super().__init__(why)
        self.why = why
        self.where = where

    def __str__(self) -> str:
        return f"{self.where or 'it'} {self.why}"


class Marker(enum.Enum):
    UNSET = "a name that has no value"
    KEPT = "a deferred value that came from Python, by its number among the origins"
    LOST = "a deferred value that cannot be worked out afterwards"


class Deferred:
    """The class of a `Tuple` of a function and its arguments, such as a text that is formatted as the env runs.

    Compiled code can only store it. The function is called if Python needs the value.
    """


class Kind:
    """A value's type while translating. Two kinds with the same `key` merge into one, and others make a `Union`."""

    key: Any
    slots: tuple[str, ...] = ()


class Const(Kind):
    """A value that is known while translating, and that cannot change."""

    def __init__(self, value: Any) -> None:
        self.value = value = value.item() if isinstance(value, np.character) else value
        by_value = isinstance(value, BY_VALUE)
        self.key = (
            type(value),
            repr(value) if isinstance(value, BY_TEXT) else value if by_value else id(value),
        )

    @property
    def is_number(self) -> bool:
        value = self.value
        return type(value) in (bool, int, float) or (isinstance(value, np.generic) and value.dtype.kind in "biuf")


class Number(Kind):
    """A number. `weak` is True if it is Python's, False if it is NumPy's, and None if a second slot says which."""

    def __init__(self, dtype: np.dtype, weak: bool | None) -> None:
        self.dtype = dtype
        self.key = ("number", dtype.str)
        self.weak = weak
        self.is_float = dtype.kind == "f"
        self.slots = (REAL if self.is_float else WHOLE,) + (WHOLE,) * (weak is None)

    def python_type(self, weak: bool | None) -> type:
        return WEAK_TYPES[self.dtype.kind] if weak else self.dtype.type


class Tuple(Kind):
    """A fixed row of values. `cls` may also be a named tuple, `slice`, `range`, a method or a generator."""

    def __init__(self, items: Sequence[Kind], cls: type = tuple) -> None:
        self.items = tuple(items)
        self.cls = cls
        self.key = (cls, len(items), items[0].key if cls in (types.MethodType, types.GeneratorType, Deferred) else None)
        self.slots = tuple(slot for item in items for slot in item.slots)


class Site(Kind):
    """A pointer to an object or a list.

    Sites whose values can meet in one variable are merged, and `root` is the site that stands for them all.
    `fields` has only the attributes that the code uses. A list, or the memory of an array, has the one field ITEM.
    """

    slots = (POINTER,)

    def __init__(self, cls: type, variant: Hashable = None) -> None:
        self.cls = cls
        self.key = ("site", cls, variant)
        self.merged_into: Site | None = None
        self.fields: dict[Hashable, Kind] = {}
        self.layout: tuple[Layout, dict[Hashable, tuple[int, ...]]] | None = None  # cached until a field widens
        self.samples: list[Any] = []  # Python's objects of this site
        self.is_made = False  # whether compiled code makes objects of this site
        self.changes: dict[Hashable, str] = {}  # by field, a line that changes it in an object that already exists
        self.is_read_only = False
        self.is_hashed = False  # whether it is a dict with too many names to give each a field

    @property
    def root(self) -> "Site":
        site = self
        while site.merged_into:
            site = site.merged_into
        return site


class Array(Kind):
    """A NumPy array: its memory, and then its offset, shape and strides in items. `fixed` has those that are known."""

    def __init__(self, dtype: np.dtype, fixed: Sequence[int | None], site: Site) -> None:
        self.dtype = dtype
        self.fixed = tuple(fixed)
        self.ndim = len(fixed) // 2
        self.site = site
        self.key = ("array", dtype, self.ndim)
        self.slots = (POINTER,) + (WHOLE,) * self.fixed.count(None)
        self.is_text = dtype.kind in "SU"  # Each item of such an array is the tag of a constant.


class Union(Kind):
    """A value of one of several kinds. Its slots are a tag that names the member, and then every member's slots."""

    def __init__(self, members: Iterable[Kind]) -> None:
        self.members = tuple(members)
        self.key = id(self)
        self.slots = (WHOLE, *(slot for member in self.members for slot in member.slots))


class Value(NamedTuple):
    """A value while translating: its kind, and the LLVM operands that hold it."""

    kind: Kind
    slots: tuple[str, ...] = ()  # LLVM's names or literals


READS_DEFERRED = "reads a text that it makes as it runs, or a cell of a table that is not a number"
ITEM = ("item",)
KEY = "key"  # A dict's field `(KEY, name)` holds that entry's place in the order, and its value.
ORIGIN = ("origin",)  # the field that numbers an object among those that came from Python, from 1
UNSET = Value(Const(Marker.UNSET))
NONE = Value(Const(None))


@functools.cache
def number(dtype: Any, weak: bool | None = False) -> Number:
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf" or dtype == np.float16 or dtype.itemsize > WORD or not dtype.isnative:
        raise Unsupported(f"uses numbers of type {dtype}")
    return _number(dtype, weak)


_number = functools.cache(Number)
BOOL = number(bool, True)
INT = number(np.int64, True)
FLOAT = number(np.float64, True)
KEPT = Tuple([Const(Marker.KEPT), INT], Deferred)


def kind_of_number(value: Any) -> Number:
    if isinstance(value, int | np.uint64) and not -(2**63) <= int(value) < 2**63:
        raise Unsupported("uses a whole number of more than 64 bits")
    if isinstance(value, np.generic):
        return number(value.dtype)
    return BOOL if isinstance(value, bool) else INT if isinstance(value, int) else FLOAT


def as_word(value: Any, kind: Number) -> int:
    return struct.unpack("q", struct.pack("d", value))[0] if kind.is_float else int(value)


def const(value: Any) -> Value:
    if isinstance(value, tuple):
        return pack([const(item) for item in value], type(value))
    if isinstance(value, (slice, range)):
        return pack([const(value.start), const(value.stop), const(value.step)], type(value))
    return Value(Const(value))


def is_const(kind: Kind) -> bool:
    if isinstance(kind, Tuple):
        return issubclass(kind.cls, tuple | slice | range) and all(map(is_const, kind.items))
    return isinstance(kind, Const)


def is_deferred(kind: Kind) -> bool:
    return isinstance(kind, Tuple) and kind.cls is Deferred


def deferred(function: Any, arguments: Sequence[Value]) -> Value:
    """Defer a call until Python needs its result. The result is LOST if an argument could change before then."""
    parts = (part for one in arguments for part in parts_of(one.kind))
    if all(
        isinstance(part, Const | Number) or getattr(getattr(part, "cls", None), "is_constant", False) for part in parts
    ):
        return pack([const(function), *arguments], Deferred)
    return pack([const(Marker.LOST)], Deferred)


def known(value: Value) -> Any:
    """Return the Python value of a constant, and refuse any other."""
    kind = value.kind
    if isinstance(kind, Const):
        return kind.value
    if isinstance(kind, Tuple) and (kind.cls is list or is_const(kind)):
        return build(kind.cls, [known(item) for item in unpack(value)])
    raise Unsupported()


def build(cls: type, items: Sequence[Any]) -> Any:
    """Make the Python value of a `Tuple` kind."""
    if cls is list:
        return list(items)
    if cls is Deferred:
        return items[0](*items[1:])
    return tuple.__new__(cls, items) if issubclass(cls, tuple) else cls(*items)


def pack(items: Sequence[Value], cls: type = tuple) -> Value:
    return Value(Tuple([item.kind for item in items], cls), tuple(slot for item in items for slot in item.slots))


def unpack(value: Value) -> list[Value]:
    """Return a tuple's items or a union's members. Any other value is its own one member."""
    kind = value.kind
    if not isinstance(kind, Tuple | Union):
        return [value]
    parts = []
    at = int(isinstance(kind, Union))
    for part in kind.members if isinstance(kind, Union) else kind.items:
        parts.append(Value(part, value.slots[at : at + len(part.slots)]))
        at += len(part.slots)
    return parts


def members(kind: Kind) -> tuple[Kind, ...]:
    return kind.members if isinstance(kind, Union) else (kind,)


def parts_of(kind: Kind) -> Iterator[Kind]:
    """Yield the constants, numbers, arrays and sites that a kind holds in its own slots."""
    if isinstance(kind, Tuple | Union):
        for part in kind.members if isinstance(kind, Union) else kind.items:
            yield from parts_of(part)
    else:
        yield kind


def sites_under(kind: Kind) -> list[Site]:
    """List every site that can be reached from a kind."""
    found: dict[Site, None] = {}
    waiting = [kind]
    while waiting:
        for part in parts_of(waiting.pop()):
            site = part.site if isinstance(part, Array) else part
            if isinstance(site, Site) and site.root not in found:
                found[site.root] = None
                waiting += site.root.fields.values()
    return list(found)


def python_class(kind: Kind) -> type:
    """Return the class that Python would give the value. A number that may be of either kind counts as NumPy's."""
    if isinstance(kind, Const):
        return type(kind.value)
    if isinstance(kind, Number):
        return kind.python_type(kind.weak)
    if isinstance(kind, Array):
        return np.ndarray
    assert isinstance(kind, Tuple | Site)
    if kind.cls is Deferred:
        raise Unsupported(READS_DEFERRED)
    return getattr(kind.cls, "stands_for", kind.cls)


class Layout(NamedTuple):
    """Where some slots lie in a block of words. The pointers come first, which is how the collector finds them."""

    places: tuple[int, ...]
    pointers: int

    def header(self, words: int) -> int:
        """Return the word that precedes a block in which this layout repeats."""
        return words | max(1, len(self.places)) << 32 | self.pointers << 48


@functools.cache
def layout_of(slots: tuple[str, ...]) -> Layout:
    order = sorted(range(len(slots)), key=lambda at: slots[at] != POINTER)
    return Layout(tuple(np.argsort(order).tolist()), slots.count(POINTER))


LIST = layout_of((POINTER, WHOLE, WHOLE, WHOLE, WHOLE))
# These index a list's words. MOST is a deque's `maxlen`, or -1, and FROM is like an object's ORIGIN.
ITEMS, LENGTH, CAPACITY, MOST, FROM = range(5)
