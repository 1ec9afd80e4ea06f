"""Spaces as plain descriptions, which can be stored with a policy and used without the env."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from pronk.errors import Refused

MASK_KEY = "action_mask"
SMALLEST_PICTURE = 32  # pixels a side; anything smaller is a grid of features


@dataclass(frozen=True)
class Part:
    """One leaf of an observation space."""

    path: tuple[str | int, ...]
    kind: Literal["vector", "choice", "pixels", "grid", "mask"]
    shape: tuple[int, ...]
    dtype: str  # as stored in a rollout
    sizes: tuple[int, ...] = ()  # of a choice: how many values each element has
    starts: tuple[int, ...] = ()  # of a choice: each element's lowest value

    @cached_property
    def name(self) -> str:
        return ".".join(map(str, self.path)) or "obs"

    @property
    def is_image(self) -> bool:
        return self.kind in ("pixels", "grid")

    @property
    def channels_first(self) -> bool:
        """For three axes: the channels are the axis that is not part of a square, or else the shorter end."""
        first, middle, last = self.shape
        return first != middle and (middle == last or first < last)

    @property
    def encoded_shape(self) -> tuple[int, ...]:
        """What an encoder sees: `(features,)`, or `(channels, height, width)`."""
        if not self.is_image:
            return (sum(self.sizes) or math.prod(self.shape),)
        if len(self.shape) == 2:
            return (1, *self.shape)
        if len(self.shape) == 4:
            frames, height, width, channels = self.shape
            return (frames * channels, height, width)
        return self.shape if self.channels_first else (self.shape[2], *self.shape[:2])

    @cached_property
    def one_hot(self) -> tuple[np.ndarray, np.ndarray]:
        """Of a choice: feature `i` is whether element `elements[i]` equals `values[i]`."""
        elements = np.repeat(np.arange(len(self.sizes)), self.sizes)
        ranges = [np.arange(start, start + size) for start, size in zip(self.starts, self.sizes, strict=True)]
        return elements, np.concatenate(ranges)

    def pick(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation


@dataclass(frozen=True)
class Actions:
    """An action space as K choices, or as K real numbers."""

    shape: tuple[int, ...]
    dtype: str
    sizes: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @property
    def discrete(self) -> bool:
        return bool(self.sizes)

    @property
    def head_shape(self) -> tuple[int, int]:
        """`[K, M]` of the policy's output: padded logits for each choice, or a mean and a log deviation."""
        return (len(self.sizes), max(self.sizes)) if self.discrete else (len(self.low), 2)

    @cached_property
    def slots(self) -> tuple[np.ndarray, np.ndarray]:
        """Two `[K, M]` arrays: each logit's place in a flat action mask, and whether it is padding."""
        sizes, offsets = np.array(self.sizes)[:, None], np.arange(max(self.sizes))
        padding = offsets >= sizes
        return np.where(padding, 0, np.cumsum(sizes, 0) - sizes + offsets), padding

    @cached_property
    def affine(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Scale, shift, low and high. Two finite bounds are -1 and 1 to the policy."""
        low, high = np.array(self.low), np.array(self.high)
        bounded = (np.abs(low) < 1e30) & (np.abs(high) < 1e30)  # envs also write "no bound" as float max
        bottom, top = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
        return (top - bottom) / 2, (top + bottom) / 2, low, high

    def to_env(self, sampled: np.ndarray) -> np.ndarray:
        """Legal actions `[B, *shape]` from the policy's samples `[B, K]`."""
        if self.discrete:
            actions = sampled + self.starts if any(self.starts) else sampled
        else:
            scale, shift, low, high = self.affine
            actions = np.minimum(np.maximum(sampled * scale + shift, low), high)
            if not self.dtype.startswith("float"):
                actions = actions.round()
        return actions.astype(self.dtype).reshape(len(sampled), *self.shape)


@dataclass(frozen=True)
class Spaces:
    parts: tuple[Part, ...]
    actions: Actions

    @cached_property
    def mask(self) -> str | None:
        return next((part.name for part in self.parts if part.kind == "mask"), None)

    @cached_property
    def inputs(self) -> tuple[Part, ...]:
        """The parts that the network reads."""
        return tuple(part for part in self.parts if part.kind != "mask") or self.parts


def describe(observation_space: spaces.Space, action_space: spaces.Space, owner: str) -> Spaces:
    """Refuses any part that a policy cannot read or produce, naming it and its `owner`."""
    described = Spaces(tuple(_parts(observation_space, (), owner)), _actions(action_space, owner))
    if not described.parts:
        raise Refused(f"{owner}: the observation space is empty.")
    for part in described.parts:
        choices = sum(described.actions.sizes)
        if part.path[:1] == (MASK_KEY,) and (part.kind != "mask" or math.prod(part.shape) != choices):
            raise Refused(
                f"{owner}: {MASK_KEY} must be one flat array with an entry for each of the "
                f"{choices} discrete choices of {action_space}, not of shape {part.shape}."
            )
    return described


def _parts(space: spaces.Space, path: tuple[str | int, ...], owner: str) -> Iterator[Part]:
    if isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            yield from _parts(child, (*path, key), owner)
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from _parts(child, (*path, index), owner)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and path != (MASK_KEY,):
        yield Part(path, "choice", _shape(space), "int64", *_choices(space))
    elif isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete):
        shape, small = _shape(space), space.dtype in (np.uint8, np.bool_)
        sides = shape[1:3] if len(shape) == 4 else sorted(shape)[-2:]
        if path == (MASK_KEY,):
            yield Part(path, "mask", shape, "bool")
        elif space.dtype == np.uint8 and len(shape) in (2, 3, 4) and min(sides) >= SMALLEST_PICTURE:
            bright = isinstance(space, spaces.Box) and space.high.max() == 255
            yield Part(path, "pixels" if bright else "grid", shape, "uint8")
        else:
            yield Part(path, "grid" if len(shape) == 3 else "vector", shape, "uint8" if small else "float32")
    else:
        where = "observation" + "".join(f"[{key!r}]" for key in path)
        raise Refused(
            f"{owner}: {where} is a {type(space).__name__} space, which a policy cannot read. "
            "Remove or encode it with env.wrappers."
        )


def _actions(space: spaces.Space, owner: str) -> Actions:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Actions(_shape(space), str(space.dtype), *_choices(space))
    if isinstance(space, spaces.MultiBinary):
        count = math.prod(space.shape)
        return Actions(_shape(space), str(space.dtype), (2,) * count, (0,) * count)
    if isinstance(space, spaces.Box):
        low, high = (tuple(bound.astype(float).ravel().tolist()) for bound in (space.low, space.high))
        return Actions(_shape(space), str(space.dtype), low=low, high=high)
    raise Refused(
        f"{owner}: the action space is a {type(space).__name__}. A policy produces Discrete, MultiDiscrete, "
        "MultiBinary or Box actions; convert it with env.wrappers."
    )


def _shape(space: spaces.Space) -> tuple[int, ...]:
    return tuple(int(side) for side in space.shape or ())


def _choices(space: spaces.Discrete | spaces.MultiDiscrete) -> tuple[tuple[int, ...], tuple[int, ...]]:
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(sizes).tolist()), tuple(np.ravel(space.start).tolist())
