"""Independent random streams, all derived from the job's one seed."""

import zlib

import numpy as np


def derive(seed: int, *purpose: int | str) -> int:
    """Return a 63-bit seed for one purpose. Neighbouring seeds or purposes share no stream."""
    key = tuple(zlib.crc32(part.encode()) if isinstance(part, str) else part for part in purpose)
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1, np.uint64)[0] >> np.uint64(1))
