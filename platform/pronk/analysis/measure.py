"""`sweep.metric`: the one number by which a comparison or a search ranks each run."""

import difflib
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pronk.analysis.episodes import final_mean
from pronk.analysis.records import Record
from pronk.analysis.statistics import FAILED, NEVER, OVER_BUDGET, has_failed, is_over_budget, is_score
from pronk.config.schema import Config
from pronk.config.sections import SweepSettings
from pronk.errors import Refused, suggest
from pronk.store.metrics import RETURN, last_100_name
from pronk.tracking.display import number

WORDS = {
    "final": "final return",
    "auc": "mean training return",
    "eval_auc": "mean evaluation return",
    "steps_to_target": "steps to the target",
    "seconds_to_target": "seconds to the target",
}
TIMED = {"steps_to_target": "env_steps", "seconds_to_target": "train_seconds"}
LOGGED = (
    "episode/", "eval/", "loss/", "algo/", "speed/", "pipeline/", "learners/", "policy/", "env/", "estimate/",
    "custom/", "league/", "env_steps", "train_seconds",
)  # fmt: skip
# pronk knows the direction of these metrics, even with `policy/NAME/` or a variant's name in them.
HIGHER = re.compile(
    r"final|auc|eval_auc|speed/steps_per_second|league/rating|(policy/[^/]+/)?(loss/explained_variance|(episode|eval)(/[^/]+)?/"
    r"(return_mean|success_rate))"
)
LOWER = re.compile(
    r"(steps|seconds)_to_target|env_steps|train_seconds|pipeline/\w+_seconds|(pipeline/|learners/gradient_)lag_(mean|max)"
    r"|(policy/[^/]+/)?loss/(total|value)"
)
EVALUATED = "eval/return_mean"
COMMON = (RETURN, EVALUATED, "episode/success_rate", "eval/success_rate")


@dataclass(frozen=True)
class Measure:
    """A metric that scores runs, with its direction and its target return."""

    name: str
    sign: int  # -1 if lower is better
    target: float | None  # None stands for each env's reward threshold.

    @staticmethod
    def of(settings: SweepSettings) -> "Measure":
        name = settings.metric or "final"
        if name not in WORDS and not name.startswith(LOGGED):
            raise Refused(
                f"sweep.metric={name} is not {', '.join(WORDS)} or a logged metric such as episode/length_mean."
                + suggest(name, WORDS)
            )
        if not (settings.direction or HIGHER.fullmatch(name) or LOWER.fullmatch(name)):
            misspelt = difflib.get_close_matches(name, COMMON, 1, 0.9)
            raise Refused(
                f"pronk cannot tell whether a higher {name} is better. Set sweep.direction=maximize or minimize, or "
                f"give pronk compare its --direction.{suggest(name, misspelt)}"
            )
        lower = settings.direction == "minimize" if settings.direction else LOWER.fullmatch(name)
        return Measure(name, -1 if lower else 1, settings.target_return)

    @property
    def words(self) -> str:
        return WORDS.get(self.name, self.name)

    @property
    def is_logged(self) -> bool:
        return self.name not in WORDS

    @property
    def may_be_missing(self) -> bool:
        """Return whether the measure needs a metric that not every run logs."""
        return self.is_logged or self.name == "eval_auc"

    @property
    def is_return(self) -> bool:
        return self.name in ("final", "auc", "eval_auc", RETURN, EVALUATED)

    def target_on(self, env: str, threshold: float | None) -> float | None:
        target = threshold if self.target is None else self.target
        if target is None and self.name in TIMED:
            raise Refused(f"sweep.metric={self.name} needs a target, and {env} has none. Set sweep.target_return=R.")
        return target

    def check_job(self, config: Config) -> None:
        """Refuse a job that would never have a score."""
        if self.name == "eval_auc" and not (config.eval.every_steps and config.eval.episodes):
            every = max(1, config.total_steps // 10)
            raise Refused(f"sweep.metric=eval_auc needs evaluations along the way. Set eval.every_steps={every}.")
        if config.collection.offline:
            self._check_offline()

    def _check_offline(self) -> None:
        if self.name in ("auc", *TIMED) or self.name.startswith("episode/"):
            raise Refused(
                f"sweep.metric={self.name} needs training episodes, and collection=dataset plays none. "
                "Set sweep.metric=eval/return_mean."
            )

    def score(self, run: Record) -> float | None:
        """Return a run's score, or None unless it has finished. A target that was never reached scores infinity."""
        if run.outcome != "finished" or self.name == "final":
            return run.final_return
        if self.name in TIMED:
            target = self.target_on(run.env, run.threshold)
            return None if target is None else run.reaches(target, TIMED[self.name])
        if self.name == "eval_auc":
            steps, values = run.curve("env_steps", EVALUATED)
            values = values[steps > 0]  # Only a loaded policy is evaluated at step 0.
            return float(values.mean()) if values.size and run.params["eval.every_steps"] else None
        steps, values = run.curve("env_steps", self.name if self.is_logged else RETURN)
        if not steps.size:
            return None
        is_recent = last_100_name(RETURN) in run.rows[-1]  # Earlier releases logged only a moving mean.
        if is_recent and self.name != last_100_name(self.name) in run.rows[-1]:
            return final_mean(run.rows, self.name)
        if self.is_logged or steps.size == 1:
            return float(values[-1])
        if is_recent:  # Each point covers the episodes that were played since the one before.
            return float(np.average(values, weights=np.diff(steps, prepend=0)))
        return float((values[0] * steps[0] + np.trapezoid(values, steps)) / steps[-1])

    def standing(self, run: Record) -> float | None:
        """Return a run's score with higher as better, or a stand-in, or None if it says nothing of its settings."""
        if run.own_fault:
            return FAILED
        if (score := self.score(run)) is None:
            return None
        if run.is_over_budget:
            return OVER_BUDGET
        return NEVER if math.isinf(score) else self.sign * score

    def show_standing(self, standing: float) -> str:
        if is_score(standing):
            return self.show(self.sign * standing + 0.0)
        return "failed" if has_failed(standing) else "over budget" if is_over_budget(standing) else "never"

    def show(self, score: float) -> str:
        return "never" if math.isinf(score) else f"{score:,.0f}" if abs(score) >= 10_000 else number(score)

    def not_logged(self, runs: Iterable[Record]) -> str:
        if self.name == "eval_auc":
            return "eval_auc needs runs that were evaluated along the way, with eval.every_steps."
        names = {name for run in runs for row in run.rows for name in row}
        return f"sweep.metric={self.name} was not logged.{suggest(self.name, sorted(names))}"
