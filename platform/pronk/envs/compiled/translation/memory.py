"""Objects and lists in a copy's arena. Memory is handed out in order and holds zeros; `kernels/arena.py` frees it."""

import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from pronk.envs.compiled.facts import fixed_parts, is_immutable
from pronk.envs.compiled.kinds import (
    CAPACITY,
    ITEM,
    ITEMS,
    LENGTH,
    LIST,
    MOST,
    POINTER,
    UNSET,
    WHOLE,
    WORD,
    Const,
    Deferred,
    Kind,
    Layout,
    Site,
    Tuple,
    Union,
    Unsupported,
    Value,
    const,
    layout_of,
    members,
    pack,
    unpack,
)
from pronk.envs.compiled.registry import STAND_INS, Keywords, Primitive, full_name, is_library, is_stream
from pronk.envs.compiled.translation.translator import Closure, Translator

LARGEST_ON_STACK = 64  # words
# LLVM is told that these three classes of memory never overlap.
FIELDS = "!tbaa !3"
ROWS = "!tbaa !5"
NUMBERS = "!tbaa !7"
METADATA = """
!0 = !{!"branch_weights", i32 4000, i32 1}
!1 = !{!"memory"}
!2 = !{!"fields", !1}
!3 = !{!2, !2, i64 0}
!4 = !{!"rows", !1}
!5 = !{!4, !4, i64 0}
!6 = !{!"numbers", !1}
!7 = !{!6, !6, i64 0}
"""


def word_at(t: Translator, block: str, index: int | str) -> str:
    return block if index in (0, "0") else t.emit(f"getelementptr inbounds i64, ptr {block}, i64 {index}")


def read(t: Translator, block: str, index: int | str, slot: str = WHOLE, region: str = FIELDS) -> str:
    return t.emit(f"load {slot}, ptr {word_at(t, block, index)}, {region}")


def write(t: Translator, block: str, index: int | str, operand: str, slot: str = WHOLE, region: str = FIELDS) -> None:
    address = word_at(t, block, index)
    t.block.lines.append(f"store {slot} {operand}, ptr {address}, {region}")


def allocate(t: Translator, words: str, layout: Layout, site: Site | None = None) -> str:
    """Return a new block of at least one word. A small, short-lived one is on the stack, which LLVM can optimise."""
    if site and words[0] != "%" and int(words) <= LARGEST_ON_STACK and t.is_short_lived(site):
        header = t.on_stack(1 + int(words))
        write(t, header, 0, str(layout.header(int(words))))
        t.fresh.add(block := word_at(t, header, 1))
        return block
    header = t.emit("load ptr, ptr %top")
    block = t.emit(f"getelementptr i64, ptr {header}, i64 1")
    top = t.emit(f"getelementptr i64, ptr {block}, i64 {words}")
    t.guard(t.emit(f"icmp ule ptr {top}, %end"), "full")
    t.block.lines.append(f"store ptr {top}, ptr %top")
    write(t, header, 0, t.arithmetic("add", words, str(layout.header(0))))
    t.fresh.add(block)
    return block


def note_change(t: Translator, site: Site, block: str, name: Hashable) -> None:
    """Record that the code changes a field of a site, unless the object has only just been made."""
    if block not in t.fresh and name not in site.root.changes:
        site.root.changes[name] = t.where()
        t.facts.have_changed = True


def site_of(value: Value) -> Site:
    if not isinstance(value.kind, Site):
        raise Unsupported()
    return value.kind.root


def _check_storable(kind: Kind) -> None:
    for member in members(kind):
        if isinstance(member, Tuple):
            if member.cls is types.GeneratorType:
                raise Unsupported("keeps an iterator, such as a generator, in an object or a list")
            if member.cls is Deferred:
                continue
            is_method = member.cls is types.MethodType and is_library(getattr(member.items[0], "value", None))
            if is_method or member.cls in (list, Keywords, super):
                raise Unsupported()
            for item in member.items:
                _check_storable(item)
        elif isinstance(member, Const) and isinstance(member.value, Closure):
            raise Unsupported("keeps a function that it has just defined in an object or a list")


def new_object(t: Translator, cls: type, key: Hashable = None) -> Value:
    site = t.facts.allocation_site(t.here(key), cls)
    layout, _ = t.facts.layout(site)
    return Value(site, (allocate(t, str(max(1, len(layout.places))), layout, site),))


def get_field(t: Translator, owner: Value, name: Hashable) -> Value:
    """Read an object's field, whose value may be UNSET."""
    kind = t.facts.field(site_of(owner), name)
    places = t.facts.layout(site_of(owner))[1][name] if kind.slots else ()
    return Value(kind, tuple(read(t, owner.slots[0], at, slot) for at, slot in zip(places, kind.slots, strict=True)))


def set_field(t: Translator, owner: Value, name: Hashable, value: Value) -> None:
    _check_storable(value.kind)
    t.facts.field(site_of(owner), name)
    kind = t.facts.widen(site_of(owner), name, value.kind)
    note_change(t, site_of(owner), owner.slots[0], name)
    places = t.facts.layout(site_of(owner))[1][name]
    for at, slot, operand in zip(places, kind.slots, t.slots_as(value, kind), strict=False):
        write(t, owner.slots[0], at, operand, slot)


