"""Agents of a user's own, and envs whose infos have a cost."""

import functools
from dataclasses import dataclass
from typing import ClassVar

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import games
import pronk


class Clock(gym.Env):
    """It shows how many steps its episode has had. A step costs ten times that, and pays its action."""

    observation_space = gym.spaces.Box(0, 99, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=5, cost=None):
        self.length = length
        self.cost = cost

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {"cost": 999}

    def step(self, action):
        info = {"cost": self.cost or 10 * self.t} if self.t != 2 else {}
        self.t += 1
        return np.float32([self.t]), float(action), self.t == self.length, False, info


gym.register("Clock-v0", Clock, vector_entry_point=lambda num_envs: gym.vector.SyncVectorEnv([Clock] * num_envs))


class CostlyGame(games.Relay):
    """Each step costs an agent what it has just played, and 10 more for each agent before it."""

    def step(self, actions):
        *rest, _ = super().step(actions)
        return *rest, {one: {"cost": 10 * self.possible_agents.index(one) + action} for one, action in actions.items()}


class CostlyTurns(games.Scripted):
    def step(self, action):
        if action is not None:
            self.infos[self.agent_selection] = {"cost": 10 * self.possible_agents.index(self.agent_selection) + action}
        super().step(action)


class Counting(pronk.Agent):
    """Its state counts its episode's steps from 7. It samples from a linear layer, and keeps the count and its draw."""

    def __init__(self, blueprint, fault=None):
        super().__init__(blueprint)
        self.fault = fault
        self.layer = nn.Linear(self.observation_size + 1, self.choices[0])
        self.register_buffer("updates", torch.tensor(2**60), persistent=False)
        self.register_buffer("ones", torch.ones(1).expand(2))
        self.level = torch.rand(()) if fault == "drawn" else 0.0
        self._modes = {"acting": "warm-up"}

    def initial_state(self, count):
        return torch.full((count, 1), 7.0)

    def logits(self, obs, count):
        return self.layer(torch.cat([self.observe(obs), count - 7], -1))

    def act(self, obs, state, greedy):
        dist = torch.distributions.Categorical(logits=self.logits(obs, state))
        actions = dist.mode if greedy else dist.sample()
        if self.fault == "view":
            state = state + 0 * self.layer.weight.view(-1)[0]
        if self.fault == "chances":
            actions = torch.multinomial(dist.probs / (self.updates < 2**60 + 2), 1)[:, 0]
        if self.fault == "item":
            state = state + 0 * state.sum().item()
        extras = {"log_probs": dist.log_prob(actions), "count": state, "updates": self.updates.expand(len(state))}
        if self.fault == "unweighed":
            del extras["log_probs"]
        actions = {"flat": actions, "illegal": actions[:, None] + 2}.get(self.fault, actions[:, None])
        return actions, state + 1, extras | {"drawn": torch.rand(len(state), 2)}


@dataclass(frozen=True, kw_only=True)
class ReinforceSettings(pronk.AlgoSettings):
    fault: str | None = None


class Reinforce(pronk.Algorithm):
    Settings = ReinforceSettings

    @classmethod
    def make_agent(cls, settings):
        return functools.partial(Counting, fault=settings.fault)

    def __init__(self, *arguments):
        super().__init__(*arguments)
        if self.settings.fault == "at once":
            self.policy.level = 0.5

    def losses(self, batch):
        logits = self.policy.logits({name: x[:-1] for name, x in batch.obs.items()}, batch.extras["count"])
        log_probs = logits.log_softmax(-1).gather(-1, batch.actions)[..., 0]
        mean = pronk.Mean(batch)
        behind = (self.policy.updates - batch.extras["updates"]).float()
        metrics = {"behind": mean(behind), "kl": mean((log_probs.detach() - batch.log_probs).abs())}
        yield pronk.Loss(-mean(log_probs * (batch.rewards - mean(batch.rewards))), mean.steps, metrics)
        self.policy.updates += 1
        if self.settings.fault == "attribute":
            self.policy.level += 1
        if self.settings.fault == "private":
            self.policy._modes["acting"] = "planning"
        if self.settings.fault == "type":
            self.policy.updates = self.policy.updates * 0.5


class Unweighed(pronk.Ppo):
    @classmethod
    def make_agent(cls, settings):
        return functools.partial(Counting, fault="unweighed")


class Misdirected(pronk.Sac):
    def critic_loss(self, rows, targets):
        loss = super().critic_loss(rows, targets)
        loss.optimizer = "main"
        return loss


class Toggles(pronk.Sac):
    """It leaves its critics frozen after each update, as code that freezes them for the actor's loss does."""

    def update_losses(self, steps):
        for loss in self.thawed(steps):
            yield loss
            for one in self.followed(self.policy):
                one.requires_grad_(False)

    def thawed(self, steps):
        for one in self.followed(self.policy):
            one.requires_grad_(True)
        return super().update_losses(steps)


