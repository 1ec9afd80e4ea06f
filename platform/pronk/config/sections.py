"""The typed settings of each section of a job's config. `conf/` holds the defaults and says what each key means.

A default here is the value that a key has under the options where it takes no effect. A key added
after a release needs one too, so that older files still parse. If that default changes what a stored run did,
`store/migrations.py` has the value that does not.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pronk.config.values import Count, Fraction, NonNegative, Only, Positive, Range, Schedule, Seconds, Whole, merged

Target = str | dict[str, Any]
Few = Annotated[int, Range(1, 10_000)]
Width = Annotated[int, Range(1, 65_536)]
MOST_EPISODES = 1_000_000  # of an evaluation
EpisodeCount = Annotated[int, Range(0, MOST_EPISODES)]

ASYNC = Only("local_async", "ray_async")
ON_RAY = Only("ray_sync", "ray_async")
THREADED = Only("threaded", "circular", "replay", "transitions")
REPLAY = Only("replay", "transitions")


@dataclass(frozen=True, kw_only=True)
class CollectionSettings:
    name: Literal["local_sync", "local_async", "ray_sync", "ray_async", "dataset"]
    num_envs: Count
    rollout_length: Count
    workers: Few
    max_restarts: Whole
    in_flight: Annotated[Few, ASYNC] = 1
    fixed_lag: Annotated[Whole | None, ASYNC] = 0
    preempt_fraction: Annotated[float | None, Range(0, 1, above=True), Only("local_sync", "ray_sync")] = None
    stall_seconds: Annotated[Seconds | None, ON_RAY] = None
    compress: Annotated[bool, ON_RAY] = False
    device: Annotated[Literal["cpu", "cuda"], Only("local_sync", "local_async")] = "cpu"
    dataset: Annotated[str | None, Only("dataset")] = None

    @property
    def offline(self) -> bool:
        return self.name == "dataset"

    @property
    def on_ray(self) -> bool:
        return self.name in ON_RAY.options

    @property
    def overlaps(self) -> bool:
        """Return whether workers collect while the learner learns."""
        return self.name in ASYNC.options

    @property
    def side_by_side(self) -> int:
        """Count the workers that step at the same time."""
        return self.workers if self.on_ray or self.overlaps else 1

    @property
    def free_running(self) -> bool:
        return self.fixed_lag is None

    @property
    def envs_per_worker(self) -> int:
        return self.num_envs // self.workers


@dataclass(frozen=True, kw_only=True)
class PipelineSettings:
    name: Literal["direct", "threaded", "circular", "replay", "transitions"]
    batch_size: Count | None
    broadcast_interval: Count
    max_lag: Whole | None
    stages: tuple[Target, ...]
    loader_threads: Annotated[int, Range(1, 64), THREADED] = 0
    loader_queue_size: Annotated[Count, THREADED] = 0
    learner_queue_size: Annotated[Count, THREADED] = 0
    on_full: Annotated[Literal["block", "drop_oldest"], THREADED] = "block"
    buffer_batches: Annotated[Count, Only("circular")] = 0
    uses: Annotated[Few, Only("circular")] = 1
    capacity: Annotated[Count, REPLAY] = 0
    warmup: Annotated[Whole, REPLAY] = 0
    replay_ratio: Annotated[float, Range(0, 1000, above=True), Only("replay")] = 0.0
    prioritized: Annotated[bool, REPLAY] = False
    alpha: Annotated[Fraction, REPLAY] = 0.0
    beta: Annotated[Schedule, Range(0, 1), REPLAY] = field(default=Schedule(((0, 1.0),)))
    saved_mb: Annotated[NonNegative | None, REPLAY] = None
    hindsight: Annotated[NonNegative, Only("transitions")] = 0.0
    demonstrations: Annotated[str | None, Only("transitions")] = None
    demonstration_share: Annotated[float, Range(0, 0.99, above=True), Only("transitions")] = 0.5

    @property
    def replays(self) -> bool:
        return self.name in REPLAY.options

    def saves(self, nbytes: int) -> bool:
        """Return whether a replay buffer of that size is saved with the checkpoints."""
        return self.saved_mb is None or nbytes <= self.saved_mb * 1e6


@dataclass(frozen=True, kw_only=True)
class LearnersSettings:
    name: Literal["single", "allreduce", "ps_sync", "ps_async"]
    count: Few
    compress: Annotated[bool, Only("allreduce", "ps_sync", "ps_async")] = False
    max_restarts: Annotated[Whole, Only("allreduce", "ps_sync", "ps_async")] = 0
    max_gradient_lag: Annotated[Whole, Only("ps_async")] = 0

    @property
    def synchronous(self) -> bool:
        """Return whether several learners make each update together."""
        return self.name in ("allreduce", "ps_sync")


@dataclass(frozen=True, kw_only=True)
class EnvSettings:
    id: str | None
    factory: str | None
    kwargs: dict[str, Any]
    wrappers: tuple[Target, ...]
    vectorization: Literal["auto", "python", "native", "envpool", "batched"]
    compile: Literal["auto"] | bool = "auto"
    mask_key: str | None = None
    find_masks: bool = True
    strict: bool = True
    preprocess: bool = True
    info: tuple[str, ...] = ()
    sums: tuple[str, ...] = ()
    schedule: dict[str, Schedule] = field(default_factory=dict)

    @property
    def summed(self) -> tuple[str, ...]:
        """List the keys of `info` that are summed over each episode."""
        return tuple(dict.fromkeys([*self.sums, *self.info]))

    def naming_key(self, summed: str) -> str:
        """Return the config key that names one of the `summed` keys, for a message."""
        return "env.sums" if summed in self.sums else "env.info"

    def attributes_at(self, env_steps: int) -> dict[str, float]:
        return {name: schedule(env_steps) for name, schedule in self.schedule.items()}

    def with_kwargs(self, kwargs: dict[str, Any]) -> "EnvSettings":
        return replace(self, kwargs=merged(self.kwargs, kwargs))

    @property
    def label(self) -> str:
        return str(self.factory or self.id)

    @property
    def batched(self) -> bool:
        return self.vectorization == "batched"

    @property
    def has_agents(self) -> bool:
        """Return whether the env is a PettingZoo env."""
        return bool(self.factory) and not self.batched


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    encoder: Literal["auto", "mlp", "nature_cnn", "impala_cnn", "grid_cnn"] | dict[str, Any]
    hidden: tuple[Width, ...] | None
    activation: Literal["tanh", "relu", "elu", "silu"] | None
    shared: bool | None
    memory: Literal["none", "auto", "lstm", "gru", "lru", "transformer"] | dict[str, Any]
    memory_size: Width
    log_std: Annotated[float, Range(-10, 2)]
    normalize_observations: bool
    normalize_rewards: bool
    clip_rewards: bool
    channels: Literal["auto", "first", "last"] = "auto"
    critic_only: tuple[str, ...] = ()
    standardize_pixels: bool = False
    sparse_features: bool = False
    action_scale: Positive = 1.0
    reward_limit: Positive | None = None
    layer_norm: bool = False
    memory_steps: Annotated[int, Range(1, 4096)] = 64
    last_action: bool | None = None
    last_reward: bool | None = None
    tame_runaways: bool = True
    central_critic: bool = False
    freeze: tuple[str, ...] = ()

    @property
    def memory_kind(self) -> str | dict[str, Any]:
        return "lru" if self.memory == "auto" else self.memory


@dataclass(frozen=True, kw_only=True)
class EngineSettings:
    name: Literal["native", "rllib"]
    threads: Annotated[int, Range(1, 1024)] | None
    backend: Literal["auto", "compiled", "torch"] = "auto"
    precision: Annotated[Literal["fp32", "bf16", "auto"], Only("native")] = "fp32"
    compile: Annotated[bool, Only("native")] = False


@dataclass(frozen=True, kw_only=True)
class PolicyEvent:
    step: Whole
    policy: str
    action: Literal["freeze", "unfreeze", "remove"]
    successor: str | None = None


@dataclass(frozen=True, kw_only=True)
class PoliciesSettings:
    mapping: dict[str, str]
    train: tuple[str, ...] | None
    load: dict[str, str]
    algo: dict[str, dict[str, Any]]
    events: tuple[PolicyEvent, ...]
    league: tuple[str, ...] = ()
    league_size: Annotated[int, Range(2, 1000)] = 20
    league_every_steps: Count | None = None

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.mapping.values())) or ["default"]

    @property
    def trained(self) -> list[str]:
        """List the policies that learn from the start."""
        return self.names if self.train is None else list(self.train)

    @property
    def scored(self) -> list[str]:
        """List the policies that ever learn, whose returns are averaged into the job's."""
        unfrozen = {event.policy for event in self.events if event.action == "unfreeze"}
        return [name for name in self.names if name in self.trained or name in unfrozen]


