"""What learns beside a policy's own algorithm, with weights of its own, and adds to the rewards that it sees."""

import dataclasses
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from pronk.agents.agent import Agent
from pronk.agents.parts.layers import linear
from pronk.agents.tower import Tower
from pronk.algorithms.bases.algorithm import Algorithm
from pronk.algorithms.bases.minibatch import Rows
from pronk.config.algo_base import AlgoSettings
from pronk.rollout import Columns

HIDDEN = (64, 64)
LR = 1e-3

Precompute = Callable[[Callable[[Any], dict[str, Tensor]], Any], dict[str, Tensor]]


class Embedding(nn.Module):
    """A small network on the policy's observations, with no memory."""

    def __init__(self, policy: Agent, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        blueprint = dataclasses.replace(policy.blueprint, hidden=HIDDEN, activation="relu", memory="none")
        self.tower = Tower(blueprint, blueprint.spaces.inputs)
        self.head = linear(self.tower.width, outputs, gain)

    def forward(self, parts: dict[str, Tensor], rows: Rows) -> Tensor:
        return self.head(self.tower(parts, rows.starts, rows.state, False))


class Companion(Algorithm[AlgoSettings]):
    """A second algorithm beside a policy's own. It starts from the same seed in every learner."""

    def __init__(self, settings: AlgoSettings, *others: Any) -> None:
        super().__init__(settings, *others)
        self.loaded_policy = None

    def bonus(self, batch: Columns[Tensor], fresh: bool, precompute: Precompute) -> Tensor:
        """Return what to add to each step's scaled reward, as `[T, B]`."""
        raise NotImplementedError

    def learns_from(self, fresh: bool, updates: int) -> bool:
        """Say whether `losses` is to be given a batch whose bonus has just been worked out."""
        raise NotImplementedError

    def learning_rate(self, optimizer: str) -> float:
        return LR
