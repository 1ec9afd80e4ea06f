"""Random network distillation (Burda et al. 2019): a bonus where one network has not learned to match another.

It learns beside a policy's own algorithm, which sees the bonus as part of the rewards.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from pronk.algorithms.base import Algorithm, Loss, Mean
from pronk.algorithms.minibatch import Epochs, Rows
from pronk.config.algorithms import AlgoSettings
from pronk.networks.layers import linear
from pronk.networks.network import Policy
from pronk.networks.rewards import RewardScaler, RewardSums
from pronk.networks.tower import Tower
from pronk.rollout import Columns

HIDDEN = (64, 64)
OUTPUTS = 32
LR = 1e-3
MINIBATCH = 256  # rows
STUDIED = 4  # the predictor learns from one row in so many, so that novelty lasts until the policy has acted on it

Precompute = Callable[[Callable[[Any], dict[str, Tensor]], Any], dict[str, Tensor]]


class Embedding(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        blueprint = dataclasses.replace(policy.blueprint, hidden=HIDDEN, activation="relu", memory="none")
        self.tower = Tower(blueprint, blueprint.spaces.inputs)
        self.head = linear(self.tower.width, OUTPUTS, 1.0)

    def forward(self, parts: dict[str, Tensor], rows: Rows) -> Tensor:
        return self.head(self.tower(parts, rows.starts, rows.state, False))


class Curiosity(Algorithm[AlgoSettings]):
    def __init__(self, settings: AlgoSettings, policy: Policy, seed: int, total: Callable[[Tensor], Tensor]) -> None:
        """All learners give it the same seed."""
        super().__init__(settings, policy, seed, total)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.predictor = Embedding(policy).to(policy.device)
            self.target = Embedding(policy).to(policy.device).requires_grad_(False).eval()
        self.usual = torch.zeros((), device=policy.device)  # the mean error on the newest fresh batch
        self.scaler = RewardScaler("scaled", settings.gamma, policy.device)

    def parameters(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.predictor.parameters() if parameter.requires_grad]

    def learning_rate(self, optimizer: str) -> float:
        return LR

    def errors(self, rows: Rows) -> Tensor:
        parts = self.policy.inputs(rows.obs)
        return (self.predictor(parts, rows) - self.target(parts, rows)).square().mean(-1)

    @torch.no_grad()
    def novelty(self, rows: Rows) -> dict[str, Tensor]:
        return {"errors": self.errors(rows).sqrt()}

    def bonus(self, batch: Columns[Tensor], fresh: bool, precompute: Precompute) -> Tensor:
        """`[T, B]`, in units in which its discounted sums are near 1.

        It is 0 on average, so that ending an episode neither gains nor loses any.
        """
        errors = precompute(self.novelty, _led_to(batch))["errors"]
        if fresh:
            total, rows = self.total(torch.stack([(errors * batch.valid).sum(), batch.valid.sum()]))
            self.usual.copy_(total / rows.clamp(min=1))
        surprise = (errors - self.usual) * batch.valid
        if fresh:
            self.scaler.use_gamma(self.settings.gamma)
            gamma, *sums = self.scaler.measure(dataclasses.replace(batch, rewards=surprise), [None])
            self.scaler.add(RewardSums(gamma, *self.total(torch.stack(sums))))
        return self.scaler(surprise)

    def losses(self, batch: Columns[Tensor]) -> Iterator[Loss]:
        every = Epochs.shuffled(_led_to(batch), 1, MINIBATCH, False, self.generator)
        assert every.order is not None
        studied = every.order[:, : max(1, every.order.shape[1] // STUDIED)]
        yield from self.take_steps(self.minibatch_loss, Epochs(every.data, 1, studied, MINIBATCH))

    def minibatch_loss(self, rows: Rows) -> Loss:
        mean = Mean(rows)
        return Loss(mean(self.errors(rows)), mean.steps, optimizer="curiosity")

    def state_dict(self) -> dict[str, Any]:
        networks = {"predictor": self.predictor.state_dict(), "target": self.target.state_dict()}
        return super().state_dict() | networks | {"usual": self.usual, "scaler": self.scaler.statistics()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.predictor.load_state_dict(state["predictor"])
        self.target.load_state_dict(state["target"])
        self.usual.copy_(state["usual"])
        self.scaler.load_statistics(state["scaler"])


def _led_to(batch: Columns[Tensor]) -> Rows:
    """The observation after each step."""
    obs = {name: x[1:] for name, x in batch.obs.items()}
    return Rows(obs, batch.starts[1:], batch.state[..., :0], batch.valid, batch.weight, {})
