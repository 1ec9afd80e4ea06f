"""The noise that a function's random operations are made from. It is the same whether a tape or torch takes them."""

import numpy as np


class Noise:
    """A source of noise with a stream for each draw, so the numbers do not depend on how many are drawn at once."""

    def __init__(self, seed: int | None) -> None:
        self._seeds = np.random.SeedSequence(seed)
        self._streams: list[np.random.Generator] = []

    def fill(self, draw: int, kind: str, array: np.ndarray) -> np.ndarray:
        """Fill a float32 array with "uniform" or "normal" noise, for the function's draw of that number."""
        while draw >= len(self._streams):
            self._streams.append(np.random.default_rng(self._seeds.spawn(1)[0]))
        stream = self._streams[draw]
        return (stream.random if kind == "uniform" else stream.standard_normal)(out=array, dtype=np.float32)
