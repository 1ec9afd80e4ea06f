"""Envs that draw from `np.random` or `random` get streams of their own, wherever they run."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

States = tuple[Any, Any]  # of `random` and of `np.random`

_ONE_AT_A_TIME = threading.RLock()  # there is one global state, whichever thread uses it


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


def _get() -> States:
    return random.getstate(), np.random.get_state()


def _set(states: States) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])


class GlobalRandom:
    def __init__(self, seed: int) -> None:
        self._states: States = random.Random(seed).getstate(), np.random.RandomState(seed % 2**32).get_state()
        self._first: States = self._states

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        with _ONE_AT_A_TIME:
            outer = _get()
            _set(self._states)
            try:
                yield
            finally:
                self._states = _get()
                _set(outer)

    @property
    def used(self) -> bool:
        (python, numpy), (first_python, first_numpy) = self._states, self._first
        return python != first_python or numpy[2:] != first_numpy[2:] or not np.array_equal(numpy[1], first_numpy[1])
