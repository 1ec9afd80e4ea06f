"""Changes that a researcher might make, as `own_code.py` times them. The first two are from the docs."""

from dataclasses import dataclass

import torch

import pronk


@dataclass(frozen=True, kw_only=True)
class PenalisedSettings(pronk.PpoSettings):
    penalty: float


class Penalised(pronk.Ppo):
    Settings = PenalisedSettings

    def minibatch_loss(self, rows):
        loss = super().minibatch_loss(rows)
        log_ratio = self.policy.dist(rows).log_prob(rows.data["actions"]) - rows.data["log_probs"]
        loss.value = loss.value + self.settings.penalty * pronk.Mean(rows)(log_ratio.exp() - 1 - log_ratio)
        return loss


class Encoder(torch.nn.Module):
    def __init__(self, shapes, width):
        super().__init__()
        self.layer = torch.nn.Linear(shapes["obs"][0], width)

    def forward(self, parts):
        return self.layer(parts["obs"]).sin()


class Gated(torch.nn.Module):
    def __init__(self, shapes, width):
        super().__init__()
        self.value = torch.nn.Linear(shapes["obs"][0], width)
        self.gate = torch.nn.Linear(shapes["obs"][0], width)
        self.norm = torch.nn.LayerNorm(width)

    def forward(self, parts):
        return self.norm(self.value(parts["obs"]) * torch.nn.functional.gelu(self.gate(parts["obs"])))


class Normed(torch.nn.Module):
    def __init__(self, shapes, width):
        super().__init__()
        self.layer = torch.nn.Linear(shapes["obs"][0], width)
        self.norm = torch.nn.BatchNorm1d(width)

    def forward(self, parts):
        return self.norm(self.layer(parts["obs"])).relu()


class Bounded(pronk.Sac):
    def targets(self, steps, temperature):
        return super().targets(steps, temperature).clamp(max=1 / (1 - self.settings.gamma))
