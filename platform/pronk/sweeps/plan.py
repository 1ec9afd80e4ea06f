"""From overrides and a sweep file to a list of jobs, all checked before the first one starts."""

import itertools
import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.types import Glob, Override, RangeSweep

from pronk.analysis.groups import describe
from pronk.config.algo_base import AlgoSettings
from pronk.config.checks import algo_keys
from pronk.config.compose import ADDED_GROUPS, LAUNCHER, Composer, explain_hydra_key, sweep_settings
from pronk.config.overrides import parse_override, resolve
from pronk.config.schema import Config
from pronk.config.secrets import storable
from pronk.config.sections import SweepSettings
from pronk.config.values import flatten
from pronk.errors import Refused
from pronk.store.folder import Folder, slug
from pronk.sweeps.executors.launcher import Launcher
from pronk.text.redaction import redact

log = logging.getLogger("pronk")

MAX_JOBS = 1000
# One value of each of these keys serves the whole sweep.
SHARED = ("run_dir", "name", "tracking.", "ray.", "sweep", "hydra.", "hydra/")
CHOOSE_ALGORITHM = {"algo", "algo._target_", "experiment"}

Point = dict[str, str]  # a value for each axis, as it would be typed


@dataclass(frozen=True)
class Plan:
    """A sweep's fixed overrides and its axes, from which each job's config is composed."""

    composer: Composer
    fixed: list[Override]
    axes: dict[str, Override]
    settings: SweepSettings
    launcher: Launcher | None = None

    def overrides(self, point: Point) -> list[Override]:
        foreign = self._foreign_keys(point)
        return [one for one in self._typed(point) if _algo_key(one.key_or_group) not in foreign]

    def _foreign_keys(self, point: Point) -> set[str]:
        """Name the keys of `algo` that this job's algorithm lacks, and that another of the sweep's has."""
        others = [point | {key: one} for key in self.axes.keys() & CHOOSE_ALGORITHM for one in self.values(key)]
        if not others or not any(_algo_key(one.key_or_group) for one in self._typed(point)):
            return set()
        own, *theirs = (algo_keys(self.composer.unresolved(self._typed(one))["algo"]) for one in (point, *others))
        return set().union(*theirs) - own

    def _typed(self, point: Point) -> list[Override]:
        keys = {key: self.axes[key].get_key_element() if key in self.axes else key for key in point}
        chosen = [parse_override(f"{keys[key]}={value}") for key, value in point.items()]
        replaced = point.keys() - ADDED_GROUPS
        return [*(one for one in self.fixed if one.key_or_group not in replaced), *chosen]

    def config(self, point: Point) -> Config:
        return self.composer.config(self.overrides(point), in_sweep=True)

    def composed(self, point: Point) -> dict[str, Any]:
        return self.composer.composed(self.overrides(point))

    def values(self, key: str) -> list[str]:
        axis = self.axes[key]
        if axis.is_interval_sweep():
            raise Refused(f"{key} is an interval, which only a search can draw from. Set sweep.trials=20.")
        if isinstance(glob := axis.value(), Glob):
            return glob.filter(self.composer.options(key))
        if not axis.is_sweep_override():
            return [axis.get_value_element_as_str()]
        try:
            sweep = axis.value()
            if isinstance(sweep, RangeSweep) and list(itertools.islice(sweep.range(), MAX_JOBS, MAX_JOBS + 1)):
                raise Refused(f"The sweep is over the limit of {MAX_JOBS} jobs in {key} alone. Split it, or search.")
            return list(dict.fromkeys(axis.sweep_string_iterator()))
        except (ValueError, ArithmeticError) as error:
            raise Refused(f"{key} has a range that cannot be followed: {error}") from error

    def grid(self) -> list[tuple[Point, Config]]:
        """Return each job's point, with a stand-in for any secret, and its config."""
        values = {key: self.values(key) for key in self.axes}
        if empty := [key for key, options in values.items() if not options]:
            raise Refused(*(f"The sweep gives {key} no value." for key in empty))
        if math.prod(map(len, values.values())) > MAX_JOBS:
            sizes = " x ".join(f"{len(v)} of {key}" for key, v in values.items())
            raise Refused(f"The sweep is over the limit of {MAX_JOBS} jobs: {sizes}. Split it, or use a search.")
        jobs = []
        taken: list[Point] = []
        problems: dict[str, None] = {}
        for combination in itertools.product(*values.values()):
            point = dict(zip(values, combination, strict=True))
            try:
                foreign = self._foreign_keys(point)
                point = {key: value for key, value in point.items() if _algo_key(key) not in foreign}
                if point in taken:
                    continue
                taken.append(point)
                config = self.config(point)
            except Refused as refusal:
                problems |= dict.fromkeys(refusal.problems)
                continue
            shown = {key: storable(parse_override(f"{key}={value}")).partition("=")[2] for key, value in point.items()}
            jobs.append((shown, config))
        if problems:
            raise Refused(*problems)
        return jobs


