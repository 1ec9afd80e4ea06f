"""APPO's circular buffer: hold N batches, and use each K times."""

from collections.abc import Iterator

import numpy as np

from pronk.data.batch import Batch


def circular(fresh: Iterator[Batch], size: int, uses: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Yield each fresh batch at once. If the buffer is then full, yield random reuses until one batch is used up."""
    held: list[Batch] = []
    left: list[int] = []
    for batch in fresh:
        yield batch
        if uses > 1:
            held.append(batch)
            left.append(uses - 1)
        while len(held) == size:
            chosen = int(rng.integers(size))
            reuse = Batch(held[chosen].columns, (), held[chosen].steps)
            left[chosen] -= 1
            if not left[chosen]:
                del held[chosen], left[chosen]
            yield reuse
