"""One learner, which steps its own optimisers."""

from torch import Tensor

from pronk.backends.optimizer import StepSettings
from pronk.learners.schemes.base import Scheme


class Single(Scheme):
    alone = True

    def step(self, policy: str, gradient: Tensor, steps: Tensor, settings: StepSettings) -> Tensor:
        return self.flat[policy].step(gradient, settings)
