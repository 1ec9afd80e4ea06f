"""Random network distillation (Burda et al. 2019): a bonus where one network has not learned to match another.

It learns beside a policy's own algorithm, which sees the bonus as part of the rewards.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from pronk.agents.policy import Policy
from pronk.algorithms.bases.algorithm import Loss, Mean
from pronk.algorithms.bases.minibatch import Epochs, Rows
from pronk.algorithms.companions.companion import Companion, Embedding, Precompute
from pronk.config.algo_base import AlgoSettings
from pronk.rollout import Columns

OUTPUTS = 32
MINIBATCH = 256  # rows
FIRST_HORIZON = 5  # steps, until the env pays. A smaller bonus would be lost in the noise of the advantages
LONGER = 2  # steps, for each step that the env pays for
LONGEST_HORIZON = 1000  # steps, for a discount at or near 1
STUDIED = 4  # The predictor learns from one row in so many, so that novelty lasts until the policy has acted on it.


class Curiosity(Companion):
    def __init__(self, settings: AlgoSettings, policy: Policy, seed: int, total: Callable[[Tensor], Tensor]) -> None:
        super().__init__(settings, policy, seed, total)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.predictor = Embedding(policy, OUTPUTS).to(policy.device)
            self.target = Embedding(policy, OUTPUTS).to(policy.device).requires_grad_(False).eval()
        self.usual = torch.zeros((), device=policy.device)  # the mean error on the newest fresh batch
        self.widest = torch.zeros((), device=policy.device)  # the largest deviation of the errors in any fresh batch
        self.paid = torch.zeros((), device=policy.device)  # the number of fresh steps that have had a reward

    def parameters(self) -> list[nn.Parameter]:
        return list(self.predictor.parameters())

    def learns_from(self, fresh: bool, updates: int) -> bool:
        """Learn from fresh rows alone, so that replaying an observation does not make it familiar."""
        return fresh

    def counters(self) -> dict[str, float]:
        return {"curiosity": float(self.usual)}

    def errors(self, rows: Rows) -> Tensor:
        parts = self.policy.inputs(rows.obs)
        return (self.predictor(parts, rows) - self.target(parts, rows)).square().mean(-1)

    @torch.no_grad()
    def novelty(self, rows: Rows) -> dict[str, Tensor]:
        return {"errors": self.errors(rows).sqrt()}

    def bonus(self, batch: Columns[Tensor], fresh: bool, precompute: Precompute) -> Tensor:
        """Return each step's bonus, as `[T, B]`. It is 0 on average, so ending an episode neither gains nor loses any.

        Its unit never shrinks, so it fades as the errors do. As the env pays, it comes to be spread over the
        discount's whole horizon. One deviation of it in every step for ever is then worth no more than a usual scaled
        return, so it does not keep the policy from a reward that has been found.
        """
        errors = precompute(self.novelty, _led_to(batch))["errors"]
        if fresh:
            counted = errors * batch.valid
            terms = (batch.valid, counted, counted.square(), batch.valid & (batch.rewards != 0))
            rows, total, squares, paid = self.total(torch.stack([one.sum().float() for one in terms]))
            self.paid.add_(paid)
            self.usual.copy_(total / rows.clamp(min=1))
            deviation = (squares / rows.clamp(min=1) - self.usual.square()).clamp(min=0).sqrt()
            self.widest.copy_(self.widest.maximum(deviation))
        whole = 1 / max(1 - self.settings.gamma, 1 / LONGEST_HORIZON)
        # Values that are learned from replay would stay inflated by a larger bonus long after it had gone.
        first = whole if self.settings.draws() else FIRST_HORIZON
        horizon = (first + LONGER * self.paid).clamp(max=whole)
        unit = self.widest.maximum(0.01 * self.usual)  # Errors that differ only by rounding are not blown up.
        return (errors - self.usual) * batch.valid / (horizon * unit + 1e-12) * self.settings.curiosity(self.env_steps)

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
        return super().state_dict() | networks | {"usual": self.usual, "widest": self.widest, "paid": self.paid}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.predictor.load_state_dict(state["predictor"])
        self.target.load_state_dict(state["target"])
        self.usual.copy_(state["usual"])
        self.widest.copy_(state["widest"])
        self.paid.copy_(state["paid"])


def _led_to(batch: Columns[Tensor]) -> Rows:
    """Return rows that have the observation after each step."""
    obs = {name: x[1:] for name, x in batch.obs.items()}
    return Rows(obs, batch.starts[1:], batch.state[..., :0], batch.valid, batch.weight, {})
