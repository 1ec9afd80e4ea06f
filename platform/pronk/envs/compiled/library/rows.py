"""Lists, tuples and deques, and the functions of `heapq`, `bisect` and `itertools` on them."""

import bisect
import collections
import functools
import heapq
import itertools
import operator
from collections.abc import Iterator
from typing import Any

from pronk.envs.compiled.library.builtin import insert, is_equal, sorted_, unrolled
from pronk.envs.compiled.library.primitives import (
    Item,
    is_known,
    is_number,
    is_unrolled,
    most_items,
    new_row,
    push,
    refuse,
    shift,
    shorten,
    slice_bounds,
)
from pronk.envs.compiled.registry import Keywords, methods_of, replaces


def row_of(cls: type, rows: Any) -> Any:
    result = new_row(cls)
    for value in rows:
        push(result, value)
    return result


@replaces(list)
def list_(rows: Any = ()) -> Any:
    return row_of(list, rows)


@replaces(tuple)
def tuple_(rows: Any = ()) -> Any:
    return unrolled(rows) if is_unrolled(rows) else row_of(tuple, rows)


@replaces(collections.deque)
def deque_(iterable: Any = (), maxlen: Any = None) -> Any:
    assert maxlen is None or maxlen >= 0
    result = new_row(collections.deque, maxlen)
    for value in iterable:
        result.append(value)
    return result


def _family(row: Any) -> Any:
    return list if isinstance(row, list) else tuple if isinstance(row, tuple) else collections.deque


def _in_order(relation: Any, left: Any, right: Any) -> Any:
    assert isinstance(right, _family(left))
    for one, other in zip(left, right):  # noqa: B905
        if not is_equal(one, other):
            return relation(one, other)
    return relation(len(left), len(right))


def _remove(row: Any, index: int, count: int = 1) -> None:
    shift(row, index, index + count, len(row) - index - count)
    shorten(row, len(row) - count)


@methods_of(tuple)
class Row:
    """The methods that tuples, lists and deques share."""

    def __eq__(self: Any, other: Any) -> Any:
        if not isinstance(other, _family(self)):
            return NotImplemented
        if len(self) != len(other):
            return False
        for one, theirs in zip(self, other) if is_unrolled(self) else zip(other, self):  # noqa: B905
            if not is_equal(one, theirs):
                return False
        return True

    def __lt__(self: Any, other: Any) -> Any:
        return _in_order(operator.lt, self, other)

    def __le__(self: Any, other: Any) -> Any:
        return _in_order(operator.le, self, other)

    def __gt__(self: Any, other: Any) -> Any:
        return _in_order(operator.gt, self, other)

    def __ge__(self: Any, other: Any) -> Any:
        return _in_order(operator.ge, self, other)

    def __getitem__(self: Any, cut: Any) -> Any:
        if not isinstance(cut, slice):
            return self[operator.index(cut)]
        assert not isinstance(self, collections.deque)
        first, step, count = slice_bounds(cut, len(self))
        result = new_row(_family(self))
        for index in range(count):
            push(result, self[first + index * step])
        return result

    def __add__(self: Any, other: Any) -> Any:
        if not isinstance(other, _family(self)) or isinstance(self, collections.deque):
            return NotImplemented
        return [*self, *other] if isinstance(self, list) else (*self, *other)

    def __mul__(self: Any, times: Any) -> Any:
        if not is_number(times) or isinstance(self, collections.deque):
            return NotImplemented
        result = new_row(_family(self))
        for _ in range(times):
            for value in self:
                push(result, value)
        return result

    __rmul__ = __mul__

    def _replace(self: Any, **changes: Any) -> Any:
        for name, _ in changes:  # type: ignore[str-unpack]
            assert name in self._fields
        return type(self)(*(changes.get(name, getattr(self, name)) for name in self._fields))

    def index(self: Any, item: Item, start: int = 0) -> int:
        for index, value in enumerate(self):
            if index >= (start + len(self) if start < 0 else start) and is_equal(value, item):
                return index
        raise ValueError

    def count(self: Any, item: Item) -> int:
        return sum(is_equal(value, item) for value in self)


