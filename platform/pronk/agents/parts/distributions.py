"""Action distributions. Parameters are `[..., K, M]`, and results sum over K.

`torch.distributions` validates and broadcasts on every call, which costs more than a small network does.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from pronk.compiler.trace.draws import Source

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
INSIDE = 1 - 2**-23  # near the last float32 below 1


@dataclass
class Distribution:
    parameters: Tensor

    def log_prob(self, actions: Tensor) -> Tensor:
        raise NotImplementedError

    def entropy(self) -> Tensor:
        raise NotImplementedError

    def kl(self, other: Self) -> Tensor:
        """Return KL(self || other)."""
        raise NotImplementedError

    def mode(self) -> Tensor:
        raise NotImplementedError

    def noise(self, draw: Source | None = None) -> Any:
        """Draw what `from_noise` needs."""
        raise NotImplementedError

    def from_noise(self, noise: Any) -> tuple[Tensor, Tensor]:
        """Return the actions that some noise picks, and their log-probabilities. None picks the greedy ones."""
        raise NotImplementedError

    def sample(self) -> tuple[Tensor, Tensor]:
        """Draw actions, and return them with their log-probabilities. A gradient passes through continuous ones."""
        return self.from_noise(self.noise())


class Categorical(Distribution):
    """K independent choices. The parameters are log-probabilities."""

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.parameters.gather(-1, actions.unsqueeze(-1)).sum((-2, -1))

    def entropy(self) -> Tensor:
        return -(self.parameters.exp() * self.parameters).sum((-2, -1))

    def kl(self, other: Self) -> Tensor:
        return (self.parameters.exp() * (self.parameters - other.parameters)).sum((-2, -1))

    def mode(self) -> Tensor:
        return self.parameters.argmax(-1)

    def noise(self, draw: Source | None = None) -> Tensor:
        """Draw Gumbel noise. It is finite, so that an illegal option never wins."""
        uniform = (
            draw("uniform", self.parameters.shape)
            if draw
            else torch.rand(self.parameters.shape, device=self.parameters.device)
        )
        return -(-uniform.clamp(min=1e-30).log()).log()

    def from_noise(self, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        actions = self.mode() if noise is None else (self.parameters + noise).argmax(-1)
        return actions, self.log_prob(actions)


class Gaussian(Distribution):
    """K independent normals. The parameters are each one's mean and log deviation."""

    def log_prob(self, actions: Tensor) -> Tensor:
        mean, log_std = self.parameters.unbind(-1)
        return (-0.5 * ((actions - mean) * torch.exp(-log_std)).square() - log_std - LOG_SQRT_2PI).sum(-1)

    def entropy(self) -> Tensor:
        return (self.parameters[..., 1] + (0.5 + LOG_SQRT_2PI)).sum(-1)

    def kl(self, other: Self) -> Tensor:
        mean, log_std = self.parameters.unbind(-1)
        other_mean, other_log_std = other.parameters.unbind(-1)
        spread = (torch.exp(2 * log_std) + (mean - other_mean).square()) * torch.exp(-2 * other_log_std)
        return (other_log_std - log_std + 0.5 * spread - 0.5).sum(-1)

    def mode(self) -> Tensor:
        return self.parameters[..., 0]

    def noise(self, draw: Source | None = None) -> Tensor:
        return (
            draw("normal", self.parameters.shape[:-1])
            if draw
            else torch.randn(self.parameters.shape[:-1], device=self.parameters.device)
        )

    def from_noise(self, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        mean, log_std = self.parameters.unbind(-1)
        if noise is None:
            return mean, (-log_std - LOG_SQRT_2PI).sum(-1)
        return mean + log_std.exp() * noise, (-0.5 * noise.square() - log_std - LOG_SQRT_2PI).sum(-1)


class Squashed(Gaussian):
    """The tanh of K normals. `entropy` and `mode` are those of the normals."""

    def log_prob(self, actions: Tensor) -> Tensor:
        inside = actions.clamp(-INSIDE, INSIDE)
        above = torch.log(1 + inside)
        below = torch.log(1 - inside)
        return super().log_prob(0.5 * (above - below)) - (above + below).sum(-1)

    def from_noise(self, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        raw, log_probs = super().from_noise(noise)
        log_slopes = 2 * (math.log(2) - torch.logaddexp(raw, -raw))
        return raw.tanh(), log_probs - log_slopes.sum(-1)


@dataclass
class Mixed(Distribution):
    """Some choices, and then some normals. Actions are floats, of which the first `choices` are whole."""

    choices: int

    def _halves(self) -> tuple[Categorical, Gaussian]:
        rows = self.parameters
        return Categorical(rows[..., : self.choices, :]), Gaussian(rows[..., self.choices :, :2])

    def log_prob(self, actions: Tensor) -> Tensor:
        choices, normals = self._halves()
        return choices.log_prob(actions[..., : self.choices].long()) + normals.log_prob(actions[..., self.choices :])

    def entropy(self) -> Tensor:
        choices, normals = self._halves()
        return choices.entropy() + normals.entropy()

    def kl(self, other: Self) -> Tensor:
        choices, normals = self._halves()
        other_choices, other_normals = other._halves()
        return choices.kl(other_choices) + normals.kl(other_normals)

    def mode(self) -> Tensor:
        return torch.cat([half.mode().float() for half in self._halves()], -1)

    def noise(self, draw: Source | None = None) -> list[Tensor]:
        return [half.noise(draw) for half in self._halves()]

    def from_noise(self, noise: Any) -> tuple[Tensor, Tensor]:
        choices, normals = (half.from_noise(noise and noise[at]) for at, half in enumerate(self._halves()))
        return torch.cat([choices[0].float(), normals[0]], -1), choices[1] + normals[1]