def if_set(t: Translator, value: Value, otherwise: Callable[[], Value] | None = None) -> Value:
    """Return the value without its member UNSET, which gives `otherwise` instead, or else traps."""
    kind = value.kind
    if kind.key == UNSET.kind.key:
        return otherwise() if otherwise else t.trap()
    if not isinstance(kind, Union) or all(one.key != UNSET.kind.key for one in kind.members):
        return value
    rest = [one for one in unpack(value) if one.kind.key != UNSET.kind.key]
    narrowed = Value(Union(one.kind for one in rest), value.slots) if len(rest) > 1 else rest[0]
    is_set = t.compare("ne", value.slots[0], "0")
    if otherwise:
        return t.branch(is_set, lambda: narrowed, otherwise)
    t.guard(is_set)
    return narrowed


def lift(t: Translator, value: Any) -> Value:
    """Return the value of a global, a default or a class attribute. A mutable one becomes a field of the root."""
    if callable(value) and is_stream(stream := getattr(value, "__self__", None)):  # such as np.random.rand
        if (method := getattr(STAND_INS[full_name(type(stream))], value.__name__, None)) is None:
            raise Unsupported()
        return pack([const(method), lift(t, stream)], types.MethodType)
    if is_immutable(value) or isinstance(value, types.FunctionType | Primitive):
        return const(value)
    if parts := fixed_parts(value):
        return pack([lift(t, item) for item in parts[1]], parts[0])
    if id(value) not in t.facts.shared:
        t.facts.widen(site_of(t.root), ("shared", id(value)), t.facts.describe(value))
        t.facts.shared[id(value)] = value
    return get_field(t, t.root, ("shared", id(value)))


def new_list(t: Translator, items: Sequence[Value], cls: type = list, most: str = "-1") -> Value:
    site = t.facts.allocation_site(t.here("list"), cls)
    for item in items:
        t.facts.widen(site, ITEM, item.kind)
    block = allocate(t, str(len(LIST.places)), LIST, site)
    row = Value(site, (block,))
    write(t, block, MOST, most)
    if items:
        _reserve(t, row, str(len(items)))
        write(t, block, LENGTH, str(len(items)))
        for index, item in enumerate(items):
            put_item(t, row, str(index), item)
    return row


def length(t: Translator, row: Value) -> str:
    return read(t, row.slots[0], LENGTH)


def _item_layout(row: Value) -> Layout:
    return layout_of(site_of(row).fields[ITEM].slots)


def _reserve(t: Translator, row: Value, capacity: str) -> str:
    layout = _item_layout(row)
    items = allocate(t, t.arithmetic("mul", capacity, str(max(1, len(layout.places)))), layout, site_of(row))
    write(t, row.slots[0], ITEMS, items, POINTER)
    write(t, row.slots[0], CAPACITY, capacity)
    return items


def _item_block(t: Translator, row: Value, index: str) -> str:
    items = read(t, row.slots[0], ITEMS, POINTER)
    return word_at(t, items, t.arithmetic("mul", index, str(len(_item_layout(row).places))))


def get_item(t: Translator, row: Value, index: str) -> Value:
    """Read a row's item, at an index that must be in range."""
    kind = site_of(row).fields.get(ITEM) or t.trap()
    block = _item_block(t, row, index)
    places = _item_layout(row).places
    return Value(kind, tuple(read(t, block, at, slot, ROWS) for at, slot in zip(places, kind.slots, strict=True)))


def put_item(t: Translator, row: Value, index: str, value: Value) -> None:
    _check_storable(value.kind)
    kind = t.facts.widen(site_of(row), ITEM, value.kind)
    note_change(t, site_of(row), row.slots[0], ITEM)
    block = _item_block(t, row, index)
    for at, slot, operand in zip(_item_layout(row).places, kind.slots, t.slots_as(value, kind), strict=False):
        write(t, block, at, operand, slot, ROWS)


def set_length(t: Translator, row: Value, count: str) -> None:
    note_change(t, site_of(row), row.slots[0], ITEM)
    write(t, row.slots[0], LENGTH, count)


def append(t: Translator, row: Value, value: Value) -> None:
    t.facts.widen(site_of(row), ITEM, value.kind)
    count = length(t, row)

    def grow() -> None:
        old = read(t, row.slots[0], ITEMS, POINTER)
        new = _reserve(t, row, t.arithmetic("add", t.arithmetic("mul", count, "2"), "4"))
        _move(t, row, new, old, count)

    t.branch(t.compare("eq", count, read(t, row.slots[0], CAPACITY)), grow)
    set_length(t, row, t.arithmetic("add", count, "1"))
    put_item(t, row, count, value)


def shift(t: Translator, row: Value, target: str, source: str, count: str) -> None:
    """Move some items within a list."""
    if ITEM in site_of(row).fields:
        note_change(t, site_of(row), row.slots[0], ITEM)
        _move(t, row, _item_block(t, row, target), _item_block(t, row, source), count)


def _move(t: Translator, row: Value, target: str, source: str, count: str) -> None:
    size = t.arithmetic("mul", count, str(WORD * len(_item_layout(row).places)))
    t.call("void", "llvm.memmove.p0.p0.i64", (POINTER, target), (POINTER, source), (WHOLE, size), ("i1", "false"))
