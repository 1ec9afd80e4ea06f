"""`pronk repeat`."""

import dataclasses
import logging
from collections.abc import Sequence

from hydra.core.override_parser.types import Override

from pronk import launch
from pronk.commands.arguments import found, store_parser
from pronk.config.compose import GROUPS
from pronk.config.overrides import parse_override
from pronk.config.revise import stretched
from pronk.config.schema import Config
from pronk.errors import Refused
from pronk.runs.signals import Signals
from pronk.store.folder import Folder
from pronk.store.reopen import reopen, stored_config
from pronk.tracking.provenance import differences, find_origin

log = logging.getLogger("pronk")


def repeat(arguments: list[str]) -> int:
    """Train a run again from the start, in a new folder, with the config that it stored."""
    parser = store_parser("repeat", repeat.__doc__)
    parser.add_argument("run", help="a run's folder, or its MLflow run id")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as seed=1")
    options = parser.parse_intermixed_args(arguments)
    overrides = [*map(parse_override, ["run_dir=null", *options.overrides])]
    with found(options.run, options.uri) as folder:
        config = _config(folder, overrides)
        origin = find_origin(options.overrides, [], "repeat", options.run)
        for difference in differences(folder.manifest["origin"], origin) if folder.manifest.get("origin") else ():
            log.warning(difference)
        if (folder.path / "changes.jsonl").exists():
            log.warning("Its settings were changed on the way, as changes.jsonl shows. This run has the last of them.")
    from pronk import session

    with Signals() as signals:
        return launch.exit_status(session.start(config, [one.key_or_group for one in overrides], origin, signals))


def _config(folder: Folder, overrides: Sequence[Override]) -> Config:
    if folder.is_sweep:
        command = folder.manifest.get("origin", {}).get("command") or "pronk -m, with the arguments in its run.json"
        raise Refused(f"This is a sweep. Repeat one of its jobs, or start it again with: {command}")
    if wrong := [one.key_or_group for one in overrides if one.key_or_group in GROUPS or one.is_sweep_override()]:
        raise Refused(f"{wrong[0]} cannot be set in a repeat, which takes one value for a key of the stored config.")
    tied = folder.manifest.get("tied", [])
    config = stretched(stored_config(folder), reopen(folder.read_config(), overrides), tied)
    return dataclasses.replace(config, tied=tied, detours={})
