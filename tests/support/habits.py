"""Things that a researcher's step does besides tensor arithmetic. Each is PPO with one more term in its loss."""

import contextlib
import functools
import itertools
import math
import random
import time
from math import exp

import numpy as np
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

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
        drawn = torch.distributions.Categorical(logits=torch.stack([values, -values], -1)).sample()
        normal = torch.distributions.Normal(values, 1)
        return (values * (torch.randn_like(values) + drawn + normal.sample())).mean() + normal.rsample().mean()


class SeededNoise(Extra):
    def extra(self, values, rows):
        return (values * torch.rand(values.shape, generator=self.generator)).mean()


class RunningMean(Extra):
    def __init__(self, *args):
        super().__init__(*args)
        self.running = torch.zeros((), device=self.policy.device)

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


class ReadsGradient(Extra):
    """Between updates it reads a gradient that the last step has left, as gradient-norm balancing does."""

    def __init__(self, *args):
        super().__init__(*args)
        self.running = torch.ones(())

    def between_updates(self, update):
        self.running += self.policy.head("value").weight.grad.norm() / self.running
        self.policy.zero_grad()

    def extra(self, values, rows):
        return self.running * values.square().mean()


class Ascends(Extra):
    """No optimiser has its weight, which it moves by hand along the gradient that has built up."""

    def __init__(self, *args):
        super().__init__(*args)
        self.running = torch.ones((), requires_grad=True)

    def between_updates(self, update):
        if update:
            self.running.data += self.running.grad
            self.running.grad.zero_()

    def extra(self, values, rows):
        return self.running * values.square().mean()


class DropsGradient(Ascends):
    def between_updates(self, update):
        super().between_updates(update)
        self.running.grad = None


class LateHook(Extra):
    def between_updates(self, update):
        if update == 3:
            self.handle = self.policy.head("value").weight.register_hook(lambda gradient: -gradient)
        if update == 5:
            self.handle.remove()

    def extra(self, values, rows):
        return values.mean()


class LateModuleHook(LateHook):
    def between_updates(self, update):
        if update == 3:
            self.policy.head("value").register_forward_hook(lambda module, given, output: 2 * output)


class GlobalHook(LateHook):
    def between_updates(self, update):
        if update == 3:
            self.handle = torch.nn.modules.module.register_module_forward_hook(doubled)
        if update == 5:
            self.handle.remove()


def doubled(module, given, output):
    return 2 * output if isinstance(module, torch.nn.Linear) else None


