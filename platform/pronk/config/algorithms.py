"""Each algorithm's settings, with what it asks of the rest of a job. `conf/algo/` has the defaults and their meanings.

They are apart from `algorithms/` so that a job is checked before torch has loaded.
"""

import math
from collections.abc import Iterator
from dataclasses import MISSING, Field, dataclass, field, fields
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pronk.config.sections import CollectionSettings, LearnersSettings, ModelSettings, PipelineSettings
from pronk.config.values import Count, Fraction, NonNegative, Positive, Range, Schedule, Whole, round_up

Rate = Annotated[Schedule, Range(0, math.inf)]
NO_KEY = {"key": False}  # for a field that has no effect on an algorithm
ADDED = {"built_in": True}  # for a field whose name a user's settings may have for a purpose of their own
ADDED_VALUES: dict[str, list[Any]] = {  # that `conf/algo/` gives to such fields
    "optimizer": ["adam"], "weight_decay": [0], "sequence_length": [None], "burn_in": [0], "policy_delay": [2],
    "bounds_coeff": [0, 0.05], "pessimism": [0.5], "center_entropy": [True],
}  # fmt: skip
NEVER = Schedule(((0, 0.0),))
ANY_NOISE = Schedule(((0, 2.0),))  # the greatest log deviation that a policy can have
Passes = Annotated[int, Range(1, 1000)]
Beta = Annotated[float, Range(0, 0.999999)]


@dataclass(frozen=True)
class JobSettings:
    """What an algorithm's settings are told of the rest of the job."""

    collection: CollectionSettings
    pipeline: PipelineSettings
    learners: LearnersSettings
    model: ModelSettings
    batch_size: int  # rows


class ReplaySpec(NamedTuple):
    """What an algorithm asks of `pipeline=transitions`."""

    updates_per_step: float  # for each env step of the whole job
    minibatch_size: int  # transitions in each update
    n_step: int  # steps in each window
    sequence_length: int | None = None  # steps to learn from in each window, if it is a sequence
    burn_in: int = 0  # steps before those

    @property
    def spans_rollouts(self) -> bool:
        return bool(self.sequence_length or self.burn_in)


@dataclass(frozen=True, kw_only=True)
class AlgoSettings:
    """The keys that every algorithm has. A user's algorithm extends it with keys of its own."""

    # The keys that decide which weights there are. They cannot change on resume, or differ between policies.
    fixed_keys: ClassVar[tuple[str, ...]] = ("name", "_target_", "optimizer")
    # The hidden layers and the activation of an MLP, where `model` leaves them null.
    usual_mlp: ClassVar[tuple[tuple[int, ...], str]] = ((64, 64), "tanh")
    # Whether it reads the batch's `log_probs`.
    weighs_actions: ClassVar[bool] = False
    # Whether its policy takes the action of the greatest value, and so gives the others no chance.
    is_greedy: ClassVar[bool] = False

    name: str
    _target_: str | None = None
    lr: Rate
    gamma: Annotated[float, Range(0, 1, above=True)]
    lam: Fraction
    entropy_coeff: Rate
    value_coeff: NonNegative
    standardize_advantages: bool
    max_grad_norm: Positive | None
    adam_beta1: Beta
    adam_beta2: Beta
    adam_eps: Positive
    optimizer: Literal["adam", "adamw", "muon"] | dict[str, Any] = field(default="adam", metadata=ADDED)
    weight_decay: NonNegative = field(default=0.0, metadata=ADDED)
    critic_lr_factor: Positive = 1.0
    noise_lr_factor: Positive = 1.0
    bounds_coeff: NonNegative = field(default=0.0, metadata=ADDED)
    log_std_ceiling: Annotated[Schedule, Range(-10, 2)] = field(default=ANY_NOISE, metadata=ADDED)
    outlier_memory: Whole = 0
    curiosity: Rate = NEVER
    constraints: dict[str, float] = field(default_factory=dict, metadata=ADDED)
    critic_steps: Whole = field(default=0, metadata=ADDED)
    loaded_kl_coeff: Rate = NEVER

    @property
    def budgets(self) -> dict[str, float]:
        """Give `algo.constraints`, in an order that does not depend on how they were typed."""
        return dict(sorted(self.built_in("constraints", {}).items()))

    @property
    def is_curious(self) -> bool:
        """Whether pronk's curiosity is on. A `curiosity` that a user's settings declare is left to their algorithm."""
        return self.__dataclass_fields__["curiosity"].default is NEVER and self.curiosity.peak > 0

    def built_in(self, key: str, usual: Any) -> Any:
        """Read a key, unless a user's settings declare it again. It is then theirs, and pronk takes the usual value."""
        return getattr(self, key) if "built_in" in self.__dataclass_fields__[key].metadata else usual

    def find_problems(self, job: JobSettings) -> Iterator[str]:
        """Yield the reasons to refuse the job, each with the override that mends it."""
        if all(value == 0 for _, value in self.lr.points):
            yield "algo.lr must be above 0 at some point, or nothing is learned. Set algo.lr=1e-3."
        if job.collection.offline and self.is_curious:
            yield "algo.curiosity explores an env, and collection=dataset steps none. Set algo.curiosity=0."
        if job.collection.offline and self.budgets:
            yield "algo.constraints needs each step's cost, which a dataset is not read for. Remove it."
        if job.collection.offline and self.weighs_actions:
            yield (
                f"algo={self.name} needs the chance with which each action was taken, and a dataset has none. "
                "Set algo=bc or algo=iql."
            )

    def find_warnings(self, job: JobSettings) -> Iterator[str]:
        """Yield a warning for each choice that is allowed, but seldom meant."""
        for key, usual in ADDED_VALUES.items():
            own = self.__dataclass_fields__.get(key)
            value = getattr(self, key, None)
            if own and own not in _pronks_fields() and own.default not in (value, MISSING) and value in usual:
                yield f"algo.{key} is {value}, as in pronk's YAML, and not {own.default}. If you mean that, set it."

    def rows_stored(self, job: JobSettings) -> dict[str, int]:
        """Count the rows that the algorithm keeps in memory, by the key that sets their number."""
        return {}

    def speed_advice(self, job: JobSettings) -> str | None:
        """Say what to try when the learner is the bottleneck."""
        return None

    def shares_encoder(self) -> bool | None:
        """Say whether actor and critic share a network when `model.shared` is null. None leaves it to the encoder."""
        return None

    def exploration_advice(self, env_steps: int) -> str:
        """Return an override that makes the algorithm explore more."""
        return f"algo.entropy_coeff={max(0.01, 3 * self.entropy_coeff(env_steps)):.1g}"

    def draws(self) -> ReplaySpec | None:
        """Return how the algorithm draws replayed transitions, or None if it learns from whole rollouts."""
        return None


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


def _pronks_fields() -> list[Field[Any]]:
    return [one for settings in BUILT_IN.values() for one in fields(settings)]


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
