"""Action masks: where an env keeps its mask, and how to read one that is not in the observation."""

import inspect
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from pronk.config.sections import EnvSettings
from pronk.envs.checks import layers
from pronk.envs.spaces import MASK_KEY, Spaces, leaves
from pronk.errors import Refused, suggest

METHOD = "action_masks"
LIKE_A_MASK = re.compile("mask|legal|valid|avail|allowed", re.IGNORECASE)


@dataclass(frozen=True)
class MaskSource:
    """Where an env keeps its action mask."""

    where: Literal["observation", "info", "method"] = "observation"
    key: str = MASK_KEY

    def __str__(self) -> str:
        return f"{self.key}()" if self.where == "method" else f"{self.where}[{self.key!r}]"

    @property
    def apart(self) -> bool:
        return self.where != "observation"

    def reader(self, env: Any) -> Callable[[Mapping[str, Any], Any], Any]:
        """Return a function from a step's info, and the agent if there are several, to the mask or None."""
        if self.where == "info":
            return lambda info, agent: info.get(self.key)
        owner = holder(env, self.key)
        if not callable(method := getattr(owner, self.key)):
            return lambda info, agent: _of_agent(getattr(owner, self.key), agent)
        by_agent = bool(inspect.signature(method).parameters)
        return lambda info, agent: method(agent) if by_agent and agent is not None else _of_agent(method(), agent)


def _of_agent(masks: Any, agent: Any) -> Any:
    return masks.get(agent) if agent is not None and isinstance(masks, Mapping) else masks


def flat(mask: Any, spaces: Spaces) -> Any:
    """Return a mask as one flat array. It may come as Gymnasium's `sample` takes it, in a tuple or a dict."""
    has_gaps = isinstance(mask, tuple | list) and any(one is None for one in mask)  # None allows every option.
    if isinstance(mask, Mapping) or (has_gaps and spaces.actions.container == "tuple"):
        arrays = []
        for path, leaf in spaces.actions.leaves():
            if leaf.discrete:
                own: Any = mask
                for key in path:
                    own = None if own is None else own.get(key) if isinstance(own, Mapping) else own[key]
                arrays.append(np.ones(sum(leaf.sizes)) if own is None else flat(own, spaces))
        return np.concatenate(arrays, None)
    if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        return np.concatenate([flat(one, spaces) for one in mask if one is not None], None)
    return mask


def holder(env: Any, name: str) -> Any:
    """Return the outermost layer that itself has the attribute, or None. Some wrappers pass on reads but not writes."""
    return next((layer for layer in layers(env) if name in dir(layer)), None)


def find_mask(settings: EnvSettings, env: Any, observed: list[gym.Space], infos: list[Mapping[str, Any]]) -> MaskSource:
    """Find where a freshly reset env keeps its mask, given its agents' observation spaces and their infos."""
    key = settings.mask_key or MASK_KEY
    names = [".".join(map(str, path)) for space in observed for path, _ in leaves(space)]
    if any(f"{name}.".startswith(f"{key}.") for name in names) or not (settings.find_masks or settings.mask_key):
        return MaskSource("observation", key)
    if any(key in info for info in infos):
        return MaskSource("info", key)
    if holder(env, settings.mask_key or METHOD) is not None:
        return MaskSource("method", settings.mask_key or METHOD)
    if settings.mask_key:
        known = [*names, *(str(name) for info in infos for name in info), *_methods(env)]
        raise Refused(
            f"env.mask_key={key} is not in {settings.label}'s observation or its reset's info, and is not one of its "
            f"methods.{suggest(key, known)}"
        )
    return MaskSource()


def unused_masks(env: Any, space: gym.Space, infos: list[Mapping[str, Any]], options: int) -> Iterator[str]:
    """Yield a warning for whatever looks like a mask, in an env where no mask was found."""
    found = {}
    for path, leaf in leaves(space):
        name = ".".join(map(str, path))
        binary = isinstance(leaf, gym.spaces.MultiBinary) or (
            isinstance(leaf, gym.spaces.Box)
            and leaf.low.dtype.kind != "f"
            and leaf.low.min() == 0
            and leaf.high.max() == 1
        )
        if path and math.prod(leaf.shape or ()) == options and (binary or LIKE_A_MASK.search(name)):
            found[name] = f"observation[{name!r}]"
    for key, value in (item for info in infos for item in info.items()):
        if (
            LIKE_A_MASK.search(str(key))
            and isinstance(value, list | np.ndarray)
            and len(np.atleast_1d(value)) == options
        ):
            found[key] = f"info[{key!r}]"
    found |= {name: f"The method {name}()" for name in _methods(env) if "mask" in name and "action" in name}
    for key, what in found.items():
        yield f"{what} looks like an action mask, but is not used as one. If it is one, set env.mask_key={key}."


def _methods(env: Any) -> list[str]:
    public = [(layer, name) for layer in layers(env) for name in dir(layer) if not name.startswith("_")]
    return [name for layer, name in public if callable(inspect.getattr_static(layer, name, None))]
