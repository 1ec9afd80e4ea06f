"""One learner. The other schemes extend it."""

from collections.abc import Sequence
from typing import Any, TypeVar

from torch import Tensor, nn

from pronk.algorithms.base import Loss
from pronk.learners.optimizer import FlatParameters, StepSettings

T = TypeVar("T")


class Single:
    """Owns the optimisers, and is a learner's only way to reach the others."""

    rank = 0
    in_step = True  # whether all learners make each update together

    def __init__(self) -> None:
        self.flat: dict[str, FlatParameters] = {}

    def adopt(self, policy: str, parameters: Sequence[nn.Parameter], moments: dict[str, Any]) -> None:
        self.flat[policy] = FlatParameters(parameters)
        self.flat[policy].load(moments)

    def apply(self, policy: str, loss: Loss, settings: StepSettings) -> Tensor:
        """Backward, combine across learners, clip and step. Returns the gradient's norm."""
        flat = self.flat[policy]
        return flat.step(flat.backward(loss.value), settings)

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
        return self.flat[policy].moments

    def metrics(self) -> dict[str, float]:
        """Logged as learners/NAME."""
        return {}

    def finish(self) -> None:
        """Wait for the other learners' last updates, and take the final weights."""

    def abort(self) -> None:
        """From another thread: give up waiting for a learner that has died."""

    def close(self) -> None:
        self.flat.clear()
