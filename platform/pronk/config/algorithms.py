"""Each built-in algorithm's settings. `conf/algo/` has their defaults, and says what each means."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pronk.config.algo_base import ADDED, NEVER, NO_KEY, AlgoSettings, JobSettings, Rate, ReplaySpec
from pronk.config.values import Count, Fraction, NonNegative, Positive, Range, Schedule, Whole, round_up

Passes = Annotated[int, Range(1, 1000)]


@dataclass(frozen=True, kw_only=True)
class ImpalaSettings(AlgoSettings):
    """The keys of `algo=impala`. `conf/algo/` says what each means."""

    weighs_actions = True

    rho_clip: Positive
    c_clip: Positive
    pg_rho_clip: Positive
    epochs: Passes = 1
    minibatch_size: Count | None = None
    behavior_kl_coeff: NonNegative = field(default=0.0, metadata=ADDED)

    def speed_advice(self, job: JobSettings) -> str | None:
        return _fewer_epochs(self.epochs)


@dataclass(frozen=True, kw_only=True)
class AppoSettings(ImpalaSettings):
    """The keys of `algo=appo`. `conf/algo/` says what each means."""

    clip: Positive
    target_period: Count
    target_ratio_clip: Positive
    behavior_kl_coeff: float = field(default=0.0, metadata=NO_KEY)
    kl_coeff: NonNegative
    kl_target: Positive | None

    def find_problems(self, job: JobSettings) -> Iterator[str]:
        yield from super().find_problems(job)
        if self.kl_target is not None and self.kl_coeff == 0:
            yield "algo.kl_target adapts algo.kl_coeff, which is 0. Set algo.kl_coeff=1."


@dataclass(frozen=True, kw_only=True)
class PpoSettings(AlgoSettings):
    """The keys of `algo=ppo`. `conf/algo/` says what each means."""

    weighs_actions = True

    clip: Positive
    epochs: Passes
    minibatch_size: Count
    value_clip: Positive | None
    kl_stop: Positive | None

    def find_problems(self, job: JobSettings) -> Iterator[str]:
        yield from super().find_problems(job)
        length = job.collection.rollout_length
        if job.model.memory != "none" and self.minibatch_size % length:
            yield (
                f"algo.minibatch_size={self.minibatch_size} must hold whole sequences of {length} steps when the "
                f"model has memory. Set algo.minibatch_size={round_up(self.minibatch_size, length)}."
            )

    def find_warnings(self, job: JobSettings) -> Iterator[str]:
        yield from super().find_warnings(job)
        lagged = job.collection.fixed_lag != 0 or job.pipeline.broadcast_interval > 1
        reused = job.pipeline.name in ("circular", "replay")
        if lagged or reused:
            yield (
                f"algo={self.name} assumes on-policy data, and this job's is "
                f"{'replayed' if reused else 'lagged'}. It may learn worse; impala and appo correct for that."
            )

    def speed_advice(self, job: JobSettings) -> str | None:
        if self.minibatch_size < job.batch_size:
            return f"Try algo.minibatch_size={self.minibatch_size * 2}, or fewer algo.epochs."
        return None


@dataclass(frozen=True, kw_only=True)
class PpgSettings(PpoSettings):
    """The keys of `algo=ppg`. `conf/algo/` says what each means."""

    fixed_keys = (*PpoSettings.fixed_keys, "architecture")

    architecture: Literal["dual", "detach"]
    policy_iterations: Count
    aux_start_steps: Whole
    aux_epochs: Passes
    aux_minibatch_size: Count
    aux_lr: Rate
    clone_coeff: NonNegative

    def find_problems(self, job: JobSettings) -> Iterator[str]:
        yield from super().find_problems(job)
        length = job.collection.rollout_length
        if job.learners.name == "ps_async":
            yield (
                f"algo={self.name} needs its learners in the same phase, and ps_async has no barrier. "
                "Set learners=ps_sync."
            )
        if self.aux_minibatch_size < length:
            yield (
                f"algo.aux_minibatch_size={self.aux_minibatch_size} must hold a whole sequence of {length} steps. "
                f"Set algo.aux_minibatch_size={length}."
            )
        if job.model.shared not in (None, self.shares_encoder()):
            yield f"algo.architecture={self.architecture} decides whether the encoder is shared. Set model.shared=null."

    def rows_stored(self, job: JobSettings) -> dict[str, int]:
        # Each row counts twice, because the aux phase joins the stored batches into one.
        return {"algo.policy_iterations": 2 * self.policy_iterations * job.batch_size}

    def shares_encoder(self) -> bool:
        return self.architecture == "detach"


@dataclass(frozen=True, kw_only=True)
class NoAdvantageSettings(AlgoSettings):
    """The base of the settings that lack the keys which only an actor-critic has a use for."""

    critic_steps: int = field(default=0, metadata=NO_KEY)
    loaded_kl_coeff: Schedule = field(default=NEVER, metadata=NO_KEY)
    lam: float = field(default=0.0, metadata=NO_KEY)
    entropy_coeff: Schedule = field(default=NEVER, metadata=NO_KEY)
    value_coeff: float = field(default=1.0, metadata=NO_KEY)
    standardize_advantages: bool = field(default=False, metadata=NO_KEY)
    outlier_memory: int = field(default=0, metadata=NO_KEY)
    critic_lr_factor: float = field(default=1.0, metadata=NO_KEY)
    noise_lr_factor: float = field(default=1.0, metadata=NO_KEY)
    bounds_coeff: float = field(default=0.0, metadata=NO_KEY)
    log_std_ceiling: Schedule = field(default=NEVER, metadata=NO_KEY)


@dataclass(frozen=True, kw_only=True)
class BcSettings(NoAdvantageSettings):
    """The keys of `algo=bc`. `conf/algo/` says what each means."""

    usual_mlp = ((128, 128), "relu")

    gamma: float = field(default=0.99, metadata=NO_KEY)
    curiosity: Schedule = field(default=NEVER, metadata=NO_KEY)
    constraints: dict[str, float] = field(default_factory=dict, metadata=NO_KEY)

    minibatch_size: Count

    def find_problems(self, job: JobSettings) -> Iterator[str]:
        yield from super().find_problems(job)
        if not job.collection.offline:
            yield (
                f"algo={self.name} would copy its own actions under collection={job.collection.name}. "
                "Set collection=dataset, or go on with algo=ppo."
            )


@dataclass(frozen=True, kw_only=True)
class PqnSettings(NoAdvantageSettings):
    """The keys of `algo=pqn`. `conf/algo/` says what each means."""

    usual_mlp = ((128, 128), "relu")
    is_greedy = True

    lam: Fraction = field()
    epsilon: Annotated[Schedule, Range(0, 1)]
    epochs: Passes
    minibatch_size: Count

    def speed_advice(self, job: JobSettings) -> str | None:
        return _fewer_epochs(self.epochs)

    def exploration_advice(self, env_steps: int) -> str:
        return _more_epsilon(self.epsilon(env_steps))


def _fewer_epochs(epochs: int) -> str | None:
    return f"Try algo.epochs={epochs - 1}." if epochs > 1 else None


def _more_epsilon(epsilon: float) -> str:
    return f"algo.epsilon={min(1, max(0.2, 2 * epsilon)):.1g}"


@dataclass(frozen=True, kw_only=True)
class OffPolicySettings(NoAdvantageSettings):
    """The keys of every algorithm that learns from replayed transitions. `conf/algo/` says what each means."""

    updates_per_step: Annotated[float, Range(0, 1000, above=True)]
    minibatch_size: Annotated[int, Range(1, 2**16)]
    n_step: Annotated[int, Range(1, 10_000)]
    target_period: Count
    target_rate: Annotated[float, Range(0, 1, above=True)]
    sequence_length: Annotated[int, Range(1, 10_000)] | None = field(default=None, metadata=ADDED)
    burn_in: Annotated[int, Range(0, 10_000)] = field(default=0, metadata=ADDED)

    def find_problems(self, job: JobSettings) -> Iterator[str]:
        yield from super().find_problems(job)
        if self.draws().spans_rollouts and (job.pipeline.hindsight or job.pipeline.demonstrations):
            yield "algo.sequence_length and algo.burn_in do not work with hindsight or with demonstrations."

    def find_warnings(self, job: JobSettings) -> Iterator[str]:
        yield from super().find_warnings(job)
        if self.n_step > (length := job.collection.rollout_length) and not self.draws().sequence_length:
            yield (
                f"algo.n_step={self.n_step} is longer than a rollout of {length} steps, which ends each window. "
                f"Set collection.rollout_length={4 * self.n_step}."
            )

    def speed_advice(self, job: JobSettings) -> str | None:
        return f"Try algo.updates_per_step={self.updates_per_step / 2:g}, or a narrower network."

    def draws(self) -> ReplaySpec:
        sequences = self.built_in("sequence_length", None), self.built_in("burn_in", 0)
        return ReplaySpec(self.updates_per_step, self.minibatch_size, self.n_step, *sequences)


@dataclass(frozen=True, kw_only=True)
class DqnSettings(OffPolicySettings):
    """The keys of `algo=dqn`. `conf/algo/` says what each means."""

    fixed_keys = (*OffPolicySettings.fixed_keys, "dueling")
    usual_mlp = ((128, 128), "relu")

    epsilon: Annotated[Schedule, Range(0, 1)]
    epsilon_spread: NonNegative
    double: bool
    dueling: bool
    huber_delta: Positive | None

    def exploration_advice(self, env_steps: int) -> str:
        return _more_epsilon(self.epsilon(env_steps))


@dataclass(frozen=True, kw_only=True)
class TwinCriticSettings(OffPolicySettings):
    usual_mlp = ((128, 128), "relu")

    critic_lr_factor: Positive = 1.0
    random_steps: Whole
    critic_steps: Whole = 0
    endless_pessimism: Fraction = field(default=1.0, metadata=ADDED)

    def exploration_advice(self, env_steps: int) -> str:
        return f"algo.random_steps={max(10_000, 4 * self.random_steps)}"


@dataclass(frozen=True, kw_only=True)
class SacSettings(TwinCriticSettings):
    """The keys of `algo=sac`. `conf/algo/` says what each means."""

    loaded_kl_coeff: Rate = NEVER
    temperature: Positive
    temperature_lr: NonNegative
    target_entropy: Annotated[float, Range(-math.inf, 0.69)]  # A uniform number from -1 to 1 has an entropy of log 2.
    pessimism: Fraction = 1.0
    actor_pessimism: Fraction = 1.0
    critic_steps_noise: NonNegative = field(default=0.0, metadata=ADDED)
    center_entropy: bool = field(default=False, metadata=ADDED)
    policy_delay: Count = field(default=1, metadata=ADDED)


@dataclass(frozen=True, kw_only=True)
class Td3Settings(TwinCriticSettings):
    """The keys of `algo=td3`. `conf/algo/` says what each means."""

    noise: Rate
    target_noise: NonNegative
    target_noise_clip: NonNegative
    policy_delay: Count
    saturation_coeff: NonNegative
    pessimism: Fraction = field(default=1.0, metadata=ADDED)


@dataclass(frozen=True, kw_only=True)
class IqlSettings(OffPolicySettings):
    """The keys of `algo=iql`. `conf/algo/` says what each means."""

    usual_mlp = ((128, 128), "relu")

    expectile: Annotated[float, Range(0.5, 0.999)]
    beta: NonNegative
    max_weight: Annotated[float, Range(1, 1e6)]

    def exploration_advice(self, env_steps: int) -> str:
        return f"algo.beta={self.beta / 2:g}"


BUILT_IN: dict[str, type[AlgoSettings]] = {
    "impala": ImpalaSettings,
    "appo": AppoSettings,
    "ppo": PpoSettings,
    "ppg": PpgSettings,
    "pqn": PqnSettings,
    "dqn": DqnSettings,
    "sac": SacSettings,
    "td3": Td3Settings,
    "bc": BcSettings,
    "iql": IqlSettings,
}
