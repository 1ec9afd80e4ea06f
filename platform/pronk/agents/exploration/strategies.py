"""Exploring in a worker, in place of taking the actions that the agent has chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pronk.agents.blueprint import MASKED_LOGIT
from pronk.envs.actions import Actions
from pronk.errors import PronkError
from pronk.rollout import Exploration

DITHER = "/dither"  # An actor gets this beside the observation's parts: each column's `Dither.amount`, or -1 for none.


@dataclass(frozen=True)
class Dither(Exploration):
    """Epsilon-greedy choices, or normal noise for a Box. An actor that is given `DITHER` adds it in its own step."""

    amount: float | np.ndarray  # epsilon, or the noise's deviation
    spread: float = 0.0  # Later envs explore less, as in Ape-X (Horgan et al. 2018).

    def for_envs(self, places: np.ndarray) -> "Dither":
        return Dither(self.amount ** (1 + self.spread * places[:, None]))

    def act(
        self, outputs: np.ndarray, legal: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        import torch

        from pronk.agents.exploration.dithering import dither

        def draw(kind: str, shape: Sequence[int]) -> torch.Tensor:
            return torch.from_numpy((rng.random if kind == "uniform" else rng.standard_normal)(shape))

        masked = outputs if legal is None else np.where(legal, outputs, MASKED_LOGIT)
        amounts = torch.tensor(np.broadcast_to(self.amount, (len(outputs), 1)))
        actions, log_probs = dither(torch.from_numpy(masked), amounts, legal is not None, draw)
        return actions.numpy(), log_probs.numpy()


class Uniform(Exploration):
    """Uniformly random legal actions."""

    def act(
        self, outputs: np.ndarray, legal: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        actions = rng.uniform(-1, 1, outputs.shape[:2])
        if legal is not None:
            actions[:, : legal.shape[1]] = (rng.random(legal.shape) + legal).argmax(-1)
        return actions, np.zeros(len(outputs))


def explore(
    exploration: Exploration, actions: Actions, acted: Mapping[str, np.ndarray], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the actions and log-probabilities that an exploration makes of what an actor has given."""
    name = type(exploration).__name__
    if "outputs" not in acted and not isinstance(exploration, Uniform):
        raise PronkError(f"{name} explores by the agent's `outputs`. Return them among the extras of the agent's act.")
    outputs = acted.get("outputs", acted.get("blank"))
    if outputs is None:
        outputs = np.zeros((len(acted["actions"]), *actions.head_shape), np.float32)
    legal = outputs[:, : len(actions.sizes)] > MASKED_LOGIT if actions.sizes else None
    if legal is not None:
        # A last observation or a waiting player may have no legal option, and its action counts for nothing.
        legal[..., 0] |= ~legal.any(-1)
    chosen, log_probs = map(np.asarray, exploration.act(outputs.copy(), legal, rng))
    if (chosen.shape, log_probs.shape) != (outputs.shape[:2], outputs.shape[:1]):
        raise PronkError(
            f"{name}.act must return actions of shape {outputs.shape[:2]} and log-probabilities of shape "
            f"{outputs.shape[:1]}, not {chosen.shape} and {log_probs.shape}."
        )
    if (
        legal is not None
        and not (legal & (chosen[:, : legal.shape[1], None] == np.arange(legal.shape[-1]))).any(-1).all()
    ):
        raise PronkError(f"{name}.act chose an action that is not legal. Choose among those that `legal` allows.")
    return chosen, log_probs