@dataclass(frozen=True, kw_only=True)
class Change:
    step: Whole
    key: str
    value: Any


@dataclass(frozen=True, kw_only=True)
class StopSettings:
    return_mean: float | None
    seconds: Seconds | None


@dataclass(frozen=True, kw_only=True)
class Variant:
    kwargs: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class EvalSettings:
    episodes: EpisodeCount
    every_steps: Count | None
    max_steps: Count
    off_policy_episodes: EpisodeCount
    greedy: bool = True
    variants: dict[str, Variant] = field(default_factory=dict)
    min_return: float | None = None


@dataclass(frozen=True, kw_only=True)
class CheckpointSettings:
    every_steps: Count | None
    every_seconds: Seconds | None
    keep: Count


@dataclass(frozen=True, kw_only=True)
class ReportSettings:
    every_steps: Count | None
    every_seconds: Seconds
    progress: bool
    prometheus_port: Annotated[int, Range(1, 65_535)] | None


@dataclass(frozen=True, kw_only=True)
class TrackingSettings:
    enabled: bool
    uri: str | None
    experiment: str
    artifacts: str | None = None
    tags: dict[str, Any] = field(default_factory=dict)
    tensorboard: bool = False


@dataclass(frozen=True, kw_only=True)
class RaySettings:
    address: str | None
    wait_seconds: Seconds


