"""NumPy: the C functions behind its random generators, which compiled envs call to draw the same numbers."""

import ctypes
import functools
from typing import Any

import numpy as np


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(np.random._generator.__file__)


def function_address(name: str) -> int:
    """Return the address of a function of `numpy/random/distributions.h`."""
    return ctypes.cast(getattr(_library(), name), ctypes.c_void_p).value or 0


def bit_generator_of(state: np.random.RandomState) -> Any:
    return state._bit_generator


def address_of(bit_generator: Any) -> int:
    """Return the address of the struct that those functions draw from."""
    return bit_generator.ctypes.bit_generator.value
