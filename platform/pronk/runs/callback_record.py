"""Record that a run had a callback, which is an object in the user's script that no folder can hold."""

import inspect
import logging
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.types import Override

from pronk.errors import Refused
from pronk.runs.callback import Callback
from pronk.store.folder import Folder

log = logging.getLogger("pronk")

KEY = "callback"  # in `run.json`, and in the override `callback=null`


def describe_callback(callback: Callback | None) -> dict[str, Any] | None:
    """Return a callback's class name, and whether its methods call `set` and so steer the run."""
    if callback is None or type(callback) is Callback:
        return None
    methods = inspect.getmembers(type(callback), inspect.isfunction)
    return {"name": type(callback).__name__, "steers": any("set" in one.__code__.co_names for _, one in methods)}


def split_callback_override(overrides: Sequence[Override]) -> tuple[list[Override], bool]:
    """Return the overrides other than `callback=null`, and whether that was among them."""
    waivers = [one for one in overrides if one.key_or_group == KEY]
    if any(one.value() is not None for one in waivers):
        raise Refused("callback takes only null. To give a run a callback, pass it to pronk.train.")
    return [one for one in overrides if one.key_or_group != KEY], bool(waivers)


def check_missing_callback(folder: Folder, instead: str) -> None:
    """Refuse to train without a callback that steered the run. `instead` is the arguments to give `pronk.train`."""
    manifest = folder.manifest
    moved = dict.fromkeys(one["key"] for one in folder.read_changes() if one["by"] == "callback")
    recorded = manifest.get(KEY, {"name": "Callback", "steers": True} if moved else None)
    if recorded is None:
        return
    advice = f"To keep it, call pronk.train({instead}, {recorded['name']}(...))."
    if moved or recorded["steers"]:
        raise Refused(
            f"This run has a callback that sets {', '.join(moved) or 'its settings'}, which would stay frozen without "
            f"it. {advice} To go on without it, add callback=null."
        )
    log.warning("This run had a callback, which has changed no setting, and goes on without it. %s", advice)
