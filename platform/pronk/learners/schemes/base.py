"""The base class of the schemes. Its defaults are those of a lone learner."""

from typing import Any, TypeVar

from torch import Tensor

from pronk.algorithms.bases.algorithm import Algorithm
from pronk.backends.flat_parameters import FlatParameters
from pronk.backends.optimizer import StepSettings

T = TypeVar("T")


class Scheme:
    """Owns the optimisers, and is a learner's only way to reach the others."""

    rank = 0
    alone = False  # whether a step needs nothing of another learner, so that a kernel may take it
    synchronous = True  # whether all learners make each update together

    def __init__(self) -> None:
        self.flat: dict[str, FlatParameters] = {}

    def adopt(self, policy: str, algorithm: Algorithm[Any], moments: dict[str, Any]) -> None:
        """Make the optimisers for a policy's weights, and load their `moments` from a checkpoint."""
        self.flat[policy] = FlatParameters(algorithm)
        self.flat[policy].load(moments)

    def step(self, policy: str, gradient: Tensor, steps: Tensor, settings: StepSettings) -> Tensor:
        """Combine the learners' gradients, each a mean over its `steps`, then clip and step. Return the norm."""
        raise NotImplementedError

    def total(self, tensor: Tensor) -> Tensor:
        """Sum a tensor over the learners that run in step."""
        return tensor

    def exchange(self, topic: str, item: T) -> list[T]:
        """Post an item, and get all that were posted since this learner last asked, its own included."""
        return [item]

    def gather(self, item: T) -> list[T]:
        """Return one item from each learner that runs in step."""
        return [item]

    def moments(self, policy: str) -> dict[str, Any]:
        return self.flat[policy].state_dict()

    def keep_verified(self) -> None:
        """Save any weights and moments that are kept outside the learners, since this learner's steps are verified."""

    def go_back(self) -> None:
        """Restore any weights and moments that are kept outside the learners to their last verified state."""

    def metrics(self) -> dict[str, float]:
        """Return the metrics that are logged as `learners/NAME`."""
        return {}

    def finish(self) -> None:
        """Wait for the other learners' last updates, and take the final weights."""

    def abort(self) -> None:
        """Give up waiting for a learner that has died. Another thread calls this."""

    def close(self) -> None:
        self.flat.clear()
