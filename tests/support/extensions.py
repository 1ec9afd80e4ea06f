"""Code that a user might plug in by `_target_`."""

import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

import pronk
from pronk import Impala


class Breaks(Impala):
    def losses(self, batch):
        time.sleep(0.05)  # long enough for the queues to fill
        if self.env_steps > 200:
            raise ZeroDivisionError("the loss broke")
        yield from super().losses(batch)


class Slow(Impala):
    def losses(self, batch):
        time.sleep(0.03)
        yield from super().losses(batch)


class Encoder(nn.Module):
    def __init__(self, shapes, width):
        super().__init__()
        self.layer = nn.Linear(shapes["obs"][0], width)

    def forward(self, parts):
        return torch.sin(self.layer(parts["obs"]))


def no_rewards(batches, value):
    for batch in batches:
        for columns in batch.columns.values():
            columns.rewards.fill_(value)
        yield batch


def hoard(batches):
    for _ in batches:
        yield next(batches)


def _new_data(policy):
    vector = nn.utils.parameters_to_vector(policy.parameters())
    nn.utils.vector_to_parameters(vector, policy.parameters())


class Meddles(Impala):
    """Does what a hand-written training loop would, before or after its forward pass."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(pronk.ImpalaSettings):
        how: str

    def losses(self, batch):
        if self.settings.how == "new_data":
            _new_data(self.policy)
        for loss in super().losses(batch):
            if self.settings.how == "zero_grad":
                self.policy.zero_grad()
            yield loss


class Tempered(pronk.Ppo):
    """PPO with a key, a check, a memory need, a head and a parameter group of its own."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(pronk.PpoSettings):
        goal: float
        history: int = 0

        def find_problems(self, job):
            yield from super().find_problems(job)
            if self.goal > job.collection.num_envs:
                yield "algo.goal is too high."

        def rows_stored(self, job):
            return {"algo.history": self.history}

    def __init__(self, *args):
        super().__init__(*args)
        self.temperature = nn.Parameter(torch.zeros(1, device=self.policy.device))

    @classmethod
    def make_heads(cls, settings):
        return super().make_heads(settings) | {"guess": pronk.Head(1, "critic")}

    def parameter_groups(self):
        """`side` is not one stretch of the weights."""
        return {"main": self.parameters(), "side": [self.policy.head("guess").weight, self.temperature]}

    def learning_rate(self, optimizer):
        return 0.1 if optimizer == "side" else super().learning_rate(optimizer)

    def losses(self, batch):
        yield from super().losses(batch)
        mean, guess = pronk.Mean(batch), self.policy.outputs(batch)["guess"][:-1, :, 0]
        error = mean(guess.square()) + (self.temperature - self.settings.goal).square().sum()
        yield pronk.Loss(error, mean.steps, optimizer="side")

    def counters(self):
        return {"temperature": self.temperature.item()}


class Errorless(Impala):
    def losses(self, batch):
        for loss in super().losses(batch):
            yield pronk.Loss(loss.value, loss.steps)


@dataclass
class Always(pronk.Exploration):
    action: int

    def act(self, outputs, legal, rng):
        return np.full(outputs.shape[:2], self.action), np.zeros(len(outputs))


class Scripted(Impala):
    """Its workers take action 0 for 200 steps, and then action 1."""

    def make_exploration(self):
        return Always(int(self.env_steps >= 200))