@dataclass(frozen=True, kw_only=True)
class SweepSettings:
    parallel: Count | None = None
    metric: str | None = None
    direction: Literal["maximize", "minimize"] | None = None
    target_return: float | None = None
    max_seeds: Few | None = None
    trials: Few | None = None
    prune_after: NonNegative | None = None
    finalists: Few | None = None
    fresh_seeds: Few | None = None
    population: Annotated[int, Range(1, 1000)] | None = None
    every_steps: Count | None = None

    @property
    def kind(self) -> Literal["grid", "search", "population"]:
        return "population" if self.population else "search" if self.trials else "grid"

    def find_problems(self) -> Iterator[str]:
        if self.population == 1:
            yield "sweep.population=1 leaves no member to copy from. Set sweep.population=8."
        if self.population:
            for key in ("trials", "max_seeds", "prune_after", "finalists", "fresh_seeds"):
                if getattr(self, key) is not None:
                    yield f"sweep.{key} has no effect on a population. Remove it."
            return
        if self.every_steps:
            yield "sweep.every_steps has no effect without a population. Add +sweep=pbt."
        for key in ("prune_after", "finalists", "fresh_seeds") if self.trials is None else ():
            if getattr(self, key) is not None:
                yield f"sweep.{key} has no effect on a grid. Set sweep.trials=20 to search."
        if self.trials is not None and self.max_seeds is not None:
            yield "sweep.max_seeds has no effect on a search. Set seed=0,1,2 for each trial, or sweep.finalists=3."
        if self.trials is not None and self.fresh_seeds is not None and self.finalists is None:
            yield "sweep.fresh_seeds has no effect without finalists. Set sweep.finalists=3."