class Tagged(Extra):
    """It keeps a number on a tensor, and on its own class."""

    def between_updates(self, update):
        self.policy.head("value").weight.decay = float(update // 3)
        type(self).boost = float(update // 5)

    def extra(self, values, rows):
        return (self.policy.head("value").weight.decay + self.boost) * values.mean()


class Term:
    weight = 1.0


class Members(Extra):
    """The objects in a set and the order of a dict both change."""

    def __init__(self, *args):
        super().__init__(*args)
        self.terms = {Term()}
        self.order = {"first": 1.0, "second": 3.0}

    def between_updates(self, update):
        for term in self.terms:
            term.weight = 1.0 + (update > 2)
        if update == 5:
            self.order["first"] = self.order.pop("first")

    def extra(self, values, rows):
        return sum(term.weight for term in self.terms) * next(iter(self.order.values())) * values.mean()


class ImportsTorch(Extra):
    def extra(self, values, rows):
        from torch.nn.functional import softplus

        return softplus(values).mean() + functional.normalize(values, dim=-1).mean()


class Empty(Extra):
    def extra(self, values, rows):
        return torch.cat([values[:, :0] * 2, values], 1).square().mean()


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class OwnBackward(Extra):
    def extra(self, values, rows):
        return Reversed.apply(values).square().mean()


class Factorises(Extra):
    """Its matrix stops being positive definite in the fourth update."""

    def __init__(self, *args):
        super().__init__(*args)
        self.sign = torch.ones(())

    def between_updates(self, update):
        self.sign.fill_(1 if update < 3 else -1)

    def extra(self, values, rows):
        return torch.linalg.cholesky(self.sign * torch.eye(2) * (1 + values.square().mean())).sum()


class Jitters(Factorises):
    def extra(self, values, rows):
        try:
            return super().extra(values, rows)
        except torch.linalg.LinAlgError:
            return values.abs().mean()


class Improbable(Factorises):
    def extra(self, values, rows):
        chances = torch.stack([self.sign * values.sigmoid(), 2 + values.square()], -1)
        return torch.distributions.Categorical(probs=chances).entropy().mean()


class NormalisedBias(Extra):
    """The gradient of its bias is 0 but for rounding, of which Adam makes whole steps."""

    def __init__(self, *args):
        super().__init__(*args)
        self.bias = torch.nn.Parameter(torch.zeros(64))

    def parameters(self):
        return [*super().parameters(), self.bias]

    def extra(self, values, rows):
        x = values.reshape(-1, 1) * torch.linspace(1, 2, 64) + self.bias
        return ((x - x.mean(0)) * (x.var(0) + 1e-5).rsqrt()).pow(3).mean()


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
        self.running = 0.9 * self.running + values.detach().mean()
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


class Cached(Extra):
    @functools.cache  # noqa: B019
    def start(self):
        return self.policy.head("value").weight.detach().clone()

    def extra(self, values, rows):
        return 100 * (self.policy.head("value").weight - self.start()).square().sum()  # here


class Recomputes(Extra):
    def extra(self, values, rows):
        return checkpoint(functional.dropout, values, use_reentrant=False).square().mean()  # here


class ListsAnIndex(Extra):
    def extra(self, values, rows):
        return values[:, [values.argmax(), 0]].square().mean()  # here


class OldConstructor(Extra):
    def extra(self, values, rows):
        return values.mean() * torch.Tensor([values.detach().mean()]).sum()  # here


class Splits(Extra):
    def extra(self, values, rows):
        return values.tensor_split(1 + values.argmax(1), 1)[0].square().mean()  # here


class ImportsNumpy(Extra):
    def extra(self, values, rows):
        import numpy as xp

        return values.mean() * xp.random.rand()  # here


class HoldsNumpy(Extra):
    def __init__(self, *args):
        super().__init__(*args)
        self.draw = functools.partial(np.random.uniform, 0, 2)

    def extra(self, values, rows):
        return values.mean() * self.draw()  # here


class Reseeds(Extra):
    def extra(self, values, rows):
        self.generator.set_state(self.generator.get_state().clone())  # here
        return values.mean()


class Forks(Extra):
    def extra(self, values, rows):
        with torch.random.fork_rng(devices=[]):  # here
            return (values * torch.randn_like(values)).mean()


class Versions(Extra):
    def extra(self, values, rows):
        return values.mean() * (self.policy.head("value").weight._version >= 0)  # here


class Suppresses(Extra):
    def extra(self, values, rows):
        with contextlib.suppress(RuntimeError):
            return torch.linalg.cholesky(-torch.eye(2)).sum()  # here
        return values.mean()


class Unwatched(Extra):
    """From step 300, a hook on a node of autograd's graph turns a gradient round. No attribute shows that hook."""

    def __init__(self, *args):
        super().__init__(*args)
        self.calls = 0
        self.running = torch.zeros(())
        self.nodes = []

    def make_exploration(self):
        if self.env_steps >= 300 and not self.nodes:
            self.nodes.append(torch.autograd.graph.get_gradient_edge(self.policy.head("value").weight).node)
            self.nodes[0].register_prehook(lambda gradients: (-gradients[0],))

    def extra(self, values, rows):
        self.calls += 1
        self.running.add_(1)
        return values.mean()

    def counters(self):
        return {"calls": self.calls}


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


class BatchNorms(Extra):
    def __init__(self, *args):
        super().__init__(*args)
        self.norms = torch.nn.ModuleList([torch.nn.BatchNorm1d(2), torch.nn.BatchNorm2d(2, affine=False)])
        self.running = self.norms[0].running_var[1]

    def parameters(self):
        return [*super().parameters(), *self.norms.parameters()]

    def extra(self, values, rows):
        pairs = torch.stack([values[0], values[0].sin()], 1)
        total = self.norms[0](pairs).exp().mean() + self.norms[1](pairs.reshape(-1, 2, 2, 2)).sin().mean()
        self.norms.eval()
        total = total + self.norms[0](pairs).square().mean()
        self.norms.train()
        return 0.1 * total


class Swaps(Extra):
    """One attribute takes the tensor that another had. What it keeps between updates must never change."""

    def __init__(self, *args):
        super().__init__(*args)
        self.running, self.earlier = torch.zeros(()), torch.zeros(())
        self.kept = {}

    def between_updates(self, update):
        assert all(tensor.item() == value for value, tensor in self.kept.items())
        self.kept[self.running.item()] = self.running
        if update == 5:
            self.earlier = torch.ones(())

    def extra(self, values, rows):
        self.running, self.earlier = 0.5 * self.earlier + values.detach().mean(), self.running
        return (values - self.running - self.earlier).square().mean()


class OwnStep(Extra):
    """It trains a module of its own with an optimiser of its own, in the usual three lines."""

    def __init__(self, *args):
        super().__init__(*args)
        self.running = torch.nn.Parameter(torch.zeros(()))
        self.optimizer = torch.optim.AdamW([self.running], 0.01)

    def extra(self, values, rows):
        self.optimizer.zero_grad()
        (values.detach() - self.running - 2).square().mean().backward()
        torch.nn.utils.clip_grad_norm_([self.running], 1.0)
        self.optimizer.step()
        return (values - self.running.detach()).square().mean()


class AssignsAWeight(Extra):
    def extra(self, values, rows):
        before = getattr(self, "weight", torch.zeros(1, 8))
        self.weight = self.policy.head("value").weight.detach() if self.env_steps > 64 else before + 1
        return values.mean() * before.sum()
