"""Things that a researcher's step does besides tensor arithmetic. Each is PPO with one more term in its loss."""

import itertools
import math
import random
import time
from math import exp

import numpy as np
import torch

import pronk

SCALE = 1.0
OPTIONS = {"scale": 1.0}


class Extra(pronk.Ppo):
    def minibatch_loss(self, rows):
        loss = super().minibatch_loss(rows)
        loss.metrics["extra"] = extra = self.extra(self.policy.values(rows), rows)
        loss.value = loss.value + extra
        return loss

    def between_updates(self, update):
        pass


class Scheduled(Extra):
    schedule = pronk.Schedule(((100, 1.0), (400, 0.0)))

    def extra(self, values, rows):
        return self.schedule(self.env_steps) * values.square().mean()


class Annealed(Extra):
    def extra(self, values, rows):
        share = min(1.0, self.env_steps / 500)
        return (values * np.cos(share)).clamp(-share - 0.1, 1).mean() if isinstance(self.env_steps, int) else None


class Cosine(Extra):
    def extra(self, values, rows):
        return values.mean() * math.cos(math.pi * exp(-self.env_steps / 300))


class Attribute(Extra):
    beta = 1.0

    def between_updates(self, update):
        self.beta = 1 / (1 + update)

    def extra(self, values, rows):
        return self.beta * values.mean()


class Global(Extra):
    def between_updates(self, update):
        global SCALE
        SCALE = update + 0.5
        OPTIONS["scale"] = update * 2.0

    def extra(self, values, rows):
        return SCALE * values.mean() + OPTIONS["scale"] * values.square().mean()


class Closure(Extra):
    def between_updates(self, update):
        if not update:
            mode = "plain"

            def switch(new):
                nonlocal mode
                mode = new

            self.switch = switch
            self.term = lambda values: values.mean() if mode == "plain" else values.abs().mean()
        self.switch("plain" if update < 3 else "absolute")

    def extra(self, values, rows):
        return self.term(values)


class Array(Extra):
    def __init__(self, *args):
        super().__init__(*args)
        self.weights = np.ones(2, np.float32)

    def between_updates(self, update):
        self.weights[0] = update // 3

    def extra(self, values, rows):
        return (torch.tensor(self.weights) * values.mean()).sum()


class NewTensor(Extra):
    def between_updates(self, update):
        self.goal = torch.tensor(float(update))

    def extra(self, values, rows):
        return (values - self.goal).square().mean()


class Mode(Extra):
    def __init__(self, *args):
        super().__init__(*args)
        self.dropout = torch.nn.Dropout(0.5)

    def between_updates(self, update):
        self.dropout.train(update % 2 == 0)

    def extra(self, values, rows):
        return self.dropout(values).square().mean()


class TorchNoise(Extra):
    def extra(self, values, rows):
        own = torch.rand(values.shape, generator=self.generator)
        drawn = torch.distributions.Categorical(logits=torch.stack([values, -values], -1)).sample()
        return (values * (torch.randn_like(values) + own + drawn)).mean() + torch.distributions.Normal(
            values, 1
        ).rsample().mean()


class RunningMean(Extra):
    def __init__(self, *args):
        super().__init__(*args)
        self.running = torch.zeros(())

    def extra(self, values, rows):
        self.running.lerp_(values.detach().mean() + 1, 0.1)
        return (values - self.running).square().mean()


class Counts(Extra):
    calls = 0

    def extra(self, values, rows):
        self.calls += 1
        return values.mean() if self.calls % 3 else values.square().mean() * 10 / self.calls


class CountsLate(Extra):
    def __init__(self, *args):
        super().__init__(*args)
        self.seen = {"calls": 0}

    def extra(self, values, rows):
        self.seen["calls"] += 1
        return values.mean() * (5 if self.seen["calls"] > 25 else 1)


class Lazy(Extra):
    def extra(self, values, rows):
        if not hasattr(self, "first"):
            self.first = values.detach().mean()
        return (values - self.first).square().mean()


class Poisoned(Extra):
    def extra(self, values, rows):
        return values.mean() * OPTIONS["poison"]


class Clipped(Extra):
    def extra(self, values, rows):
        share = np.clip(self.env_steps / 300, 0, 1) + np.interp(self.env_steps, [0, 500], [1, 0])
        return (torch.full_like(values, share) * values).mean() * torch.tensor(share)


class Wraps(Scheduled):
    def policy_phase(self, batch):
        for loss in super().policy_phase(batch):
            loss.value = 3 * loss.value + self.policy.values(batch).mean()
            yield loss


