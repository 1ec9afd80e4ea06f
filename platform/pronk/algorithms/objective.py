"""The one loss that IMPALA, APPO, PPO and PPG all minimise, as a description that either back end can evaluate."""

from dataclasses import dataclass, field
from typing import Literal

from torch import Tensor

from pronk.algorithms.minibatch import Rows
from pronk.policy.network import Policy


@dataclass(frozen=True, kw_only=True)
class Objective:
    """`policy + value_coeff * value - entropy_coeff * entropy + kl_coeff * KL(anchor || pi)`, a mean over valid steps.

    With `mu` the policy that acted, `A` the advantage and `r = pi / mu`:

        policy = -A log pi                                with no `clip`
        policy = -min(r A, clip(r, 1 - clip, 1 + clip) A)  with one
        value = (V - target)^2 / 2

    `returns` is where `A` and the target come from. `gae` is worked out before the first step. `vtrace` is worked out
    for each minibatch, from the weights as they are then. With `given` targets there is no policy term.
    """

    returns: Literal["gae", "vtrace", "given"]
    value_coeff: float
    entropy_coeff: float = 0.0
    clip: float | None = None
    value_clip: float | None = None  # the error is no less than that of a value kept this near its first
    detach_value: bool = False  # the value's gradient stops short of a shared network
    # Its distribution is taken once, before the first step. V-trace corrects towards it and not towards `pi`, and
    # `r = min(mu / anchor, ratio_cap) * pi / mu`.
    anchor: Policy | None = None
    ratio_cap: float = 1.0
    kl_coeff: float | Tensor | None = None
    aux_head: bool = False  # adds the `value` term of the head named `aux`

    @property
    def logged(self) -> dict[str, str]:
        """The name under which each term is logged."""
        if self.returns == "given":
            head = {"head_value": "aux_head_value"} if self.aux_head else {}
            return {"kl": "aux_clone_kl", "value": "aux_value"} | head
        terms = ["policy", "value", "entropy", "kl"] + ["clip_fraction"] * (self.clip is not None and not self.anchor)
        return {term: term for term in terms}


@dataclass
class Descent:
    """Epochs of minibatch steps down an objective."""

    objective: Objective
    rows: Rows  # `Rows.with_outcomes`, or else with `targets`
    epochs: int = 1
    minibatch_size: int | None = None  # None is the whole batch, in its own order
    kl_stop: float | None = None  # skip the remaining epochs once one's mean KL is above it
    optimizer: str = "main"
    # What the back end leaves:
    targets: Tensor = field(init=False)  # [T, B]
    kls: list[tuple[Tensor | float, Tensor | float]] = field(
        init=False
    )  # the last epoch's means, each with its valid steps

    @property
    def whole_columns(self) -> bool:
        """Whether a minibatch needs them, even of a policy with no memory."""
        return self.objective.returns != "gae" or self.minibatch_size is None
