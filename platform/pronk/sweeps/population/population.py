"""Population-based training (Jaderberg et al. 2017).

Each member is a job that pauses at the end of each generation. The worst then take the checkpoints of the best, and go
on with settings near theirs. Each generation is in the sweep's manifest before anything is copied, so a kill can come
at any point.
"""

import dataclasses
import itertools
import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from hydra.core.override_parser.types import Override

from pronk.analysis.comparison import Comparison
from pronk.analysis.lineage import Generation, Lineage, generations_of
from pronk.analysis.measure import TIMED, Measure
from pronk.analysis.records import Record
from pronk.analysis.statistics import OVER_BUDGET
from pronk.config.revise import is_live, refuse_changing, revise
from pronk.config.schema import Config
from pronk.config.secrets import refuse_stand_ins, secrets_of
from pronk.config.sections import SweepSettings
from pronk.config.values import Schedule, dump, flatten
from pronk.engines import session
from pronk.errors import PronkError, Refused
from pronk.store.files import write_text, writing
from pronk.store.folder import Folder
from pronk.store.metrics import RETURN
from pronk.store.reopen import reopen, stored_config
from pronk.store.result import PAUSED, Result
from pronk.sweeps import growth
from pronk.sweeps.executors.launcher import runs_here
from pronk.sweeps.executors.task import Task, still_to_apply
from pronk.sweeps.plan import MAX_JOBS, Plan, Point, add_job, describe
from pronk.sweeps.population import perturbing
from pronk.sweeps.preset import preset_text
from pronk.sweeps.search.space import Space
from pronk.system.seeds import derive
from pronk.tracking.display import say, short

GENERATIONS = 10  # unless sweep.every_steps says otherwise
REPLACED = 0.25  # of the members, and at least one
TRIES = 8  # tries at perturbed settings that are valid together, before a copy keeps its parent's


def check_population(plan: Plan, settings: SweepSettings) -> list[Config]:
    """Refuse a population that cannot work, and return configs that between them stand for all its members."""
    first = plan.composer.config(plan.fixed, in_sweep=True)
    if fixed := [key for key in plan.axes if not is_live(key, first)]:
        why = "cannot change while a job runs, so a population cannot vary it. Give it one value."
        raise Refused(*(f"{key} {why}" for key in fixed))
    refuse_changing(first, plan.axes)
    configs = Space(plan).corners()
    _check_settings(configs[0], settings)
    return configs


def _check_settings(config: Config, settings: SweepSettings) -> None:
    update = config.batch_size * config.learners.count
    least = max(update, math.ceil(config.total_steps / MAX_JOBS))
    if config.engine.name == "rllib":
        raise Refused("A population copies checkpoints, and engine=rllib saves none. Set engine=native.")
    if settings.metric in ("auc", *TIMED):
        raise Refused(
            f"sweep.metric={settings.metric} cannot rank members, whose pasts are partly another's. "
            f"Set sweep.metric=final, or a logged metric such as {RETURN}."
        )
    if settings.metric is None and config.policies.league:
        raise Refused("A league's evaluation is against itself, and may rank nothing. Set sweep.metric=league/rating.")
    if settings.metric in (None, "final") and not config.eval.episodes:
        raise Refused(f"A population is ranked by evaluation. Set eval.episodes=20, or sweep.metric={RETURN}.")
    if (every := _every(config, settings)) >= config.total_steps:
        raise Refused(
            f"A generation of {every:,} steps is the whole run, so no member would ever be copied. Raise total_steps, "
            "or lower sweep.every_steps."
        )
    if every < least:
        raise Refused(
            f"sweep.every_steps={every} is less than one update of {update:,} steps, or makes over {MAX_JOBS} "
            f"generations. Set sweep.every_steps={least}."
        )


def _every(config: Config, settings: SweepSettings) -> int:
    usual = max(math.ceil(config.total_steps / GENERATIONS), config.batch_size * config.learners.count)
    return settings.every_steps or usual


def create_population(sweep: Folder, plan: Plan, settings: SweepSettings) -> None:
    """Create the members' folders. All but twins share a seed, and so are ranked on the same episodes."""
    space = Space(plan)
    count = settings.population or 0
    first = space.corners()[0]
    points = perturbing.spread(space.distributions, count, np.random.default_rng(derive(first.seed, "population")))
    for member, point in enumerate(points):
        own = space.point(point) | {"seed": str(first.seed + points[:member].count(point))}
        add_job(sweep, member, f"member={member}", {"member": str(member)}, plan.config(own), member=member)
    generation = Generation(_every(first, settings), list(range(count)), points, ready=True)
    sweep.update_manifest(sweep=sweep.manifest["sweep"] | {"generations": [vars(generation)]})


