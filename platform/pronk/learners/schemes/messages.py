"""Objects that one learner sends to another."""

import io
from typing import Any

import cloudpickle
import torch


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, torch.Tensor) and not item.is_cpu:
            return item.detach().cpu().__reduce_ex__(cloudpickle.DEFAULT_PROTOCOL)
        return super().reducer_override(item)


def pickled(item: Any) -> bytes:
    """Pickle an item with its tensors on the CPU, since the receiver may not have the sender's GPU."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(item)
    return buffer.getvalue()
