"""A sweep over every combination: which of its jobs are still to run."""

from collections import deque
from collections.abc import Sequence

from hydra.core.override_parser.types import Override

from pronk.config.revise import revise
from pronk.config.schema import Config
from pronk.config.secrets import has_secret, refuse_stand_ins
from pronk.errors import Refused
from pronk.store.folder import Folder
from pronk.store.reopen import reopen, stored_config
from pronk.store.result import Result
from pronk.sweeps.task import Task


class Grid:
    def __init__(self, tasks: Sequence[Task], skipped: Sequence[Task] = ()) -> None:
        self._waiting, self._all = deque(tasks), [*tasks, *skipped]
        self.count, self.configs = len(tasks), [task.config for task in self._all]
        self.skipped = [task.folder for task in skipped]

    @staticmethod
    def reopened(sweep: Folder, overrides: Sequence[Override]) -> "Grid":
        """Jobs that have finished are skipped, unless they are now to take more steps."""
        tasks, skipped = list[Task](), list[Task]()
        for job in sweep.jobs:
            before, result = stored_config(job), job.read_result()
            config, _ = revise(before, reopen(job.read_config(), overrides))
            task = Task(job, config, list(overrides))
            (skipped if _is_done(result, before, config) else tasks).append(task)
        if not tasks + skipped:
            raise Refused(f"{sweep.path} holds no job.")
        if tasks:
            _refuse_secrets_that_differ(sweep, tasks, overrides)
        return Grid(tasks, skipped)

    def next(self) -> Task | None:
        return self._waiting.popleft() if self._waiting else None

    def done(self, task: Task, result: Result) -> None:
        pass

    def conclude(self) -> bool:
        return all(task.folder.outcome() == "finished" for task in self._all)


def _is_done(result: Result | None, before: Config, config: Config) -> bool:
    if result is None or result.status != "finished":
        return False
    if result.stopped_by == "total_steps":
        return result.env_steps >= config.total_steps
    return config.total_steps <= before.total_steps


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
