"""Simplify the recorded statements into fewer, which touch less memory."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pronk.compiler.program import SIZES, Buffer, Call, Expr, Loop, Place, Product, Repeat, Statement
from pronk.compiler.schedule.layout import laid_out

CHEAP = 3  # A value of up to this many nodes is worked out again wherever it is used.
MOST_NODES = 200  # the most nodes in one loop
LARGE = 1 << 20  # A buffer of this many bytes is worth using again, though threads must then wait for it.


def simplified(statements: Sequence[Statement]) -> list[Statement]:
    fused = needed(list(_fused(needed(list(_accumulated(needed(statements)))))))
    coalesced = [_hoisted(one) if isinstance(one, Repeat) else _coalesced(one) for one in laid_out(fused)]
    return _reused(_in_place(coalesced))


def _hoisted(repeat: Repeat) -> Repeat:
    """Simplify a repeat's body, and take out what is the same at each turn, such as a transposed weight."""
    statements = simplified(repeat.body)
    writers = Counter(span.buffer for one in statements for span in one.writes())
    once = []
    for one in statements:
        targets = [span.buffer for span in one.writes()]
        is_alone = all(buffer.is_temporary and writers[buffer] == 1 for buffer in targets)
        if is_alone and not any(writers[span.buffer] for span in one.reads()):
            once.append(one)
            writers.subtract(targets)
    return dataclasses.replace(repeat, once=once, body=[one for one in statements if one not in once])


def needed(statements: Sequence[Statement]) -> list[Statement]:
    read: set[Buffer] = set()
    kept = []
    for one in reversed(statements):
        has_effect = isinstance(one, Call) and one.ordered
        if has_effect or any(span.buffer in read or not span.buffer.is_temporary for span in one.writes()):
            read.update(span.buffer for span in one.reads())
            kept.append(one)
    return kept[::-1]


