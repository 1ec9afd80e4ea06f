"""A job's whole config. The parts of a job take their own sections of it."""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Annotated, Any, Literal

from pronk.config.algorithms import BUILT_IN, AlgoSettings, JobSettings
from pronk.config.sections import (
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
from pronk.config.values import Count, Range, defaults_of
from pronk.redaction import Path


@dataclass(frozen=True, kw_only=True)
class Config:
    seed: Annotated[int, Range(0, 2**63)]
    total_steps: Count
    device: Literal["auto", "cpu", "cuda"]
    run_dir: str | None
    name: str | None = None
    trace: bool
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

    @property
    def batch_size(self) -> int:
        return self.pipeline.batch_size or self.collection.num_envs * self.collection.rollout_length

    @property
    def rollouts_per_batch(self) -> int:
        return self.batch_size // (self.collection.envs_per_worker * self.collection.rollout_length)

    @property
    def needs_ray(self) -> bool:
        return self.collection.on_ray or self.learners.name != "single" or self.engine.name == "rllib"

    @property
    def around_algo(self) -> JobSettings:
        return JobSettings(self.collection, self.pipeline, self.learners, self.model, self.batch_size)


def with_defaults(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored config, with the keys that have been added since. Unlike checking it, this imports no user's code."""
    filled = dict(stored)
    for name, kind in ((one.name, one.type) for one in fields(Config) if is_dataclass(one.type)):
        option = stored.get(name, {}).get("name")
        kind = BUILT_IN.get(option, kind) if name == "algo" else kind
        lacking = {key: value for key, value in defaults_of(kind, option).items() if key not in stored.get(name, {})}
        filled[name] = stored.get(name, {}) | lacking
    return filled
