"""What a back end is, and torch's: it takes the gradient of each loss that an algorithm yields."""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from pronk.algorithms.base import Algorithm
from pronk.learners.optimizer import StepSettings
from pronk.learners.schemes.base import Scheme
from pronk.rollout import Columns


class Learned(NamedTuple):
    records: list[dict[str, float]]  # metrics, each with the valid `steps` that they are means over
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
        records: list[dict[str, Tensor]] = []
        errors = None
        for loss in self._algorithm.losses(columns):
            norm = self._scheme.apply(self._policy, loss, StepSettings.of(self._algorithm, loss.optimizer))
            records.append({"steps": loss.steps, **loss.metrics, **totals(loss.optimizer, loss.value, norm)})
            if "value_mean" in loss.metrics:
                records[-1]["value_mean"] = loss.metrics["value_mean"] * value_unit.float()
            if loss.errors is not None:
                errors = loss.errors
        # To the host in one go. This and publishing are IMPALA's two waits for a GPU.
        tensors = [tensor for record in records for tensor in record.values()]
        with torch.no_grad():
            values = iter(torch.stack(tensors).tolist() if tensors else ())
        return Learned([{key: next(values) for key in record} for record in records], errors)
