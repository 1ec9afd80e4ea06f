"""What a comparison knows of one run."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np

from pronk.analysis.episodes import first_at_target
from pronk.config.derivation import SEED
from pronk.config.secrets import fingerprints
from pronk.config.values import flatten
from pronk.store import migrations
from pronk.store.folder import Folder
from pronk.store.metrics import RETURN, Row, read_rows, settled
from pronk.store.result import OWN_FAULTS, Result
from pronk.text.redaction import HIDDEN, redacted

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def split(items: Iterable[T], by: Callable[[T], K]) -> dict[K, list[T]]:
    parts: dict[K, list[T]] = {}
    for item in items:
        parts.setdefault(by(item), []).append(item)
    return parts


@dataclass(eq=False)
class Record:
    """One run's settings, result and metrics, as read from its folder."""

    folder: Folder
    manifest: dict[str, Any]
    params: dict[str, Any]
    result: Result | None
    outcome: str

    @staticmethod
    def read(folder: Folder) -> "Record":
        params = flatten(redacted(migrations.with_defaults(folder.read_config())))
        return Record(folder, folder.manifest, params, folder.read_result(), folder.outcome())

    @staticmethod
    def read_all(folders: Iterable[Folder]) -> list["Record"]:
        """Read runs, and number the hidden values that differ, so that hiding never makes two settings look alike."""
        runs = [*map(Record.read, folders)]
        for jobs in split(runs, lambda run: run.folder.path.parent).values():
            migrations.mark_hidden_values([run.manifest for run in jobs])
        prints = {run.folder: run._fingerprints() for run in runs}
        hidden = [(run, key, fingerprint) for run in runs for key, fingerprint in prints[run.folder].items()]
        for alike in split(hidden, lambda one: repr((one[1], one[0].params[one[1]]))).values():
            values = list(dict.fromkeys(fingerprint for _, _, fingerprint in alike))
            for run, key, fingerprint in alike if len(values) > 1 else ():
                run.params[key] = f"{run.params[key]}({values.index(fingerprint) + 1})"
        return runs

    def _fingerprints(self) -> dict[str, str]:
        """Return the fingerprint of each hidden param. A mapping's fingerprint stands for all that is hidden in it."""
        stored = fingerprints(self.folder.read_config()) | self.manifest.get("hidden", {})
        hidden = [key for key, value in self.params.items() if HIDDEN in repr(value)]
        return {key: one for outer, one in stored.items() for key in hidden if f"{key}.".startswith(f"{outer}.")}

    @cached_property
    def composed(self) -> dict[str, Any]:
        """Return the config's `derivation`. For a job that did not record one, rebuild it from its sweep's record."""
        if composed := self.manifest.get("composed"):
            return composed
        point = self.manifest.get("point", {})
        sweep = Folder(self.folder.path.parent)
        arguments = sweep.manifest.get("sweep", {}).get("arguments", ()) if point and sweep.is_pronks else ()
        texts = {key.lstrip("+"): text for key, _, text in (one.partition("=") for one in arguments)} | point
        rules = {key: text.strip("'\"") for key, text in texts.items() if SEED in text and key in self.params}
        return {
            "options": {
                key: name.strip("'") for key, name in point.items() if "." not in key and key not in self.params
            },
            "typed": [key for key in texts if key not in rules],
            "derived": list(rules),
            "by_run": {key: {"value": self.params[key], "rule": rule} for key, rule in rules.items()},
        }

    @cached_property
    def rules(self) -> dict[str, str]:
        """Return, for each key that follows the seed, folder or name, a text that all runs of the setting share."""
        by_run = self.composed["by_run"]
        return {
            key: one["rule"] for key, one in by_run.items() if key in self.params and self.params[key] == one["value"]
        }

    @cached_property
    def typed(self) -> set[str]:
        """Return the keys that the user set one by one, at the run's start or later."""
        return {*self.composed["typed"], *(one["key"] for one in self.folder.read_changes())}

    @property
    def own_fault(self) -> str | None:
        """Return `diverged` or `crashed` if the run failed in a way that counts against its settings."""
        failure = self.result and self.result.failure
        return failure if self.outcome == "failed" and failure in OWN_FAULTS else None

    @property
    def is_over_budget(self) -> bool:
        return bool(self.result and self.outcome == "finished" and self.result.over_budget)

    @cached_property
    def rows(self) -> list[Row]:
        return [row for _, row in read_rows(self.folder.path)]

    @property
    def env(self) -> str:
        return str(self.params["env.factory"] or self.params["env.id"])

    @property
    def seed(self) -> int:
        return self.params["seed"]

    @property
    def threshold(self) -> float | None:
        """Return the episode return at which the run's env counts as solved."""
        registered = gym.registry.get(self.env.rpartition(":")[2])
        return self.manifest.get("reward_threshold", registered and registered.reward_threshold)

    @property
    def final_return(self) -> float | None:
        """Return the run's final return, or None unless it has finished."""
        return self.result.final_return if self.result and self.outcome == "finished" else None

    @cached_property
    def lacks_last_reports(self) -> bool:
        """Return whether the run has finished, and its `metrics.jsonl` has since been deleted or cut short."""
        reached = self.result.env_steps if self.result and self.outcome == "finished" else 0
        return (self.rows[-1]["env_steps"] if self.rows else 0) < reached

    @property
    def lacks_reports(self) -> bool:
        return self.lacks_last_reports or bool(self.manifest.get("curve_has_gap"))

    def curve(self, x: str, y: str = RETURN) -> np.ndarray:
        """Return `y` against `x` as `[2, N]`, or no points if reports are missing.

        An episode metric starts only once the episodes are a fair sample.
        """
        if self.lacks_reports if y.startswith("episode/") else self.lacks_last_reports:
            return np.empty((2, 0))
        rows = settled(self.rows) if y.startswith("episode/") else self.rows
        return np.array([(row[x], row[y]) for row in rows if x in row and y in row]).reshape(-1, 2).T

    def reaches(self, target: float, x: str) -> float | None:
        """Return `x` when the training return first reaches the target: infinity if never, and None if unknown."""
        if self.lacks_reports:
            return None
        return first_at_target(self.rows, target, x)

    @property
    def lag(self) -> float:
        lags = self.curve("env_steps", "pipeline/lag_mean")[1]
        return float(lags.mean()) if lags.size else np.nan
