"""An action space as the policy sees it: some discrete choices, and then some real numbers."""

import functools
import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from pronk.errors import Refused


@dataclass(frozen=True)
class Actions:
    """An action space as plain data, with the conversions between the policy's samples and the env's actions."""

    shape: tuple[int, ...]
    dtype: str
    sizes: tuple[int, ...] = ()  # how many options each choice has
    starts: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    container: Literal["", "dict", "tuple"] = ""  # A Dict or Tuple has all its children's choices and numbers.
    children: tuple[tuple[Any, "Actions"], ...] = ()

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> "Actions":
        children = tuple((key, Actions.from_dict(child)) for key, child in stored.get("children", ()))
        return Actions(**{**stored, "children": children})

    @functools.cached_property
    def discrete(self) -> bool:
        """Say whether the space has only choices."""
        return not self.low

    @functools.cached_property
    def mixed(self) -> bool:
        return bool(self.sizes and self.low)

    @functools.cached_property
    def choices(self) -> "Actions":
        return Actions((len(self.sizes),), "int64", self.sizes, self.starts)

    @functools.cached_property
    def numbers(self) -> "Actions":
        return Actions((len(self.low),), "float32", low=self.low, high=self.high)

    @functools.cached_property
    def head_shape(self) -> tuple[int, int]:
        """Return the head's `[K, M]`. A choice's row has padded logits, and a number's a mean and a log deviation."""
        return len(self.sizes) + len(self.low), max((*self.sizes, 2 if self.low else 0))

    @functools.cached_property
    def logits(self) -> int:
        """Count the acting head's outputs that are logits. The means follow them."""
        return len(self.sizes) * max(self.sizes, default=0)

    @functools.cached_property
    def slots(self) -> tuple[np.ndarray, np.ndarray]:
        """Return two arrays, with a row per choice: each logit's place in a flat mask, and whether it is padding."""
        sizes = np.array(self.sizes)[:, None]
        offsets = np.arange(max(self.sizes))
        padding = offsets >= sizes
        return np.where(padding, 0, np.cumsum(sizes, 0) - sizes + offsets), padding

    @functools.cached_property
    def bounded(self) -> np.ndarray:
        """Return whether each number has two finite bounds. Envs also write "no bound" as the largest float."""
        return (np.abs(self.low) < 1e30) & (np.abs(self.high) < 1e30)

    @functools.cached_property
    def affine(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return each number's scale, shift, low and high. The policy sees two finite bounds as -1 and 1."""
        low = np.array(self.low)
        high = np.array(self.high)
        bottom = np.where(self.bounded, low, -1.0)
        top = np.where(self.bounded, high, 1.0)
        return (top - bottom) / 2, (top + bottom) / 2, low, high

    def leaves(self, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], "Actions"]]:
        if not self.container:
            yield path, self
        for key, child in self.children:
            yield from child.leaves((*path, key))

    @functools.cached_property
    def places(self) -> list[tuple[str, "Actions", slice]]:
        """List each leaf, with its name in an exported model and its place among the policy's K samples."""
        places = []
        choice = 0
        number = len(self.sizes)
        for path, leaf in self.leaves():
            if leaf.discrete:
                place = slice(choice, choice := choice + len(leaf.sizes))
            else:
                place = slice(number, number := number + len(leaf.low))
            places.append((".".join(map(str, ("action", *path))), leaf, place))
        return places

    def to_env(self, sampled: np.ndarray) -> Any:
        """Turn the policy's samples `[B, K]` into legal actions `[B, *shape]`, or a dict or tuple of such arrays."""
        if self.container:
            return self._nest(iter([leaf.to_env(sampled[:, place]) for _, leaf, place in self.places]))
        if self.discrete:
            actions = sampled + self.starts if any(self.starts) else sampled
        else:
            scale, shift, low, high = self.affine
            actions = sampled * scale
            actions += shift
            np.minimum(np.maximum(actions, low, out=actions), high, out=actions)
            if not self.dtype.startswith("float"):
                actions = actions.round()
        return actions.astype(self.dtype).reshape(len(sampled), *self.shape)

    def from_env(self, actions: Any) -> np.ndarray:
        """Turn the env's actions into float64 samples `[B, K]`, as the inverse of `to_env`."""
        if self.container:
            each = [(leaf, functools.reduce(operator.getitem, path, actions)) for path, leaf in self.leaves()]
            return np.hstack([leaf.from_env(own) for leaf, own in sorted(each, key=lambda one: not one[0].discrete)])
        flat = np.reshape(actions, (len(actions), self.head_shape[0])).astype(float)
        if self.discrete:
            return flat - self.starts
        scale, shift, low, high = self.affine
        inside = np.where(np.isfinite(flat), flat.clip(low, high), flat)
        return (inside - shift) / np.where(scale, scale, 1)

    def _nest(self, leaves: Iterator[np.ndarray]) -> Any:
        if not self.container:
            return next(leaves)
        nested = {key: child._nest(leaves) for key, child in self.children}
        return nested if self.container == "dict" else tuple(nested.values())

    def each(self, actions: Any) -> list[Any]:
        """Split the result of `to_env` into one action for each column. Envs take plain ints the quickest."""
        if not self.container:
            if actions.ndim > 1:
                return list(actions)
            return actions.tolist() if self.discrete else [action[...] for action in actions]
        rows = zip(*(child.each(actions[key]) for key, child in self.children), strict=True)
        keys = [key for key, _ in self.children]
        return [dict(zip(keys, row, strict=True)) for row in rows] if self.container == "dict" else list(rows)


def describe_actions(space: spaces.Space, owner: str, where: str = "the action space") -> Actions:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Actions(shape_of(space), str(space.dtype), *choices_of(space))
    if isinstance(space, spaces.MultiBinary):
        count = math.prod(space.shape)
        return Actions(shape_of(space), str(space.dtype), (2,) * count, (0,) * count)
    if isinstance(space, spaces.Box):
        low, high = (tuple(bound.astype(float).ravel().tolist()) for bound in (space.low, space.high))
        return Actions(shape_of(space), str(space.dtype), low=low, high=high)
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        items = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        children = tuple((key, describe_actions(child, owner, f"{where}[{key!r}]")) for key, child in items)
        joined = (
            sum((getattr(child, name) for _, child in children), ()) for name in ("sizes", "starts", "low", "high")
        )
        sizes, starts, low, high = joined
        return Actions(
            (), "", sizes, starts, low, high, "dict" if isinstance(space, spaces.Dict) else "tuple", children
        )
    raise Refused(
        f"{owner}: {where} is {space}. A policy produces Discrete, MultiDiscrete, MultiBinary and Box actions, "
        "or a Dict or Tuple of them; convert it with env.wrappers."
    )


def shape_of(space: spaces.Space) -> tuple[int, ...]:
    return tuple(int(side) for side in space.shape or ())


def choices_of(space: spaces.Discrete | spaces.MultiDiscrete) -> tuple[tuple[int, ...], tuple[int, ...]]:
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(sizes).tolist()), tuple(np.ravel(space.start).tolist())
