"""The settings that every algorithm has, and what it may ask of the rest of a job.

They are apart from `algorithms/` so that a job is checked before torch has loaded.
"""

import inspect
import math
from collections.abc import Iterator
from dataclasses import MISSING, dataclass, field
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pronk.config.sections import CollectionSettings, LearnersSettings, ModelSettings, PipelineSettings
from pronk.config.values import Fraction, NonNegative, Positive, Range, Schedule, Whole
from pronk.errors import is_users

Rate = Annotated[Schedule, Range(0, math.inf)]
NO_KEY = {"key": False}  # for a field that has no effect on an algorithm
ADDED = {"built_in": True}  # for a field whose name a user's settings may have for a purpose of their own
ADDED_VALUES: dict[str, list[Any]] = {  # that `conf/algo/` gives to such fields
    "optimizer": ["adam"], "weight_decay": [0], "sequence_length": [None], "burn_in": [0], "policy_delay": [2],
    "bounds_coeff": [0, 0.05], "pessimism": [0.5], "center_entropy": [True],
}  # fmt: skip
NEVER = Schedule(((0, 0.0),))
ANY_NOISE = Schedule(((0, 2.0),))  # the greatest log deviation that a policy can have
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
        users = [kind for kind in type(self).__mro__ if is_users(kind.__module__)]
        declared = {key for kind in users for key in inspect.get_annotations(kind)}
        for key in sorted(declared & ADDED_VALUES.keys() & self.__dataclass_fields__.keys()):
            default = self.__dataclass_fields__[key].default
            value = getattr(self, key)
            if default not in (value, MISSING) and value in ADDED_VALUES[key]:
                yield f"algo.{key} is {value}, as in pronk's YAML, and not {default}. If you mean that, set it."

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
