"""What every algorithm is, and the arithmetic that they share."""

import copy
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import torch
from torch import Tensor, nn

from pronk.agents.agent import Agent
from pronk.agents.blueprint import Blueprint, Head
from pronk.agents.parts.distributions import Distribution, Gaussian, Mixed
from pronk.agents.policy import Policy
from pronk.algorithms.bases.minibatch import Epochs, Rows, Summed, by_column, losses_of
from pronk.compiler.devices import to_device
from pronk.compiler.minibatches import mapped
from pronk.config.algo_base import ANY_NOISE, AlgoSettings
from pronk.errors import PronkError
from pronk.returns import gae
from pronk.rollout import Columns, Exploration

T = TypeVar("T")
S = TypeVar("S", bound=AlgoSettings)
OUTLIER = 5.0  # deviations below the mean


@dataclass
class Loss:
    """One gradient step's worth of work."""

    value: Tensor  # the mean over valid steps
    steps: Tensor  # the number of valid steps, which weights this learner's gradient among several
    metrics: dict[str, Tensor] = field(default_factory=dict)  # logged as loss/NAME
    errors: Tensor | None = None  # [B], how wrong the critic is on each column or window, for prioritised replay
    optimizer: str = "main"  # the parameter group that it trains; each name has an optimiser of its own


class StepRunner(Protocol):
    """The part of the compiled back end that takes an algorithm's steps from tapes."""

    def may_take_over(self) -> bool: ...

    def take_steps(self, step: Callable[[Any], Any], epochs: Epochs[Any], summed: str | None) -> Summed: ...

    def precompute(self, function: Callable[[Any], dict[str, Tensor]], data: Any) -> dict[str, Tensor]: ...