class Population:
    """The jobs of a population: each round runs its members through one generation."""

    def __init__(self, folder: Folder, plan: Plan, settings: SweepSettings, overrides: Sequence[Override]) -> None:
        self._folder = folder
        self._settings = settings
        self._overrides = list(overrides)
        self._space = Space(plan)
        self._measure = Measure.of(settings)
        self._members = folder.jobs
        self._generations = generations_of(folder)
        if len(self._members) != len(self._generations[0].parents):
            raise Refused(f"{folder.path} lacks a member's folder. Restore it, or start a new population.")
        corners = self._space.corners()
        refuse_stand_ins(corners[0])
        self._secrets = secrets_of(corners[0])
        self.configs = [self._config(job) for job in self._members]
        if overrides:  # An override that every member refuses would otherwise fail them all.
            session.check(self.configs[0], here=runs_here(self.configs[0], plan.launcher))
        _check_settings(self.configs[0], settings)
        self._total_steps = self.configs[0].total_steps
        self._waiting = deque[int]()
        # These are the results of members that failed before they could go on from their last results.
        self._unopened: list[Result] = []
        self._refuse_lost_checkpoints()
        self._begin()
        self.skipped = [job for job in self._members if job.index not in self._waiting]

    def _config(self, job: Folder) -> Config:
        overrides = still_to_apply(self._overrides, job)
        return revise(stored_config(job), reopen(job.read_config(), overrides, self._secrets))[0]

    def _save(self) -> None:
        generations = [*map(vars, self._generations)]
        self._folder.update_manifest(sweep=self._folder.manifest["sweep"] | {"generations": generations})

    def _refuse_lost_checkpoints(self) -> None:
        """Refuse to go on if a member lacks its checkpoint. Its past is partly others', and cannot be run again."""
        now = self._generations[-1]
        for job in self._members:
            result = job.read_result()
            is_replaced = not now.ready and now.parents[job.index] != job.index
            has_failed = result is not None and result.status == "failed" and not job.was_cut_short
            has_past = len(self._generations) > 1 or (result is not None and result.status == "finished")
            goes_on = now.until < self._total_steps or not self._has_ended(job, now)
            if has_past and goes_on and not (is_replaced or has_failed or job.has_checkpoint):
                raise Refused(
                    f"{job.path} has no whole checkpoint left, so the population cannot go on, and is left as it is. "
                    "Restore checkpoints/, or start a new population."
                )

    def _begin(self) -> None:
        """Make the newest generation's copies, and queue the members that have not come to its end."""
        now = self._generations[-1]
        if not now.ready:
            for member, parent in enumerate(now.parents):
                if member != parent:
                    self._copy(parent, member, now)
            now.ready = True
            self._save()
        unended = [job for job in self._members if not self._has_ended(job, now)]
        if any(now.scores):  # If instead all have failed, they run again, since a resume may have mended the cause.
            unended = [job for job in unended if job.was_cut_short or job.outcome() == "unfinished"]
        if unended or not any(now.scores):
            now.scores = []
            self._waiting.extend(job.index for job in unended)

    def _has_ended(self, job: Folder, generation: Generation) -> bool:
        result = job.read_result()
        if result is None or result.status != "finished":
            return False
        if generation.until >= self._total_steps:
            return result.stopped_by != PAUSED
        return result.env_steps >= generation.until or result.stopped_by not in (PAUSED, "total_steps")

    def _moved(self, member: int, start: Point, end: Point) -> Config:
        job = self._members[member]
        config = reopen(job.read_config(), [], self._secrets)
        return growth.moved(self._space.plan, config, self._space.point(start), self._space.point(end))

    def _copy(self, parent: int, member: int, now: Generation) -> None:
        from pronk.store.checkpoints import Checkpoints

        job = self._members[member]
        before = self._generations[-2]
        config = self._moved(parent, before.points[parent], now.points[member])
        with job.locked():
            own = stored_config(job)
            config = dataclasses.replace(config, seed=own.seed)
            Checkpoints(job.path).take_over(Checkpoints(self._members[parent].path))
            with writing(job.path):
                for replaced in ("result.json", "policy.pt"):
                    (job.path / replaced).unlink(missing_ok=True)
            job.write_config(config)
            job.record_changes(before.steps[parent], revise(own, config)[1], f"a copy of member {parent}")

    @property
    def count(self) -> int:
        return len(self._waiting)

    def next(self) -> Task | None:
        if not self._waiting:
            return None
        job = self._members[self._waiting.popleft()]
        return Task(job, self._config(job), self._overrides, pause_at=self._generations[-1].until)

    def done(self, task: Task, result: Result) -> None:
        if result.status == "failed" and task.folder.outcome() != "failed":
            self._unopened.append(result)

    def again(self, task: Task) -> None:
        self._waiting.append(task.folder.index)

    def _score(self, run: Record) -> list[float] | None:
        """Return what a member is ranked by: its score and then its training return. Return None if it has no score."""
        if not run.result or run.result.status != "finished":
            return None
        score = self._measure.score(dataclasses.replace(run, outcome="finished"))
        if score is not None and (over := run.result.over_budget):  # Among those, the least over is the best.
            return [OVER_BUDGET, -sum(run.result.budgets[key]["cost"] for key in over)]
        return None if score is None else [self._measure.sign * score, run.result.return_mean or 0.0]

    def _end(self, now: Generation) -> None:
        runs = [*map(Record.read, self._members)]
        now.steps = [run.result.env_steps if run.result else 0 for run in runs]
        now.values = []
        for config in map(stored_config, self._members):
            flat = flatten(dump(config))
            now.values.append({key: config.followed(key, flat[key]) for key in self._space.distributions})
        now.scores = [*map(self._score, runs)]
        if not any(now.scores) and any(run.outcome != "failed" for run in runs):
            raise Refused(self._measure.not_logged(runs))
        self._save()

    def plan_more(self) -> str | None:
        for result in self._unopened:
            raise PronkError(
                f"{short(result.run_dir)} could not go on, and keeps what it had: {result.error} "
                f"Carry the population on with resume={short(self._folder.path)}"
            )
        while not self._waiting:
            now = self._generations[-1]
            if not now.scores:
                self._end(now)
            paused = any(job.outcome() == "unfinished" for job in self._members)
            if not any(now.scores) or (now.until >= self._total_steps and not paused):
                return None
            results = [job.read_result() for job in self._members]
            stopped = any(one and (one.stopped_by or "").startswith("stop.") for one in results)
            every = _every(self.configs[0], self._settings)
            reached = min(now.until, max(now.steps))
            # Once `stop` has ended one member, the others go on until it ends them too.
            until = self._total_steps if stopped else min((reached // every + 1) * every, self._total_steps)
            self._generations.append(self._next_after(now, until))
            self._save()
            self._begin()
        copies = [f"{parent} to {one}" for one, parent in enumerate(self._generations[-1].parents) if one != parent]
        return f"on to step {self._generations[-1].until:,}" + f", copying {', '.join(copies)}" * bool(copies)

    def _next_after(self, now: Generation, until: int) -> Generation:
        """Choose the next generation. It replaces every failed member, and none that is as good as its new parent."""
        ranking = now.ranking
        count = max(1, int(REPLACED * len(ranking)))
        best = [one for one in ranking[:count] if now.scores[one]]
        rng = np.random.default_rng(derive(self.configs[0].seed, "population", len(self._generations)))
        after = Generation(until, list(range(len(ranking))), list(now.points))
        for member in ranking[len(best) :]:
            parent = int(rng.choice(best))
            own = now.scores[member]
            if own is None or (member in ranking[-count:] and own < (now.scores[parent] or [])):
                after.parents[member] = parent
                after.points[member] = self._perturbed(parent, now.points[parent], rng)
        return after

    def _perturbed(self, parent: int, point: Point, rng: np.random.Generator) -> Point:
        for _ in range(TRIES):
            with suppress(Refused):
                self._moved(parent, point, near := perturbing.perturbed(self._space.distributions, point, rng))
                return near
        return point

    def conclude(self, comparison: Comparison | None) -> bool:
        """Write the best member's schedule. Return whether there is one, and the machine has cut no member short."""
        lineage = Lineage(self._generations)
        if (winner := lineage.winner) is None:
            return False
        path = self._folder.path / "report" / "schedule.yaml"
        config = stored_config(self._members[winner])
        about = f"The settings that led to member {winner}, the best of {lineage.size} by {self._measure.words}."
        first = self._space.point(self._generations[0].points[lineage.ancestry(winner)[0].member])
        write_text(path, preset_text(self._space.plan, first, config.total_steps, about, _replay(lineage, config)))
        say(
            f"Best member: {winner}, now with {describe(self._generations[-1].points[winner])}",
            f"To replay its schedule, copy {short(path)} to experiments/ and use +experiment=schedule",
        )
        return not any(job.was_cut_short for job in self._members)


def _replay(lineage: Lineage, config: Config) -> dict[str, Any]:
    """Return the keys that replay the winner's settings: a schedule for each that takes one, and `changes`."""
    assert lineage.winner is not None
    ancestry = lineage.ancestry(lineage.winner)
    scheduled = [key for key in ancestry[0].values if _takes_schedule(config, key)]
    keys: dict[str, Any] = {key: [point for one in ancestry for point in one.points(key)] for key in scheduled}
    changes = []
    for key in (key for key in ancestry[0].values if key not in scheduled):
        later = [new for old, new in itertools.pairwise(ancestry) if new.values[key] != old.values[key]]
        changes += [{"step": one.start, "key": key, "value": one.values[key]} for one in later]
    return keys | ({"changes": [*dump(config.changes), *changes]} if changes else {})


def _takes_schedule(config: Config, key: str) -> bool:
    return key.startswith("env.schedule.") or isinstance(getattr(config.algo, key.rpartition(".")[2], None), Schedule)
