"""SAC with critics like XQC's (Palenicek et al. 2025): batch norm, a categorical output, and weights of unit length.

pronk algo=sac env=pendulum algo._target_=own_critic:Xqc total_steps=15000
"""

import functools
from dataclasses import dataclass

import torch
from torch import nn

import pronk


@dataclass(frozen=True, kw_only=True)
class XqcSettings(pronk.SacSettings):
    width: int = 64
    atoms: int = 51
    reach: float = 5.0  # the largest return, in scaled rewards


def critic(inputs, width, atoms):
    return nn.Sequential(
        nn.Linear(inputs, width, bias=False), nn.BatchNorm1d(width, momentum=0.01), nn.ReLU(),
        nn.Linear(width, width, bias=False), nn.BatchNorm1d(width, momentum=0.01), nn.ReLU(),
        nn.Linear(width, atoms),
    )  # fmt: skip


class WithCritics(pronk.Policy):
    """The default agent, which acts as SAC's does, with two critics of its own."""

    def __init__(self, blueprint, width, atoms, reach):
        super().__init__(blueprint)
        self.critics = nn.ModuleList(critic(self.observation_size + self.numbers, width, atoms) for _ in range(2))
        self.register_buffer("support", torch.linspace(-reach, reach, atoms))

    def pairs(self, rows, actions):
        return torch.cat([self.observe(rows.obs), actions], -1)[0]

    def judge(self, pairs):
        """Return each critic's log-probability of each atom, [2, N, atoms], and its mean, [2, N]."""
        log_chances = torch.stack([one(pairs) for one in self.critics]).log_softmax(-1)
        return log_chances, (log_chances.exp() * self.support).sum(-1)


class Xqc(pronk.Sac):
    Settings = XqcSettings

    @classmethod
    def make_heads(cls, settings):
        return {"action": pronk.Head(gain=0.01, acts=True, kind="squashed")}

    @classmethod
    def make_agent(cls, settings):
        return functools.partial(WithCritics, width=settings.width, atoms=settings.atoms, reach=settings.reach)

    def parameter_groups(self):
        critics = self.followed(self.policy)
        actor = [one for name, one in self.policy.named_parameters() if not name.startswith("critics.")]
        return {"main": actor, "critic": critics, "temperature": [self.log_tuning]}

    def followed(self, policy):
        return list(policy.critics.parameters())

    def update_losses(self, steps):
        rows = steps.rows
        policy = self.policy
        mean = pronk.Mean(rows)
        count = rows.valid.numel()
        temperature = self.settings.temperature * self.log_tuning.detach().exp()[0]
        with torch.no_grad():
            actions, log_probs = self.sample(steps.later)
            # Each batch norm sees the present and the next steps together, in the target network too.
            pairs = torch.cat([policy.pairs(rows, rows.data["actions"]), policy.pairs(steps.later, actions)])
            self.target.critics.train()
            later = self.target.judge(pairs)[1][:, count:]
            self.target.critics.eval()
            agreed = later.mean(0).lerp(later.amin(0), self.settings.pessimism)
            targets = steps.targets(agreed - temperature * log_probs)[0]
            # The target is shared between the two atoms around it, so that its mean is kept.
            support = policy.support
            distances = (targets.clamp(support[0], support[-1])[:, None] - support).abs()
            shares = (1 - distances / (support[1] - support[0])).relu()
        log_chances, values = (one[:, :count] for one in policy.judge(pairs))
        loss = mean(-(shares * log_chances).sum((0, 2)))
        metrics = {"value": loss, "value_mean": mean(values.mean(0))}
        yield pronk.Loss(loss, mean.steps, metrics, (values.detach() - targets).abs().mean(0), "critic")
        with torch.no_grad():
            for weight in (one[place].weight for one in policy.critics for place in (0, 3)):
                weight.div_(weight.norm(dim=1, keepdim=True))

        actions, log_probs = self.sample(rows)
        with policy.evaluating():
            values = policy.judge(policy.pairs(rows, actions))[1].mean(0)
        loss = mean(temperature * log_probs - values)
        yield pronk.Loss(loss, mean.steps, {"policy": loss, "entropy": -mean(log_probs)})

        surplus = -mean(log_probs.detach() + self.settings.target_entropy * policy.numbers)
        yield pronk.Loss(self.log_tuning[0] * surplus, mean.steps, {"temperature": temperature}, None, "temperature")
