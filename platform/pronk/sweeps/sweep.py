"""Start or resume a sweep. Each job is a folder with a config, so starting one and resuming one are the same."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override

from pronk.analysis.groups import fewest_seeds, group_runs
from pronk.analysis.looks import FRESH_SEEDS, can_decide, plan_rounds
from pronk.analysis.measure import Measure
from pronk.analysis.records import Record
from pronk.config.compose import GROUPS, LAUNCHER, sweep_settings
from pronk.config.overrides import apply, parse_override
from pronk.config.schema import Config
from pronk.config.secrets import has_secret, storable
from pronk.config.sections import SweepSettings
from pronk.config.values import dump
from pronk.engines import session
from pronk.errors import Refused
from pronk.runs.preflight.unused import check_unused
from pronk.runs.signals import Signals
from pronk.store.folder import Folder
from pronk.sweeps.execution import Execution, Jobs, Outcome
from pronk.sweeps.executors import local
from pronk.sweeps.executors.choice import warming_up
from pronk.sweeps.executors.launcher import KEY as LAUNCHER_KEY
from pronk.sweeps.executors.launcher import Launcher, runs_here
from pronk.sweeps.grid import Grid
from pronk.sweeps.growth import stored_composer, stored_plan
from pronk.sweeps.plan import MAX_JOBS, Plan, Point, refuse_shared
from pronk.tracking.mlflow import tracker
from pronk.tracking.provenance import find_origin

log = logging.getLogger("pronk")


def start(plan: Plan, arguments: Sequence[str], config_dirs: Sequence[str | Path], signals: Signals) -> Outcome:
    settings = plan.settings
    measure = Measure.of(plan.settings)
    if settings.kind == "grid":
        planned = plan.grid()
        configs = [config for _, config in planned]
        _check_seeds(settings, [point for point, _ in planned])
    elif settings.kind == "population":
        from pronk.sweeps.population.population import check_population, create_population

        configs = check_population(plan, settings)
    else:
        from pronk.sweeps.search.space import Space

        configs = Space(plan).corners()
        if len({config.env.label for config in configs}) > 1:
            log.warning("This search draws the env too, so it will favour whichever has the highest scores.")
    first = configs[0]
    if plan.launcher:
        plan.launcher.check(first)
    count = settings.trials or settings.population or len(configs)
    record = {
        "arguments": [storable(parse_override(argument)) for argument in arguments],
        "config_dirs": [str(Path(one).resolve()) for one in (*config_dirs, "conf")],
        "settings": dump(settings),
        "axes": list(plan.axes),
        "secret_axes": [key for key, axis in plan.axes.items() if has_secret(axis)],
        "pending": [],
        "literal": False,
        "first_looks": None if settings.kind == "grid" else [settings.fresh_seeds or FRESH_SEEDS],
        "retakes": 0,
        "launcher": plan.launcher and plan.launcher.settings,
    }
    name = first.name or ("population " if settings.population else "sweep ") + (
        " x ".join(plan.axes) or first.algo.name
    )
    with ExitStack() as stack:
        stack.enter_context(warming_up(configs, min(count, settings.parallel or count)))
        typed = [*plan.axes, *(one.key_or_group for one in plan.fixed)]
        local.call(_preflight, configs, typed, measure, plan.launcher)
        tracker.check(first.tracking)
        folder = Folder.create(first.run_dir, name, sweep=record, origin=find_origin(arguments, config_dirs, "-m"))
        stack.enter_context(folder.locked())
        if settings.kind == "grid":
            grid = Grid(folder, lambda: plan, settings)
            grid.add(planned)
            # Without this, its one look is fixed by the first resume, before that adds anything.
            if settings.max_seeds:
                _plan_looks(folder, settings)
        elif settings.kind == "population":
            create_population(folder, plan, settings)
        folder.update_manifest(planned=True)
        jobs = grid if settings.kind == "grid" else _adaptive_jobs(folder, plan, settings, [])
        return Execution(folder, jobs, settings, plan.launcher, signals).run()


def resume(folder: Folder, typed: Sequence[Override], signals: Signals) -> Outcome:
    """Carry a sweep on. The overrides are stored until every job has had them, in case it is stopped again."""
    with folder.locked(), ExitStack() as stack:
        runs = [*map(Record.read, folder.jobs)]  # This refuses a job that lacks a file, before any other has run.
        _fix_first_looks(folder)
        record = folder.manifest["sweep"]
        own = [one for one in typed if one.key_or_group.startswith("sweep.")]
        hydras = [one for one in typed if one.key_or_group.startswith((LAUNCHER, LAUNCHER_KEY))]
        given = [*map(parse_override, record["pending"]), *(one for one in typed if one not in own + hydras)]
        launcher = _revised_launcher(record, hydras)
        if earlier := Launcher.of(record["launcher"]):
            from pronk.sweeps.executors.slurm import refuse_while_jobs_run

            refuse_while_jobs_run(folder, earlier)
        settings = _revised_settings(record, own)
        axes = [one for one in given if _grows(one, record)]
        overrides = [one for one in given if one not in axes]
        jobs: Jobs
        new: list[tuple[Point, Config]] = []
        if settings.kind == "grid":
            jobs = grid = Grid(folder, functools.cache(lambda: stored_plan(folder, overrides)), settings)
            grid.reopen(overrides)
            for run in runs if own else ():
                Measure.of(settings).target_on(run.env, run.threshold)
            if axes and (new := grid.grown(axes)):
                keys = [one.key_or_group for one in axes]
                _preflight([one for _, one in new], keys, Measure.of(settings), launcher)
            _check_seeds(settings, [*(job.manifest.get("point", {}) for job in folder.jobs), *(one for one, _ in new)])
        elif axes:
            raise Refused(f"A {settings.kind} cannot take other values of {axes[0].key_or_group}. Start a new one.")
        else:
            plan = dataclasses.replace(stored_plan(folder, overrides), launcher=launcher)
            jobs = _adaptive_jobs(folder, plan, settings, overrides)
        if count := settings.population or jobs.count + len(new):
            stack.enter_context(warming_up(jobs.configs, min(count, settings.parallel or count)))
        if launcher:
            launcher.check(jobs.configs[0], folder)
        tracker.check(jobs.configs[0].tracking, folder)
        deleted = {one.key_or_group for one in given if one.is_delete()}  # A key cannot be deleted twice.
        pending = [str(one.input_line) for one in given if not (has_secret(one) or one.key_or_group in deleted)]
        record["axes"] = list(dict.fromkeys([*record["axes"], *(one.key_or_group for one in axes)]))
        # A population may have written its copies into the manifest meanwhile.
        record = folder.manifest["sweep"] | {"axes": record["axes"]}
        record["launcher"] = launcher and launcher.settings
        folder.update_manifest(sweep=record | {"settings": dump(settings), "pending": pending})
        if settings.kind == "grid":
            grid.replace_missing()
            if new:
                grid.add(new)
            _plan_looks(folder, settings)
        outcome = Execution(folder, jobs, settings, launcher, signals, rewrites_report=bool(own)).run()
        # Only a grid forgets the overrides, since a search's later trials need them too.
        if outcome.status != "killed" and not outcome.was_cut_short and settings.kind == "grid":
            folder.update_manifest(sweep=folder.manifest["sweep"] | {"pending": []})
        return outcome


def _revised_launcher(record: dict[str, Any], overrides: Sequence[Override]) -> Launcher | None:
    """Return the sweep's own launcher with any changes to it, or else the one that the overrides choose."""
    refuse_shared(one.key_or_group for one in overrides if one.is_sweep_override())
    if any(one.key_or_group == LAUNCHER for one in overrides):
        tree = stored_composer(record).unresolved(overrides)
    else:
        tree = apply({"hydra": {"launcher": record["launcher"] or {}}}, overrides)
    return Launcher.of(tree["hydra"].get("launcher"))


