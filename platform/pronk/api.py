"""The Python API: `pronk.train`, `pronk.sweep`, `pronk.compare` and `pronk.evaluate`.

Overrides are the command line's strings, or a mapping of its keys to Python values.
"""

import logging
import os
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pronk.commands import launch
from pronk.config.overrides import as_arguments, as_typed, parse_override
from pronk.errors import PronkError, Refused
from pronk.runs.callback import Callback
from pronk.runs.signals import Signals
from pronk.store.folder import Folder
from pronk.store.result import Result
from pronk.system.guest import global_state_kept
from pronk.system.plugins import use_launch_folder
from pronk.system.streams import ForgivingStream
from pronk.text.redaction import redact

if TYPE_CHECKING:
    from pronk.analysis.comparison import Comparison
    from pronk.collection.evaluation import Evaluation

Overrides = Sequence[str] | Mapping[str, Any]


@contextmanager
def _in_users_process() -> Iterator[Signals]:
    """Hold back a signal until all is saved, then pass it on, so that the script ends as it would without pronk."""
    signals = Signals()
    try:
        with global_state_kept, signals:
            yield signals
    except Exception as error:
        if signals.received:  # The signal may end the process before the error is shown.
            logging.getLogger("pronk").error(redact(f"The run has failed: {error}"))
        raise
    finally:
        if signals.received:
            ForgivingStream(sys.stdout).flush()
            signal.raise_signal(signals.received)


def train(overrides: Overrides = (), callback: Callback | None = None, config_dir: str | Path | None = None) -> Result:
    """Run one job, and return how it ended.

    Raises `Refused` if it cannot start. If it fails, raises the error once `result.json` has it.
    """
    arguments = as_arguments(overrides)
    config_dirs = [config_dir] if config_dir else []
    if not (callback is None or isinstance(callback, Callback)):
        raise TypeError("callback must be an instance of a subclass of pronk.Callback")
    with _in_users_process() as signals:
        request = launch.interpret(
            arguments, False, config_dirs, context=(context := launch.LaunchContext(config_dirs))
        )
        if launch.is_sweep(request):
            raise Refused("pronk.train runs one job. Use pronk.sweep for several.")
        return launch.run_one(request, arguments, context, signals, callback)


def sweep(
    overrides: Overrides = (), grid: Mapping[str, Iterable[Any]] | None = None, config_dir: str | Path | None = None
) -> "Comparison":
    """Run every combination of the values in `grid`, and compare them. A job that fails is a row that says so."""
    arguments = as_arguments(overrides)
    config_dirs = [config_dir] if config_dir else []
    for key, values in (grid or {}).items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise TypeError(f"grid[{key!r}] must be a list of values, such as [{values!r}]")
        if not (typed := [*map(as_typed, values)]):
            raise Refused(f"The sweep gives {key} no value.")
        arguments.append(f"{key}={','.join(typed)}")
    with _in_users_process() as signals:
        request = launch.interpret(arguments, True, config_dirs)
        outcome = launch.run_sweep(request, arguments, config_dirs, signals)
    if outcome.comparison is None:
        raise PronkError("The sweep was stopped." if outcome.status == "killed" else "The sweep ran no job.")
    return outcome.comparison


def compare(
    folders: Iterable[str | Path | Result] | str | Path,
    metric: str | None = None,
    target: float | None = None,
    out: str | Path | None = None,
    direction: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> "Comparison":
    """Compare runs and sweeps, grouped over seeds by what differs. With `out`, also write the report there.

    `labels` has a name to show in place of a setting's own. Labelled settings take their colours in that order.
    """
    from pronk.analysis import comparison

    given = [folders] if isinstance(folders, str | os.PathLike) else folders
    with global_state_kept:
        opened = [Folder.open(one.run_dir if isinstance(one, Result) else one) for one in given]
        compared = comparison.compare(
            opened, "Comparison", labels, metric=metric, target_return=target, direction=direction
        )
        if out is not None:
            from pronk.analysis.reports.report import write_report

            write_report(compared, Path(out).resolve())
    return compared


def evaluate(
    run_dir: str | Path,
    episodes: int | None = None,
    overrides: Overrides = (),
    checkpoint: str = "last",
    against: Any = (),
    scenarios: str | Path | Sequence[Mapping[str, Any]] | None = None,
    out: str | Path | None = None,
) -> "Evaluation":
    """Play a run's `last` or `best` policy. `overrides` may change its `seed` and its keys under `env` and `eval`.

    `against` has controllers and other runs to play on the same episodes: one, a list, or a mapping from names.
    `scenarios` is a CSV or YAML file, or its rows. With either of those or `out`, it returns a `Judgement`.
    """
    parsed = [*map(parse_override, as_arguments(overrides))]
    if episodes is not None and episodes < 1:
        raise Refused(f"episodes must be at least 1, not {episodes}.")
    with global_state_kept:
        from pronk.analysis.baselines.playing import evaluate_paired, is_paired
        from pronk.runs.playing.playback import Playback

        use_launch_folder()
        folder = Folder.open(run_dir)
        if is_paired(parsed, against, scenarios, out):
            return evaluate_paired(folder, checkpoint, parsed, against, scenarios, episodes, out)
        return Playback(folder, checkpoint, parsed).evaluate(episodes)
