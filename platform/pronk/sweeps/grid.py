"""A sweep over every combination: which of its jobs are still to run, and which to add."""

from collections import deque
from collections.abc import Callable, Sequence

from hydra.core.override_parser.types import Override

from pronk.config.revise import revise
from pronk.config.schema import Config
from pronk.config.secrets import has_secret, refuse_stand_ins
from pronk.config.sections import SweepSettings
from pronk.errors import Refused
from pronk.store.folder import Folder
from pronk.store.reopen import reopen, stored_config
from pronk.store.result import Result
from pronk.sweeps import growth
from pronk.sweeps.comparison import Comparison
from pronk.sweeps.decisions import short_of_seeds
from pronk.sweeps.groups import group_runs
from pronk.sweeps.measure import Measure
from pronk.sweeps.plan import Plan, Point, job_names
from pronk.sweeps.records import Record
from pronk.sweeps.task import Task, add_job


class Grid:
    def __init__(self, sweep: Folder, plan: Callable[[], Plan], settings: SweepSettings) -> None:
        """`plan` is called only for new jobs, so that old ones resume without their config files."""
        self._sweep, self._plan, self._settings = sweep, plan, settings
        self._waiting, self._tasks = deque[Task](), dict[Folder, Task]()
        self.skipped: list[Folder] = []
        self._any_failed = False  # a finished job that cannot go further keeps its result, so its folder does not say

    @property
    def count(self) -> int:
        return len(self._waiting)

    @property
    def configs(self) -> list[Config]:
        return [task.config for task in self._tasks.values()]

    def reopen(self, overrides: Sequence[Override]) -> None:
        """Jobs that have finished are skipped, unless they are now to take more steps."""
        for job in self._sweep.jobs:
            before, result = stored_config(job), job.read_result()
            config, _ = revise(before, reopen(job.read_config(), overrides))
            self._tasks[job] = Task(job, config, list(overrides))
            if _is_done(result, before, config):
                self.skipped.append(job)
            else:
                self._waiting.append(self._tasks[job])
        if not self._tasks:
            raise Refused(f"{self._sweep.path} holds no job.")
        if self._waiting:
            _refuse_secrets_that_differ(self._sweep, self._waiting, overrides)

    def grown(self, axes: Sequence[Override]) -> list[tuple[Point, Config]]:
        jobs = [(growth.point_of(job, self._plan()), task.config) for job, task in self._tasks.items()]
        return growth.grow(self._plan(), jobs, axes)

    def add(self, jobs: Sequence[tuple[Point, Config]]) -> None:
        points = [growth.point_of(job, self._plan()) for job in self._tasks]
        first = max((job.index for job in self._tasks), default=-1) + 1
        for index, (name, (point, config)) in enumerate(zip(job_names(jobs, points), jobs, strict=True), first):
            job = add_job(self._sweep, index, name, point, config)
            self._tasks[job] = Task(job, config, [])
            self._waiting.append(self._tasks[job])

    def next(self) -> Task | None:
        return self._waiting.popleft() if self._waiting else None

    def done(self, task: Task, result: Result) -> None:
        self._any_failed |= result.status == "failed"

    def plan_more(self) -> str | None:
        """The next round of seeds. A group with a run that has no score gets none, and is waited for by none."""
        if self._settings.max_seeds is None:
            return None
        runs, measure = [*map(Record.read, self._tasks)], Measure.of(self._settings)
        looks = self._sweep.manifest["sweep"]["looks"]
        groups = [one for one in group_runs(runs, measure) if all(measure.score(run) is not None for run in one.runs)]
        if len(groups) < 2 and len(looks) > 1:
            return None
        names, count = short_of_seeds({group.name: group.signed(measure) for group in groups}, looks)
        used, jobs = {run.seed for run in runs}, []
        for own in (group.on(env) for group in groups if group.name in names for env in group.scores):
            point, config = growth.point_of(own[0].folder, self._plan()), self._tasks[own[0].folder].config
            for seed in growth.next_seeds(used, {run.seed for run in own}, count):
                end = point | {"seed": str(seed)}
                jobs.append((end, growth.moved(self._plan(), config, point, end)))
        self.add(jobs)
        return f"{len(names)} undecided, on to {count} seeds" if jobs else None

    def conclude(self, comparison: Comparison | None) -> bool:
        return not self._any_failed and all(job.outcome() == "finished" for job in self._tasks)


def _is_done(result: Result | None, before: Config, config: Config) -> bool:
    if result is None or result.status != "finished" or before.eval.min_return != config.eval.min_return:
        return False
    if result.stopped_by == "total_steps":
        return result.env_steps >= config.total_steps
    return config.total_steps <= before.total_steps and config.stop == before.stop


def _refuse_secrets_that_differ(sweep: Folder, tasks: Sequence[Task], overrides: Sequence[Override]) -> None:
    """One override would give every job the same value."""
    axes = sweep.manifest["sweep"].get("secret_axes", [])
    given = [one.key_or_group for one in overrides if has_secret(one) and one.key_or_group in axes]
    try:
        for task in tasks:
            refuse_stand_ins(task.config)
    except Refused:
        if not axes:
            raise
        given = axes
    if given:
        raise Refused(
            f"Each job has its own {given[0]}, with a secret that is never stored. Carry each on by itself, as with "
            f"resume={tasks[0].folder.path} {given[0]}=VALUE, and then the sweep."
        )
