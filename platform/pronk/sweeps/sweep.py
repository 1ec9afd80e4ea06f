"""A sweep from start to end. Each job is a folder with a config, so starting one and resuming one are the same."""

import logging
import signal
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Protocol

from hydra.core.override_parser.types import Override

from pronk import heap, session
from pronk.cluster.start import connect
from pronk.config import checks, compose
from pronk.config.revise import revise
from pronk.config.schema import Config
from pronk.config.sections import SweepSettings
from pronk.config.values import dump, flatten
from pronk.errors import Refused
from pronk.runs.signals import Signals
from pronk.runs.unused import check_unused
from pronk.store.folder import Folder, Result
from pronk.sweeps.compare import compare
from pronk.sweeps.plan import Plan, make_plan, parse_settings
from pronk.sweeps.pool import may_run_side_by_side, open_pool
from pronk.sweeps.task import Task, add_job
from pronk.tracking import mlflow_store
from pronk.tracking.display import number, short

log = logging.getLogger("pronk")


class Jobs(Protocol):
    """A grid or a search."""

    count: int  # still to run

    def next(self) -> Task | None: ...

    def done(self, task: Task, result: Result) -> None: ...

    def conclude(self) -> bool:
        """Whether the sweep has succeeded."""


class Grid:
    def __init__(self, folder: Folder, overrides: Sequence[Override]) -> None:
        """Jobs that have finished are skipped, unless `overrides` give them more steps."""
        self._folder = folder
        self._waiting: deque[Task] = deque()
        for job in folder.jobs:
            stored, result = job.read_config(), job.read_result()
            config, _ = revise(checks.validate(stored), compose.resolve(compose.apply(stored, overrides)))
            if not result or result.status != "finished" or config.total_steps > stored["total_steps"]:
                self._waiting.append(Task(job, config, list(overrides)))
        self.count = len(self._waiting)

    def next(self) -> Task | None:
        return self._waiting.popleft() if self._waiting else None

    def done(self, task: Task, result: Result) -> None:
        pass

    def conclude(self) -> bool:
        return all((result := job.read_result()) and result.status == "finished" for job in self._folder.jobs)


def start(plan: Plan, arguments: Sequence[str], config_dirs: Sequence[str]) -> int:
    """Returns the exit status."""
    if plan.settings.trials is None:
        planned = plan.grid()
    else:
        from pronk.sweeps.search import corners

        planned = [("", config) for config in corners(plan)]
    configs, first = [config for _, config in planned], planned[0][1]
    _preflight(configs, [*plan.axes, *(one.key_or_group for one in plan.fixed)])
    count = plan.settings.trials or len(configs)
    most = min(count, plan.settings.parallel or count)
    if first.tracking.enabled and (first.needs_ray or may_run_side_by_side(configs, most)):
        connect(first.ray, meanwhile=mlflow_store.import_mlflow)
    mlflow_store.check(first.tracking)
    name = "sweep " + (" x ".join(plan.axes) or first.algo.name)
    record = {
        "arguments": list(arguments),
        "config_dirs": [str(Path(d).resolve()) for d in (*config_dirs, "conf")],
    }
    folder = Folder.create(first.run_dir, name, sweep=record | {"settings": dump(plan.settings)})
    with folder.locked():
        if plan.settings.trials is None:
            for index, (job_name, config) in enumerate(planned):
                add_job(folder, index, job_name, config)
        folder.update_manifest(planned=True)
        # A password is not stored with the jobs, so it is handed to them.
        secret = [compose.parse_override(f"tracking.uri={first.tracking.uri}")] if first.tracking.uri else []
        return _run(folder, plan, plan.settings, secret)


def resume(folder: Folder, overrides: Sequence[Override]) -> int:
    with folder.locked():
        record = folder.manifest["sweep"]
        if not folder.manifest.get("planned"):
            raise Refused(f"{folder.path} was stopped before any job began. Start the sweep again.")
        own = [one for one in overrides if one.key_or_group.startswith("sweep.")]
        overrides = [one for one in overrides if one not in own]
        settings = parse_settings(compose.apply({"sweep": record["settings"]}, own))
        if (settings.trials is None) != (record["settings"]["trials"] is None):
            raise Refused("sweep.trials cannot turn a grid into a search, or back. Start a new sweep.")
        plan = None
        if settings.trials is not None:
            composer = compose.Composer([path for path in record["config_dirs"] if Path(path).is_dir()])
            plan = make_plan(composer, [*map(compose.parse_override, record["arguments"]), *overrides], True)
        folder.update_manifest(sweep=record | {"settings": dump(settings)})
        return _run(folder, plan, settings, overrides)


