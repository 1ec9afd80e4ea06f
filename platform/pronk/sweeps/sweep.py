"""A sweep from start to end. Each job is a folder with a config, so starting one and resuming one are the same."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hydra.core.override_parser.types import Override

from pronk import heap, session
from pronk.cluster.start import address_of, connect
from pronk.config import checks
from pronk.config.compose import Composer, sweep_settings
from pronk.config.overrides import apply, parse_override
from pronk.config.schema import Config
from pronk.config.secrets import has_secret, storable, stored_form
from pronk.config.sections import SweepSettings
from pronk.config.values import dump, flatten
from pronk.errors import Refused
from pronk.runs.job import Job
from pronk.runs.signals import Signals
from pronk.runs.traits import find_traits
from pronk.runs.unused import check_unused
from pronk.store.folder import Folder
from pronk.store.result import Result
from pronk.sweeps.compare import compare
from pronk.sweeps.grid import Grid
from pronk.sweeps.plan import Plan, make_plan
from pronk.sweeps.pool import may_use_ray, open_pool
from pronk.sweeps.task import Task, add_job
from pronk.tracking import mlflow_store
from pronk.tracking.display import number, say, short
from pronk.tracking.mirror import Mirror
from pronk.tracking.upload import common_params, upload

log = logging.getLogger("pronk")


class Jobs(Protocol):
    """A grid or a search."""

    count: int  # still to run
    configs: list[Config]  # that between them stand for all its jobs
    skipped: list[Folder]  # that have ended already

    def next(self) -> Task | None: ...

    def done(self, task: Task, result: Result) -> None: ...

    def conclude(self) -> bool:
        """Whether the sweep has succeeded."""


def start(plan: Plan, arguments: Sequence[str], config_dirs: Sequence[str], signals: Signals) -> int:
    """Returns the exit status."""
    if plan.settings.trials is None:
        planned = plan.grid()
    else:
        from pronk.sweeps.search import corners

        planned = [("", config) for config in corners(plan)]
    configs, first = [config for _, config in planned], planned[0][1]
    checked = _preflight(configs, [*plan.axes, *(one.key_or_group for one in plan.fixed)])
    count = plan.settings.trials or len(configs)
    if first.tracking.enabled and (
        first.needs_ray or may_use_ray(configs, min(count, plan.settings.parallel or count))
    ):
        connect(first.ray, meanwhile=mlflow_store.import_mlflow)
        signals.install()
    mlflow_store.check(first.tracking)
    record = {
        "arguments": [storable(parse_override(argument)) for argument in arguments],
        "config_dirs": [str(Path(one).resolve()) for one in (*config_dirs, "conf")],
        "settings": dump(plan.settings),
        "secret_axes": [key for key, axis in plan.axes.items() if has_secret(axis)],
        "small_models": all(one.is_small for job in checked for one in job.plan.blueprints.values()),
    }
    folder = Folder.create(first.run_dir, "sweep " + (" x ".join(plan.axes) or first.algo.name), sweep=record)
    with folder.locked():
        if plan.settings.trials is None:
            tasks = [Task(add_job(folder, i, name, config), config, []) for i, (name, config) in enumerate(planned)]
        folder.update_manifest(planned=True)
        jobs = Grid(tasks) if plan.settings.trials is None else _search(folder, plan, plan.settings, [])
        return _Sweep(folder, jobs, plan.settings, signals).run()


def resume(folder: Folder, overrides: Sequence[Override], signals: Signals) -> int:
    """Its overrides are remembered until every job has had them, in case it is stopped again."""
    with folder.locked():
        record = folder.manifest["sweep"]
        own = [one for one in overrides if one.key_or_group.startswith("sweep.")]
        overrides = [*map(parse_override, record.get("pending", [])), *(one for one in overrides if one not in own)]
        settings = sweep_settings(apply({"sweep": record["settings"]}, own)["sweep"])
        if (settings.trials is None) != (record["settings"]["trials"] is None):
            raise Refused("sweep.trials cannot turn a grid into a search, or back. Start a new sweep.")
        jobs: Jobs
        if settings.trials is None:
            jobs = Grid.reopened(folder, overrides)
        else:
            composer = Composer([path for path in record["config_dirs"] if Path(path).is_dir()], find_traits)
            plan = make_plan(composer, [*map(parse_override, record["arguments"]), *overrides], True)
            assert plan
            jobs = _search(folder, plan, settings, overrides)
        mlflow_store.check(jobs.configs[0].tracking, folder)
        deleted = {one.key_or_group for one in overrides if one.is_delete()}  # a key cannot be deleted twice
        pending = [str(one.input_line) for one in overrides if not (has_secret(one) or one.key_or_group in deleted)]
        record |= {"settings": dump(settings), "pending": pending}
        folder.update_manifest(sweep=record)
        status = _Sweep(folder, jobs, settings, signals).run()
        if status == 0 and settings.trials is None:  # a search's later trials need them too
            folder.update_manifest(sweep=record | {"pending": []})
        return status


def _search(folder: Folder, plan: Plan, settings: SweepSettings, overrides: Sequence[Override]) -> Jobs:
    from pronk.sweeps.search import Search

    return Search(folder, plan, settings, overrides)


def _preflight(configs: Sequence[Config], typed: Sequence[str]) -> list[Job]:
    """Refuse now what any job would refuse later. Jobs that differ only in their seed are checked once."""
    problems: dict[str, None] = {}
    jobs = []
    for config in {repr(dump(one) | {"seed": 0}): one for one in configs}.values():
        try:
            jobs.append(session.check(config, here=address_of(config.ray) is None))
        except Refused as refusal:
            problems |= dict.fromkeys(refusal.problems)
    if problems:
        raise Refused(*problems)
    warnings = [*check_unused(jobs, typed, in_sweep=True), *(one for job in jobs for one in job.warnings)]
    for warning in dict.fromkeys(warnings):
        log.warning(warning)
    return jobs


@dataclass
class _Sweep:
    folder: Folder
    jobs: Jobs
    settings: SweepSettings
    signals: Signals

    def _say(self, text: str) -> None:
        if self.jobs.configs[0].report.progress:
            say(text)

    def run(self) -> int:
        folder, configs, tracking = self.folder, self.jobs.configs, self.jobs.configs[0].tracking
        for warning in dict.fromkeys(warning for config in configs for warning in checks.warnings(config)):
            log.warning(warning)
        mirror, status, failed = None, "failed", False
        if tracking.enabled:
            params = common_params([flatten(stored_form(one)) for one in configs]) | flatten(
                {"sweep": dump(self.settings)}
            )
            mirror = Mirror(folder, tracking, lambda: params)
            mirror.start()
        try:
            for job in self.jobs.skipped if mirror and mirror.run_id else ():
                if not self.signals.received:  # a kill may have come between its end and its upload
                    upload(job, mlflow_store.locate(tracking.uri, folder), only_if_behind=True)
            failed = self._run_jobs()
            if self.signals.received:
                status = "killed"
            else:
                succeeded = self.jobs.conclude()
                if folder.jobs:
                    self._say(
                        compare(
                            folder.jobs, folder.path / "report", self.settings.target_return, folder.manifest["name"]
                        )
                    )
                status = "finished" if succeeded else "failed"
        except Refused as refusal:
            raise Refused(*refusal.problems, f"Carry the sweep on with resume={short(folder.path)}") from refusal
        finally:
            if mirror:
                mirror.finish(status)
        self._say(f"Folder  {short(folder.path)}" + (f"\nMLflow  {mirror.link}" if mirror and mirror.link else ""))
        if status != "finished":
            fate = "was stopped" if status == "killed" else "has failed"
            self._say(f"The sweep {fate}. Carry it on with resume={short(folder.path)}")
        return 128 + (self.signals.received or 0) if status == "killed" and not failed else int(status != "finished")

    def _run_jobs(self) -> bool:
        """Returns whether a job failed after a signal, and so was not saved."""
        jobs, started, unsaved = self.jobs, time.monotonic(), False
        if not jobs.count:
            return False
        most, small = (
            min(jobs.count, self.settings.parallel or jobs.count),
            self.folder.manifest["sweep"].get("small_models"),
        )
        with closing(open_pool(self.folder, jobs.configs, most, bool(small), self.signals)) as pool:
            self._say(f"{self.folder.manifest['name']}: {jobs.count} job{'s' * (jobs.count > 1)}, {pool.width}")
            heap.end_start_up()
            for ended, (task, result) in enumerate(pool.run(jobs.next, jobs.count), 1):
                jobs.done(task, result)
                head = f"[{ended}/{jobs.count}, {time.monotonic() - started:.0f} s] {task.folder.manifest['name']}"
                if result.status == "failed":
                    unsaved |= bool(self.signals.received)
                    log.warning("%s failed: %s (see %s)", head, result.error, short(task.folder.path))
                else:
                    score = number(result.return_mean if result.eval_return_mean is None else result.eval_return_mean)
                    self._say(
                        f"{head}: {task.folder.outcome()}, return {score}, {result.steps_per_second:,.0f} steps/s"
                    )
        return unsaved