class ChangingRow(Row):
    """The methods that change a list or a deque."""

    def extend(self: Any, rows: Any) -> None:
        for value in list(rows) if isinstance(rows, type(self)) else rows:
            self.append(value)

    def __iadd__(self: Any, rows: Any) -> Any:
        self.extend(rows)
        return self

    def insert(self: Any, index: int, value: Item) -> None:
        assert len(self) != most_items(self)
        insert(self, max(0, index + len(self)) if index < 0 else min(index, len(self)), value)

    def pop(self: Any, index: int = -1) -> Any:
        value = self[index]
        _remove(self, index + len(self) if index < 0 else index)
        return value

    def remove(self: Any, item: Item) -> None:
        _remove(self, self.index(item))

    def clear(self: Any) -> None:
        shorten(self, 0)

    def reverse(self: Any) -> None:
        for index in range(len(self) // 2):
            self[index], self[-1 - index] = self[-1 - index], self[index]

    def __delitem__(self: Any, key: Any) -> None:
        if isinstance(key, slice):
            first, step, count = slice_bounds(key, len(self))
            assert step == 1 and isinstance(self, list)
            _remove(self, first, count)
        else:
            ChangingRow.pop(self, key)


@methods_of(list)
class List(ChangingRow):
    append = push

    def copy(self: Any) -> Any:
        return list(self)

    def sort(self: Any, key: Any = None, reverse: bool = False) -> None:
        for index, value in enumerate(sorted_(self, key, reverse)):
            self[index] = value

    def __imul__(self: Any, times: Any) -> Any:
        refuse()

    def __setitem__(self: Any, cut: Any, rows: Any) -> None:
        if not isinstance(cut, slice):
            refuse()
        first, step, count = slice_bounds(cut, len(self))
        given = list(rows)
        if len(given) != count:
            assert step == 1
            given += self[first + count :]
            shorten(self, first)
            self.extend(given)
        else:
            for index, value in enumerate(given):
                self[first + index * step] = value


@methods_of(collections.deque)
class Deque(ChangingRow):
    @property
    def maxlen(self: Any) -> Any:
        return None if most_items(self) < 0 else most_items(self)

    def append(self: Any, value: Item) -> None:
        push(self, value)
        if 0 <= most_items(self) < len(self):
            _remove(self, 0)

    def appendleft(self: Any, value: Item) -> None:
        insert(self, 0, value)
        if 0 <= most_items(self) < len(self):
            shorten(self, len(self) - 1)

    def extendleft(self: Any, rows: Any) -> None:
        for value in list(rows):
            self.appendleft(value)

    def pop(self: Any) -> Any:  # type: ignore[override]
        return ChangingRow.pop(self)

    def popleft(self: Any) -> Any:
        return ChangingRow.pop(self, 0)

    def rotate(self: Any, steps: int = 1) -> None:
        for _ in range(steps % len(self) if self else 0):
            insert(self, 0, self.pop())

    def copy(self: Any) -> Any:
        return collections.deque(self, self.maxlen)


@methods_of(Keywords)
class KeywordPairs:
    def get(self: Any, key: str, default: Item = None) -> Any:
        for name, value in self:
            if name == key:
                return value
        return default


@replaces(bisect.bisect_right)
def bisect_right(row: Any, value: Item, *, is_left: bool = False) -> int:
    low = 0
    high = len(row)
    while low < high:
        middle = (low + high) >> 1
        if not row[middle] < value if is_left else value < row[middle]:
            high = middle
        else:
            low = middle + 1
    return low


@replaces(bisect.bisect_left)
def bisect_left(row: Any, value: Item) -> int:
    return bisect_right(row, value, is_left=True)


@replaces(bisect.insort_right)
def insort(row: Any, value: Item) -> None:
    insert(row, bisect_right(row, value), value)


def _rise(heap: Any, top: int, index: int) -> None:
    value = heap[index]
    while index > top and value < heap[(index - 1) >> 1]:
        heap[index] = heap[(index - 1) >> 1]
        index = (index - 1) >> 1
    heap[index] = value


def _sink(heap: Any, top: int) -> None:
    """Move an item down to a leaf and then back up, which orders equal items as `heapq` does."""
    value = heap[top]
    index = top
    while (child := 2 * index + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[index] = heap[child]
        index = child
    heap[index] = value
    _rise(heap, top, index)


@replaces(heapq.heappush)
def heappush(heap: Any, value: Item) -> None:
    assert isinstance(heap, list)
    heap.append(value)
    _rise(heap, 0, len(heap) - 1)


@replaces(heapq.heappop)
def heappop(heap: Any) -> Any:
    least = heap[0]
    last = heap.pop()
    if heap:
        heap[0] = last
        _sink(heap, 0)
    return least


@replaces(heapq.heapify)
def heapify(heap: Any) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sink(heap, top)


def _every_choice(chosen: Item, pools: Item) -> Iterator[Any]:
    if len(pools) == 0:
        yield chosen
    else:
        for value in pools[0]:
            yield from _every_choice((*chosen, value), pools[1:])


@replaces(itertools.product)
def product(*every: Item, repeat: int = 1) -> Iterator[Any]:
    yield from _every_choice((), repeated(tuple(list(rows) for rows in every), repeat))


def repeated(items: Any, times: int) -> Any:
    return () if times == 0 else (*items, *repeated(items, times - 1))


def _combinations(chosen: Item, pool: list[Any], start: int, size: int) -> Iterator[Any]:
    if len(chosen) == size:
        yield chosen
    else:
        for index in range(start, len(pool)):
            yield from _combinations((*chosen, pool[index]), pool, index + 1, size)


@replaces(itertools.combinations)
def combinations(rows: Any, size: int) -> Iterator[Any]:
    yield from _combinations((), list(rows), 0, size)


def _permutations(chosen: Item, pool: list[Any], size: int) -> Iterator[Any]:
    if len(chosen) == size:
        yield tuple(pool[index] for index in chosen)
    else:
        for index in range(len(pool)):
            if index not in chosen:
                yield from _permutations((*chosen, index), pool, size)


@replaces(itertools.permutations)
def permutations(rows: Any, size: int) -> Iterator[Any]:
    yield from _permutations((), list(rows), size) if is_known(size) else refuse()


@replaces(itertools.count)
def count_from(start: Item = 0, step: Item = 1) -> Iterator[Any]:
    while True:
        yield start
        start += step


@replaces(functools.reduce)
def reduce(function: Any, rows: Any, *initial: Item) -> Any:
    items = [*initial, *rows]
    total = items[0]
    for value in items[1:]:
        total = function(total, value)
    return total


@replaces(heapq.nsmallest)
def smallest(n: int, iterable: Any, key: Any = None) -> Any:
    return sorted_(iterable, key)[: max(0, n)]


@replaces(heapq.nlargest)
def largest(n: int, iterable: Any, key: Any = None) -> Any:
    return sorted_(iterable, key, True)[: max(0, n)]


@replaces(itertools.chain)
def chain(*every: Item) -> Iterator[Any]:
    for rows in every:
        yield from rows


@replaces(itertools.pairwise)
def pairwise(rows: Any) -> Iterator[Any]:
    last: list[Any] = []
    for value in rows:
        if last:
            yield last.pop(), value
        last.append(value)


@replaces(itertools.islice)
def islice(rows: Any, first: Any, *last: Item) -> Iterator[Any]:
    start, stop = (first, *last) if last else (0, first)
    assert start >= 0 and (stop is None or stop >= 0)
    if stop != 0:
        for index, value in enumerate(rows):
            if index >= start:
                yield value
            if index + 1 == stop:
                return


@replaces(itertools.accumulate)
def accumulate(rows: Any) -> Iterator[Any]:
    total = 0
    for index, value in enumerate(rows):
        total = total + value if index else value
        yield total
