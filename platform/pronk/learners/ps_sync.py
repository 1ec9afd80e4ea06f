"""A synchronous parameter server: learner 0 is the updater, and alone holds Adam's statistics."""

import torch
from torch import Tensor

from pronk.algorithms.base import Loss
from pronk.learners.compression import decode, padded
from pronk.learners.in_step import InStep
from pronk.learners.optimizer import StepSettings


class PsSync(InStep):
    def apply(self, policy: str, loss: Loss, settings: StepSettings) -> Tensor:
        flat, sent = self.flat[policy], self.share_of_gradient(policy, loss)
        norm = torch.linalg.vector_norm(sent)
        if self.compressor:
            sent = self.compressor.encode((policy, settings.optimizer), padded(sent))[0]
        self.gradient_bytes = sent.nbytes
        if gathered := self.wire.gather(sent):
            shares = decode(torch.stack(gathered)) if self.compressor else torch.stack(gathered)
            norm = flat.step(shares.sum(0)[: len(flat.weights)], settings)
        self.wire.broadcast(flat.weights)
        return norm
