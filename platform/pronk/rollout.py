"""The data that flows from envs to the learner. `T` counts steps and `B` columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Generic, TypeVar

import numpy as np

A = TypeVar("A")  # NumPy arrays in a rollout, tensors in a batch


@dataclass
class Columns(Generic[A]):
    """One policy's experience, time-major, with a column for each env (or each agent of each env).

    The row after an episode's end holds its true last observation and is not valid. So the
    observation that step `t` led to is always `obs[t + 1]`.
    """

    obs: dict[str, A]  # [T + 1, B, ...], by part of the observation
    starts: A  # [T + 1, B], whether the observation is an episode's first
    actions: A  # [T, B, K], as sampled: not clipped, scaled or offset
    rewards: A  # [T, B]
    log_probs: A  # [T, B], under the policy that acted
    terminated: A  # [T, B]
    truncated: A  # [T, B]
    valid: A  # [T, B]
    weight: A  # [T, B], validity times replay's importance weight
    state: A  # [1, B, H], the memory before the first row; H is 0 without memory

    def map(self, function: Callable[..., Any], *others: "Columns[Any]") -> "Columns[Any]":
        """Call `function` on each array, together with the same array of each of `others`."""
        every = (self, *others)
        arrays = {name: function(*(getattr(one, name) for one in every)) for name in _ARRAYS}
        return Columns(obs={key: function(*(one.obs[key] for one in every)) for key in self.obs}, **arrays)


_ARRAYS = tuple(item.name for item in fields(Columns) if item.name != "obs")


@dataclass
class Episodes:
    """Finished episodes, oldest first."""

    envs: np.ndarray  # [N], which of the worker's envs played it
    lengths: np.ndarray  # [N]
    returns: dict[str, np.ndarray]  # [N] by policy: raw, and averaged over the policy's agents


@dataclass(eq=False)
class Receipt:
    """What is known of a rollout besides its arrays. It follows them through the pipeline."""

    version: int  # of the weights that acted
    env_steps: np.ndarray  # [envs], valid steps of each env
    agent_steps: dict[str, int]  # valid rows by policy
    episodes: Episodes
    return_squares: dict[str, float]  # by policy, the sum of squared running discounted returns
    stream: int  # names the runner, whose rollouts carry on from each other
    index: int  # the rollout's place in its stream
    started: float  # Unix time
    env_seconds: float
    seconds: float  # in all, so acting took the difference
    worker: int = 0
    dropped: bool = False  # its columns are still in the batch, but masked out

    @property
    def steps(self) -> int:
        return int(self.env_steps.sum())


@dataclass
class Rollout:
    columns: dict[str, Columns[np.ndarray]]  # by policy
    receipt: Receipt


@dataclass
class Batch:
    """What one update learns from: whole rollouts side by side, as tensors on the learner's device."""

    columns: dict[str, Columns[Any]]  # by policy
    receipts: Sequence[Receipt]  # of its rollouts, in column order; empty when the batch is a reuse
    steps: int  # valid env steps
    errors: dict[str, Any] = field(default_factory=dict)  # [B] by policy, left by the learner for replay
    learned: list[str] = field(default_factory=list)  # the policies that have learned from it
    copied: Any = None  # on CUDA, the event that follows the copy to the device

    @property
    def fresh(self) -> bool:
        return bool(self.receipts)

    @property
    def kept(self) -> list[Receipt]:
        return [receipt for receipt in self.receipts if not receipt.dropped]


@dataclass(frozen=True)
class Snapshot:
    """Published weights: a flat, read-only array for each policy, normaliser included."""

    version: int
    weights: dict[str, np.ndarray]
