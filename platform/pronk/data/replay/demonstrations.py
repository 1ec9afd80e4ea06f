"""Demonstrations among replayed windows, as the same share of every update (Ball et al. 2023)."""

import numpy as np

from pronk.collection.datasets.dataset import Dataset
from pronk.rollout import Columns


class Demonstrations:
    """Mixes windows from a dataset with those that are drawn from a ring."""

    def __init__(self, dataset: Dataset, share: float) -> None:
        self._dataset = dataset
        self._share = share

    def places(self, count: int) -> np.ndarray:
        """Mark which of `count` windows are demonstrations. They are evenly spaced, so any slice has its share."""
        return np.diff(np.floor(np.arange(count + 1) * self._share)) > 0

    def among(self, own: Columns[np.ndarray], places: np.ndarray, rng: np.random.Generator) -> Columns[np.ndarray]:
        """Return windows drawn from the dataset at `places`, with the windows of `own` at all the other places."""
        demonstrated = self._dataset.draw(int(places.sum()), len(own.valid), rng)
        np.logical_and.accumulate(demonstrated.valid, out=demonstrated.valid)
        demonstrated.weight *= demonstrated.valid
        order = np.argsort(np.argsort(places, kind="stable"))
        return own.map(lambda *both: np.concatenate(both, 1).take(order, 1), demonstrated)
