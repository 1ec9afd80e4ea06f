"""Change the config of a run that has already begun: on resume, or from a callback."""

from fnmatch import fnmatchcase
from typing import Any

from pronk.config.checks import validate
from pronk.config.schema import Config
from pronk.config.secrets import stored_form
from pronk.config.values import dump, flatten
from pronk.errors import Refused

# What the checkpoint's contents depend on, besides the algorithm's `fixed_keys`.
FIXED = (
    "seed", "run_dir", "name", "model.*", "env.id", "env.factory", "engine.name", "collection.name", "pipeline.name",
    "collection.rollout_length", "learners.name", "learners.count", "policies.mapping*", "policies.load*",
)  # fmt: skip
# What a running job reads afresh at each update.
LIVE = ("algo.*", "policies.algo.*", "stop.*", "env.schedule*")
# Where a list of pairs is a schedule that follows the run's length, as a curriculum does not.
STRETCHED = ("algo.*", "policies.algo.*", "pipeline.beta")


def stretched(old: Config, new: Config) -> Config:
    """`new`, with each schedule that still ends at the old `total_steps` stretched to the new one.

    Otherwise a run that is given more steps would spend them at a learning rate of 0.
    """
    before, tree = flatten(stored_form(old)), dump(new)
    for key, points in flatten(tree).items():
        if _matches(key, STRETCHED) and _is_schedule(points) and points == before.get(key):
            *early, (end, value) = points
            if end == old.total_steps and early[-1][0] < new.total_steps:
                points[-1] = [new.total_steps, value]
    return validate(tree, new.references)


def _is_schedule(value: Any) -> bool:
    """Of several points."""
    return isinstance(value, list) and len(value) > 1 and all(isinstance(one, list) and len(one) == 2 for one in value)


def revise(old: Config, new: Config, running: bool = False) -> tuple[Config, dict[str, Any]]:
    """`new` as the run will have it, and its keys that differ from `old`, as they are stored."""
    before, new = flatten(stored_form(old)), stretched(old, new)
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
    if problems:
        raise Refused(*problems)
    return new, changes


def _matches(key: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)
