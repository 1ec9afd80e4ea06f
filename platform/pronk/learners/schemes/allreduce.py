"""Decentralised updates: the learners sum their gradients, and each takes the same step."""

from torch import Tensor

from pronk.backends.optimizer import StepSettings
from pronk.learners.schemes.compression import Compressor, decode, padded
from pronk.learners.schemes.synchronous import Synchronous


class AllReduce(Synchronous):
    def step(self, policy: str, gradient: Tensor, steps: Tensor, settings: StepSettings) -> Tensor:
        gradient = self.share_of(gradient, steps)
        if self.compressor is None:
            self.gradient_bytes = self.collectives.all_reduce(gradient).nbytes
        else:
            gradient = self._compressed_sum(self.compressor, (policy, settings.optimizer), gradient)
        return self.flat[policy].step(gradient, settings)

    def _compressed_sum(self, compressor: Compressor, stream: object, gradient: Tensor) -> Tensor:
        """Sum the gradients in an all-reduce's two halves, since 8-bit numbers cannot be summed on the way.

        Each learner sums one slice and sends it to all, so the saving holds for any number of learners.
        """
        slices = compressor.encode((stream, "slices"), padded(gradient, self.collectives.size))
        self.gradient_bytes = slices.nbytes
        summed = decode(self.collectives.all_to_all(slices)).sum(0)
        gathered = self.collectives.all_gather(compressor.encode((stream, "sum"), summed))
        return decode(gathered).flatten()[: len(gradient)]
