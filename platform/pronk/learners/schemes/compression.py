"""Gradients as 8-bit numbers, with error feedback (Seide et al. 2014): what rounding loses is sent later."""

import torch
from torch import Tensor

BLOCK = 256  # values that share one float32 scale


def padded(vector: Tensor, rows: int = 1) -> Tensor:
    """Pad a vector with zeros, and view it as `rows` equal rows of whole blocks."""
    return torch.nn.functional.pad(vector, (0, -len(vector) % (rows * BLOCK))).view(rows, -1)


def decode(data: Tensor) -> Tensor:
    blocks = data.unflatten(-1, (-1, BLOCK + 4))
    scales = blocks[..., BLOCK:].contiguous().view(torch.float32)
    return (blocks[..., :BLOCK].view(torch.int8) * scales).flatten(-2)


class Compressor:
    def __init__(self) -> None:
        self._errors: dict[object, Tensor] = {}

    def encode(self, stream: object, rows: Tensor) -> Tensor:
        """Encode each row as bytes. Each `stream` of gradients carries its own error forward."""
        rows = rows + self._errors.get(stream, 0)
        blocks = rows.unflatten(-1, (-1, BLOCK))
        scales = (blocks.abs().amax(-1, keepdim=True) / 127).clamp(min=1e-30)
        levels = (blocks / scales).round().to(torch.int8)
        data = torch.cat([levels.view(torch.uint8), scales.view(torch.uint8)], -1).flatten(-2)
        self._errors[stream] = rows - decode(data)
        return data
