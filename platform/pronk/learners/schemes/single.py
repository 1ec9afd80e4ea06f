"""One learner, which steps its own optimisers."""

from torch import Tensor

from pronk.algorithms.base import Loss
from pronk.learners.optimizer import StepSettings
from pronk.learners.schemes.base import Scheme


class Single(Scheme):
    def apply(self, policy: str, loss: Loss, settings: StepSettings) -> Tensor:
        flat = self.flat[policy]
        return flat.step(flat.backward(loss.value, loss.optimizer), settings)
