"""New jobs for a sweep that has some. Each is an old job with its point moved, so all else stays as it was run.

Composing it afresh would let in whatever has changed in the config files or the defaults since.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override

from pronk.config.checks import validate
from pronk.config.compose import Composer
from pronk.config.overrides import parse_override
from pronk.config.schema import Config
from pronk.config.secrets import has_secret
from pronk.config.values import dump
from pronk.errors import Refused
from pronk.runs.preflight.traits import FirstLook
from pronk.store import migrations
from pronk.store.folder import Folder
from pronk.sweeps.plan import MAX_JOBS, Plan, Point, make_plan, refuse_shared


def stored_composer(record: dict[str, Any]) -> Composer:
    return Composer([path for path in record["config_dirs"] if Path(path).is_dir()], FirstLook())


def stored_plan(sweep: Folder, overrides: Sequence[Override]) -> Plan:
    record = sweep.manifest["sweep"]
    plan = make_plan(stored_composer(record), [*map(parse_override, record["arguments"]), *overrides], True)
    assert plan
    return plan


def point_of(job: Folder, plan: Plan) -> Point:
    manifest = job.manifest
    if "point" in manifest:
        return manifest["point"]
    return migrations.point_in_name(manifest["name"], {key: plan.values(key) for key in plan.axes})


def moved(plan: Plan, config: Config, start: Point, end: Point) -> Config:
    """Return the config of the job at `end`, given `config`, which is that of the job at `start`."""
    length = {"total_steps": str(config.total_steps)}  # A resume may have changed it, and schedules refer to it.
    before, after = (plan.config(length | point) for point in (start, end))
    return validate(_with_changes(dump(before), dump(after), dump(config)), after.references | config.references)


def _with_changes(before: Any, after: Any, stored: Any) -> Any:
    """Return `stored` with the changes from `before` to `after`. Another option of a group is taken whole."""
    if before == after:
        return stored
    if not all(isinstance(one, dict) for one in (before, after, stored)) or before.get("name") != after.get("name"):
        return after
    own = {key: value for key, value in stored.items() if key not in before}
    return own | {key: _with_changes(before.get(key), new, stored.get(key, new)) for key, new in after.items()}


def grow(plan: Plan, jobs: Sequence[tuple[Point, Config]], axes: Sequence[Override]) -> list[tuple[Point, Config]]:
    """Return the new jobs that it takes for every other setting to have been run with each value of `axes`."""
    plan = dataclasses.replace(plan, axes=plan.axes | {axis.key_or_group: axis for axis in axes})
    known = {repr(dump(config)): (point, config) for point, config in jobs}
    old = len(known)
    for key, values in _values(plan, axes):
        others = {repr(point | {key: ""}): (point, config) for point, config in reversed(known.values())}
        if len(others) * len(values) > MAX_JOBS:
            raise Refused(f"The sweep would be over the limit of {MAX_JOBS} jobs. Give {key} fewer values.")
        for point, config in reversed(others.values()):
            for end in (point | {key: value} for value in values):
                if end not in (taken for taken, _ in jobs):
                    new = moved(plan, config, point, end)
                    known.setdefault(repr(dump(new)), (end, new))
    return list(known.values())[old:]


def _values(plan: Plan, axes: Sequence[Override]) -> Iterator[tuple[str, list[str]]]:
    for key, axis in {axis.key_or_group: axis for axis in axes}.items():
        refuse_shared([key])
        if has_secret(axis):
            raise Refused(f"{key} has a secret, so a sweep cannot grow by it. Start a new sweep.")
        yield key, plan.values(key)


def next_seeds(used: set[int], own: set[int], count: int) -> list[int]:
    """Return the seeds that bring `own` to `count`: first those that other groups have `used`, and then later ones."""
    after = range(max(used) + 1, max(used) + 1 + count)
    return [seed for seed in (*sorted(used), *after) if seed not in own][: max(0, count - len(own))]
