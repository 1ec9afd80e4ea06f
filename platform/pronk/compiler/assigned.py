"""Tensors that a step assigns to an attribute or an item, as in `self.mean = ...`, or leaves in a `grad`.

A tape reads and writes fixed memory. So while steps run, each such place holds a tensor of the tapes' own, its home,
into which whatever a step assigns is copied. Afterwards the place gets a copy, which no later step will change.
"""

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pronk.compiler.guards.state import summary
from pronk.compiler.guards.watch import Change
from pronk.compiler.trace.tracer import Tracer
from pronk.internals.torch import changes_in_place


@dataclass
class Place:
    """An attribute, an item or a `grad` to which a step assigns a tensor."""

    holder: Any  # a dict or a list; or a tensor, for its `grad`
    key: Any
    home: Tensor
    handed_out: Any = None  # the copy that the place holds between updates
    lent: Tensor | None = None  # the copy that the place holds during a step on torch

    def read(self) -> Any:
        with suppress(LookupError):
            return self.holder.grad if isinstance(self.holder, Tensor) else self.holder[self.key]

    def write(self, tensor: Tensor) -> None:
        if isinstance(self.holder, Tensor):
            self.holder.grad = tensor
        else:
            self.holder[self.key] = tensor


def _is_like(value: Any, other: Any) -> bool:
    are_plain = all(type(one) is Tensor and not one.requires_grad for one in (value, other))
    return are_plain and (value.shape, value.dtype, value.device) == (other.shape, other.dtype, other.device)


class AssignedTensors:
    """The places to which a back end's steps assign tensors, each with its home."""

    def __init__(self) -> None:
        self.places: list[Place] = []
        self._depth = 0

    def adopt(self, changes: Iterable[Change], tracer: Tracer) -> list[Change]:
        """Give a home to each place in which a traced step has put a tensor of its making. Return the other changes."""
        others = []
        for change in changes:
            place = _place_of(change)
            is_known = place and any(one.holder is place.holder and one.key == place.key for one in self.places)
            if place and not is_known and tracer.view(place.home).buffer.address is None:
                place.home = place.home.clone()
                place.write(place.home)
                self.places.append(place)
            else:
                others.append(change)
        return others

    @contextmanager
    def at_home(self) -> Iterator[None]:
        """Move the tensors into their homes for some steps. One that something else has assigned is left alone."""
        self._depth += 1
        for place in self.places if self._depth == 1 else ():
            if (value := place.read()) is place.handed_out and _is_like(value, place.home):
                place.write(place.home.copy_(value))
        try:
            yield
        finally:
            self._depth -= 1
            for place in () if self._depth else self.places:
                if place.read() is place.home:
                    place.handed_out = place.home.clone()
                    place.write(place.handed_out)

    def lend(self) -> None:
        """Put a copy of each home in its place, for a step on torch. The step may keep that under another name."""
        for place in self.places:
            if place.read() is place.home:
                place.lent = place.home.clone()
                place.write(place.lent)

    def settle(self, tracer: Tracer | None = None) -> None:
        """Copy what a step has assigned into the homes, unless a tracer shows that two names could mean one tensor."""
        values = [(place, place.read()) for place in self.places]
        moved = [(place, value) for place, value in values if value is not place.home and _is_like(value, place.home)]
        if tracer:
            is_lasting = any(tracer.view(value).buffer.address is not None for _, value in moved)
            lent = [place.lent for place in self.places if place.key is not None and place.lent is not None]
            if is_lasting or any(map(changes_in_place, lent)):
                tracer.give_up("assigns a tensor to an attribute, and also changes it in place or under another name")
                return
        with torch.no_grad():
            for place, value in moved:
                place.home.copy_(value)
                place.write(place.home)
                place.lent = None


def _place_of(change: Change) -> Place | None:
    """Return the place in which one tensor has been replaced by one like it, with the new tensor for its home."""
    if change.edge is None:
        return None
    read, holder, key, before, _ = change.edge
    if read is summary and isinstance(holder, Tensor):
        grad: Any = holder.grad
        is_new = before[-1] and summary(holder)[:-1] == before[:-1]
        return Place(holder, None, grad) if is_new and _is_like(grad, grad) else None
    if read is not operator.getitem or not isinstance(holder, dict | list) or key is None:
        return None
    place = Place(holder, key, before)
    place.home = place.read()
    return place if _is_like(place.home, before) else None
