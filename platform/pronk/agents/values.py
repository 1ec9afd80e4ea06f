"""What a policy's heads say that an action or a state is worth."""

import torch
from torch import Tensor

from pronk.agents.blueprint import MASKED_LOGIT
from pronk.agents.policy import Policy, Sequences


def option_values(policy: Policy, batch: Sequences) -> Tensor:
    """Return each option's value, `[T, B, K, M]`, from an acting head of `values`.

    An action's value is the sum over its K choices.
    Illegal options are far below the rest. Where the mask allows none, as on a last observation, it is ignored.
    A `value` head makes it duelling: the acting head then gives advantages over the mean of the legal options.
    """
    blueprint = policy.blueprint
    features = policy.features(blueprint.acting_head, batch)
    legal = ~policy.option_padding
    values = policy.head(blueprint.acting_head)(features).unflatten(-1, legal.shape)
    if blueprint.spaces.mask in batch.obs:
        allowed = policy.legal(batch.obs)
        legal = torch.where(allowed.any(-1, keepdim=True), allowed, legal)
    if "value" in blueprint.heads:
        mean = (values * legal).sum(-1, keepdim=True) / legal.sum(-1, keepdim=True)
        values = values - mean + policy.head("value")(features).unsqueeze(-1) / values.shape[-2]
    return policy.symlog(values).masked_fill(~legal, MASKED_LOGIT)


def chosen_values(options: Tensor, actions: Tensor) -> Tensor:
    """Return the values `[T, B]` of some actions, from those of all the options."""
    return options.gather(-1, actions.unsqueeze(-1)).sum((-2, -1))


def action_values(policy: Policy, batch: Sequences, actions: Tensor) -> Tensor:
    """Return the actions' values, `[heads, T, B]`, from each head that has a `q` tower."""
    heads = [name for name, head in policy.blueprint.heads.items() if head.tower == "q"]
    return torch.stack([policy.head(name)(policy.features(name, batch, actions)).squeeze(-1) for name in heads])


def state_values(policy: Policy, batch: Sequences) -> Tensor:
    """Return each observation's value, `[T, B]`: the critic's, or else that of the greedy action."""
    if policy.blueprint.acting_kind == "values":
        return option_values(policy, batch).amax(-1).sum(-1)
    heads = policy.blueprint.heads
    if policy.blueprint.squashed and "value" not in heads and any(head.tower == "q" for head in heads.values()):
        return action_values(policy, batch, policy.dist(batch).mode().tanh()).amin(0)
    return policy.values(batch)