def _preflight(configs: Sequence[Config], typed: Sequence[str]) -> None:
    """Refuse now what any job would refuse later. Jobs that differ only in their seed are checked once."""
    problems: dict[str, None] = {}
    jobs = []
    for config in {repr(dump(one) | {"seed": 0}): one for one in configs}.values():
        try:
            jobs.append(session.check(config))
        except Refused as refusal:
            problems |= dict.fromkeys(refusal.problems)
    if problems:
        raise Refused(*problems)
    warnings = [*check_unused(jobs, typed, in_sweep=True), *(one for job in jobs for one in job.warnings)]
    for warning in dict.fromkeys(warnings):
        log.warning(warning)


def _run(folder: Folder, plan: Plan | None, settings: SweepSettings, overrides: Sequence[Override]) -> int:
    jobs: Jobs
    if plan and settings.trials is not None:
        from pronk.sweeps.search import Search, corners

        jobs, configs = Search(folder, plan, settings, overrides), corners(plan)
    else:
        jobs = Grid(folder, overrides)
        configs = [checks.validate(compose.apply(job.read_config(), overrides)) for job in folder.jobs]
    for warning in dict.fromkeys(warning for config in configs for warning in checks.warnings(config)):
        log.warning(warning)
    shown = configs[0].report.progress
    say: Callable[[str], object] = (lambda text: print(text, flush=True)) if shown else len
    mirror, status = None, "failed"
    with Signals() as signals:
        if configs[0].tracking.enabled:
            from pronk.tracking.mirror import Mirror, common_params

            params = common_params([flatten(dump(config)) for config in configs]) | flatten({"sweep": dump(settings)})
            mirror = Mirror(folder, configs[0].tracking, lambda: params)
            mirror.start()
        try:
            _run_jobs(folder, jobs, configs, settings, signals, say)
            if signals.received:
                status = "killed"
            elif jobs.conclude():
                status = "finished"
            if not signals.received and folder.jobs:
                say(compare(folder.jobs, folder.path / "report", settings.target_return, folder.manifest["name"]))
        finally:
            if mirror:
                mirror.finish(status)
    say(f"Folder  {short(folder.path)}" + (f"\nMLflow  {mirror.link}" if mirror and mirror.link else ""))
    if status != "finished":
        fate = "was stopped" if signals.received else "has failed"
        say(f"The sweep {fate}. Carry it on with resume={short(folder.path)}")
    return 128 + signal.Signals(signals.received) if signals.received else int(status != "finished")


def _run_jobs(
    folder: Folder,
    jobs: Jobs,
    configs: Sequence[Config],
    settings: SweepSettings,
    signals: Signals,
    say: Callable[[str], object],
) -> None:
    if not jobs.count:
        return
    started, ended = time.monotonic(), 0
    with closing(open_pool(folder, configs, min(jobs.count, settings.parallel or jobs.count), signals)) as pool:
        say(f"{folder.manifest['name']}: {jobs.count} job{'s' * (jobs.count > 1)}, {pool.width} at a time")
        heap.end_start_up()
        while True:
            while not signals.received and pool.has_room() and (task := jobs.next()):
                pool.submit(task)
            if not (outcome := pool.wait()):
                return
            task, result = outcome
            jobs.done(task, result)
            ended += 1
            head = f"[{ended}/{jobs.count}, {time.monotonic() - started:.0f} s] {task.folder.manifest['name']}"
            if result.status == "failed":
                log.warning("%s failed: %s (see %s)", head, result.error, short(task.folder.path))
            else:
                score = number(result.return_mean if result.eval_return_mean is None else result.eval_return_mean)
                say(f"{head}: {task.folder.outcome()}, return {score}, {result.steps_per_second:,.0f} steps/s")
