"""Private states of `np.random` and `random` for the envs that draw from them, and of torch for batched envs."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_ONE_AT_A_TIME = threading.RLock()  # There is one global state, whichever thread uses it.


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


class _TorchStreams:
    """Private states of torch's generators, on the CPU and on each GPU."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._states: dict[Any, Any] = {}  # by generator

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        import torch

        theirs = {one: one.get_state() for one in (torch.default_generator, *torch.cuda.default_generators)}
        for one in theirs:
            if one in self._states:
                one.set_state(self._states[one])
            else:
                one.manual_seed(self._seed)
        try:
            yield
        finally:
            for one, state in theirs.items():
                self._states[one] = one.get_state()
                one.set_state(state)


class GlobalRandom:
    """One runner's states of the global generators, which are swapped in while its envs run."""

    def __init__(self, seed: int, with_torch: bool = False) -> None:
        self._torch = _TorchStreams(seed) if with_torch else None
        self._python = random.Random(seed).getstate()
        self._numpy = np.random.MT19937(seed)
        self._first = self._fingerprint()
        self._used: bool | None = None

    def _fingerprint(self) -> tuple[object, ...]:
        state = self._numpy.state["state"]
        return self._python, state["pos"], state["key"].tobytes()

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        with _ONE_AT_A_TIME, self._torch.swapped_in() if self._torch else nullcontext():
            python = random.getstate()
            numpy = get_bit_generator()
            random.setstate(self._python)
            set_bit_generator(self._numpy)
            try:
                yield
            finally:
                self._python = random.getstate()
                random.setstate(python)
                set_bit_generator(numpy)

    def was_used(self) -> bool:
        """Say whether the envs had drawn from these states by the time that this was first asked."""
        if self._used is None:
            self._used = self._torch is not None or self._fingerprint() != self._first
        return self._used
