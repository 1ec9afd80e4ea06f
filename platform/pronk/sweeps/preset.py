"""`best.yaml` and `schedule.yaml`: a sweep's best job as a preset, with only what sets it apart from the defaults."""

import functools
import json
from collections.abc import Mapping
from typing import Any

from pronk.config.compose import ENDLESS
from pronk.config.overrides import parse_override
from pronk.config.values import merged
from pronk.store.folder import yaml_text
from pronk.sweeps.plan import Plan, Point

LEFT_OUT = ("run_dir", "name", "seed", "sweep", "hydra", "tracking", "ray", "report")


def preset_text(plan: Plan, point: Point, total_steps: int, about: str, more: Mapping[str, Any] | None = None) -> str:
    """Return a job as a preset, with `more` added by dotted key. It keeps its `${...}`, so overrides still work."""
    composer = plan.composer
    overrides = plan.overrides(point)
    chosen = composer.defaults(overrides)
    traits = composer.traits(plan.config(point))
    usual = composer.defaults([parse_override(f"algo={chosen['override /algo']}")]) | {"override /algo": None}
    groups = {group: name for group, name in chosen.items() if name != usual.get(group)}
    bare = [
        parse_override(f"{'+' * group.startswith('/')}{group.partition('/')[2]}={groups[group]}") for group in groups
    ]
    # The job may or may not have the defaults of an endless task, so the preset keeps what differs from either set.
    either = (traits, set(traits) - {ENDLESS})
    changed = merged(*(_changed(composer.unresolved(bare, one), composer.unresolved(overrides, one)) for one in either))
    keys: Any = {key: value for key, value in changed.items() if key not in LEFT_OUT} | {"total_steps": total_steps}
    for key, value in (more or {}).items():
        *sections, last = key.split(".")
        functools.reduce(lambda tree, name: tree.setdefault(name, {}), sections, keys)[last] = value
    defaults = "".join(f"  - {group}: {json.dumps(name)}\n" for group, name in groups.items())
    return f"# @package _global_\n# {about}\ndefaults:\n{defaults}  - _self_\n\n{yaml_text(keys)}"


def _changed(usual: Mapping[str, Any], tree: Mapping[str, Any]) -> dict[str, Any]:
    nested = {key for key, value in tree.items() if isinstance(value, dict) and isinstance(usual.get(key), dict)}
    differing = {key: value for key, value in tree.items() if key not in usual or value != usual[key]}
    return {key: _changed(usual[key], value) if key in nested else value for key, value in differing.items()}