class Freezes(pronk.Ppo):
    """It freezes its actor once, and has a layer that no loss reaches."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.has_frozen = False
        self.prior = nn.Parameter(torch.ones(3))

    def parameters(self):
        return [*super().parameters(), self.prior]

    def make_exploration(self):
        if self.env_steps and not self.has_frozen:
            self.policy.actor.requires_grad_(False)
            self.has_frozen = True


class Rebinds(torch.optim.Optimizer):
    """Plain SGD, as it was often written."""

    def __init__(self, parameters, lr=1e-4):
        super().__init__(parameters, {"lr": lr})

    def step(self):
        for group in self.param_groups:
            for one in (one for one in group["params"] if one.requires_grad and one.grad is not None):
                one.data = one.data - group["lr"] * one.grad


class Odd(nn.Module):
    """An encoder with constants that float32 cannot hold, or that are not finite."""

    def __init__(self, shapes):
        super().__init__()
        self.layer = nn.Linear(shapes["obs"][0], 4)
        self.floor = nn.Parameter(torch.full((4,), -torch.inf), requires_grad=False)
        self.table = nn.Parameter(torch.randint(2**62, (3,)), requires_grad=False)
        self.register_buffer("fine", torch.rand(3, dtype=torch.float64), persistent=False)
        self.register_buffer("flags", torch.rand(5) < 0.5)
        self.register_buffer("coarse", torch.rand(3).bfloat16())
        self.register_buffer("missing", torch.tensor(torch.nan))

    def forward(self, parts):
        low = (self.table % 2).sum() + (self.fine * 2**40 % 1).sum().float() + self.flags.sum() + self.coarse.float()[0]
        return (self.layer(parts["obs"]).maximum(self.floor) * low).tanh()


class Layered(nn.Module):
    def __init__(self, shapes, kind, frozen=False):
        super().__init__()
        extra = {"plain": nn.Identity(), "batch_norm": nn.BatchNorm1d(32), "dropout": nn.Dropout(0.2)}[kind]
        self.layers = nn.Sequential(nn.Linear(shapes["obs"][0], 32), extra, nn.ReLU()).requires_grad_(not frozen)

    def forward(self, parts):
        return self.layers(parts["obs"])


class Walk(gym.Env):
    """Ten steps that cost 1 each. At the start the agent may give up, at a cost of 13."""

    observation_space = gym.spaces.Box(0, 10, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return np.float32([0]), {}

    def step(self, action):
        gives_up = self.place == 0 and action == 1
        self.place = 10 if gives_up else self.place + 1
        return np.float32([self.place]), -13.0 if gives_up else -1.0, self.place == 10, False, {}


class WithCritic(pronk.Ppo):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.critics = [nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))]
        self.level = nn.Parameter(torch.randn(()))

    def parameters(self):
        return [*super().parameters(), *self.critics[0].parameters(), self.level]


class Keeps(pronk.Dqn):
    batches: ClassVar = []

    def losses(self, batch):
        self.batches.append(batch)
        yield from super().losses(batch)


class Lion(torch.optim.Optimizer):
    def __init__(self, parameters, lr=1e-4):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for one in (one for one in group["params"] if one.grad is not None):
                state = self.state[one]
                state["count"] = state.get("count", 0) + 1
                state["mean"] = state.get("mean", torch.zeros_like(one)).lerp(one.grad, 0.1)
                one.add_((state["mean"] * 50).tanh(), alpha=-group["lr"] / state["count"] ** 0.5)


class Flat(nn.Module):
    def __init__(self, shapes):
        super().__init__()

    def forward(self, parts):
        return torch.cat([one.flatten(1) for one in parts.values()], 1)


class Cornered(Clock):
    """After 100 steps, its mask allows nothing."""

    count = 0

    def action_masks(self):
        return np.full(2, self.count < 100)

    def step(self, action):
        assert self.count < 100
        self.count += 1
        return super().step(action)


class BetaAgent(pronk.Agent):
    """Its distribution is torch's own, with nothing but what the manual asks for."""

    def __init__(self, blueprint):
        super().__init__(blueprint)
        self.network = nn.Linear(self.observation_size, 3)

    def _dist(self, obs):
        ones, zeros = (1 + self.network(self.observe(obs))[..., :2].exp()).chunk(2, -1)
        return torch.distributions.Independent(torch.distributions.Beta(ones, zeros), 1)

    def act(self, obs, state, greedy):
        dist = self._dist(obs)
        actions = dist.mean if greedy else dist.sample()
        return actions, state, {"log_probs": dist.log_prob(actions)}

    def values(self, rows):
        return self.network(self.observe(rows.obs))[..., 2]

    def forward(self, rows, detach_value=False):
        return self._dist({name: one[: len(rows.valid)] for name, one in rows.obs.items()}), self.values(rows), None


class BetaPpo(pronk.Ppo):
    @classmethod
    def make_agent(cls, settings):
        return BetaAgent
