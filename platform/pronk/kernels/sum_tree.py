"""A sum tree: set any leaf, or draw one in proportion to its value, in time that grows with the log of their number.

A node has a cache line of children. Each level is done for all leaves at once, so that their cache misses overlap.
"""

import numpy as np

from pronk.kernels.jit import kernel

BITS = 3
CHILDREN = 1 << BITS


@kernel
def _set(nodes: np.ndarray, levels: np.ndarray, leaves: np.ndarray, values: np.ndarray) -> None:
    """Set some leaves, and take the sums above them afresh, so that no rounding builds up."""
    for j, leaf in enumerate(leaves):
        nodes[leaf] = values[j]
    for level in range(1, len(levels)):
        for leaf in leaves:
            node = leaf >> BITS * level
            total = 0.0
            for child in range(CHILDREN):
                total += nodes[np.uint64(levels[level - 1] + node * CHILDREN + child)]
            nodes[levels[level] + node] = total


@kernel
def _find(nodes: np.ndarray, levels: np.ndarray, amounts: np.ndarray, leaves: np.ndarray) -> None:
    """Find the leaf at each cumulative amount. A child of 0 is never entered, however the sums have rounded."""
    for level in range(len(levels) - 2, -1, -1):
        for j in range(len(leaves)):
            first = leaves[j] * CHILDREN
            amount = amounts[j]
            total = 0.0
            chosen = 0
            before = 0.0
            for child in range(CHILDREN):
                value = nodes[np.uint64(levels[level] + first + child)]
                fits = (value > 0) & (total <= amount)
                chosen = child if fits else chosen
                before = total if fits else before
                total += value
            leaves[j] = first + chosen
            amounts[j] = amount - before


class SumTree:
    """Non-negative values, from which indices are drawn in proportion."""

    def __init__(self, size: int) -> None:
        widths = [size]
        while widths[-1] > 1 or len(widths) == 1:
            widths.append(-(-widths[-1] // CHILDREN))
        starts = np.cumsum([0, *(CHILDREN * width for width in widths[1:])])
        self._nodes = np.zeros(starts[-1] + 1)
        self._levels = starts
        self.leaves = self._nodes[:size]

    @property
    def total(self) -> float:
        return float(self._nodes[-1])

    def set(self, leaves: np.ndarray, values: np.ndarray) -> None:
        _set(self._nodes, self._levels, *(np.array(x, kind).ravel() for x, kind in ((leaves, int), (values, float))))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw leaves with replacement. If every leaf is 0, each draw gives the first."""
        leaves = np.zeros(count, int)
        _find(self._nodes, self._levels, rng.random(count) * self.total, leaves)
        return leaves