class Algorithm(Generic[S]):
    """The base of every algorithm. Subclass it, set `Settings`, and write `losses`. Each policy has an instance."""

    Settings: ClassVar[type[AlgoSettings]] = AlgoSettings
    _step_runner: "StepRunner | None" = None  # the compiled back end, while it takes the steps of a built-in `losses`

    def __init__(
        self, settings: S, policy: Policy, seed: int = 0, total: Callable[[Tensor], Tensor] = lambda x: x
    ) -> None:
        self.settings = settings  # A callback may replace it between updates, so read it each time.
        self.policy = policy
        self.generator = torch.Generator().manual_seed(seed)
        self.total = total  # It sums a tensor over the learners that run in step.
        self.env_steps = 0  # It is set before each update, for schedules.
        self._outliers = torch.zeros(2, dtype=torch.float64, device=policy.device)  # sum of squares, steps
        self._bounded = torch.tensor(policy.blueprint.spaces.actions.bounded, device=policy.device)
        self.loaded_policy = None
        if settings.loaded_kl_coeff.peak:
            self.loaded_policy = copy.deepcopy(policy).requires_grad_(False).eval()

    @classmethod
    def make_heads(cls, settings: S) -> dict[str, Head]:
        """Return the network's heads by name, one of which acts."""
        return {"action": Head(gain=0.01, acts=True), "value": Head(1, "critic")}

    @classmethod
    def make_agent(cls, settings: S) -> Callable[[Blueprint], Agent]:
        """Return the agent's class, or a `functools.partial` of it. An instance becomes `self.policy`."""
        return Policy

    def make_exploration(self) -> Exploration | None:
        """Return how workers are to explore with the next weights, or None to have them sample the policy."""
        return None

    def losses(self, batch: Columns[Tensor]) -> Iterator[Loss]:
        """Yield each loss of one update. It has been applied by the time the generator resumes."""
        raise NotImplementedError

    def take_steps(
        self, step: Callable[[T], Loss | Iterable[Loss]], epochs: Epochs[T], summed: str | None = None
    ) -> Generator[Loss, None, Summed]:
        """Yield what the method `step` gives for each minibatch. Return the last epoch's metric named `summed`."""
        if self._step_runner and self._step_runner.may_take_over():
            return self._step_runner.take_steps(step, epochs, summed)
        count = len(epochs.sizes)
        records: list[dict[str, Any]] = []
        errors = []
        for index in range(count):
            minibatch = mapped(epochs.minibatch(index), lambda x: to_device(x, self.policy.device))
            for loss in losses_of(step(minibatch)):
                if loss.errors is not None:
                    errors.append(loss.errors.detach())
                    loss.errors = epochs.errors_by_column(torch.cat(errors)) if index == count - 1 else None
                if summed in loss.metrics and index >= count - count // epochs.count:
                    records.append({"steps": loss.steps, str(summed): loss.metrics[str(summed)].detach()})
                yield loss
        return Summed.of(records, summed)

    def precompute(self, function: Callable[[T], dict[str, Tensor]], data: T) -> dict[str, Tensor]:
        """Call `function`, a method that needs no gradient, on the data. It is compiled as a step is."""
        return self._step_runner.precompute(function, data) if self._step_runner else function(data)

    def mean_over_learners(self, summed: Summed) -> Tensor:
        """Average a metric over the learners, so that they all make the same decision from it."""
        total, steps = self.total(torch.stack([torch.as_tensor(one, dtype=torch.float32) for one in summed]))
        return total / steps.clamp(min=1)

    def parameters(self) -> list[nn.Parameter]:
        """List the parameters that may be trained. One stays as it is for as long as it requires no gradient."""
        return list(self.policy.parameters())

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        """Return the weights that each optimiser steps. If `main` is the only group, any other name steps it too."""
        return {"main": self.parameters()}

    def learning_rate(self, optimizer: str) -> float:
        """Return the named optimiser's learning rate at this point of the run."""
        return self.settings.lr(self.env_steps)

    @torch.no_grad()
    def priority_errors(self, batch: Columns[Tensor]) -> Tensor:
        """Return the critic's error on each column, `[B]`. Prioritised replay uses it if no loss had `errors`."""
        if not hasattr(self.policy, "values"):
            raise PronkError(
                "pipeline.prioritized=true needs the size of each column's error. Give one Loss `errors`, of shape [B]."
            )
        values = self.policy.values(batch)
        _, advantages = gae(
            rewards=batch.rewards,
            values=values[:-1],
            next_values=values[1:],
            terminated=batch.terminated,
            truncated=batch.truncated,
            gamma=self.settings.gamma,
            lam=self.settings.lam,
        )
        return by_column(advantages, batch.valid)

    def counters(self) -> dict[str, float]:
        """Return current values, each of which is logged as algo/NAME."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """Return what a resumed run needs besides the policy and the optimisers, as tensors and plain values."""
        loaded = {"loaded_policy": self.loaded_policy.state_dict()} if self.loaded_policy else {}
        return {"generator": self.generator.get_state()} | loaded

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """On resume, take back what `state_dict` gave."""
        self.generator.set_state(state["generator"])
        if self.loaded_policy and "loaded_policy" in state:
            self.loaded_policy.load_weights(state["loaded_policy"])

    def held_near_loaded(self, loss: Loss, rows: Rows, dist: Distribution) -> Loss:
        """Add `algo.loaded_kl_coeff` times KL(the loaded policy || the policy) to a loss."""
        if self.loaded_policy:
            with torch.no_grad():
                loaded = self.loaded_policy.dist(rows)
            loss.metrics["loaded_kl"] = Mean(rows)(loaded.kl(dist))
            loss.value = loss.value + self.settings.loaded_kl_coeff(self.env_steps) * loss.metrics["loaded_kl"]
        return loss

    def held_within_bounds(self, loss: Loss, rows: Rows, dist: Distribution) -> Loss:
        """Add a penalty on mean actions that lie beyond their bounds, and on noise that is over `algo.log_std_ceiling`.

        The env gets the same clipped action from any mean beyond a bound, so nothing else would bring the mean back.
        """
        space = self.policy.blueprint.spaces.actions
        coeff = self.settings.built_in("bounds_coeff", 0)
        if coeff and type(dist) in (Gaussian, Mixed):  # Any other has its own way of keeping within bounds.
            means, log_stds = dist.parameters[..., len(space.sizes) :, :2].unbind(-1)
            most = self.settings.built_in("log_std_ceiling", ANY_NOISE)(self.env_steps)
            excess = (means.abs() - 1).relu().square() + (log_stds - most).relu()
            loss.value = loss.value + coeff * Mean(rows)((excess * self._bounded).sum(-1))
        return loss

    def standardize(self, advantages: Tensor, valid: Tensor) -> Tensor:
        """Standardise over all learners' batches, if the settings ask for it. `valid` may be each step's weight."""
        if not self.settings.standardize_advantages:
            return advantages
        masked = advantages.double() * valid
        sums = torch.stack([valid.sum().double(), masked.sum(), (masked * advantages).sum()])
        if memory := self.settings.outlier_memory:
            mean, variance = _moments(sums)
            below = (mean - advantages).relu().square()
            sums = torch.cat([sums, (below * valid * (below > OUTLIER**2 * variance)).sum().unsqueeze(0)])
        sums = self.total(sums)
        mean, variance = _moments(sums)
        if memory:
            # A rare penalty would be shrunk by its own batch's deviation, and the batches without one blown up.
            self._outliers.mul_((-sums[0] / memory).exp()).add_(torch.stack([sums[3], sums[0]]))
            lately = self._outliers[0] / self._outliers[1].clamp(min=1e-30)
            variance = (variance - sums[3] / sums[0].clamp(min=1e-30)).clamp(min=0) + lately
        deviation = variance.sqrt()
        # Advantages that differ only by rounding are not blown up.
        return (advantages - mean) / (deviation.maximum(1e-3 * mean.abs()) + 1e-8)

    def actor_critic_loss(
        self, mean: "Mean", policy: Tensor, value: Tensor, entropy: Tensor, **metrics: Tensor
    ) -> Loss:
        """Return the loss `policy + value_coeff * value - entropy_coeff * entropy`, from terms for each step."""
        bonus = self.settings.entropy_coeff(self.env_steps)
        terms = {
            "policy": mean(policy),
            "value": mean(value),
            "entropy": mean(entropy if bonus else entropy.detach()),
        }
        total = terms["policy"] + self.settings.value_coeff * terms["value"]
        return Loss(total - bonus * terms["entropy"] if bonus else total, mean.steps, terms | metrics)


def _moments(sums: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the variance, from a count, a sum and a sum of squares."""
    mean, mean_square = sums[1:3] / sums[0].clamp(min=1e-30)
    return mean, (mean_square - mean**2).clamp(min=0)


