"""Keep an algorithm's tapes valid while a callback replaces its settings.

A tape holds only for the objects that it was recorded with. So once the settings have been replaced, the steps are
given one lasting copy of them, whose numbers change in place and can be fed to the tape as any attribute's are.
"""

import copy
import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pronk.algorithms.bases.algorithm import Algorithm
from pronk.config.values import Schedule


class LastingSettings:
    """One copy of an algorithm's settings that stands in for each replacement while steps run."""

    def __init__(self, algorithm: Algorithm[Any]) -> None:
        self._algorithm = algorithm
        self._first = algorithm.settings
        self._copy: Any = None

    @contextmanager
    def in_use(self) -> Iterator[None]:
        algorithm = self._algorithm
        given = algorithm.settings
        if given is self._copy:  # It is in use already.
            yield
            return
        if given is not self._first and dataclasses.is_dataclass(given):
            self._update(given)
            algorithm.settings = self._copy
        try:
            yield
        finally:
            if algorithm.settings is self._copy:
                algorithm.settings = given

    def _update(self, given: Any) -> None:
        if type(self._copy) is not type(given):
            self._copy = copy.copy(given)
        values = vars(given) | {field.name: getattr(given, field.name) for field in dataclasses.fields(given)}
        for name in vars(self._copy).keys() - values.keys():  # These are the values of cached properties.
            del vars(self._copy)[name]
        for name, value in values.items():
            object.__setattr__(self._copy, name, _kept(getattr(self._copy, name, None), value))


def _kept(old: Any, new: Any) -> Any:
    """Return the new value, in the old object if that can hold it."""
    if type(new) is Schedule:
        if type(old) is not Schedule or type(old.points) is not list or len(old.points) != len(new.points):
            return Schedule([list(point) for point in new.points])  # type: ignore[arg-type]
        for own, point in zip(old.points, new.points, strict=True):
            own[:] = point
        return old
    return old if isinstance(new, tuple | list | dict) and type(old) is type(new) and old == new else new
