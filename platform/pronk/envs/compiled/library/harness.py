"""Where translation starts: one step of one copy, which fills the vector env's buffers as `PythonEnvs` would."""

import math
import random
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pronk.envs.base import LAST_UNSEEN, LIFE_LOST
from pronk.envs.compiled.library.making import ROWS, as_array
from pronk.envs.compiled.library.primitives import Item, is_number, root
from pronk.envs.compiled.registry import replaces
from pronk.envs.spaces import MASK_KEY


class Plan(NamedTuple):
    """How the env is read. It is constant, so it becomes part of the code."""

    action: tuple[Any, ...]  # ("int" or "array", its buffer), or ("dict" or "tuple", pairs of a key and such a plan)
    paths: tuple[tuple[Any, ...], ...]  # the path of each part of the observation
    mask: tuple[str, str] | None  # "info" or "method", and its key, if it comes apart
    choices: tuple[tuple[Any, int], ...]  # the path of each discrete part of the action, and its number of options
    may_miss_mask: bool
    info_keys: tuple[str, ...]  # the keys that are read, with the summed ones first
    summed: int


class OwnRows(NamedTuple):
    """One copy's row of each of the vector env's arrays."""

    actions: tuple[np.ndarray, ...]
    parts: tuple[np.ndarray, ...]
    mask: np.ndarray | None
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    active: np.ndarray
    last_info: np.ndarray  # NaN for a key that the last step's info lacks
    sums: tuple[np.ndarray, ...]
    latest: tuple[np.ndarray, ...]
    callback: np.ndarray  # the address of the function that calls out to Python
    clock: np.ndarray
    has_infos: np.ndarray  # whether any copy's episode has ended with something to report
    is_unrepeatable: np.ndarray


@dataclass
class Copy:
    """The root of an arena: one copy of the env, its buffers, and generators that replace the system's randomness."""

    env: Any
    buffers: OwnRows
    mask_holder: Any
    spare_generator: np.random.Generator
    spare_random_state: np.random.RandomState
    spare_random: random.Random


@replaces("callback")
def callback() -> int:
    return root().buffers.callback.item()


def advance(copy: Any, plan: Plan) -> None:
    buffers = copy.buffers
    if not buffers.active[()]:
        observation, info = copy.env.reset()
        assert info is None or isinstance(info, dict)
        _observe(copy, plan, observation, info, False)
        buffers.reward[()] = 0
        buffers.terminated[()] = buffers.truncated[()] = False
        buffers.active[()] = True
        for total in buffers.sums:
            total[()] = math.nan
        return
    observation, reward, terminated, truncated, info = copy.env.step(_action(plan.action, buffers.actions))
    buffers.reward[()] = _number(reward)
    buffers.terminated[()] = bool(terminated)
    buffers.truncated[()] = bool(truncated)
    has_ended = bool(terminated or truncated)
    _observe(copy, plan, observation, info, has_ended)
    _read_info(buffers, plan, info, has_ended)
    buffers.active[()] = not has_ended


def _action(plan: Any, buffers: Any) -> Any:
    form, held = plan
    if form == "dict":
        return {key: _action(own, buffers) for key, own in held}
    if form == "tuple":
        return tuple(_action(own, buffers) for _, own in held)
    return buffers[held].item() if form == "int" else buffers[held].copy()


def _number(value: Any) -> float:
    assert value is not None
    return float(value) if is_number(value) else float(as_array(value).item())


def _observe(copy: Any, plan: Plan, observation: Item, info: Any, has_ended: bool) -> None:
    for path, buffer in zip(plan.paths, copy.buffers.parts):  # noqa: B905
        value = observation
        for key in path:
            value = value[key]
        _write(buffer, value)
    if plan.mask is None:
        return
    if has_ended:
        copy.buffers.mask[...] = True
        return
    where, key = plan.mask
    mask = info[key] if where == "info" else getattr(copy.mask_holder, key)
    _write_mask(copy.buffers.mask, mask() if callable(mask) else mask, plan.choices)


def _write_mask(buffer: np.ndarray, mask: Any, choices: Any) -> None:
    """Write a mask, which may also be in the form that Gymnasium's `sample` takes: an array or None for each part."""
    assert mask is not None
    if isinstance(mask, dict) or (isinstance(mask, tuple) and len(choices[0][0]) > 0 and not is_number(mask[0])):
        _write(buffer, np.concatenate(tuple(_part_of_mask(mask, path, size) for path, size in choices)))
    else:
        _write(buffer, _flat_mask(mask))


def _part_of_mask(mask: Any, path: Any, size: int) -> Any:
    if mask is None:
        return np.ones(size)
    if len(path) == 0:
        return _flat_mask(mask).astype(float)
    return _part_of_mask(mask.get(path[0]) if isinstance(mask, dict) else mask[path[0]], path[1:], size)


def _flat_mask(mask: Any) -> Any:
    return np.concatenate(mask, None) if isinstance(mask, ROWS) and not is_number(mask[0]) else np.ravel(mask)


def _write(buffer: np.ndarray, value: Any) -> None:
    assert value is not None
    if not is_number(value):
        _write_array(buffer, as_array(value))
        return
    assert buffer.size == 1
    buffer[...] = value
    assert buffer.dtype == np.float32 or buffer.item() == value


def _write_array(buffer: np.ndarray, value: np.ndarray) -> None:
    if value.ndim != buffer.ndim:
        _write(buffer, value.item())
        return
    assert value.shape == buffer.shape
    buffer[...] = value
    assert buffer.dtype == np.float32 or np.can_cast(value.dtype, buffer.dtype) or np.all(buffer == value)


def _read_info(buffers: Any, plan: Plan, info: Any, has_ended: bool) -> None:
    given = {} if info is None else info
    assert LAST_UNSEEN not in given and (has_ended or not plan.may_miss_mask or MASK_KEY not in given)
    if not has_ended and given.get(LIFE_LOST):
        buffers.terminated[()] = True
    values = tuple(_info_value(given.get(key), has_ended) for key in plan.info_keys)
    for key, latest, value in zip(plan.info_keys, buffers.latest, values):  # noqa: B905
        assert not isinstance(given.get(key), str)
        latest[()] = 0.0 if math.isnan(value) else value
    if has_ended:
        buffers.last_info[:] = values
        if plan.summed or not all(math.isnan(value) for value in values):
            buffers.has_infos[()] = True
    # Nothing can trap after this point, so no value is added twice.
    for total, value in zip(buffers.sums, values):  # noqa: B905
        if not math.isnan(value):
            total[()] = value + (0.0 if math.isnan(total[()]) else total[()])


def _info_value(value: Any, has_ended: bool) -> float:
    """Return an info's number, or NaN if it has none. A text may stand in for the number until the last step."""
    if value is None or (isinstance(value, str) and not has_ended):
        return math.nan
    assert not isinstance(value, str)
    number = _number(value)
    assert not math.isnan(number)
    return number
