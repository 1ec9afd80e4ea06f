"""A synchronous parameter server: learner 0 is the updater, and alone holds the optimiser's statistics."""

import torch
from torch import Tensor

from pronk.backends.optimizer import StepSettings
from pronk.learners.schemes.compression import decode, padded
from pronk.learners.schemes.synchronous import Synchronous


class PsSync(Synchronous):
    def step(self, policy: str, gradient: Tensor, steps: Tensor, settings: StepSettings) -> Tensor:
        flat = self.flat[policy]
        sent = self.share_of(gradient, steps)
        norm = torch.linalg.vector_norm(sent)
        size = len(sent)
        if self.compressor:
            sent = self.compressor.encode((policy, settings.optimizer), padded(sent))[0]
        self.gradient_bytes = sent.nbytes
        if gathered := self.collectives.gather(sent):
            shares = decode(torch.stack(gathered)) if self.compressor else torch.stack(gathered)
            norm = flat.step(shares.sum(0)[:size], settings)
        self.collectives.broadcast(flat.weights)
        return norm
