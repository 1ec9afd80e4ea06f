"""Python numbers that change from one step to the next, such as `env_steps` and a schedule's value.

While a step is recorded, a `Live` number stands in each one's place. It remembers the arithmetic that is done with it,
so the tape is fed the new value. Whatever else is asked of it, such as a comparison, becomes a condition of the tape.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

Number = int | float


class Slot(NamedTuple):
    """A place in a dict or a list, such as an attribute or a global."""

    holder: Any
    key: Any

    @property
    def identity(self) -> tuple[int, Any]:
        return id(self.holder), self.key


def is_number(value: Any) -> bool:
    return type(value) in (int, float, np.float64)


def _arithmetic(function: Any, flipped: bool = False) -> Callable[..., Any]:
    def method(self: "Live", *others: Any) -> Any:
        if not all(isinstance(one, int | float | np.number) for one in others):
            return NotImplemented
        return self.through(function, *((*others, self) if flipped else (self, *others)))

    return method


def _condition(function: Any) -> Callable[..., Any]:
    def method(self: "Live", *others: Any) -> Any:
        answer = _arithmetic(function)(self, *others)
        return answer if answer is NotImplemented else answer.fixed()

    return method


class Live:
    """A number that remembers how it was computed. If a step keeps one past its recording, it becomes a constant."""

    def __init__(self, value: Any, compute: Callable[[], Any], slots: frozenset[Any], owner: "LiveNumbers") -> None:
        self.value = value
        self.compute = compute  # It computes the value from what is in the slots now.
        self.slots = slots  # the identities of the slots that it depends on
        self.owner = owner

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def through(self, function: Callable[..., Any], *operands: Any) -> "Live":
        try:
            value = function(*map(value_of, operands))
        # The step may catch the error, and its tape then holds for these values alone.
        except (ArithmeticError, ValueError):
            for one in filter(is_live, operands):
                one.fixed()
            raise
        owner = next((one.owner for one in operands if is_live(one)), self.owner)
        first, *rest = map(_getter, operands)
        slots = frozenset().union(*(one.slots for one in operands if is_live(one)))
        if len(rest) == 1:
            (second,) = rest
            return Live(value, lambda: function(first(), second()), slots, owner)
        return Live(value, lambda: function(first(), *(one() for one in rest)), slots, owner)

    def fixed(self) -> Any:
        """Return the plain value, and make the tape hold for that value alone."""
        if is_live(self):
            self.owner.conditions.append(
                self.through(_comparable, self) if isinstance(self.value, np.ndarray) else self
            )
        return self.value

    __add__ = _arithmetic(operator.add)
    __radd__ = _arithmetic(operator.add, True)
    __sub__ = _arithmetic(operator.sub)
    __rsub__ = _arithmetic(operator.sub, True)
    __mul__ = _arithmetic(operator.mul)
    __rmul__ = _arithmetic(operator.mul, True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __mod__ = _arithmetic(operator.mod)
    __rmod__ = _arithmetic(operator.mod, True)
    __pow__ = _arithmetic(operator.pow)
    __rpow__ = _arithmetic(operator.pow, True)
    __and__ = __rand__ = _arithmetic(operator.and_)
    __neg__, __pos__, __abs__, __round__ = map(_arithmetic, (operator.neg, operator.pos, abs, round))
    __floor__, __ceil__, __trunc__ = map(_arithmetic, (math.floor, math.ceil, math.trunc))
    __lt__, __le__, __gt__, __ge__ = map(_condition, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__, __hash__ = map(_condition, (operator.eq, operator.ne, hash))
    __bool__, __int__, __float__, __index__ = map(_condition, (bool, int, float, operator.index))

    def __format__(self, spec: str) -> str:
        return format(self.fixed(), spec)

    def __repr__(self) -> str:
        return repr(self.fixed())

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.fixed(), dtype)

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        if method == "__call__" and not keywords and all(isinstance(one, int | float) for one in operands):
            result = self.through(function, *operands)
            return result if is_number(result.value) else result.fixed()
        return getattr(function, method)(*(one.fixed() if type(one) is Live else one for one in operands), **keywords)

    def __array_function__(self, function: Any, types: Any, operands: Any, keywords: dict[str, Any]) -> Any:
        if not keywords and not any(Live in map(type, one) for one in operands if isinstance(one, list | tuple)):
            return _taking_live(function)(*operands)
        return function._implementation(*operands, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.value), (self.fixed(),)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        """Call torch with plain numbers. This is reached only outside the recording, or in its backward pass."""
        from pronk.internals.torch import tree_map

        arguments, keywords = tree_map(lambda x: x.fixed() if type(x) is Live else x, (arguments, keywords or {}))
        return function(*arguments, **keywords)


def _comparable(array: np.ndarray) -> bytes:
    return array.tobytes()


def is_live(number: Any) -> bool:
    return type(number) is Live and number.owner.is_recording


def _getter(number: Any) -> Callable[[], Any]:
    return number.compute if is_live(number) else functools.partial(value_of, number)


def value_of(number: Any) -> Any:
    return number.value if type(number) is Live else number


def _taking_live(function: Any) -> Any:
    def call(*operands: Any, **keywords: Any) -> Any:
        live = next((one for one in operands if type(one) is Live), None)
        if live is None or keywords:
            return function(*operands, **keywords)
        result = live.through(function, *operands)
        return result if is_number(result.value) else result.fixed()

    return call if callable(function) else function


@contextmanager
def live_math(slots: Iterable[Slot]) -> Iterator[None]:
    """Replace `math` and its functions in those slots with stand-ins that keep a live number live."""
    module = SimpleNamespace(**{name: _taking_live(one) for name, one in vars(math).items() if name[0] != "_"})
    originals = [(slot, slot.holder[slot.key]) for slot in slots]
    for (holder, key), original in originals:
        holder[key] = module if original is math else _taking_live(original)
    try:
        yield
    finally:
        for (holder, key), original in originals:
            holder[key] = original


class LiveNumbers:
    """The live numbers of one recording. As a context manager, it puts them in their slots."""

    def __init__(self, slots: Iterable[Slot]) -> None:
        self.is_recording = True
        self.conditions: list[Live] = []
        self._placed: list[tuple[Slot, Live]] = []
        self._fed: list[Live] = []
        self._effects: list[tuple[Slot, Callable[[], Any]]] = []
        for slot in slots:
            read = slot.holder.__getitem__
            if is_number(value := read(slot.key)):
                live = Live(value, functools.partial(read, slot.key), frozenset([slot.identity]), self)
                self._placed.append((slot, live))

    @property
    def identities(self) -> set[Any]:
        return {slot.identity for slot, _ in self._placed}

    @property
    def slots(self) -> list[Slot]:
        return [slot for slot, _ in self._placed]

    def rewind(self) -> None:
        """Give each slot the number that it had before the recording."""
        for (holder, key), live in self._placed:
            holder[key] = live.value

    def __enter__(self) -> None:
        for (holder, key), live in self._placed:
            holder[key] = live

    def __exit__(self, failure: Any, *_: Any) -> None:
        for slot, live in self._placed:
            now = live if failure else slot.holder[slot.key]
            slot.holder[slot.key] = value_of(now)
            if now is not live:
                self._effects.append((slot, _getter(now)))
        self.is_recording = False

    def feed(self, live: Live) -> int:
        """Make a number an input of the tape, and return its index among the tape's numbers."""
        self._fed.append(live)
        return len(self._fed) - 1

    @property
    def written(self) -> set[Any]:
        return {slot.identity for slot, _ in self._effects}

    @property
    def non_numeric(self) -> list[Slot]:
        """List the slots in which the step has stored something other than a number."""
        return [slot for slot, _ in self._effects if not is_number(slot.holder[slot.key])]

    @property
    def exact_slot_name(self) -> str | None:
        """Name a slot whose exact value the step has depended on, if there is one."""
        exact = (slot for one in self.conditions if type(one.value) is not bool for slot in one.slots)
        return next((str(key) for _, key in exact), None)

    def planner(self, moving: set[Any]) -> Callable[[], list[Number] | None] | None:
        """Return a planner for steps that change only the `moving` slots, or None if the tape holds for none of them.

        Each call of it makes one step's changes and returns the tape's numbers, or None if the tape does not hold.
        """
        if any(type(one.compute()) is not type(one.value) for _, one in self._placed):
            return None
        conditions = [(one.compute, one.value) for one in self.conditions if one.slots & moving]
        fed = [one.compute for one in self._fed]
        try:
            if any(one.compute() != one.value for one in self.conditions if not one.slots & moving):
                return None
            same = None if any(one.slots & moving for one in self._fed) else [compute() for compute in fed]
        except (ArithmeticError, ValueError):  # The step meets the error too, and may catch it.
            return None
        effects = self._effects

        def plan() -> list[Number] | None:
            try:
                for compute, value in conditions:
                    if compute() != value:
                        return None
                numbers = [compute() for compute in fed] if same is None else same
                stored = [(slot, compute()) for slot, compute in effects] if effects else ()
            except (ArithmeticError, ValueError):
                return None
            for (holder, key), value in stored:
                holder[key] = value
            return numbers

        return plan
