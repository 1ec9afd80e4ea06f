"""A job's whole config. The parts of a job take their own sections of it."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pronk.config.algorithms import AlgoSettings, JobSettings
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
    # Not a key: what its files hold in place of each secret that came from `${...}`.
    references: dict[Path, str] = field(default_factory=dict, compare=False, metadata={"key": False})
    # Nor are these. The keys that were written in terms of `${total_steps}`, and those that were typed in vain:
    tied: list[str] = field(default_factory=list, compare=False, metadata={"key": False})
    idle: dict[str, str] = field(default_factory=dict, compare=False, metadata={"key": False})
    # The keys that have their values from `defaults_for`:
    suited: list[str] = field(default_factory=list, compare=False, metadata={"key": False})
    # By key, for a learning rate that a resume has stretched: the points that it is `of`, and those that it `follows`.
    detours: dict[str, dict[str, Any]] = field(default_factory=dict, compare=False, metadata={"key": False})

    def followed(self, key: str, points: Any) -> Any:
        """The schedule that the run really follows, where the key has these points."""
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
        """The lag that is reported for data of one version ago. Under replay, many updates lie between two versions."""
        draws = self.algo.draws()
        return max(1.0, draws.updates_per_step * self.batch_size * self.learners.count) if draws else 1.0

    @property
    def needs_ray(self) -> bool:
        """Even on one machine."""
        return self.learners.name != "single" or self.engine.name == "rllib" or bool(self.collection.preempt_fraction)

    @property
    def is_long_and_constrained(self) -> bool:
        """Say whether it has a budget, and the steps for some hundreds of large batches."""
        return bool(self.algo.budgets) and self.total_steps >= LONG_RUN

    @property
    def around_algo(self) -> JobSettings:
        return JobSettings(self.collection, self.pipeline, self.learners, self.model, self.batch_size)
