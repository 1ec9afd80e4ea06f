"""Everything that fixes a policy's shape. It is stored with the weights, and needs no torch."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pronk.config.algorithms import AlgoSettings, PpgSettings
from pronk.config.schema import ModelSettings
from pronk.envs.spaces import Actions, Part, Spaces
from pronk.errors import Refused

OBSERVATION_CLIP = 10.0  # standard deviations
LOG_STD_RANGE = (-10.0, 2.0)
MASKED_LOGIT = -1e9
PADDED_LOGIT = -2e9  # lower still, so padding loses even when every action is masked
NATURE_SMALLEST = 36  # pixels a side that the Nature CNN's three strides need
HEAD_WIDTHS = {"mlp": (64, 64), "nature_cnn": (512,), "impala_cnn": (256,), "grid_cnn": (128,)}


@dataclass(frozen=True)
class Blueprint:
    spaces: Spaces
    encoder: str | dict[str, Any]
    hidden: tuple[int, ...]
    activation: str
    shared: bool
    memory: str
    memory_size: int
    log_std: float
    normalize: bool

    @property
    def tower_state_size(self) -> int:
        return {"none": 0, "gru": 1, "lstm": 2}[self.memory] * self.memory_size

    @property
    def state_size(self) -> int:
        return self.tower_state_size * (1 if self.shared else 2)

    @property
    def state_name(self) -> str:
        """What an exported model calls its memory, which must not be the name of an observation's part."""
        return "memory_state" if any(part.name == "state" for part in self.spaces.parts) else "state"

    @cached_property
    def normalized(self) -> dict[str, slice]:
        """Where each standardised part has its statistics: one for each feature, or each channel."""
        places, end = {}, 0
        for part in self.spaces.inputs:
            if self.normalize and part.kind in ("vector", "grid"):
                places[part.name] = slice(end, end := end + part.encoded_shape[0])
        return places

    @property
    def normalized_size(self) -> int:
        return max((place.stop for place in self.normalized.values()), default=0)

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Blueprint":
        spaces = stored["spaces"]
        parts = tuple(Part(**part) for part in spaces["parts"])
        return Blueprint(**{**stored, "spaces": Spaces(parts, Actions(**spaces["actions"]))})


def plan(model: ModelSettings, algo: AlgoSettings, spaces: Spaces) -> Blueprint:
    """Fill in what `model` leaves to be chosen from the spaces."""
    sides = [min(part.encoded_shape[1:]) for part in spaces.inputs if part.is_image]
    encoder = model.encoder
    if encoder == "auto":
        encoder = "mlp" if not sides else "nature_cnn" if min(sides) >= NATURE_SMALLEST else "grid_cnn"
    convolves = isinstance(encoder, str) and encoder != "mlp"
    if convolves and not sides:
        raise Refused(f"model.encoder={encoder} needs an image, and the observation has none. Set model=auto.")
    if encoder == "nature_cnn" and min(sides) < NATURE_SMALLEST:
        raise Refused(f"nature_cnn needs images of {NATURE_SMALLEST} pixels a side. Set model=grid_cnn.")
    usual_hidden = HEAD_WIDTHS[encoder] if isinstance(encoder, str) else ()
    usually_shared = algo.architecture == "detach" if isinstance(algo, PpgSettings) else convolves
    return Blueprint(
        spaces=spaces,
        encoder=encoder,
        hidden=usual_hidden if model.hidden is None else model.hidden,
        activation=model.activation or ("relu" if convolves else "tanh"),
        shared=usually_shared if model.shared is None else model.shared,
        memory=model.memory,
        memory_size=model.memory_size,
        log_std=model.log_std,
        normalize=model.normalize_observations,
    )
