"""From arguments to a run, a sweep or a resume. The command line and the Python API both start here."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.core.override_parser.types import Override

from pronk.config.compose import Composer
from pronk.config.overrides import parse_override
from pronk.config.schema import Config
from pronk.errors import Refused
from pronk.plugins import use_launch_folder
from pronk.runs.callback import Callback
from pronk.runs.first_look import FirstLook
from pronk.runs.signals import Signals
from pronk.store.folder import Folder
from pronk.store.result import BELOW_MIN_RETURN, Result
from pronk.sweeps.plan import Plan, make_plan
from pronk.tracking.provenance import find_origin

if TYPE_CHECKING:
    from pronk.sweeps.execution import Outcome


@dataclass(frozen=True)
class Resume:
    folder: Folder
    overrides: list[Override]


def interpret(
    arguments: Sequence[str],
    multirun: bool,
    config_dirs: Sequence[str | Path],
    opens_env: bool = True,
    traits: FirstLook | None = None,
) -> Config | Plan | Resume:
    """Unless it `opens_env`, a job has the defaults for vectors and discrete actions."""
    use_launch_folder()
    overrides = []
    problems = []
    for argument in arguments:
        try:
            overrides.append(parse_override(argument))
        except Refused as refusal:
            problems += refusal.problems
    if problems:
        raise Refused(*problems)
    resumes = [one.value() for one in overrides if one.key_or_group == "resume"]
    overrides = [one for one in overrides if one.key_or_group != "resume"]
    if resumes and resumes[-1] is not None:
        folder = Folder.open(str(resumes[-1]))
        if not folder.is_sweep and (multirun or any(one.is_sweep_override() for one in overrides)):
            raise Refused("resume carries on one run, so it takes single values and no -m.")
        return Resume(folder, overrides)
    composer = Composer(config_dirs, (traits or FirstLook()) if opens_env else None)
    return make_plan(composer, overrides, multirun) or composer.config(overrides)


def is_sweep(request: Config | Plan | Resume) -> bool:
    return isinstance(request, Plan) or (isinstance(request, Resume) and request.folder.is_sweep)


def run_one(
    request: Config | Plan | Resume,
    arguments: Sequence[str],
    config_dirs: Sequence[str | Path],
    traits: FirstLook,
    signals: Signals,
    callback: Callback | None = None,
) -> Result:
    """`arguments`, `config_dirs` and `traits` are those that `request` was made from."""
    from pronk import session

    if isinstance(request, Resume):
        return session.resume(request.folder, request.overrides, signals, callback)
    assert isinstance(request, Config)
    typed = [parse_override(one).key_or_group for one in arguments]
    return session.start(request, typed, find_origin(arguments, config_dirs), signals, callback, traits.probed(request))


def run_sweep(
    request: Config | Plan | Resume, arguments: Sequence[str], config_dirs: Sequence[str | Path], signals: Signals
) -> "Outcome":
    from pronk.sweeps import sweep

    if isinstance(request, Resume):
        return sweep.resume(request.folder, request.overrides, signals)
    assert isinstance(request, Plan)
    return sweep.start(request, arguments, config_dirs, signals)


def exit_status(result: Result) -> int:
    if result.status != "finished":
        return 128 + signal.Signals[str(result.stopped_by)]
    return BELOW_MIN_RETURN if result.below_min_return else 0
