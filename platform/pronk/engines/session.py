"""One run from start to end: prepare its job, choose the engine, open the folder, and train."""

import dataclasses
import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hydra.core.override_parser.types import Override

from pronk.collection.workers import worker
from pronk.config import checks, compose
from pronk.config.revise import refuse_changing, revise, without_jumps
from pronk.config.schema import Config
from pronk.config.secrets import refuse_stand_ins
from pronk.envs.probe import Probed
from pronk.errors import NotWritten, Refused
from pronk.processes.cluster.start import connect, uses_ray
from pronk.runs.callback import Callback
from pronk.runs.callback_record import check_missing_callback, describe_callback, split_callback_override
from pronk.runs.preflight.job import Job, prepare, with_loaded_model
from pronk.runs.preflight.unused import check_unused
from pronk.runs.run import Run
from pronk.runs.signals import Signals
from pronk.store.earlier import keep_earlier, refuse_starting_over
from pronk.store.folder import Folder
from pronk.store.reopen import reopen, stored_config
from pronk.store.result import Result
from pronk.text.redaction import Path
from pronk.tracking.display import number, short
from pronk.tracking.mlflow import tracker

if TYPE_CHECKING:
    from pronk.engines.base import Engine

log = logging.getLogger("pronk")


def _engine(config: Config) -> "Engine":
    if config.engine.name == "rllib":
        from pronk.engines.rllib.engine import RllibEngine

        return RllibEngine()
    from pronk.engines.native import NativeEngine

    return NativeEngine()


def check(
    config: Config, checkpoint: dict[str, Any] | None = None, here: bool = True, env: Probed | None = None
) -> Job:
    """Return the job, or raise the refusals of its env and its engine. Unless `here`, it may run on another machine."""
    refuse_stand_ins(config)
    job = prepare(config, checkpoint, here, env)
    _engine(config).check(job)
    return job


def start(
    config: Config,
    typed: Collection[str],
    origin: Mapping[str, Any],
    signals: Signals,
    callback: Callback | None = None,
    env: Probed | None = None,
    composed: Mapping[str, Any] | None = None,
) -> Result:
    """Start a new run, and return its result.

    `typed` has the keys that the user gave as overrides. The run records its `origin`, and how it was `composed`.
    """
    if config.collection.on_ray and not uses_ray(config):
        worker.server()  # The server then imports its libraries while this process does.
    job = check(config, env=env)
    warnings = [*check_unused([job], typed), *job.warnings]
    if uses_ray(config) and config.tracking.enabled:  # Ray starts while the tracker imports MLflow.
        connect(config.ray)
        signals.install()
    tracker.check(config.tracking)
    job = dataclasses.replace(job, config=(config := with_loaded_model(job)))
    name = config.name or f"{config.algo.name} {config.env.label}"
    folder = Folder.create(config.run_dir, name, origin=origin, composed=composed, callback=describe_callback(callback))
    with folder.locked():
        folder.write_config(config)
        return _execute_alone(Run(job, folder, signals, callback), None, warnings)


def resume(
    folder: Folder,
    overrides: Sequence[Override],
    signals: Signals,
    callback: Callback | None = None,
    shown: bool = True,
    in_sweep: bool = False,
    secrets: Mapping[Path, Any] | None = None,
    pause_at: int | None = None,
) -> Result:
    """Carry on from the newest whole checkpoint, or from the start if the run never saved one."""
    overrides, waived = split_callback_override(overrides)
    if groups := [one.key_or_group for one in overrides if one.key_or_group in compose.GROUPS]:
        raise Refused(*(f"{group} cannot change on resume. Set its keys, or start a new run." for group in groups))
    with folder.locked():
        before = stored_config(folder)
        config, changes = revise(before, reopen(folder.read_config(), overrides, secrets))
        if not _engine(config).saves_checkpoints and folder.outcome() in ("finished", "pruned"):
            raise Refused(f"engine={config.engine.name} saves no checkpoints, so its finished run cannot be resumed.")
        checkpoint = _checkpoint(folder, in_sweep) if _engine(config).saves_checkpoints else None
        steps = checkpoint["env_steps"] if checkpoint else 0
        if not (in_sweep or callback or waived) and steps < config.total_steps:
            check_missing_callback(folder, _as_resume(folder))
        typed = [one.key_or_group for one in overrides]
        refuse_changing(config, typed)
        config = without_jumps(before, config, typed, steps)
        job = check(config, checkpoint)
        if not in_sweep:
            check_unused([job], changes)
            tracker.check(config.tracking, folder)
        earlier = keep_earlier(folder, steps)
        try:
            if changes:
                folder.write_config(config)
                folder.record_changes(steps, changes, "resume")
            if not in_sweep and (callback or waived):
                folder.update_manifest(callback=describe_callback(callback))
            run = Run(job, folder, signals, callback, shown)
        except NotWritten:
            if earlier:
                earlier.put_back()
            raise
        run.earlier = earlier
        run.pause_at = pause_at
        if not in_sweep:
            return _execute_alone(run, checkpoint, job.machine_warnings)
        run.execute(_engine(config).train, checkpoint)
        return run.result


def _checkpoint(folder: Folder, in_sweep: bool) -> dict[str, Any] | None:
    """Return the newest whole checkpoint, or None if the run may start from step 0."""
    from pronk.store.checkpoints import AllCheckpointsDamaged, Checkpoints

    with suppress(AllCheckpointsDamaged):
        if checkpoint := Checkpoints(folder.path).latest():
            return checkpoint
    refuse_starting_over(folder, in_sweep)
    return None


def _as_resume(folder: Folder) -> str:
    return repr([f"resume={short(folder.path)}"])


def _execute_alone(run: Run, checkpoint: dict[str, Any] | None, warnings: list[str]) -> Result:
    """Execute a run outside a sweep, with the warnings and the summary that a sweep gives once for all its jobs."""
    for warning in (*warnings, *checks.warnings(run.config)):
        log.warning(warning)
    run.execute(_engine(run.config).train, checkpoint)
    run.display.summary(run.result, run.link)
    if run.result.status == "killed" and (recorded := describe_callback(run.callback)):
        log.warning(
            "To resume it with its callback: pronk.train(%s, %s(...))", _as_resume(run.folder), recorded["name"]
        )
    if run.result.below_min_return:
        log.warning(
            "The return, %s, is below eval.min_return=%g.", number(run.result.final_return), run.config.eval.min_return
        )
    return run.result
