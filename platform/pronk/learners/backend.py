"""What a back end is, and torch's: it takes the gradient of each loss that an algorithm yields."""

from typing import Any, NamedTuple, Protocol

from torch import Tensor

from pronk.algorithms.base import Algorithm
from pronk.learners.optimizer import StepSettings
from pronk.learners.schemes.base import Scheme
from pronk.rollout import Columns


class Learned(NamedTuple):
    records: list[dict[str, Any]]  # metrics as floats or tensors, each with the valid `steps` that they are means over
    errors: Tensor | None  # [B], for prioritised replay


class Backend(Protocol):
    def learn(self, columns: Columns[Tensor], value_unit: Tensor) -> Learned:
        """One update of one policy. `value_mean` is multiplied by `value_unit`."""


def totals(optimizer: str, total: Any, norm: Any) -> dict[str, Any]:
    prefix = "" if optimizer == "main" else f"{optimizer}_"
    return {f"{prefix}total": total, f"{prefix}grad_norm": norm}


class TorchBackend:
    def __init__(self, policy: str, algorithm: Algorithm[Any], scheme: Scheme) -> None:
        self._policy, self._algorithm, self._scheme = policy, algorithm, scheme

    def learn(self, columns: Columns[Tensor], value_unit: Tensor) -> Learned:
        records: list[dict[str, Any]] = []
        errors = None
        for loss in self._algorithm.losses(columns):
            norm = self._scheme.apply(self._policy, loss, StepSettings.of(self._algorithm, loss.optimizer))
            records.append({"steps": loss.steps, **loss.metrics, **totals(loss.optimizer, loss.value, norm)})
            if "value_mean" in loss.metrics:
                records[-1]["value_mean"] = loss.metrics["value_mean"] * value_unit.float()
            if loss.errors is not None:
                errors = loss.errors
        return Learned(records, errors)
