"""How a run ended."""

import dataclasses
import errno
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pronk.errors import LearnerLost, NotFinite, NotWritten, Refused, WorkerLost
from pronk.text.markup import as_html

PAUSED = "population"  # the `stopped_by` of a member that waits for its next generation
BELOW_MIN_RETURN = 3  # the exit status
SHOWN = ("status", "env_steps", "train_seconds", "return_mean", "eval_return_mean", "error", "run_dir")  # in a notebook
OWN_FAULTS = ("diverged", "crashed")  # the failures that count against a run's settings
MACHINE_FAULTS = ("lost", "preempted", "unsaved")  # the failures that say nothing of them, and that a resume may mend
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def kind_of_failure(error: BaseException) -> str:
    if isinstance(error, NotFinite):
        return "diverged"
    if isinstance(error, NotWritten) or (isinstance(error, OSError) and error.errno in NO_SPACE):
        return "unsaved"
    if isinstance(error, Refused):
        return "refused"
    of_machine = type(error).__module__ == "ray.exceptions" or type(error).__name__ == "OutOfMemoryError"
    return "lost" if of_machine or isinstance(error, WorkerLost | LearnerLost | MemoryError) else "crashed"


@dataclass
class Result:
    """How a run ended, as in `result.json`."""

    run_dir: Path
    status: str = "failed"
    env_steps: int = 0
    updates: int = 0
    train_seconds: float = 0.0
    steps_per_second: float = 0.0
    eval_return_mean: float | None = None
    eval_length_mean: float | None = None
    steps: dict[str, int] = dataclasses.field(
        default_factory=lambda: dict.fromkeys(("sampled", "trained", "dropped", "in_flight", "replayed"), 0)
    )
    lag_max: int = 0
    worker_restarts: int = 0
    weights_sha256: str = ""
    mlflow_run_id: str | None = None
    policies: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    return_mean: float | None = None  # of the last 100 training episodes
    eval_capped: int = 0  # evaluation episodes cut short at eval.max_steps
    stopped_by: str | None = None
    bottleneck: str | None = None
    advice: str | None = None
    error: str | None = None
    backend: str | None = None  # compiled or torch
    backend_reason: str | None = None  # under engine.backend=auto
    acting_backend: str | None = None  # compiled or torch
    acting_backend_reason: str | None = None  # if the agent was to act compiled, and could not
    env_backend: str | None = None  # compiled, python, or the kind of vector env: native, envpool or batched
    env_backend_reason: str | None = None
    diagnosis: list[str] = dataclasses.field(default_factory=list)  # if it is not learning: the sign, then the causes
    below_min_return: bool = False  # whether it finished below `eval.min_return`
    budgets: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)  # each key's `cost` and `budget`
    loaded: dict[str, str] = dataclasses.field(default_factory=dict)  # by policy, what `policies.load` brought or not
    first_eval_return_mean: float | None = None  # of the loaded policy, before it learned
    failure: str | None = None  # of a run that has failed, as `kind_of_failure` names it

    @property
    def final_return(self) -> float | None:
        """Return the final evaluation's mean return, or without one the last training return."""
        return self.return_mean if self.eval_return_mean is None else self.eval_return_mean

    @property
    def over_budget(self) -> list[str]:
        """List the keys of `algo.constraints` whose cost ended over the budget, as `final_return` is measured."""
        return [key for key, one in self.budgets.items() if one["cost"] > one["budget"]]

    @property
    def is_final(self) -> bool:
        """Return whether the run has finished, rather than paused for a population's next generation."""
        return self.status == "finished" and self.stopped_by != PAUSED

    def _repr_html_(self) -> str:
        values = {name: getattr(self, name) for name in SHOWN} | {"diagnosis": " ".join(self.diagnosis) or None}
        shown = {
            name: f"{one:.5g}" if isinstance(one, float) else str(one)
            for name, one in values.items()
            if one is not None
        }
        return as_html([list(shown), list(shown.values())])
