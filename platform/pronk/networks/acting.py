"""Acting in a worker: what an actor is, and sampling from the distribution that it gives."""

import math

import numpy as np

from pronk.envs.actions import Actions
from pronk.errors import PronkError
from pronk.networks.blueprint import MASKED_LOGIT
from pronk.rollout import Exploration


def draw_noise(actions: Actions, steps: int, columns: int, rng: np.random.Generator | None) -> np.ndarray:
    """A whole rollout's randomness at once. With no generator there is none, and acting is greedy."""
    if actions.mixed:  # a number's noise fills its row
        noise = np.zeros((steps, columns, *actions.head_shape), np.float32)
        choices = len(actions.sizes)
        noise[:, :, :choices, : max(actions.sizes)] = draw_noise(actions.choices, steps, columns, rng)
        noise[:, :, choices:] = draw_noise(actions.numbers, steps, columns, rng)[..., None]
        return noise
    shape = (steps, columns, *actions.head_shape[: 1 + actions.discrete])
    if rng is None:
        return np.zeros(shape, np.float32)
    if not actions.discrete:
        return rng.standard_normal(shape, np.float32)
    return -np.log(np.maximum(rng.standard_exponential(shape, np.float32), 1e-30))  # Gumbel


def sample(actions: Actions, parameters: np.ndarray, noise: np.ndarray) -> np.ndarray:
    if actions.discrete:
        return (parameters + noise).argmax(-1)
    if choices := len(actions.sizes):
        chosen = sample(actions.choices, parameters[:, :choices], noise[:, :choices])
        return np.hstack([chosen, sample(actions.numbers, parameters[:, choices:], noise[:, choices:, 0])])
    return parameters[..., 0] + np.exp(parameters[..., 1]) * noise


def log_prob(actions: Actions, parameters: np.ndarray, sampled: np.ndarray) -> np.ndarray:
    if actions.discrete:
        logits = parameters - parameters.max(-1, keepdims=True)
        chosen = (logits * (sampled[..., None] == np.arange(logits.shape[-1]))).sum(-1)
        return (chosen - np.log(np.exp(logits).sum(-1))).sum(-1)
    if choices := len(actions.sizes):
        chosen = log_prob(actions.choices, parameters[..., :choices, :], sampled[..., :choices].astype(np.int64))
        return chosen + log_prob(actions.numbers, parameters[..., choices:, :], sampled[..., choices:])
    mean = parameters[..., 0]
    log_std = parameters[..., 1]
    return (-0.5 * ((sampled - mean) * np.exp(-log_std)) ** 2 - log_std - 0.5 * math.log(2 * math.pi)).sum(-1)


def squash(sampled: np.ndarray, log_probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Through tanh, with the density of the result."""
    log_slopes = 2 * (math.log(2) - np.logaddexp(sampled, -sampled))
    return np.tanh(sampled), log_probs - log_slopes.sum(-1)


class Uniform(Exploration):
    def act(
        self, outputs: np.ndarray, legal: np.ndarray | None, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        actions = rng.uniform(-1, 1, outputs.shape[:2])
        if legal is not None:
            actions[:, : legal.shape[1]] = (rng.random(legal.shape) + legal).argmax(-1)
        return actions, np.zeros(len(outputs))


def explore(
    exploration: Exploration, actions: Actions, outputs: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """An algorithm's own way of acting, held to its contract."""
    name = type(exploration).__name__
    legal = outputs[:, : len(actions.sizes)] > MASKED_LOGIT if actions.sizes else None
    if legal is not None:
        legal[..., 0] |= ~legal.any(-1)  # a last observation or a waiting player's, whose action counts for nothing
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