def _revised_settings(record: dict[str, Any], overrides: Sequence[Override]) -> SweepSettings:
    refuse_shared(one.key_or_group for one in overrides if one.is_sweep_override())
    before = sweep_settings(record["settings"])
    settings = sweep_settings(apply({"sweep": record["settings"]}, overrides)["sweep"])
    if settings.metric != before.metric and all(one.key_or_group != "sweep.direction" for one in overrides):
        settings = dataclasses.replace(settings, direction=None)  # The stored direction was the other metric's.
    if settings.population != before.population:
        raise Refused("sweep.population cannot change on resume. Start a new sweep.")
    if settings.kind != before.kind:
        raise Refused("sweep.trials cannot turn a grid into a search, or back. Start a new sweep.")
    measure = Measure.of(settings)
    earlier = Measure.of(before)
    if not measure.name.endswith("_to_target"):
        earlier = dataclasses.replace(earlier, target=measure.target)
    if settings.kind != "grid" and measure != earlier:
        raise Refused(
            f"A {settings.kind} keeps the measure that its jobs were chosen by. Use pronk compare --metric for another."
        )
    if problems := list(settings.find_problems()):
        raise Refused(*problems)
    return settings


def _grows(override: Override, record: dict[str, Any]) -> bool:
    """Return whether an override adds jobs, rather than changing those that there are."""
    key = override.key_or_group
    is_axis = key in (*record["axes"], "seed", *GROUPS) and key not in record["secret_axes"]
    is_value = not (override.is_delete() or isinstance(override.value(), dict) or has_secret(override))
    return override.is_sweep_override() or (is_axis and is_value)


