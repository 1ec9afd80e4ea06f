"""Acting in a worker: an actor gives a distribution's parameters, and NumPy samples from them.

A small feed-forward MLP acts in NumPy, several times faster than in torch, and its worker never has to
import torch. Every other model acts through the network itself.
"""

import itertools
import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from pronk.envs.actions import Actions
from pronk.errors import PronkError
from pronk.policy.blueprint import LOG_STD_RANGE, MASKED_LOGIT, OBSERVATION_CLIP, PADDED_LOGIT, Blueprint
from pronk.rollout import Exploration

ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": lambda x: np.tanh(x, out=x),
    "relu": lambda x: np.maximum(x, 0, out=x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    "silu": lambda x: x * (0.5 + 0.5 * np.tanh(0.5 * x)),
}


class Actor(Protocol):
    def load(self, weights: np.ndarray) -> None: ...

    def __call__(
        self, obs: dict[str, np.ndarray], starts: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Masked logits, or means and log deviations, `[B, K, M]`; and the next state."""


def make_actor(blueprint: Blueprint, device: str = "cpu") -> Actor:
    plain = blueprint.encoder == "mlp" and not any(part.is_image for part in blueprint.actor_inputs)
    if plain and blueprint.memory == "none" and device == "cpu":
        return NumpyActor(blueprint)
    from pronk.policy.torch_actor import TorchActor

    return TorchActor(blueprint, device)


class NumpyActor:
    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint, self._actions = blueprint, blueprint.spaces.actions
        self._activation = ACTIVATIONS[blueprint.activation]
        self._padded = len(set(self._actions.sizes)) > 1
        features = sum(part.encoded_shape[0] for part in blueprint.actor_inputs)
        widths = [features, *blueprint.hidden, self._actions.logits + len(self._actions.low)]
        sizes = [size for a, b in itertools.pairwise(widths) for size in (a * b, b)]
        ends = list(itertools.accumulate([0, blueprint.normalized_size, blueprint.normalized_size, *sizes]))
        self._slices = [slice(start, end) for start, end in itertools.pairwise([*ends, None])]

    def load(self, weights: np.ndarray) -> None:
        """Unpack the order of `Policy.acting_tensors`."""
        self._mean, self._scale, *layers, log_std = (weights[place] for place in self._slices)
        self._layers = [
            (np.ascontiguousarray(weight.reshape(len(bias), -1).T), bias)
            for weight, bias in zip(layers[::2], layers[1::2], strict=True)
        ]
        self._log_std = np.clip(log_std, *LOG_STD_RANGE)

    def __call__(
        self, obs: dict[str, np.ndarray], starts: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        x = self._features(obs, len(starts))
        for index, (weight, bias) in enumerate(self._layers):
            x = np.dot(self._activation(x) if index else x, weight)
            x += bias
        actions = self._actions
        if actions.discrete:
            return self._masked(x, obs), state
        choices = len(actions.sizes)
        parameters = np.full((len(x), *actions.head_shape), PADDED_LOGIT, np.float32)
        parameters[:, choices:, 0], parameters[:, choices:, 1] = x[:, actions.logits :], self._log_std
        if choices:
            parameters[:, :choices, : max(actions.sizes)] = self._masked(x[:, : actions.logits], obs)
        return parameters, state

    def _masked(self, outputs: np.ndarray, obs: dict[str, np.ndarray]) -> np.ndarray:
        slots, padding = self._actions.slots
        logits = outputs.reshape(-1, *slots.shape)
        if mask := self._blueprint.spaces.mask:
            logits[~obs[mask].reshape(len(outputs), -1)[:, slots]] = MASKED_LOGIT
        if self._padded:
            logits[:, padding] = PADDED_LOGIT
        return logits

    def _features(self, obs: dict[str, np.ndarray], columns: int) -> np.ndarray:
        features = []
        for part in self._blueprint.actor_inputs:
            x = obs[part.name].reshape(columns, -1)
            if part.kind == "choice":
                elements, values = part.one_hot
                x = x[:, elements] == values
            elif place := self._blueprint.normalized.get(part.name):
                x = (x - self._mean[place]) * self._scale[place]
                np.maximum(np.minimum(x, OBSERVATION_CLIP, out=x), -OBSERVATION_CLIP, out=x)
            features.append(x.astype(np.float32, copy=False))
        return features[0] if len(features) == 1 else np.concatenate(features, 1)


def draw_noise(actions: Actions, steps: int, columns: int, rng: np.random.Generator | None) -> np.ndarray:
    """A whole rollout's randomness at once. With no generator there is none, and acting is greedy."""
    if actions.mixed:  # a number's noise fills its row
        noise, choices = np.zeros((steps, columns, *actions.head_shape), np.float32), len(actions.sizes)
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
        logits = np.ascontiguousarray(np.moveaxis(parameters, -1, 0))  # reducing a short last axis is slow
        logits = logits - logits.max(0)
        return (np.take_along_axis(logits, sampled[None], 0)[0] - np.log(np.exp(logits).sum(0))).sum(-1)
    if choices := len(actions.sizes):
        chosen = log_prob(actions.choices, parameters[..., :choices, :], sampled[..., :choices].astype(np.int64))
        return chosen + log_prob(actions.numbers, parameters[..., choices:, :], sampled[..., choices:])
    mean, log_std = parameters[..., 0], parameters[..., 1]
    return (-0.5 * ((sampled - mean) * np.exp(-log_std)) ** 2 - log_std - 0.5 * math.log(2 * math.pi)).sum(-1)


def explore(
    exploration: Exploration, actions: Actions, outputs: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """An algorithm's own way of acting, held to its contract."""
    name, legal = type(exploration).__name__, outputs[:, : len(actions.sizes)] > MASKED_LOGIT if actions.sizes else None
    if (
        legal is not None
    ):  # a row with nothing legal is a last observation or a waiting player's, whose action counts for nothing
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
