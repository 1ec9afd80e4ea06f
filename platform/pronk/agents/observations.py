"""The observation normaliser: from stored observations to the floats that an encoder reads."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pronk.agents.blueprint import FINEST, OBSERVATION_CLIP, Blueprint
from pronk.envs.spaces import Part

# A loaded policy's standardisation of a feature suits a new task while the feature's mean there, and its deviation,
# are within these many of the old deviations. The first steps of an episode are often far narrower than the rest.
FARTHEST_MEAN = 3.0
WIDEST = 3.0
NARROWEST = 0.02


class ObservationSums(NamedTuple):
    """The sums of the observations in some valid rows, in float64."""

    rows: Tensor
    total: Tensor  # [F], of each standardised feature
    squares: Tensor  # [F]
    zeros: Tensor  # [F], the rows in which it is exactly 0; empty without `model.sparse_features`


class ObservationNormalizer(nn.Module):
    """A module that makes choices one-hot, scales pixels, and standardises the rest by running statistics.

    `mean` and `scale` are part of the policy's weights, and travel to the workers. The sums behind them stay with the
    learner: it calls `measure` on a batch, `add` with what every learner measured, and then `refresh`.
    """

    mean: Tensor
    scale: Tensor
    count: Tensor
    total: Tensor
    squares: Tensor
    zeros: Tensor
    inherited: Tensor  # [F], whether the feature is still standardised as it was in the run that it was loaded from

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self._parts = blueprint.spaces.inputs
        self._normalized = blueprint.normalized
        self._least_variance = blueprint.finest**2
        size = blueprint.normalized_size
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self._counts_zeros = blueprint.sparse_features
        shapes = {"count": (), "total": (size,), "squares": (size,), "zeros": (size * self._counts_zeros,)}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64), persistent=False)
        self.register_buffer("inherited", torch.zeros(size, dtype=torch.bool), persistent=False)
        self._inherits = False  # whether any feature was ever inherited, known without asking the device
        for index, part in enumerate(self._parts):
            if part.kind == "choice":
                for name, array in zip(("elements", "values"), part.one_hot, strict=True):
                    self.register_buffer(f"{name}_{index}", torch.tensor(array), persistent=False)

    def forward(self, obs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Turn stored parts `[T, B, ...]` into floats `[T * B, *encoded_shape]`."""
        prepared = {}
        for index, part in enumerate(self._parts):
            x = _arrange(part, obs[part.name])
            if part.kind == "choice":
                x = x[:, getattr(self, f"elements_{index}")] == getattr(self, f"values_{index}")
            x = x.to(torch.float32, memory_format=torch.channels_last) if part.is_image else x.float()
            if place := self._normalized.get(part.name):
                shape = (-1, 1, 1) if part.is_image else (-1,)
                x = (x - self.mean[place].view(shape)).mul_(self.scale[place].view(shape))
                x = x.clamp_(-OBSERVATION_CLIP, OBSERVATION_CLIP)
            elif part.kind == "pixels":
                x = x.mul_(1 / 255)
            prepared[part.name] = x
        return prepared

    def measure(self, obs: dict[str, Tensor], valid: Tensor, compiled: Any = None) -> ObservationSums:
        """Sum the `valid` rows, `[T, B]`, and leave out any further row of `obs`. `compiled` stands in for `sums`."""
        given = {f"obs.{name}": obs[name] for name in self._normalized} | {"valid": valid}
        return ObservationSums(**(compiled or self.sums)(given))

    def sums(self, given: dict[str, Tensor]) -> dict[str, Tensor]:
        valid = given["valid"]
        weights = valid.reshape(-1, 1).double()
        totals: list[Tensor] = []
        squares: list[Tensor] = []
        zeros: list[Tensor] = []
        for part in (part for part in self._parts if part.name in self._normalized):
            x = _arrange(part, given[f"obs.{part.name}"][: len(valid)])
            x = x.float() if part.kind == "pixels" else x.double()  # Bytes and their squares fit in float32.
            for sums, power in ((totals, x), (squares, x * x)):
                sums.append((weights * (power.mean((2, 3)) if part.is_image else power)).sum(0))
            if self._counts_zeros:
                zeros.append(torch.zeros_like(totals[-1]) if part.is_image else (weights * (x == 0)).sum(0))
        return {
            "rows": weights.sum(),
            "total": torch.cat(totals or [weights[:0, 0]]),
            "squares": torch.cat(squares or [weights[:0, 0]]),
            "zeros": torch.cat(zeros or [weights[:0, 0]]),
        }

    def add(self, sums: ObservationSums) -> None:
        for own, added in zip((self.count, self.total, self.squares, self.zeros), sums, strict=True):
            own += added.to(own.device)

    def refresh(self) -> None:
        """Standardise by all that has been added."""
        if not self._normalized:
            return
        count = self.count.clamp(min=1)
        mean = self.total / count
        variance = (self.squares / count - mean**2).clamp(min=0)
        if self._counts_zeros:  # Otherwise each rare contact or flag would count for as much as a joint's angle.
            variance = variance * count / (count - self.zeros).clamp(min=1)
        # The floor keeps float32's rounding of a constant feature from being blown up into a signal.
        floor = self._least_variance + 1e-10 * mean**2
        keep = self.count == 0
        if self._inherits:
            width = variance.sqrt() * self.scale
            suits = ((mean - self.mean).abs() * self.scale < FARTHEST_MEAN) & (width < WIDEST)
            self.inherited &= keep | (suits & ((width > NARROWEST) | (variance < floor)))
            keep = keep | self.inherited
        # No weight has learned anything about a feature that has never varied, so it reads as 0 until it does.
        varies = variance > (0.01 * FINEST) ** 2 + 1e-12 * mean**2
        self.scale.copy_(torch.where(keep, self.scale, varies * (variance + floor) ** -0.5))
        self.mean.copy_(torch.where(keep, self.mean, mean))

    def inherit(self) -> None:
        """Keep the standardisation of weights that come from another run, whose sums are not taken over.

        The weights only mean something under that run's mean and scale, so each feature keeps them for as long as
        they suit this task, and is then standardised by this task alone. The two are never mixed.
        """
        self.inherited.fill_(True)
        self._inherits = True

    def statistics(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in ("count", "total", "squares", "zeros", "inherited")}

    def load_statistics(self, stored: Mapping[str, Tensor]) -> None:
        for name, own in self.statistics().items():
            own.copy_(stored[name])
        self._inherits = bool(stored["inherited"].any())


def _arrange(part: Part, x: Tensor) -> Tensor:
    """Merge `[T, B]`, and lay the rest out as features or as channels, height and width."""
    x = x.flatten(0, 1)
    if not part.is_image:
        return x.flatten(1) if part.shape else x.unsqueeze(1)
    if len(part.shape) == 2:
        return x.unsqueeze(1)
    x = x if part.channels_first else x.movedim(-1, -3)
    return x.flatten(1, 2) if len(part.shape) == 4 else x