def _check_seeds(settings: SweepSettings, points: Sequence[Point]) -> None:
    cells = len({repr(point | {"seed": ""}) for point in points})
    if settings.max_seeds and cells * settings.max_seeds > MAX_JOBS:
        raise Refused(f"The sweep could pass the limit of {MAX_JOBS} jobs. Set sweep.max_seeds={MAX_JOBS // cells}.")


def _plan_looks(folder: Folder, settings: SweepSettings) -> None:
    """Store the looks: the numbers of seeds at which the sweep may stop."""
    record = folder.manifest["sweep"]
    if settings.max_seeds is not None:
        seeds, groups, envs = _shape(folder)
        if record.get("looks_for") != (shape := [settings.max_seeds, groups, envs]):
            looks = plan_rounds(seeds, *shape) if groups > 1 else [settings.max_seeds]
            folder.update_manifest(sweep=record | {"looks": looks, "looks_for": shape})
    _fix_first_looks(folder)


def _fix_first_looks(folder: Folder) -> None:
    """Store the looks of the first plan that could end in a verdict. Any later ones count as unplanned."""
    record = folder.manifest["sweep"]
    if record["first_looks"] is None and folder.jobs:
        seeds, groups, envs = _shape(folder)
        looks = record["looks"] if record["settings"].get("max_seeds") else [seeds]
        if can_decide(looks[-1], groups, envs, len(looks)):
            folder.update_manifest(sweep=record | {"first_looks": looks})


def _shape(folder: Folder) -> tuple[int, int, int]:
    """Return the sweep's numbers of seeds, of settings and of envs."""
    runs = Record.read_all(folder.jobs)
    groups = group_runs(runs, Measure("final", 1, None))
    return fewest_seeds(groups), len(groups), len({run.env for run in runs})


def _adaptive_jobs(folder: Folder, plan: Plan, settings: SweepSettings, overrides: Sequence[Override]) -> Jobs:
    """Return the population or the search: a sweep that chooses its jobs as it goes."""
    from pronk.sweeps.population.population import Population
    from pronk.sweeps.search.search import Search

    return (Population if settings.population else Search)(folder, plan, settings, overrides)


def _preflight(configs: Sequence[Config], typed: Sequence[str], measure: Measure, launcher: Launcher | None) -> None:
    """Refuse now what any job would refuse later. Jobs that differ only in their seed are checked once."""
    problems: dict[str, None] = {}
    jobs = []
    for config in {repr(dump(one) | {"seed": 0}): one for one in configs}.values():
        try:
            jobs.append(session.check(config, here=runs_here(config, launcher)))
            measure.check_job(config)
            measure.target_on(config.env.label, jobs[-1].env.reward_threshold)
        except Refused as refusal:
            problems |= dict.fromkeys(refusal.problems)
    if problems:
        raise Refused(*problems)
    warnings = [*check_unused(jobs, typed, in_sweep=True), *(one for job in jobs for one in job.warnings)]
    for warning in dict.fromkeys(warnings):
        log.warning(warning)
