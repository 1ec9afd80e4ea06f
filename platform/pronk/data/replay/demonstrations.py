"""Demonstrations among replayed windows, as the same share of every update (Ball et al. 2023)."""

import numpy as np

from pronk.collection.datasets.dataset import Dataset
from pronk.rollout import Columns


class Demonstrations:
    def __init__(self, dataset: Dataset, share: float) -> None:
        self._dataset = dataset
        self._share = share

    def places(self, count: int) -> np.ndarray:
        """Which of so many windows are demonstrations. They are evenly spaced, and so is any run of them."""
        return np.diff(np.floor(np.arange(count + 1) * self._share)) > 0

    def among(self, own: Columns[np.ndarray], places: np.ndarray, rng: np.random.Generator) -> Columns[np.ndarray]:
        """`own` has the windows for all the other places."""
        shown = self._dataset.draw(int(places.sum()), len(own.valid), rng)
        np.logical_and.accumulate(shown.valid, out=shown.valid)
        shown.weight *= shown.valid
        order = np.argsort(np.argsort(places, kind="stable"))
        return own.map(lambda *both: np.concatenate(both, 1).take(order, 1), shown)
