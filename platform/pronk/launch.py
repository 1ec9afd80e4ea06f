"""From arguments to a run, a sweep or a resume. The command line and `pronk.train` both start here."""

import logging
import signal
import sys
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
from pronk.process import Forgiving, as_found
from pronk.redaction import redact
from pronk.runs.callback import Callback
from pronk.runs.signals import Signals
from pronk.runs.traits import find_traits
from pronk.store.folder import Folder
from pronk.store.result import Result
from pronk.sweeps.plan import Plan, make_plan

if TYPE_CHECKING:
    from pronk.collection.evaluation import Evaluation


@dataclass(frozen=True)
class Resume:
    folder: Folder
    overrides: list[Override]


def interpret(
    arguments: Sequence[str], multirun: bool, config_dirs: Sequence[str | Path], opens_env: bool = True
) -> Config | Plan | Resume:
    """Unless it `opens_env`, a job has the defaults for vectors and discrete actions."""
    use_launch_folder()
    overrides, problems = [], []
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
        if multirun or any(one.is_sweep_override() for one in overrides):
            raise Refused("resume carries on one folder, so it takes single values and no -m.")
        return Resume(Folder.open(str(resumes[-1])), overrides)
    composer = Composer(config_dirs, find_traits if opens_env else None)
    return make_plan(composer, overrides, multirun) or composer.config(overrides)


def train(
    overrides: Sequence[str] = (), callback: Callback | None = None, config_dir: str | Path | None = None
) -> Result:
    """Run one job, given the command line's overrides, and return how it ended.

    Raises `Refused` if it cannot start. If it fails, raises the error once `result.json` has it. A signal is passed on
    once the run is saved, so that the script ends as it would without pronk.
    """
    _require_strings(overrides, '["algo=ppo", "seed=1"]')
    if not (callback is None or isinstance(callback, Callback)):
        raise TypeError("callback must be an instance of a subclass of pronk.Callback")
    signals = Signals()
    try:
        with as_found, signals:
            request = interpret(overrides, False, [config_dir] if config_dir else [])
            if isinstance(request, Plan) or (isinstance(request, Resume) and request.folder.is_sweep):
                raise Refused("pronk.train runs one job. Call it in a loop, or run the sweep from the command line.")
            return run_one(request, overrides, signals, callback)
    except Exception as error:
        if signals.received:  # which may end the process before the error is shown
            logging.getLogger("pronk").error(redact(f"The run has failed: {error}"))
        raise
    finally:
        if signals.received:
            Forgiving(sys.stdout).flush()
            signal.raise_signal(signals.received)


def evaluate(
    run_dir: str | Path, episodes: int | None = None, overrides: Sequence[str] = (), checkpoint: str = "last"
) -> "Evaluation":
    """Play a run's `last` or `best` policy. `overrides` may change its `seed` and its keys under `env` and `eval`."""
    _require_strings(overrides, '["env.kwargs.level=3"]')
    if episodes is not None and episodes < 1:
        raise Refused(f"episodes must be at least 1, not {episodes}.")
    with as_found:
        from pronk.runs.playback import Playback

        use_launch_folder()
        return Playback(Folder.open(run_dir), checkpoint, [*map(parse_override, overrides)]).evaluate(episodes)


def _require_strings(overrides: Sequence[str], example: str) -> None:
    if isinstance(overrides, str) or not all(isinstance(one, str) for one in overrides):
        raise TypeError(f"overrides is a list of strings, such as {example}")


def run_one(
    request: Config | Resume, arguments: Sequence[str], signals: Signals, callback: Callback | None = None
) -> Result:
    """`arguments` are those that `request` was made from."""
    from pronk import session

    if isinstance(request, Resume):
        return session.resume(request.folder, request.overrides, signals, callback)
    return session.start(request, [parse_override(one).key_or_group for one in arguments], signals, callback)
