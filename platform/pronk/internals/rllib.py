"""RLlib: the place where a learner makes each batch, and where it uses one. No callback sees either."""

from collections.abc import Callable
from typing import Any


class BatchHook:
    """A mixin that wraps the making of each batch. It must come before a `Learner` among a class's bases."""

    def around_batch(self, training_data: Any, make_batch: Callable[[], Any]) -> Any:
        raise NotImplementedError

    def _make_batch_if_necessary(self, training_data: Any) -> Any:
        own = super()._make_batch_if_necessary  # type: ignore[misc]
        return self.around_batch(training_data, lambda: own(training_data=training_data))
