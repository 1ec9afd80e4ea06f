r"""Learn a model of the env, and plan in it at every step with MPPI (Williams et al. 2017).

pronk algo=td3 env=pendulum algo._target_=planner:ModelBased \
    algo.sequence_length=8 collection.rollout_length=8 total_steps=6000
"""

import functools
from dataclasses import dataclass

import torch
from torch import nn

import pronk


@dataclass(frozen=True, kw_only=True)
class PlannerSettings(pronk.Td3Settings):
    horizon: int = 16  # steps in a plan
    candidates: int = 64  # plans that are tried at each step


class Planner(pronk.Agent):
    def __init__(self, blueprint, horizon, candidates):
        super().__init__(blueprint)
        self.model = nn.Sequential(
            nn.Linear(self.observation_size + self.numbers, 64), nn.SiLU(),
            nn.Linear(64, 64), nn.SiLU(),
            nn.Linear(64, self.observation_size + 1),
        )  # fmt: skip
        # The same changes to the plan are tried at every step, so that a greedy policy repeats. Each is smooth in time.
        changes = nn.functional.interpolate(torch.randn(candidates, self.numbers, 4), horizon, mode="linear")
        changes[0] = 0
        self.register_buffer("changes", changes.transpose(1, 2).contiguous())
        self.register_buffer("noise", torch.ones(()))  # The algorithm sets it, and it travels with the weights.

    def predict(self, features, actions):
        """Return the next features, and the reward."""
        outputs = self.model(torch.cat([features, actions], -1))
        return features + 0.1 * outputs[..., 1:], 0.01 * outputs[..., 0]

    def initial_state(self, count):
        """The state is the rest of the last plan."""
        return self.noise.new_zeros(count, self.changes[0].numel())

    def act(self, obs, state, greedy):
        plans = (state.unflatten(1, (1, -1, self.numbers)) + self.changes).clamp(-1, 1)  # [B, candidates, horizon, K]
        features = self.observe(obs).unsqueeze(1).expand(-1, plans.shape[1], -1)
        returns = 0
        for actions in plans.unbind(2):
            features, rewards = self.predict(features, actions)
            returns = returns + rewards
        advantages = (returns - returns.mean(1, keepdim=True)) / (returns.std(1, keepdim=True) + 1e-8)
        plan = ((5 * advantages).softmax(1)[..., None, None] * plans).sum(1)
        actions = plan[:, 0] if greedy else (plan[:, 0] + self.noise * torch.randn_like(plan[:, 0])).clamp(-1, 1)
        return actions, torch.cat([plan[:, 1:], plan[:, -1:]], 1).flatten(1), {}


class ModelBased(pronk.OffPolicy):
    Settings = PlannerSettings

    @classmethod
    def make_agent(cls, settings):
        return functools.partial(Planner, horizon=settings.horizon, candidates=settings.candidates)

    def make_exploration(self):
        self.policy.noise.fill_(
            1 if self.env_steps < self.settings.random_steps else self.settings.noise(self.env_steps)
        )

    def followed(self, policy):
        return []

    def update_losses(self, steps):
        """Run the model on its own predictions along each sequence, which begins again where an episode does."""
        rows = steps.rows
        seen = self.policy.observe(steps.later.obs)  # [T + 1, B, features]
        features = seen[0]
        errors = []
        for t, actions in enumerate(rows.data["actions"]):
            features = torch.where(rows.starts[t, :, None], seen[t], features)
            features, rewards = self.policy.predict(features, actions)
            errors.append(
                (10 * (features - seen[t + 1])).square().mean(-1) + (100 * (rewards - rows.data["rewards"][t])).square()
            )
        mean = pronk.Mean(rows)
        loss = mean(torch.stack(errors))
        yield pronk.Loss(loss, mean.steps, {"model": loss})
