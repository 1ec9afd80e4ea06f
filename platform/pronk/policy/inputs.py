"""From stored observations to what an encoder reads: floats, one-hot or standardised."""

import numpy as np
import torch
from torch import Tensor, nn

from pronk.envs.spaces import Part
from pronk.policy.blueprint import OBSERVATION_CLIP, Blueprint


class Inputs(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self._parts, self._normalized = blueprint.spaces.inputs, blueprint.normalized
        self.register_buffer("mean", torch.zeros(blueprint.normalized_size))
        self.register_buffer("scale", torch.ones(blueprint.normalized_size))
        for index, part in enumerate(self._parts):
            if part.kind == "choice":
                for name, array in zip(("elements", "values"), part.one_hot, strict=True):
                    self.register_buffer(f"{name}_{index}", torch.tensor(array), persistent=False)

    def forward(self, obs: dict[str, Tensor]) -> dict[str, Tensor]:
        """`[T, B, ...]` in, `[T * B, *encoded_shape]` out."""
        prepared = {}
        for index, part in enumerate(self._parts):
            x = _arrange(part, obs[part.name])
            if part.kind == "choice":
                x = x[:, getattr(self, f"elements_{index}")] == getattr(self, f"values_{index}")
            x = x.to(torch.float32, memory_format=torch.channels_last) if part.is_image else x.float()
            if part.kind == "pixels":
                x = x.mul_(1 / 255)
            elif place := self._normalized.get(part.name):
                shape = (-1, 1, 1) if part.is_image else (-1,)
                x = (x - self.mean[place].view(shape)) * self.scale[place].view(shape)
                x = x.clamp_(-OBSERVATION_CLIP, OBSERVATION_CLIP)
            prepared[part.name] = x
        return prepared

    def moments(self, obs: dict[str, Tensor], valid: Tensor) -> np.ndarray:
        """`[2, F]`: over a batch's valid rows, the sum of each standardised feature and of its square."""
        sums = [torch.zeros(2, 0, dtype=torch.float64, device=valid.device)]
        weights = valid.flatten().double()
        for part in self._parts:
            if part.name in self._normalized:
                x = _arrange(part, obs[part.name][:-1]).double()
                powers = (power.mean((2, 3)) if part.is_image else power for power in (x, x * x))
                sums.append(torch.stack([weights @ power for power in powers]))
        return torch.cat(sums, 1).cpu().numpy()

    def standardise_by(self, mean: np.ndarray, mean_square: np.ndarray) -> None:
        variance = np.maximum(mean_square - mean**2, 0)
        # The floor keeps float32's rounding of a constant feature from being blown up into a signal.
        self.scale.copy_(torch.from_numpy((variance + 1e-8 + 1e-10 * mean**2) ** -0.5))
        self.mean.copy_(torch.from_numpy(mean))


def _arrange(part: Part, x: Tensor) -> Tensor:
    """Merge `[T, B]`, and lay the rest out as features or as channels, height and width."""
    x = x.flatten(0, 1)
    if not part.is_image:
        return x.flatten(1) if part.shape else x.unsqueeze(1)
    if len(part.shape) == 2:
        return x.unsqueeze(1)
    if len(part.shape) == 4:
        return x.permute(0, 1, 4, 2, 3).flatten(1, 2)
    return x if part.channels_first else x.permute(0, 3, 1, 2)
