"""Hold what an env gives to its spaces and to Gymnasium's API. NumPy alone would broadcast or truncate it silently."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from pronk.envs.spaces import Part, Spaces, leaves
from pronk.errors import EnvFault, NotFinite, Refused

FAR = 10  # A value may be this many widths of its Box past the bounds, since many envs stray a little.
NUMBER = (float, int, np.number)
NEW_STEP = "Return (observation, reward, terminated, truncated, info)."
NEW_RESET = "Write reset(self, *, seed=None, options=None), and return (observation, info)."
STATEFUL: dict[Any, str] = {
    gym.wrappers.NormalizeObservation: "observations",
    gym.wrappers.NormalizeReward: "rewards",
    gym.wrappers.vector.NormalizeObservation: "observations",
    gym.wrappers.vector.NormalizeReward: "rewards",
}


def layers(env: Any) -> Iterator[Any]:
    """Yield an env's wrappers from the outside in, and then the env itself."""
    yield env
    inner = getattr(env, "__dict__", {})
    if getattr(env, "unwrapped", env) is not env and (wrapped := inner.get("env", inner.get("aec_env"))) is not None:
        yield from layers(wrapped)


def refuse_stateful_wrappers(env: Any, label: str) -> None:
    for layer in layers(env):
        for kind, what in STATEFUL.items():
            if isinstance(layer, kind) and layer.update_running_mean:
                raise Refused(
                    f"{label} is wrapped in {type(layer).__name__}, whose statistics would differ in each copy and be "
                    f"lost to evaluation and the saved policy. Remove it: model.normalize_{what}=true does the same, "
                    "and is saved."
                )


def reset(env: Any, label: str, **arguments: Any) -> tuple[Any, Any]:
    try:
        result = env.reset(**arguments)
    except TypeError as error:
        if re.search(r"reset\(\) got an unexpected keyword argument '(seed|options)'", str(error)):
            raise EnvFault(f"{label}: reset has the old Gym API ({error}). {NEW_RESET}") from error
        raise
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
        raise EnvFault(f"{label}: reset has the old Gym API, and returns no info. {NEW_RESET}")
    return result[0], result[1] or {}


def explain_step(error: ValueError, label: str) -> None:
    """Raise an `EnvFault` if the error came from unpacking the four values of a step with the old Gym API."""
    if "(expected 5, got 4)" in str(error):
        raise EnvFault(f"{label}: step has the old Gym API, and returns four values. {NEW_STEP}") from error


def as_number(value: Any, what: str, label: str) -> float:
    """Return a number, or an array of one, as a float."""
    try:
        return float(np.asarray(value).item())
    except (TypeError, ValueError) as error:
        raise EnvFault(f"{label} gave the {what} {value!r:.60}, which is not one number.") from error


def picked(part: Part, observation: Any, label: str) -> Any:
    try:
        return part.pick(observation)
    except (KeyError, IndexError, TypeError) as error:
        raise EnvFault(f"{label} gave an observation that lacks {part.name}, which its space has.") from error


def finite_limit(part: Part) -> "Limit":
    largest = np.full(part.shape, np.finfo(np.float32).max)
    return Limit(-largest, largest, gym.spaces.Box(-np.inf, np.inf, part.shape))


def conformed(part: Part, value: Any, label: str, batch: tuple[int, ...] = ()) -> np.ndarray:
    """Return `value` with the part's shape, and with a type that is stored without loss."""
    if type(value) is np.ndarray and value.dtype == part.dtype and value.shape == batch + part.shape:
        return value
    field = f"the action mask ({part.name})" if part.kind == "mask" else f"the observation ({part.name})"
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise EnvFault(f"{label} gave {field} with uneven rows, but its space has shape {part.shape}.") from error
    if array.dtype.kind not in "biuf":
        raise EnvFault(f"{label} gave {field} as {value!r:.60}, but its space has numbers of shape {part.shape}.")
    if array.shape != (shape := (*batch, *part.shape)):
        if array.size != math.prod(shape) or not (part.apart or math.prod(part.shape) == 1):
            raise EnvFault(f"{label} gave {field} with shape {array.shape}, but its space has shape {shape}.")
        array = array.reshape(shape)
    if part.dtype == "float32" or array.dtype == part.dtype:
        return array
    with np.errstate(invalid="ignore"):
        stored = array.astype(part.dtype)
    if (lost := stored != array).any():
        expected = "a mask has only 0 and 1" if part.kind == "mask" else f"its space has dtype {part.dtype}"
        raise EnvFault(f"{label} gave {field} with the {array.dtype} value {array[lost][0]:g}, but {expected}.")
    return stored


class Limit(NamedTuple):
    """The values that a part may have. NaN is never within them."""

    low: np.ndarray
    high: np.ndarray
    space: gym.Space

    def check(self, name: str, values: np.ndarray, seen: np.ndarray, label: str) -> None:
        """Raise if a value is outside the limit. `values` is `[T, B, ...]`, and `seen` marks the rows from the env."""
        if values.min() >= self.low.max() and values.max() <= self.high.min():  # This quick test mostly settles it.
            return
        within = (values >= self.low) & (values <= self.high)
        if not (outside := values[seen][~within[seen]]).size:
            return
        given = f"{label} gave the observation ({name}) {outside[0]:g}"
        if not np.isfinite(outside[0]):
            raise NotFinite(f"{given}, which is not a finite float32.")
        space = " ".join(str(self.space).split())
        if isinstance(self.space, gym.spaces.Box):
            raise EnvFault(f"{given}, far outside its space {space:.200}. Mend the bounds, or set env.strict=false.")
        raise EnvFault(f"{given}, which is not in its space {space:.200}.")


def limits_of(observation_space: gym.Space, described: Spaces, strict: bool) -> dict[str, Limit]:
    limits = {}
    largest = np.finfo(np.float32).max
    spaces = dict(leaves(observation_space))
    for part in (part for part in described.parts if part.kind != "mask" and not part.bright):
        space = spaces[part.path]
        low = np.full(part.shape, -np.inf)
        high = np.full(part.shape, np.inf)
        if part.kind == "choice":
            low = np.reshape(part.starts, part.shape)
            limits[part.name] = Limit(low, low + np.reshape(part.sizes, part.shape) - 1, space)
            continue
        if strict and isinstance(space, gym.spaces.MultiBinary):
            low = np.zeros(part.shape)
            high = np.ones(part.shape)
        elif strict and isinstance(space, gym.spaces.Box):
            low, high = (np.clip(bound.astype(float), -largest, largest) for bound in (space.low, space.high))
            margin = np.where(high > low, FAR * (high - low), np.inf)
            low = low - margin
            high = high + margin
        low, high = (np.clip(bound, -largest, largest).astype(np.float32) for bound in (low, high))
        limits[part.name] = Limit(low, high, space)
    return limits
