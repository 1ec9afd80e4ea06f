"""Code that a user might plug in by `_target_`."""

import copy
import os
import random
import time
from collections import deque, namedtuple
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from types import SimpleNamespace
from typing import Literal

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


class Transposed(nn.Module):
    """Its weight does not lie in memory row by row."""

    def __init__(self, shapes):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(8, shapes["obs"][0]).T)
        self.register_buffer("shift", torch.zeros(8))

    def forward(self, parts):
        return parts["obs"] @ self.weight + self.shift


class Shifts(pronk.Ppo):
    """After each update it gives a `Transposed` encoder a new buffer, where others would change the old one."""

    def losses(self, batch):
        yield from super().losses(batch)
        encoder = next(one for one in self.policy.actor.modules() if isinstance(one, Transposed))
        encoder.shift = encoder.shift + 1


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


class Doubled(pronk.Ppo):
    def minibatch_loss(self, rows):
        loss = super().minibatch_loss(rows)
        loss.value = 2 * loss.value
        return loss


@dataclass
class Always(pronk.Exploration):
    action: int

    def act(self, outputs, legal, rng):
        return np.full(outputs.shape[:2], self.action), np.zeros(len(outputs))


class Scripted(Impala):
    """Its workers take action 0 for 200 steps, and then action 1."""

    def make_exploration(self):
        return Always(int(self.env_steps >= 200))


class Running:
    def __init__(self):
        self.total = np.zeros(2)


@dataclass(slots=True)
class Tally:
    count: int = 0


Last = namedtuple("Last", "update")
Phase = IntEnum("Phase", "EARLY MIDDLE")


class Keeps(Impala):
    """Keeps all sorts of things, and saves only a NumPy scalar itself."""

    def __init__(self, *args):
        super().__init__(*args)
        self.updates, self.running, self.recent = 0, Running(), deque(maxlen=3)
        self.rng, self.gamma = np.random.default_rng(0), self.settings.gamma
        self.model = nn.Linear(1, 1).to(self.policy.device)
        self.own_optimizer = torch.optim.Adam(self.model.parameters(), 0.1)
        self.mean, self.constant = np.float64(0), np.random.rand()
        self.tally, self.space, self.last, self.phase = Tally(), SimpleNamespace(count=0), Last(0), Phase.EARLY

    def losses(self, batch):
        self.updates += 1
        self.mean += 0.5
        self.tally.count += 1
        self.space.count += 1
        if self.updates == 3:
            self.last, self.phase = Last(3), Phase.MIDDLE
        self.running.total += self.rng.random(2)
        self.recent.append(self.updates)
        self.own_optimizer.zero_grad()
        (self.model.bias - 5).square().sum().backward()
        self.own_optimizer.step()
        yield from super().losses(batch)

    def counters(self):
        kept = {"updates": self.updates, "total": self.running.total.sum(), "recent": sum(self.recent)}
        kept |= {"constant": self.constant, "counts": self.tally.count + self.space.count + self.last.update}
        kept["in_middle"] = float(self.phase is Phase.MIDDLE)
        return kept | {"bias": self.model.bias.item(), "mean": self.mean, "gamma": self.gamma}

    def state_dict(self):
        return super().state_dict() | {"mean": self.mean}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.mean = state["mean"]


class Unstorable(Impala):
    def state_dict(self):
        return super().state_dict() | {"stats": {"running": Running()}}


def log_gpu(batches, path):
    for index, batch in enumerate(batches):
        if not index:
            with Path(path).open("a") as file:
                print(f"{batch.columns['default'].valid.device}@{os.environ.get('CUDA_VISIBLE_DEVICES')}", file=file)
        yield batch


class Hopeless(pronk.Dqn):
    def targets(self, steps):
        return 0 * super().targets(steps)


class Drawn(Impala):
    """Its constants come from a generator that nothing seeds."""

    def __init__(self, *args):
        super().__init__(*args)
        self.weight = np.random.default_rng().random()
        self.coin = bool(random.SystemRandom().getrandbits(1))
        self.projection = torch.from_numpy(np.random.default_rng().normal(size=3))
        self.horizon = 1 / (1 - self.settings.gamma)

    def counters(self):
        drawn = {"weight": self.weight, "coin": float(self.coin), "projection": self.projection.sum().item()}
        return drawn | {"horizon": self.horizon}


class DrawnEncoder(nn.Module):
    def __init__(self, shapes, kept):
        super().__init__()
        projection = torch.from_numpy(np.random.default_rng().normal(size=(shapes["obs"][0], 4))).float()
        if kept:
            self.register_buffer("projection", projection)
        else:
            self.projection = projection

    def forward(self, parts):
        return parts["obs"] @ self.projection


class HostMetrics(pronk.Ppo):
    def minibatch_loss(self, rows):
        loss = super().minibatch_loss(rows)
        loss.metrics |= {"tensor": torch.tensor(3.0), "number": 2}
        return loss


class Typed(Impala):
    @dataclass(frozen=True, kw_only=True)
    class Settings(pronk.ImpalaSettings):
        norm: Literal["L1", "L2"] = "L1"
        power: Literal[1, 2] = 1
        pair: tuple[int, float] = (1, 0.5)
        either: int | str = 0
        sizes: list[int] | None = None


class OwnNetworks(pronk.Ppo):
    """It fits a plain module to the returns with an optimiser of its name, and a slow copy follows that."""

    def __init__(self, *args):
        super().__init__(*args)
        self.model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Mish(), torch.nn.Linear(8, 1))
        self.slow = copy.deepcopy(self.model).requires_grad_(False)

    def parameter_groups(self):
        return super().parameter_groups() | {"model": list(self.model.parameters())}

    def minibatch_loss(self, rows):
        yield super().minibatch_loss(rows)
        mean = pronk.Mean(rows)
        errors = [mean((one(rows.obs["obs"])[..., 0] - 1).square()) for one in (self.model, self.slow)]
        yield pronk.Loss(errors[0], mean.steps, {"slow": errors[1]}, optimizer="model")
        for slow, own in zip(self.slow.parameters(), self.model.parameters(), strict=True):
            slow.lerp_(own.detach(), 0.3)
