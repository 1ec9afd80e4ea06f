"""A job's whole config. The parts of a job take their own sections of it."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pronk.config.algo_base import AlgoSettings, JobSettings
from pronk.config.sections import (
    Change,
    CheckpointSettings,
    CollectionSettings,
    EngineSettings,
    EnvSettings,
    EvalSettings,
    LearnersSettings,
    ModelSettings,
    PipelineSettings,
    PoliciesSettings,
    RaySettings,
    ReportSettings,
    StopSettings,
    TrackingSettings,
)
from pronk.config.values import Count, Range
from pronk.text.redaction import Path

LONG_RUN = 2_000_000  # env steps


@dataclass(frozen=True, kw_only=True)
class Config:
    seed: Annotated[int, Range(0, 2**63)]
    total_steps: Count
    device: Literal["auto", "cpu", "cuda"]
    run_dir: str | None
    name: str | None = None
    trace: bool
    changes: tuple[Change, ...] = ()
    algo: AlgoSettings
    collection: CollectionSettings
    pipeline: PipelineSettings
    learners: LearnersSettings
    env: EnvSettings
    model: ModelSettings
    engine: EngineSettings
    policies: PoliciesSettings
    stop: StopSettings
    eval: EvalSettings
    checkpoint: CheckpointSettings
    report: ReportSettings
    tracking: TrackingSettings
    ray: RaySettings
    # The remaining fields are not config keys.
    # The run's files hold these in place of each secret that came from `${...}`.
    references: dict[Path, str] = field(default_factory=dict, compare=False, metadata={"key": False})
    # These keys were written in terms of `${total_steps}`.
    tied: list[str] = field(default_factory=list, compare=False, metadata={"key": False})
    # These keys were typed but have no effect, each for the reason given.
    idle: dict[str, str] = field(default_factory=dict, compare=False, metadata={"key": False})
    # These keys have their values from `defaults_for`.
    suited: list[str] = field(default_factory=list, compare=False, metadata={"key": False})
    # Each learning rate that a resume has stretched has the points of its key (`of`), and those that it `follows`.
    detours: dict[str, dict[str, Any]] = field(default_factory=dict, compare=False, metadata={"key": False})

    def followed(self, key: str, points: Any) -> Any:
        """Return the schedule that the run really follows, where the key has these points."""
        detour = self.detours.get(key)
        return detour["follows"] if detour and detour["of"] == points else points

    @property
    def batch_size(self) -> int:
        return self.pipeline.batch_size or self.collection.num_envs * self.collection.rollout_length

    @property
    def rollouts_per_batch(self) -> int:
        return self.batch_size // (self.collection.envs_per_worker * self.collection.rollout_length)

    @property
    def lag_of_a_version(self) -> float:
        """Return the lag that is reported for data one version old. Under replay, a version spans many updates."""
        draws = self.algo.draws()
        return max(1.0, draws.updates_per_step * self.batch_size * self.learners.count) if draws else 1.0

    @property
    def needs_ray(self) -> bool:
        """Return whether the job needs Ray even on one machine."""
        return self.learners.name != "single" or self.engine.name == "rllib" or bool(self.collection.preempt_fraction)

    @property
    def is_long_and_constrained(self) -> bool:
        """Return whether the job has a budget, and the steps for some hundreds of large batches."""
        return bool(self.algo.budgets) and self.total_steps >= LONG_RUN

    @property
    def job_settings(self) -> JobSettings:
        return JobSettings(self.collection, self.pipeline, self.learners, self.model, self.batch_size)
