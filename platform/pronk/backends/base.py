"""The reference back end, in which torch takes the gradient of each loss that an algorithm yields."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

from pronk.algorithms.bases.algorithm import Algorithm, Loss
from pronk.algorithms.bases.minibatch import losses_of
from pronk.backends.flat_parameters import Stepper
from pronk.interfaces import Learned
from pronk.rollout import Columns

SMALL_MODEL = 100_000  # Below this many weights, a second thread costs torch more than it gives.


def record_of(loss: Loss, norm: Tensor) -> dict[str, Any]:
    prefix = "" if loss.optimizer == "main" else f"{loss.optimizer}_"
    return {"steps": loss.steps, **loss.metrics, f"{prefix}total": loss.value, f"{prefix}grad_norm": norm}


def in_units(learned: Learned, value_unit: Tensor) -> Learned:
    unit = value_unit.item() if value_unit.is_cpu else value_unit.float()
    for record in learned.records:
        if "value_mean" in record:
            record["value_mean"] = record["value_mean"] * unit
    return learned


class TorchBackend:
    """The back end that runs every step eagerly on torch."""

    obstacle: str | None = None
    start_up_seconds = 0.0
    compiles = False
    played = 0.0

    def __init__(self, policy: str, algorithm: Algorithm[Any], scheme: Stepper) -> None:
        self._policy = policy
        self._algorithm = algorithm
        self._scheme = scheme

    def learn(self, batch: Columns[Tensor], value_unit: Tensor) -> Learned:
        return in_units(self.apply(self._algorithm.losses(batch)), value_unit)

    def precompute(self, function: Callable[[Any], dict[str, Tensor]], data: Any) -> dict[str, Tensor]:
        return function(data)

    def cost_of_check(self) -> float:
        return 0.0

    def check(self) -> str | None:
        return None

    def leave_to_torch(self, why: str) -> None:
        """Do nothing, since this back end already runs on torch."""

    def interrupt(self) -> None:
        """Do nothing, since this back end has no tracing to cut short."""

    def apply(self, losses: Loss | Iterable[Loss]) -> Learned:
        records = []
        errors = None
        for loss in losses_of(losses):
            flat = self._scheme.flat[self._policy]
            gradient = flat.backward(loss)
            settings = flat.settings(loss.optimizer, functools.partial(flat.unreached_by, loss))
            norm = self._scheme.step(self._policy, gradient, loss.steps, settings)
            records.append(record_of(loss, norm))
            errors = errors if loss.errors is None else loss.errors
        return Learned(records, errors)