class Weighted(Protocol):
    """A batch or a minibatch."""

    valid: Tensor
    weight: Tensor


class Mean:
    """Averages over a batch's valid steps, with replay's importance weights. No valid step gives 0."""

    def __init__(self, batch: Weighted) -> None:
        self._shape = batch.valid.shape
        self.steps = batch.valid.sum()
        self._weights = (batch.weight / self.steps.clamp(min=1)).flatten()

    def __call__(self, x: Tensor) -> Tensor:
        if x.numel() != self._weights.numel():
            raise PronkError(f"Mean takes a number for each step, {list(self._shape)}, and was given {list(x.shape)}.")
        return torch.dot(x.flatten(), self._weights)


@torch.no_grad()
def add_critic_metrics(loss: Loss, batch: Weighted, values: Tensor, targets: Tensor) -> None:
    """Add the critic's explained variance, mean value and errors by column to a loss."""
    count = batch.valid.sum().clamp(min=1)

    def mean(x: Tensor) -> Tensor:
        return (x * batch.valid).sum() / count

    def variance(x: Tensor) -> Tensor:
        return mean((x - mean(x)).square())

    errors = targets - values
    explained = 1 - variance(errors) / variance(targets).clamp(min=1e-12)
    loss.metrics |= {"explained_variance": explained.clamp(min=-1), "value_mean": mean(values)}
    loss.errors = by_column(errors, batch.valid)
