"""Change the config of a run that has already begun: on resume, or from a callback."""

import dataclasses
import math
import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any

from pronk.config.algo_base import AlgoSettings
from pronk.config.checks import validate
from pronk.config.overrides import assign
from pronk.config.schema import Config
from pronk.config.secrets import stored_form
from pronk.config.values import Schedule, dump, flatten
from pronk.errors import Refused

# The checkpoint's contents depend on these keys, and on the algorithm's `fixed_keys`.
FIXED = (
    "seed", "run_dir", "name", "model.*", "env.id", "env.factory", "env.sums", "engine.name", "collection.name",
    "pipeline.name", "collection.rollout_length", "learners.name", "learners.count", "policies.mapping*",
    "policies.load*", "policies.league",
)  # fmt: skip
# A running job reads these keys afresh at each update.
LIVE = ("algo.*", "policies.algo.*", "stop.*", "env.schedule*")
CLIMB = 0.25  # the share of a resume's steps over which a learning rate that has run down climbs back


def is_rate(key: str) -> bool:
    return _matches(key, ("algo.*", "policies.algo.*")) and bool(re.search(r"[._](lr|learning_rate)$", key))


def is_live(key: str, config: Config) -> bool:
    """Return whether a job can change how it learns by that key while it runs."""
    fixed = (*config.algo.fixed_keys, "settings")
    return _matches(key, LIVE) and not key.startswith("stop.") and key not in (f"algo.{one}" for one in fixed)


def changed(config: Config, values: Mapping[str, Any]) -> tuple[Config, dict[str, Any]]:
    """Set keys while the job runs, and return the new config and its changes, as `revise` does."""
    raw = dump(config)
    for key, value in values.items():
        assign(raw, key, value)
    return revise(config, validate(raw, config.references), running=True)


def with_changes(config: Config, env_steps: int) -> Config:
    """Apply the `changes` that are due by `env_steps`. The result is never stored, since a resume may go back."""
    due = sorted((one for one in config.changes if one.step <= env_steps), key=lambda one: one.step)
    return changed(config, {one.key: one.value for one in due})[0] if due else config


def refuse_changing(config: Config, keys: Collection[str]) -> None:
    if taken := [one.key for one in config.changes if one.key in keys]:
        raise Refused(f"{taken[0]} is set by changes, which would undo another value. Edit changes instead.")


def stretched(old: Config, new: Config, tied: Collection[str] = ()) -> Config:
    """Return `new`, with each learning rate and `tied` key that ends at the old `total_steps` ending at the new.

    Otherwise a run that is given more steps would spend them at a learning rate of 0.
    """
    before = flatten(stored_form(old))
    tree = dump(new)
    for key, points in flatten(tree).items():
        if (is_rate(key) or key in tied) and _is_schedule(points) and points == before.get(key):
            *early, (end, value) = points
            if end == old.total_steps and early[-1][0] < new.total_steps:
                points[-1] = [new.total_steps, value]
    return dataclasses.replace(validate(tree, new.references), detours=old.detours)


def without_jumps(old: Config, new: Config, typed: Collection[str], env_steps: int) -> Config:
    """Return `new`, with its stretched learning rates going on from the values that they had at `env_steps`."""
    before = flatten(dump(old))
    detours = dict(old.detours)
    for key, points in flatten(dump(new)).items():
        if not (is_rate(key) and _is_schedule(points) and _is_schedule(before.get(key))) or points == before[key]:
            continue
        now = _schedule(old.followed(key, before[key]))(env_steps)
        follows = points
        left = new.total_steps - env_steps
        if env_steps and left > 0 and not any(f"{key}.".startswith(f"{one}.") for one in typed):
            follows = [[env_steps, now], *(point for point in points if point[0] > env_steps)]
            joined = env_steps + math.ceil(CLIMB * left)
            if now < _schedule(points)(env_steps) / 2:
                follows[1:] = [[joined, _schedule(points)(joined)], *(point for point in points if point[0] > joined)]
        detours[key] = {"of": points, "follows": follows}
    return dataclasses.replace(new, detours=detours)


def _schedule(points: list[list[Any]]) -> Schedule:
    return Schedule(tuple((int(steps), float(value)) for steps, value in points))


def _is_schedule(value: Any) -> bool:
    """Return whether a value is a schedule of several points."""
    return isinstance(value, list) and len(value) > 1 and all(isinstance(one, list) and len(one) == 2 for one in value)


def revise(old: Config, new: Config, running: bool = False) -> tuple[Config, dict[str, Any]]:
    """Return `new` as the run will have it, and the stored values of the keys that differ from `old`."""
    before = flatten(stored_form(old))
    new = stretched(old, new)
    after = flatten(stored_form(new))
    changes = {key: after.get(key) for key in before | after if before.get(key, ...) != after.get(key, ...)}
    changes = {key: value for key, value in changes.items() if not any(k.startswith(f"{key}.") for k in after)}
    fixed = (*FIXED, *(f"algo.{key}" for key in old.algo.fixed_keys))
    problems = [
        f"{key} cannot change {'while the job runs' if running else 'on resume'}: the run has {before.get(key)}. "
        "Start a new run."
        for key in changes
        if _matches(key, fixed) or (running and not _matches(key, LIVE))
    ]
    if isinstance(new.algo, AlgoSettings) and new.algo.budgets.keys() != old.algo.budgets.keys():
        problems = ["algo.constraints can change its budgets, but not its keys. Start a new run, with policies.load."]
    if problems:
        raise Refused(*problems)
    return new, changes


def _matches(key: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)
