"""The data that flows from envs to the learner. `T` counts steps and `B` columns."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

A = TypeVar("A")  # NumPy arrays in a rollout, tensors in a batch


@dataclass
class Columns(Generic[A]):
    """One policy's experience, time-major, with a column for each env (or each agent of each env).

    The row after an episode's end holds its true last observation and is not valid. So the
    observation that step `t` led to is always `obs[t + 1]`. If an env withholds that observation at a time limit,
    the last step is not valid either, and the one before it is the truncated one.
    """

    obs: dict[str, A]  # [T + 1, B, ...], by part of the observation
    starts: A  # [T + 1, B], whether the observation is an episode's first
    actions: A  # [T, B, K], as sampled, and squashed if the head says so: not clipped, scaled or offset
    rewards: A  # [T, B]
    log_probs: A  # [T, B], under the policy that acted
    terminated: A  # [T, B]
    truncated: A  # [T, B]
    valid: A  # [T, B]
    weight: A  # [T, B], validity times interest, times replay's importance weight
    state: A  # [1, B, H], the memory before the first row; H is 0 without memory
    extras: dict[str, A] = field(default_factory=dict)  # [T, B, ...], of `env.sums` and of the agent's `act`

    def map(self, function: Callable[..., Any], *others: "Columns[Any]") -> "Columns[Any]":
        """Call `function` on each array, together with the same array of each of `others`."""
        every = (self, *others)
        arrays = {name: function(*(getattr(one, name) for one in every)) for name in _ARRAYS}
        obs = {key: function(*(one.obs[key] for one in every)) for key in self.obs}
        extras = {key: function(*(one.extras[key] for one in every)) for key in self.extras}
        return Columns(obs=obs, extras=extras, **arrays)


_ARRAYS = tuple(item.name for item in fields(Columns) if item.name not in ("obs", "extras"))


@dataclass
class Episodes:
    """Finished episodes, oldest first."""

    envs: np.ndarray  # [N], which of the worker's envs played it
    lengths: np.ndarray  # [N]
    returns: dict[str, np.ndarray]  # [N] by policy: raw, and averaged over the policy's agents
    info: dict[str, np.ndarray] = field(default_factory=dict)  # [N] by key: last values and sums; NaN if absent

    def select(self, chosen: np.ndarray) -> "Episodes":
        returns, info = ({key: x[chosen] for key, x in each.items()} for each in (self.returns, self.info))
        info = {key: values for key, values in info.items() if not np.isnan(values).all()}
        return Episodes(self.envs[chosen], self.lengths[chosen], returns, info)


class Game(NamedTuple):
    """An episode against a member of a league."""

    opponent: str
    points: float  # the learner's: 1 for a win, and a half for a draw


@dataclass(eq=False)
class RolloutInfo:
    """What is known of a rollout besides its arrays. It follows them through the pipeline."""

    version: int  # of the weights that acted
    env_steps: np.ndarray  # [envs], valid steps of each env
    agent_steps: dict[str, int]  # valid rows by policy
    episodes: Episodes
    stream: int  # names the runner, whose rollouts carry on from each other
    index: int  # the rollout's place in its stream
    started: float  # Unix time
    env_seconds: float
    seconds: float  # the whole time, of which acting took all but `env_seconds`
    cpu_seconds: float = 0.0  # CPU time of the worker's whole process meanwhile
    worker: int = 0
    dropped: bool = False  # If so, its columns are still in the batch, but masked out.
    games: list[Game] = field(default_factory=list)
    env_fallback: str | None = None  # why envs that were to run compiled have run in Python
    acting_fallback: str | None = None  # why an agent that was to act compiled has acted on torch
    rows: dict[str, np.ndarray] = field(default_factory=dict)  # [B] by policy, played before any padding

    @property
    def steps(self) -> int:
        return int(self.env_steps.sum())


@dataclass
class Rollout:
    """One worker's experience over `T` steps."""

    columns: dict[str, Columns[np.ndarray]]  # by policy
    info: RolloutInfo


class Exploration:
    """How workers choose actions while they train, in place of sampling the policy.

    It is pickled and sent with each version of the weights, so it holds settings and keeps no state of its own.
    """

    def act(
        self, outputs: np.ndarray, legal: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions `[B, K]`, and the log-probability `[B]` with which they were chosen.

        For K discrete choices, `outputs` and `legal` are `[B, K, M]`: the acting head's number for each option, and
        whether it may be taken. For a Box, `outputs` is `[B, K, 2]`, a mean and a log deviation, and `legal` is None.
        With both, the choices come first, and `legal` covers them alone.
        """
        raise NotImplementedError

    def for_envs(self, places: np.ndarray) -> "Exploration":
        """Return the exploration that one worker uses.

        `places` is `[B]`: `i / (N - 1)` for a column that plays env `i` of the job's N.
        """
        return self


@dataclass(frozen=True)
class Snapshot:
    """What is published to the workers: the bytes of the weights of each policy, normaliser included."""

    version: int
    weights: dict[str, np.ndarray]
    explorations: dict[str, Exploration] = field(default_factory=dict)  # A policy that has none is sampled.
    attributes: dict[str, float] = field(default_factory=dict)  # the curriculum's values, to set on every env
    opponents: dict[str, float] = field(default_factory=dict)  # each league member's chance; it is in `weights` too
