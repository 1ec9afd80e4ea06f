"""A sweep over every combination: which of its jobs are still to run, and which to add."""

import math
from collections import deque
from collections.abc import Callable, Collection, Sequence

from hydra.core.override_parser.types import Override

from pronk.analysis.comparison import Comparison
from pronk.analysis.decisions import short_of_seeds
from pronk.analysis.groups import group_runs
from pronk.analysis.looks import Looks, unplanned
from pronk.analysis.measure import Measure
from pronk.analysis.records import Record
from pronk.config.revise import is_rate, revise
from pronk.config.schema import Config
from pronk.config.secrets import has_secret, refuse_stand_ins
from pronk.config.sections import SweepSettings
from pronk.errors import Refused
from pronk.store.folder import Folder
from pronk.store.reopen import reopen, stored_config
from pronk.store.result import Result
from pronk.sweeps import growth
from pronk.sweeps.executors.task import Task
from pronk.sweeps.plan import Plan, Point, add_job, job_names
from pronk.text.redaction import redact

LEARNED_FROM = ("algo.", "env.", "policies.", "pipeline.", "collection.", "engine.")


class Grid:
    """The jobs of a sweep over every combination of its axes."""

    def __init__(self, sweep: Folder, plan: Callable[[], Plan], settings: SweepSettings) -> None:
        """Call `plan` only for new jobs, so that old ones resume without their config files."""
        self._sweep = sweep
        self._plan = plan
        self._settings = settings
        self._waiting = deque[Task]()
        self._tasks = dict[Folder, Task]()
        self._missing: list[tuple[int, str, Point, Config]] = []  # the index and the name come first
        self.skipped: list[Folder] = []
        # These are the steps of the jobs whose scores have been seen, and that now go further.
        self._judged_at: dict[Folder, int] = {}
        # A finished job that fails to go further keeps its result, so its folder does not show the failure.
        self._any_failed = False

    @property
    def count(self) -> int:
        return len(self._waiting) + len(self._missing)

    @property
    def configs(self) -> list[Config]:
        return [task.config for task in self._tasks.values()]

    def reopen(self, overrides: Sequence[Override]) -> None:
        """Queue the sweep's jobs again, but skip each that has finished, unless it is now to take more steps."""
        was_judged = (
            bool(self._sweep.manifest.get("verdict")) and self._sweep.manifest["sweep"]["first_looks"] is not None
        )
        for job in self._sweep.jobs:
            before = stored_config(job)
            result = job.read_result()
            is_same = not (overrides or before.references)
            config, changes = (before, {}) if is_same else revise(before, reopen(job.read_config(), overrides))
            self._tasks[job] = Task(job, config, list(overrides))
            if _is_done(result, before, config) or _stays_diverged(result, changes):
                self.skipped.append(job)
            else:
                if result and result.status == "finished" and config.engine.name != "rllib" and not job.has_checkpoint:
                    raise Refused(
                        f"{job.path} has no whole checkpoint left, so it cannot go further. Restore checkpoints/, or "
                        "move its folder out of the sweep to have it trained again."
                    )
                self._waiting.append(self._tasks[job])
                if was_judged and result and result.status == "finished":
                    self._judged_at[job] = result.env_steps
        if not self._tasks:
            raise Refused(f"{self._sweep.path} holds no job.")
        self._find_missing()
        if self._waiting:
            _refuse_secrets_that_differ(self._sweep, self._waiting, overrides)

    def grown(self, axes: Sequence[Override]) -> list[tuple[Point, Config]]:
        jobs = [(growth.point_of(job, self._plan()), task.config) for job, task in self._tasks.items()]
        jobs += [(point, config) for *_, point, config in self._missing]
        return growth.grow(self._plan(), jobs, axes)

    def add(self, jobs: Sequence[tuple[Point, Config]]) -> None:
        points = [growth.point_of(job, self._plan()) for job in self._tasks]
        first = max((job.index for job in self._tasks), default=-1) + 1
        made = []
        for index, (name, (point, config)) in enumerate(zip(job_names(jobs, points), jobs, strict=True), first):
            self._queue(index, name, point, config)
            made.append({"index": index, "name": redact(name), "point": point})
        if made:
            self._sweep.update_manifest(made=[*self._sweep.manifest.get("made", ()), *made])

    def _queue(self, index: int, name: str, point: Point, config: Config) -> None:
        job = add_job(self._sweep, index, name, point, config, composed=self._plan().composed(point))
        self._tasks[job] = Task(job, config, [])
        self._waiting.append(self._tasks[job])

    def _find_missing(self) -> None:
        """Plan each job whose folder is gone again, from the job that is most like it."""
        present = {job.index for job in self._tasks}
        for made in (one for one in self._sweep.manifest.get("made", ()) if one["index"] not in present):
            if self._sweep.manifest["sweep"]["secret_axes"]:
                raise Refused(f"{self._sweep.path} lacks the folder of job {made['index']}. Restore it.")
            points = {job: growth.point_of(job, self._plan()) for job in self._tasks}
            nearest = max(points, key=lambda job: len(points[job].items() & made["point"].items()))
            config = growth.moved(self._plan(), self._tasks[nearest].config, points[nearest], made["point"])
            self._missing.append((made["index"], made["name"], made["point"], config))

    def replace_missing(self) -> None:
        """Make the folders of the jobs that `reopen` found gone, so that they are trained again."""
        while self._missing:
            self._queue(*self._missing.pop(0))

    def next(self) -> Task | None:
        return self._waiting.popleft() if self._waiting else None

    def done(self, task: Task, result: Result) -> None:
        self._any_failed |= result.status == "failed"
        if result.env_steps > self._judged_at.get(task.folder, math.inf):
            self._judged_at.clear()
            record = self._sweep.manifest["sweep"]
            self._sweep.update_manifest(sweep=record | {"retakes": record["retakes"] + 1})

    def again(self, task: Task) -> None:
        self._waiting.append(task)

    def plan_more(self) -> str | None:
        """Add the next round of seeds. A group with a run that cannot be ranked gets none, and holds no other up."""
        if self._settings.max_seeds is None:
            return None
        runs = Record.read_all(self._tasks)
        measure = Measure.of(self._settings)
        record = self._sweep.manifest["sweep"]
        every = group_runs(runs, measure)
        groups = {one.name: one for one in every if all(measure.standing(run) is not None for run in one.runs)}
        if (len(groups) < 2 and len(record["looks"]) > 1) or not any(run.outcome == "finished" for run in runs):
            return None
        looks = Looks(record["first_looks"] or record["looks"], record["retakes"])
        if record["first_looks"] == []:
            looks = unplanned(len(every), len({run.env for run in runs}), record["retakes"])
        scores = {group.name: group.scores for group in groups.values()}
        names, count = short_of_seeds(scores, record["looks"], looks)
        used = {run.seed for run in runs}
        jobs = []
        for own in (groups[name].on(env) for name in names for env in groups[name].scores):
            point = growth.point_of(own[0].folder, self._plan())
            config = self._tasks[own[0].folder].config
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


def _stays_diverged(result: Result | None, changes: Collection[str]) -> bool:
    """Return whether a job diverged and nothing that it learns by has changed. A lucky retry would hide that result."""
    mended = any(key.startswith(LEARNED_FROM) for key in changes if "total_steps" not in changes or not is_rate(key))
    return result is not None and result.failure == "diverged" and not mended


def _refuse_secrets_that_differ(sweep: Folder, tasks: Sequence[Task], overrides: Sequence[Override]) -> None:
    """Refuse to resume jobs that each need their own secret, since one override would give them all the same."""
    axes = sweep.manifest["sweep"]["secret_axes"]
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
