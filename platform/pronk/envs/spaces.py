"""Spaces as plain descriptions, which can be stored with a policy and used without the env."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from pronk.envs.actions import Actions, choices_of, describe_actions, shape_of
from pronk.errors import Refused

MASK_KEY = "action_mask"
CENTRAL = "central_critic"  # It begins the path of each part that pronk adds for a central critic.

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Part:
    """One leaf of an observation space. An env describes each Box as a vector; a model may then make it an image."""

    path: Path
    kind: Literal["vector", "choice", "pixels", "grid", "mask"]
    shape: tuple[int, ...]
    dtype: str  # as stored in a rollout
    sizes: tuple[int, ...] = ()  # how many values each element of a choice has
    starts: tuple[int, ...] = ()  # the lowest value of each element of a choice
    channels_first: bool = False  # whether an image's channel axis is first, or in a stack of frames second
    bright: bool = field(default=False, compare=False)  # whether it is bytes that go up to 255
    apart: bool = False  # whether a mask comes from `info` or a method, and not in the observation
    fed_back: bool = False  # whether it is the last action or reward, which pronk adds to what the env gives

    @cached_property
    def name(self) -> str:
        return ".".join(map(str, self.path)) or "obs"

    @property
    def is_central(self) -> bool:
        return self.path[:1] == (CENTRAL,)

    @property
    def is_image(self) -> bool:
        return self.kind in ("pixels", "grid")

    @property
    def encoded_shape(self) -> tuple[int, ...]:
        """Return the shape that an encoder sees: `(features,)`, or `(channels, height, width)`."""
        if not self.is_image:
            return (sum(self.sizes) or math.prod(self.shape),)
        sides = self.shape[-2:] if self.channels_first or len(self.shape) == 2 else self.shape[-3:-1]
        return (math.prod(self.shape) // math.prod(sides), *sides)

    @cached_property
    def one_hot(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a choice's `elements` and `values`. Feature `i` is whether element `elements[i]` is `values[i]`."""
        elements = np.repeat(np.arange(len(self.sizes)), self.sizes)
        ranges = [np.arange(start, start + size) for start, size in zip(self.starts, self.sizes, strict=True)]
        return elements, np.concatenate(ranges)

    def pick(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation


@dataclass(frozen=True)
class Spaces:
    """The parts of one policy's observation, and its actions."""

    parts: tuple[Part, ...]
    actions: Actions

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> "Spaces":
        return Spaces(tuple(Part(**part) for part in stored["parts"]), Actions.from_dict(stored["actions"]))

    @cached_property
    def mask(self) -> str | None:
        return next((part.name for part in self.parts if part.kind == "mask"), None)

    @cached_property
    def inputs(self) -> tuple[Part, ...]:
        """Return the parts that the network reads."""
        given = [part for part in self.parts if not part.fed_back]
        return (*([part for part in given if part.kind != "mask"] or given), *self.fed_back)

    @cached_property
    def fed_back(self) -> tuple[Part, ...]:
        return tuple(part for part in self.parts if part.fed_back)

    def with_fed_back(self, parts: Sequence[Part]) -> "Spaces":
        """Return these spaces with those parts, and no others, as the ones that pronk adds."""
        given = (part for part in self.parts if not part.fed_back)
        return Spaces((*given, *(replace(part, fed_back=True) for part in parts)), self.actions)

    @property
    def is_central(self) -> bool:
        return any(part.is_central for part in self.parts)

    def read_as(self, trained: "Spaces") -> "Spaces | None":
        """Return these spaces with images taken as a trained network takes them, or None if it cannot read them."""
        if trained.fed_back:
            read = self.read_as(trained.with_fed_back(()))
            return read and read.with_fed_back(trained.fed_back)
        if self.is_central and not trained.is_central:
            return Spaces(tuple(part for part in self.parts if not part.is_central), self.actions).read_as(trained)
        ours, theirs = ([(p.path, p.shape, p.dtype, p.sizes, p.starts) for p in one.inputs] for one in (self, trained))
        if ours != theirs or self.actions != trained.actions:
            return None
        taken = {part.path: part for part in trained.inputs}
        return Spaces(tuple(taken.get(part.path, part) for part in self.parts), self.actions)


def leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    if isinstance(space, spaces.Dict):
        for key, child in space.spaces.items():
            yield from leaves(child, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, child in enumerate(space.spaces):
            yield from leaves(child, (*path, index))
    else:
        yield path, space


def describe(
    observation_space: spaces.Space, action_space: spaces.Space, owner: str, mask_key: str, mask_apart: bool
) -> Spaces:
    """Describe an env's spaces. Refuse any part that a policy cannot read or produce, naming it and its `owner`."""
    actions = describe_actions(action_space, owner)
    parts = observation_parts(observation_space, owner, mask_key)
    if not parts:
        raise Refused(f"{owner}: the observation space is empty.")
    if any(part.is_central for part in parts):
        raise Refused(f"{owner}: the observation has the key {CENTRAL}, which pronk uses itself. Rename it.")
    options = sum(actions.sizes)
    for part in parts:
        if f"{part.name}.".startswith(f"{mask_key}.") and (part.kind != "mask" or math.prod(part.shape) != options):
            raise Refused(
                f"{owner}: {mask_key} must be one flat array with an entry for each of the "
                f"{options} discrete choices of {action_space}, not of shape {part.shape}."
            )
    if mask_apart and options and all(part.kind != "mask" for part in parts):
        parts.append(Part((MASK_KEY,), "mask", (options,), "bool", apart=True))
    return Spaces(tuple(parts), actions)


def observation_parts(space: spaces.Space, owner: str, mask_key: str | None) -> list[Part]:
    return [_part(path, leaf, owner, mask_key) for path, leaf in leaves(space)]


def _part(path: Path, space: spaces.Space, owner: str, mask_key: str | None) -> Part:
    shape = shape_of(space)
    is_mask = ".".join(map(str, path)) == mask_key
    if is_mask and isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete):
        return Part(path, "mask", shape, "bool")
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Part(path, "choice", shape, "int64", *choices_of(space))
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        bright = isinstance(space, spaces.Box) and space.dtype == np.uint8 and bool(space.high.max() == 255)
        return Part(path, "vector", shape, "uint8" if space.dtype in (np.uint8, np.bool_) else "float32", bright=bright)
    where = "observation" + "".join(f"[{key!r}]" for key in path)
    raise Refused(
        f"{owner}: {where} is a {type(space).__name__} space, which a policy cannot read. "
        "Remove or encode it with env.wrappers."
    )
