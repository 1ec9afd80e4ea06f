"""What `allreduce` and `ps_sync` share: all learners make each update together."""

from typing import TypeVar

from torch import Tensor

from pronk.algorithms.base import Loss
from pronk.learners.compression import Compressor
from pronk.learners.single import Single
from pronk.learners.wire import Wire

T = TypeVar("T")


class InStep(Single):
    def __init__(self, wire: Wire, compress: bool) -> None:
        super().__init__()
        self.wire, self.rank = wire, wire.rank
        self.compressor = Compressor() if compress else None
        self.gradient_bytes = 0  # in the last gradient that this learner handed to the wire

    def share_of_gradient(self, policy: str, loss: Loss) -> Tensor:
        """This learner's gradient, weighted by its share of all valid steps. The shares sum to the whole."""
        gradient = self.flat[policy].backward(loss.value)
        return gradient.mul_(loss.steps / self.total(loss.steps).clamp(min=1))

    def total(self, tensor: Tensor) -> Tensor:
        return self.wire.all_reduce(tensor.detach().clone())

    def exchange(self, topic: str, item: T) -> list[T]:
        return self.gather(item)

    def gather(self, item: T) -> list[T]:
        return self.wire.all_gather_objects(item)

    def metrics(self) -> dict[str, float]:
        return {"gradient_bytes": self.gradient_bytes}

    def abort(self) -> None:
        self.wire.abort()

    def close(self) -> None:
        super().close()
        self.wire.close()
