"""`sweep.metric`: the one number by which a comparison or a search ranks each run."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pronk.config.sections import SweepSettings
from pronk.errors import Refused, suggest
from pronk.sweeps.records import RETURN, Record
from pronk.tracking.display import number

WORDS = {
    "final": "final return",
    "auc": "mean training return",
    "steps_to_target": "steps to the target",
    "seconds_to_target": "seconds to the target",
}
TIMED = {"steps_to_target": "env_steps", "seconds_to_target": "train_seconds"}
LOGGED = (
    "episode/", "eval/", "loss/", "algo/", "speed/", "pipeline/", "learners/", "policy/", "env/", "estimate/",
    "custom/", "env_steps", "train_seconds",
)  # fmt: skip
COSTS = ("_to_target", "_seconds", "env_steps", "lag_mean", "lag_max", "loss/total", "loss/value")  # by their ends


@dataclass(frozen=True)
class Measure:
    name: str
    sign: int  # -1 if lower is better
    target: float | None  # None is each env's reward threshold

    @staticmethod
    def of(settings: SweepSettings) -> "Measure":
        name = settings.metric or "final"
        if name not in WORDS and not name.startswith(LOGGED):
            raise Refused(
                f"sweep.metric={name} is not {', '.join(WORDS)} or a logged metric such as episode/length_mean."
                + suggest(name, WORDS)
            )
        lower = settings.direction == "minimize" if settings.direction else name.endswith(COSTS)
        return Measure(name, -1 if lower else 1, settings.target_return)

    @property
    def words(self) -> str:
        return WORDS.get(self.name, self.name)

    @property
    def is_logged(self) -> bool:
        return self.name not in WORDS

    @property
    def is_return(self) -> bool:
        return self.name in ("final", "auc", RETURN, "eval/return_mean")

    def target_on(self, env: str, threshold: float | None) -> float | None:
        target = threshold if self.target is None else self.target
        if target is None and self.name in TIMED:
            raise Refused(f"sweep.metric={self.name} needs a target, and {env} has none. Set sweep.target_return=R.")
        return target

    def score(self, run: Record) -> float | None:
        """Only a finished run has one. It is infinite for a target that was never reached."""
        if run.outcome != "finished" or self.name == "final":
            return run.final_return
        if self.name in TIMED:
            target = self.target_on(run.env, run.threshold)
            return None if target is None else run.reaches(target, TIMED[self.name])
        steps, values = run.curve("env_steps", self.name if self.is_logged else RETURN)
        if not steps.size:
            return None
        if self.is_logged or steps.size == 1:
            return float(values[-1])
        return float((values[0] * steps[0] + np.trapezoid(values, steps)) / steps[-1])

    def show(self, score: float) -> str:
        return "never" if math.isinf(score) else f"{score:,.0f}" if abs(score) >= 10_000 else number(score)

    def not_logged(self, runs: Iterable[Record]) -> str:
        names = {name for run in runs for row in run.rows for name in row}
        return f"sweep.metric={self.name} was not logged.{suggest(self.name, sorted(names))}"