class NewBuffer(Extra):
    def __init__(self, *args):
        super().__init__(*args)
        self.norm = torch.nn.Module()
        self.norm.register_buffer("mean", torch.zeros(()))
        self.unused = torch.nn.LazyLinear(2), torch.eye(2).to_sparse()

    def between_updates(self, update):
        self.norm.mean = torch.tensor(float(update // 3))

    def extra(self, values, rows):
        return (values - self.norm.mean).square().mean()


class Elapsed(Extra):
    def __init__(self, *args):
        super().__init__(*args)
        self.last = 0
        self.span = None

    def extra(self, values, rows):
        if self.span is None:
            self.span = (self.env_steps, lambda start=self.env_steps: start)
        elapsed = self.env_steps - self.last
        self.last = self.env_steps
        return values.mean() * (elapsed + 2 * self.env_steps - self.span[0] - self.span[1]()) / 100


class TensorRate(Scheduled):
    def __init__(self, *args):
        super().__init__(*args)
        self.rate = torch.zeros(())

    def between_updates(self, update):
        self.rate.fill_(1e-3 * (1 + update))

    def learning_rate(self, optimizer):
        return self.rate


class Options(dict):
    pass


class DictAttribute(Extra):
    def __init__(self, *args):
        super().__init__(*args)
        self.options = Options()

    def between_updates(self, update):
        self.options.beta = float(update)

    def extra(self, values, rows):
        return self.options.beta * values.mean()


class Catches(Extra):
    def extra(self, values, rows):
        try:
            return values.mean() * (64 / (self.env_steps - 128))
        except ZeroDivisionError:
            return values.mean()


class Library(Extra):
    def extra(self, values, rows):
        chosen = torch.nn.functional.one_hot(rows.data["actions"][..., 0], 3)
        return torch.nn.functional.conv1d(values[None], torch.ones(1, 1, 3)).mean() + (chosen[..., 0] * values).mean()


# These cannot be recorded. The line that is named has the word `here`.


class Item(Extra):
    def extra(self, values, rows):
        return values.mean() * values.abs().mean().item()  # here


class Branch(Extra):
    def extra(self, values, rows):
        if values.mean() > 0:  # here
            return values.mean()
        return values.square().mean()


class Numpy(Extra):
    def extra(self, values, rows):
        return values.mean() * float(np.abs(values.detach().numpy()).max())  # here


class Listed(Extra):
    def extra(self, values, rows):
        return values.mean() * torch.tensor([values.detach().mean(), 1.0]).sum()  # here


class Masked(Extra):
    def extra(self, values, rows):
        return values[rows.valid].mean()  # here


class NumpyNoise(Extra):
    def extra(self, values, rows):
        return values.mean() * np.random.normal()  # here


class PythonNoise(Extra):
    def extra(self, values, rows):
        return values.mean() * random.random()  # here


class OwnGenerator(Extra):
    def __init__(self, *args):
        super().__init__(*args)
        self.rng = np.random.default_rng(0)

    def extra(self, values, rows):
        return values.mean() * self.rng.normal()  # here


class Clock(Extra):
    def extra(self, values, rows):
        return values.mean() * (time.time() > 0)  # here


class Ticks(Extra):
    def __init__(self, *args):
        super().__init__(*args)
        self.ticks = itertools.count()

    def extra(self, values, rows):
        return values.mean() * (next(self.ticks) % 2)  # here


class Rebinds(Extra):
    running = 0.0

    def extra(self, values, rows):
        self.running = 0.9 * self.running + values.detach().mean()  # here
        return (values - self.running).square().mean()


class Remembers(Extra):
    def __init__(self, *args):
        super().__init__(*args)
        self.history = []

    def extra(self, values, rows):
        self.history.append(self.env_steps)  # here
        return values.mean() / len(self.history)


class Converts(Extra):
    def extra(self, values, rows):
        return values.mean() / (1 + float(self.env_steps))  # here


class BitLength(Extra):
    def extra(self, values, rows):
        return values.mean() * self.env_steps.bit_length()  # here


class Aliases(Array):
    def extra(self, values, rows):
        return values.mean() * torch.from_numpy(self.weights).add_(0.1).sum()  # here


class NewGenerator(Extra):
    def extra(self, values, rows):
        return values.mean() * torch.rand((), generator=torch.Generator())  # here


class Resizes(Extra):
    def extra(self, values, rows):
        return values.mean() * torch.mul(values.detach(), 2, out=torch.empty(0)).mean()  # here


class OwnOptimizer(Extra):
    def __init__(self, *args):
        super().__init__(*args)
        self.running = torch.nn.Parameter(torch.zeros(()))
        self.optimizer = torch.optim.SGD([self.running], 0.01)

    def between_updates(self, update):
        self.optimizer.step()
        self.optimizer.zero_grad()

    def extra(self, values, rows):
        return (values - self.running - 2).square().mean()
