"""DQN's and TD3's exploration, in torch, so that it is compiled with the agent's step."""

import torch
from torch import Tensor

from pronk.agents.blueprint import MASKED_LOGIT
from pronk.compiler.trace.draws import Source


def dither(outputs: Tensor, amounts: Tensor, discrete: bool, draw: Source) -> tuple[Tensor, Tensor]:
    """Return actions `[B, K]` near the best by `outputs`, and their log-probabilities. `amounts` is `[B, 1]`.

    A discrete choice is a random legal one with that chance. A number gets normal noise of that deviation.
    """
    shape = outputs.shape[:2]
    if not discrete:
        actions = outputs[..., 0].tanh() + amounts * draw("normal", shape)
        return actions.clamp(-1, 1), torch.zeros_like(amounts[:, 0])
    legal = outputs > MASKED_LOGIT
    best = outputs.argmax(-1)
    random = (draw("uniform", legal.shape) + 2 * legal).argmax(-1)
    actions = torch.where(draw("uniform", shape) < amounts, random, best)
    chances = amounts / legal.sum(-1).clamp(min=1) + (1 - amounts) * (actions == best)
    return actions, chances.log().sum(-1)