def _accumulated(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Turn `start + product` into a product with a bias. A weight that each time step reads has many such sums."""
    readers = Counter(span.buffer for one in statements for span in one.reads())
    writers = Counter(span.buffer for one in statements for span in one.writes())
    versions: Counter[Buffer] = Counter()
    products: dict[Buffer, _Producer] = {}
    for one in statements:
        coalesced = _coalesced(one) if type(one) is Loop and one.values[0].op == "add" and len(one.nodes) == 3 else None
        if isinstance(coalesced, Loop) and _fills_its_buffer(coalesced) and len(coalesced.loads) == 2:
            start, term = sorted(coalesced.loads, key=lambda load: load.place.buffer in products)
            found = products.get(term.place.buffer)
            alike = all(load.place[1:] == (0, (1,)) and load.dtype == "float32" for load in (start, term))
            if found and alike and coalesced.targets[0].place.strides == (1,) and _is_current(found, versions):
                layout = found.loop.targets[0].place[1:]
                if coalesced.shape[0] == math.prod(found.loop.shape[:2]):
                    one = Product(
                        found.loop.shape,
                        [coalesced.targets[0].moved(*layout)],
                        [*found.loop.values, start.moved(*layout)],
                    )
        versions.update(span.buffer for span in one.writes())
        if isinstance(one, Product) and len(one.values) == 2:
            buffer = one.targets[0].place.buffer
            if buffer.is_temporary and readers[buffer] == writers[buffer] == 1:
                products[buffer] = _Producer(
                    one, {load.place.buffer: versions[load.place.buffer] for load in one.loads}
                )
        yield one


def _is_current(known: "_Producer", versions: Counter[Buffer]) -> bool:
    return all(versions[buffer] == was for buffer, was in known.versions.items())


def _coalesced(one: Statement, by_target: bool = False) -> Statement:
    """Sort a loop's axes by their strides, and merge them where they can be merged."""
    if type(one) is not Loop:
        return one
    every = [node.place.strides for node in (*one.targets, *one.nodes) if node.place]
    in_memory = [node.place.strides for node in (one.targets if by_target else (*one.targets, *one.loads))]
    axes = [axis for axis, size in enumerate(one.shape) if size > 1]
    axes.sort(key=lambda axis: -max(abs(strides[axis]) for strides in in_memory))
    kept: list[int] = []
    shape: list[int] = []
    for axis in axes:
        if kept and all(strides[kept[-1]] == strides[axis] * one.shape[axis] for strides in every):
            kept[-1] = axis
            shape[-1] *= one.shape[axis]
        else:
            kept.append(axis)
            shape.append(one.shape[axis])
    if kept == list(range(len(one.shape))):
        return one
    return one.rewritten(lambda node: node.moved(node.place.offset, [node.place.strides[axis] for axis in kept]), shape)


class _Producer(NamedTuple):
    """The one loop that fills a temporary buffer."""

    loop: Loop
    versions: dict[Buffer, int]  # the version of each buffer when the loop read it


def _fused(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Inline into each loop the values that it reads from earlier loops, which may then be needless."""
    writers = Counter(span.buffer for one in statements for span in one.writes())
    readers = Counter(buffer for one in statements for buffer, *_ in set(_places_read(one)))
    versions: Counter[Buffer] = Counter()
    known: dict[Buffer, _Producer] = {}
    for one in statements:
        if isinstance(one, Loop) and any(load.place.buffer in known for load in one.loads):
            one = _with_producers_inlined(one, known, readers, versions)
        versions.update(span.buffer for span in one.writes())
        if type(one) is Loop and _fills_its_buffer(one) and writers[one.targets[0].place.buffer] == 1:
            coalesced = _coalesced(one, by_target=True)
            assert isinstance(coalesced, Loop)
            read = {load.place.buffer: versions[load.place.buffer] for load in one.loads}
            known[one.targets[0].place.buffer] = _Producer(coalesced, read)
        yield one


def _places_read(one: Statement) -> Iterator[tuple]:
    return (load.place for load in one.loads) if isinstance(one, Loop) else one.reads()


def _fills_its_buffer(loop: Loop) -> bool:
    target = loop.targets[0]
    whole = (
        math.prod(loop.shape[:2] if isinstance(loop, Product) else loop.shape) * SIZES[target.dtype]
        == target.place.buffer.nbytes
    )
    return whole and len(loop.targets) == 1 and target.place.buffer.is_temporary and not (loop.combine or target.args)


def _with_producers_inlined(
    loop: Loop, known: dict[Buffer, _Producer], readers: Counter[Buffer], versions: Counter[Buffer]
) -> Loop:
    written = {target.place.buffer for target in loop.targets}
    sources: dict[Place, Expr] = {}
    room = MOST_NODES - len(loop.nodes)

    def source(load: Expr) -> Expr:
        nonlocal room
        if load.place in sources and not load.args:
            return sources[load.place]
        if load.args or not (found := known.get(load.place.buffer)) or load.dtype != found.loop.targets[0].dtype:
            return load
        (value,) = found.loop.values
        nodes = len(found.loop.nodes)
        if isinstance(loop, Product):
            pays = value.op == "load" and not value.args and load.dtype == "float32"
        else:
            once = readers[load.place.buffer] == 1 and math.prod(loop.shape) <= math.prod(found.loop.shape)
            pays = nodes <= room if once else nodes <= CHEAP and len(found.loop.loads) <= 1 and _is_plain(found.loop)
        is_current = _is_current(found, versions) and written.isdisjoint(found.versions)
        if not (pays and is_current) or (moved := _reindexed(found.loop, load.place, loop.shape)) is None:
            return load
        if readers[load.place.buffer] > 1:
            readers.update(found.versions.keys())
        room -= nodes
        sources[load.place] = moved
        return moved

    return loop.rewritten(source)


def _is_plain(loop: Loop) -> bool:
    return all(node.op in ("load", "constant", "cast", "add", "sub", "mul", "eq", "lt", "le") for node in loop.nodes)


def _reindexed(source: Loop, place: Place, shape: Sequence[int]) -> Expr | None:
    """Return the source's value at that place of its target, or None unless its counters are sums of the reader's."""
    units = source.targets[0].place.strides
    if min(place.strides, default=0) < 0 or (not units and place.offset):
        return None

    def digits(number: int) -> list[int]:
        return [number // unit % size for unit, size in zip(units, source.shape, strict=True)]

    first = digits(place.offset)
    steps = [digits(stride) for stride in place.strides]
    for axis, size in enumerate(source.shape):
        if first[axis] + sum(step[axis] * (turns - 1) for step, turns in zip(steps, shape, strict=True)) >= size:
            return None

    def move(node: Expr) -> Expr:
        def reach(counters: Sequence[int]) -> int:
            return sum(one * stride for one, stride in zip(counters, node.place.strides, strict=True))

        return node.moved(node.place.offset + reach(first), [reach(step) for step in steps])

    return source.values[0].rewritten(move, {})


def _in_place(statements: list[Statement]) -> list[Statement]:
    """Have each loop write over a buffer that it alone reads, so that more of the step stays in the cache."""
    readers = Counter(buffer for one in statements for buffer, *_ in set(_places_read(one)))
    writers = Counter(span.buffer for one in statements for span in one.writes())
    called = _buffers_of_calls(statements)
    homes: dict[Buffer, Buffer] = {}
    for one in statements:
        if isinstance(one, Loop) and _fills_its_buffer(one):
            own, *layout = one.targets[0].place
            loads = one.values[2:] if isinstance(one, Product) else one.loads
            for load in loads if writers[own] == 1 and own not in called else ():
                buffer, *read = load.place
                alike = read == layout and load.dtype == one.targets[0].dtype and buffer.nbytes == own.nbytes
                if alike and not load.args and buffer.is_temporary and readers[buffer] == writers[buffer] == 1:
                    homes[own] = homes.get(buffer, buffer)
                    break
    return _with_buffers_replaced(statements, homes)


def _reused(statements: list[Statement]) -> list[Statement]:
    """Give each large buffer the memory of one of its size that is no longer needed."""
    called = _buffers_of_calls(statements)
    touched = [dict.fromkeys(span.buffer for span in (*one.reads(), *one.writes())) for one in statements]
    last = {buffer: index for index, buffers in enumerate(touched) for buffer in buffers}
    free: dict[int, list[Buffer]] = defaultdict(list)
    homes: dict[Buffer, Buffer] = {}
    for index, buffers in enumerate(touched):
        large = [one for one in buffers if one.is_temporary and one.nbytes >= LARGE and one not in called]
        for buffer in large:
            if buffer not in homes:
                homes[buffer] = free[buffer.nbytes].pop() if free[buffer.nbytes] else buffer
        for buffer in large:
            if last[buffer] == index:
                free[buffer.nbytes].append(homes[buffer])
    return _with_buffers_replaced(statements, {buffer: home for buffer, home in homes.items() if home is not buffer})


def _buffers_of_calls(statements: list[Statement]) -> set[Buffer]:
    """Collect the buffers that calls name, which cannot be replaced as a loop's can."""
    return {view.buffer for one in statements if isinstance(one, Call) for view in one.views}


def _with_buffers_replaced(statements: list[Statement], homes: dict[Buffer, Buffer]) -> list[Statement]:
    def replaced(node: Expr) -> Expr:
        buffer = homes.get(node.place.buffer)
        return Expr(node.op, node.dtype, node.args, node.place._replace(buffer=buffer)) if buffer else node

    def is_moved(one: Loop) -> bool:
        return any(node.place.buffer in homes for node in (*one.targets, *one.loads))

    return [one.rewritten(replaced) if isinstance(one, Loop) and is_moved(one) else one for one in statements]