def _algo_key(key: str) -> str | None:
    return key.split(".")[1] if key.startswith("algo.") and key not in CHOOSE_ALGORITHM else None


def differing(points: Sequence[Point]) -> list[str]:
    """Return the keys whose values differ between the points, or all the keys if none does."""
    keys = list(dict.fromkeys(key for point in points for key in point))
    return [key for key in keys if len({point.get(key) for point in points}) > 1] or keys


def job_names(jobs: Sequence[tuple[Point, Config]], others: Sequence[Point] = ()) -> list[str]:
    keys = differing([*others, *(point for point, _ in jobs)])
    known = [{"seed": str(config.seed)} | point for point, config in jobs]
    names = [describe({key: point[key] for key in keys if key in point}) for point in known]
    return [name or config.algo.name for name, (_, config) in zip(names, jobs, strict=True)]


def add_job(sweep: Folder, index: int, name: str, point: Point, config: Config, **manifest: Any) -> Folder:
    """Create a job's folder. MLflow's list cuts names short, so its title begins with its number and bare values."""
    values = " ".join(value for key, value in point.items() if f"{key.rpartition('.')[2]}={value}" in name)
    path = sweep.path / f"{index:04d}_{slug(redact(name))}"
    title = redact(f"{index:02d}: {values} | {name}")
    folder = Folder.create(str(path), name, title=title, point=point, **manifest)
    folder.write_config(config)
    return folder


def make_plan(composer: Composer, overrides: Sequence[Override], multirun: bool) -> Plan | None:
    """Return the sweep that the overrides describe, or None if they describe a single job."""
    last = {one.key_or_group: one for one in overrides}
    typed = {key: one for key, one in last.items() if one.is_sweep_override()}
    replaced = typed.keys() - ADDED_GROUPS
    fixed = [one for one in overrides if one.key_or_group not in replaced and not one.is_sweep_override()]
    raw = composer.unresolved(fixed)
    hydra = raw.pop("hydra", {})
    launcher = Launcher.of(hydra.pop("launcher", None)) if isinstance(hydra, dict) else None
    hydra = flatten({"hydra": hydra}) if hydra else {}
    multirun |= str(hydra.pop("hydra.mode", "")).upper() == "MULTIRUN"
    prefix = "hydra.sweeper.params."
    if others := [key for key in hydra if not key.startswith(prefix)]:
        raise Refused(*map(explain_hydra_key, others))
    if not (multirun or hydra or "sweep" in last):
        if typed:
            raise Refused(
                *(f"{key} has several values. Add -m to sweep them, or write [a,b] for a list." for key in typed)
            )
        if launcher and LAUNCHER in last:  # A launcher that a file names is only for its sweeps, as in Hydra.
            raise Refused(f"{LAUNCHER} has no effect on a single job. Add -m, to send it as a sweep of one.")
        return None
    listed = [parse_override(f"{key.removeprefix(prefix)}={_as_typed(value)}") for key, value in hydra.items()]
    # An algorithm may lack a key that the others share, as DQN lacks the entropy bonus of `+sweep=search`.
    lacking = {f"algo.{key}" for key in AlgoSettings.__dataclass_fields__ if key not in ("_target_", *raw["algo"])}
    for key in (one.key_or_group for one in listed if one.key_or_group in lacking):
        log.warning("The sweep leaves out %s, which algo=%s does not have.", key, raw["algo"].get("name"))
    listed = [one for one in listed if one.key_or_group not in lacking]
    # A key on the command line replaces the file's axis, so `+sweep seed=7` runs each job once.
    axes = {one.key_or_group: one for one in listed if one.key_or_group not in last} | typed
    refuse_shared(axes)
    settings = sweep_settings(resolve({"sweep": raw.get("sweep")})["sweep"])
    if problems := list(settings.find_problems()):
        raise Refused(*problems)
    return Plan(composer, fixed, axes, settings, launcher)


def refuse_shared(axes: Iterable[str]) -> None:
    if shared := [key for key in axes if key.startswith(SHARED)]:
        raise Refused(*(f"{key} is the same for all jobs of a sweep, so it takes one value." for key in shared))


def _as_typed(value: Any) -> str:
    """Write an axis as it would be typed on the command line. A YAML list is a list of choices."""
    if isinstance(value, list):
        return ",".join(f"[{_as_typed(one)}]" if isinstance(one, list) else _as_typed(one) for one in value)
    return "null" if value is None else str(value)
