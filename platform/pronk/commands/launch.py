"""From arguments to a run, a sweep or a resume. The command line and the Python API both start here."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.core.override_parser.types import Override

from pronk.config.compose import Composer
from pronk.config.overrides import parse_override
from pronk.config.schema import Config
from pronk.errors import Refused
from pronk.runs.callback import Callback
from pronk.runs.preflight.traits import FirstLook
from pronk.runs.signals import Signals
from pronk.store.folder import Folder
from pronk.store.result import BELOW_MIN_RETURN, Result
from pronk.sweeps.plan import Plan, make_plan
from pronk.system.plugins import use_launch_folder
from pronk.tracking.provenance import find_origin

if TYPE_CHECKING:
    from pronk.sweeps.execution import Outcome


@dataclass(frozen=True)
class Resume:
    """A request to carry on the run or sweep in a folder."""

    folder: Folder
    overrides: list[Override]


class LaunchContext:
    """The composer and the env's traits, which `interpret` works out and `run_one` uses again."""

    def __init__(self, config_dirs: Sequence[str | Path], opens_env: bool = True) -> None:
        self.config_dirs = config_dirs
        self.traits = FirstLook()
        self._opens_env = opens_env

    @cached_property
    def composer(self) -> Composer:
        return Composer(self.config_dirs, self.traits if self._opens_env else None)


def interpret(
    arguments: Sequence[str],
    multirun: bool,
    config_dirs: Sequence[str | Path],
    opens_env: bool = True,
    context: LaunchContext | None = None,
) -> Config | Plan | Resume:
    """Turn arguments into a job's config, a sweep's plan or a resume.

    Without `opens_env`, a job has the defaults for vectors and discrete actions.
    """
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
    composer = (context or LaunchContext(config_dirs, opens_env)).composer
    return make_plan(composer, overrides, multirun) or composer.config(overrides)


def is_sweep(request: Config | Plan | Resume) -> bool:
    return isinstance(request, Plan) or (isinstance(request, Resume) and request.folder.is_sweep)


def run_one(
    request: Config | Plan | Resume,
    arguments: Sequence[str],
    context: LaunchContext,
    signals: Signals,
    callback: Callback | None = None,
) -> Result:
    """Start or resume one run. `arguments` and `context` are those that `request` was made from."""
    from pronk.engines import session

    if isinstance(request, Resume):
        return session.resume(request.folder, request.overrides, signals, callback)
    assert isinstance(request, Config)
    overrides = [one for one in map(parse_override, arguments) if one.key_or_group != "resume"]
    typed = [one.key_or_group for one in overrides]
    origin = find_origin(arguments, context.config_dirs)
    composed = context.composer.composed(overrides)
    return session.start(request, typed, origin, signals, callback, context.traits.probed(request), composed)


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
