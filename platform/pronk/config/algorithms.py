"""The settings of each algorithm. `conf/algo/` holds their defaults and says what they mean."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pronk.config.values import Count, Fraction, NonNegative, Positive, Range, Schedule, Whole

Rate = Annotated[Schedule, Range(0, math.inf)]
Beta = Annotated[float, Range(0, 0.999999)]


@dataclass(frozen=True, kw_only=True)
class AlgoSettings:
    """What every algorithm has. A user's algorithm extends it with keys of its own."""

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


@dataclass(frozen=True, kw_only=True)
class ImpalaSettings(AlgoSettings):
    rho_clip: Positive
    c_clip: Positive
    pg_rho_clip: Positive


@dataclass(frozen=True, kw_only=True)
class AppoSettings(ImpalaSettings):
    clip: Positive
    target_period: Count
    target_ratio_clip: Positive
    kl_coeff: NonNegative
    kl_target: Positive | None


@dataclass(frozen=True, kw_only=True)
class PpoSettings(AlgoSettings):
    clip: Positive
    epochs: Count
    minibatch_size: Count
    value_clip: Positive | None
    kl_stop: Positive | None


@dataclass(frozen=True, kw_only=True)
class PpgSettings(PpoSettings):
    architecture: Literal["dual", "detach"]
    policy_iterations: Count
    aux_start_steps: Whole
    aux_epochs: Count
    aux_minibatch_size: Count
    aux_lr: Rate
    clone_coeff: NonNegative


BUILT_IN: dict[str, type[AlgoSettings]] = {
    "impala": ImpalaSettings,
    "appo": AppoSettings,
    "ppo": PpoSettings,
    "ppg": PpgSettings,
}
