"""Each algorithm's settings, with what it asks of the rest of a job. `conf/algo/` has the defaults and their meanings.

They are apart from `algorithms/` so that a job is checked before torch has loaded.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pronk.config.sections import CollectionSettings, LearnersSettings, ModelSettings, PipelineSettings
from pronk.config.values import Count, Fraction, NonNegative, Positive, Range, Schedule, Whole, round_up

Rate = Annotated[Schedule, Range(0, math.inf)]
Beta = Annotated[float, Range(0, 0.999999)]


@dataclass(frozen=True)
class JobSettings:
    """What an algorithm's settings are told of the rest of the job."""

    collection: CollectionSettings
    pipeline: PipelineSettings
    learners: LearnersSettings
    model: ModelSettings
    batch_size: int  # rows


@dataclass(frozen=True, kw_only=True)
class AlgoSettings:
    """What every algorithm has. A user's algorithm extends it with keys of its own."""

    # The keys that decide which weights there are. They cannot change on resume, or differ between policies.
    fixed_keys: ClassVar[tuple[str, ...]] = ("name", "_target_")

    name: str
    _target_: str | None = None
    lr: Rate
    critic_lr_factor: Positive = 1.0
    gamma: Annotated[float, Range(0, 1, above=True)]
    lam: Fraction
    entropy_coeff: Rate
    value_coeff: NonNegative
    standardize_advantages: bool
    max_grad_norm: Positive | None
    adam_beta1: Beta
    adam_beta2: Beta
    adam_eps: Positive

    def find_problems(self, job: JobSettings) -> Iterator[str]:
        """Reasons to refuse the job, each with the override that mends it."""
        if all(value == 0 for _, value in self.lr.points):
            yield "algo.lr must be above 0 at some point, or nothing is learned. Set algo.lr=1e-3."

    def find_warnings(self, job: JobSettings) -> Iterator[str]:
        """What is allowed, but seldom meant."""
        return iter(())

    def rows_stored(self, job: JobSettings) -> dict[str, int]:
        """The rows that the algorithm keeps in memory, by the key that sets their number."""
        return {}

    def speed_advice(self, job: JobSettings) -> str | None:
        """What to try when the learner is the bottleneck."""
        return None

    def shares_encoder(self) -> bool | None:
        """Whether actor and critic have one network when `model.shared` is null. None leaves it to the encoder."""
        return None


@dataclass(frozen=True, kw_only=True)
class ImpalaSettings(AlgoSettings):
    rho_clip: Positive
    c_clip: Positive
    pg_rho_clip: Positive
    epochs: Count = 1
    minibatch_size: Count | None = None

    def speed_advice(self, job: JobSettings) -> str | None:
        return f"Try algo.epochs={self.epochs - 1}." if self.epochs > 1 else None


@dataclass(frozen=True, kw_only=True)
class AppoSettings(ImpalaSettings):
    clip: Positive
    target_period: Count
    target_ratio_clip: Positive
    kl_coeff: NonNegative
    kl_target: Positive | None

    def find_problems(self, job: JobSettings) -> Iterator[str]:
        yield from super().find_problems(job)
        if self.kl_target is not None and self.kl_coeff == 0:
            yield "algo.kl_target adapts algo.kl_coeff, which is 0. Set algo.kl_coeff=1."


@dataclass(frozen=True, kw_only=True)
class PpoSettings(AlgoSettings):
    clip: Positive
    epochs: Count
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
    fixed_keys = (*PpoSettings.fixed_keys, "architecture")

    architecture: Literal["dual", "detach"]
    policy_iterations: Count
    aux_start_steps: Whole
    aux_epochs: Count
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
        # Twice, because the aux phase joins the stored batches into one.
        return {"algo.policy_iterations": 2 * self.policy_iterations * job.batch_size}

    def shares_encoder(self) -> bool:
        return self.architecture == "detach"


BUILT_IN: dict[str, type[AlgoSettings]] = {
    "impala": ImpalaSettings,
    "appo": AppoSettings,
    "ppo": PpoSettings,
    "ppg": PpgSettings,
}
