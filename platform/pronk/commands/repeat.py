"""`pronk repeat`: train a stored run again from the start."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.types import Override

from pronk.analysis.records import Record
from pronk.commands import launch
from pronk.commands.arguments import found, store_parser
from pronk.config.compose import GROUPS
from pronk.config.derivation import SEED
from pronk.config.overrides import parse_override, quote
from pronk.config.revise import stretched
from pronk.config.schema import Config
from pronk.config.secrets import stored_form
from pronk.config.values import flatten
from pronk.errors import Refused
from pronk.runs.callback_record import check_missing_callback, split_callback_override
from pronk.runs.signals import Signals
from pronk.store.folder import Folder
from pronk.store.reopen import reopen, stored_config
from pronk.text.redaction import HIDDEN
from pronk.tracking.provenance import differences, find_origin

log = logging.getLogger("pronk")


def repeat(arguments: list[str]) -> int:
    """Train a run again from the start, in a new folder, with the config that it stored."""
    parser = store_parser("repeat", repeat.__doc__)
    parser.add_argument("run", help="a run's folder, or its MLflow run id")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as seed=1")
    options = parser.parse_intermixed_args(arguments)
    overrides, waived = split_callback_override([*map(parse_override, ["run_dir=null", *options.overrides])])
    typed = [one.key_or_group for one in overrides]
    with found(options.run, options.uri) as folder:
        config = _config(folder, [*_following_seed(folder), *overrides])
        if not waived:
            check_missing_callback(folder, "OVERRIDES")
        composed = _composed(folder, config, typed)
        origin = find_origin(options.overrides, [], "repeat", options.run)
        for difference in differences(folder.manifest["origin"], origin) if folder.manifest.get("origin") else ():
            log.warning(difference)
        if (folder.path / "changes.jsonl").exists():
            log.warning("Its settings were changed on the way, as changes.jsonl shows. This run has the last of them.")
    from pronk.engines import session

    with Signals() as signals:
        return launch.exit_status(session.start(config, typed, origin, signals, composed=composed))


def _following_seed(folder: Folder) -> list[Override]:
    """Return overrides for the keys that were written in terms of `${seed}`, so that they follow a new seed too."""
    rules = {} if folder.is_sweep else Record.read(folder).rules
    plain = {key: rule for key, rule in rules.items() if SEED in rule and "${" not in rule.replace(SEED, "")}
    return [parse_override(f"{key}={quote(rule)}") for key, rule in plain.items() if HIDDEN not in rule]


def _composed(folder: Folder, config: Config, typed: Sequence[str]) -> dict[str, Any] | None:
    """Return the first run's record of how its config came about, updated for the repeat."""
    if not (composed := folder.manifest.get("composed")):
        return None
    values = flatten(stored_form(config))
    rules = {key: rule for key, rule in Record.read(folder).rules.items() if key in values and key not in typed}
    by_run = {key: {"value": values[key], "rule": rule} for key, rule in rules.items()}
    changed = [one["key"] for one in folder.read_changes()]
    return composed | {"typed": [*composed["typed"], *changed, *typed], "by_run": by_run}


def _config(folder: Folder, overrides: Sequence[Override]) -> Config:
    if folder.is_sweep:
        command = folder.manifest.get("origin", {}).get("command") or "pronk -m, with the arguments in its run.json"
        raise Refused(f"This is a sweep. Repeat one of its jobs, or start it again with: {command}")
    if wrong := [one.key_or_group for one in overrides if one.key_or_group in GROUPS or one.is_sweep_override()]:
        raise Refused(f"{wrong[0]} cannot be set in a repeat, which takes one value for a key of the stored config.")
    tied = folder.manifest.get("tied", [])
    typed = {one.key_or_group for one in overrides}
    suited = [key for key in folder.manifest.get("suited", []) if key not in typed]
    config = stretched(stored_config(folder), reopen(folder.read_config(), overrides), tied)
    return dataclasses.replace(config, tied=tied, suited=suited, detours={})
