"""What every scheme is. Its defaults are those of a learner that has no others to reach."""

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
        """Take charge of a policy's weights, with the optimisers' `moments` from a checkpoint."""
        self.flat[policy] = FlatParameters(algorithm)
        self.flat[policy].load(moments)

    def step(self, policy: str, gradient: Tensor, steps: Tensor, settings: StepSettings) -> Tensor:
        """Combine a mean over `steps` across learners, clip it and step. Returns the gradient's norm."""
        raise NotImplementedError

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over the learners that run in step."""
        return tensor

    def exchange(self, topic: str, item: T) -> list[T]:
        """Post an item, and get all that were posted since this learner last asked, its own included."""
        return [item]

    def gather(self, item: T) -> list[T]:
        """One item from each learner that runs in step."""
        return [item]

    def moments(self, policy: str) -> dict[str, Any]:
        return self.flat[policy].state_dict()

    def keep_verified(self) -> None:
        """Save any weights and moments that are kept outside the learners, since this learner's steps are verified."""

    def go_back(self) -> None:
        """Return those to a state in which every learner's steps were verified."""

    def metrics(self) -> dict[str, float]:
        """Logged as learners/NAME."""
        return {}

    def finish(self) -> None:
        """Wait for the other learners' last updates, and take the final weights."""

    def abort(self) -> None:
        """From another thread: give up waiting for a learner that has died."""

    def close(self) -> None:
        self.flat.clear()
