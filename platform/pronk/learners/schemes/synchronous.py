"""What `allreduce` and `ps_sync` share: all learners make each update together."""

from typing import TypeVar

from torch import Tensor

from pronk.learners.schemes.base import Scheme
from pronk.learners.schemes.collectives import Collectives
from pronk.learners.schemes.compression import Compressor

T = TypeVar("T")


class Synchronous(Scheme):
    def __init__(self, collectives: Collectives, compress: bool) -> None:
        super().__init__()
        self.collectives = collectives
        self.rank = collectives.rank
        self.compressor = Compressor() if compress else None
        self.gradient_bytes = 0  # in the last gradient that this learner sent

    def share_of(self, gradient: Tensor, steps: Tensor) -> Tensor:
        """Weight this learner's gradient by its share of all valid steps, so that the sum is the overall mean."""
        return gradient.mul_(steps / self.total(steps).clamp(min=1))

    def total(self, tensor: Tensor) -> Tensor:
        return self.collectives.all_reduce(tensor.detach().clone())

    def exchange(self, topic: str, item: T) -> list[T]:
        return self.gather(item)

    def gather(self, item: T) -> list[T]:
        return self.collectives.all_gather_objects(item)

    def metrics(self) -> dict[str, float]:
        return {"gradient_bytes": self.gradient_bytes}

    def abort(self) -> None:
        self.collectives.abort()

    def close(self) -> None:
        super().close()
        self.collectives.close()
