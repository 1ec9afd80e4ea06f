"""A policy in the form that kernels read, and the actor that runs it. A worker with one never imports torch."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from pronk.envs.actions import Actions
from pronk.envs.spaces import Part
from pronk.kernels.acting import act
from pronk.kernels.activations import ACTIVATIONS
from pronk.kernels.distributions import IN_HEAD, ActionSpace
from pronk.kernels.jit import compiled_form
from pronk.kernels.network import LAYER, ROWS, Network, aligned
from pronk.kernels.normalizers import Features
from pronk.networks.blueprint import LOG_STD_RANGE, MASKED_LOGIT, OBSERVATION_CLIP, PADDED_LOGIT, Blueprint

PLAIN = -1  # in place of a statistic, for a feature that is not standardised
PIXEL = -2


class Inputs:
    """What some parts of an observation are to a kernel: raw rows, and how each tower's features come from them."""

    def __init__(self, blueprint: Blueprint, parts: tuple[Part, ...]) -> None:
        self._blueprint = blueprint
        self._parts = parts
        self._standardized: list[tuple[Features, np.ndarray, np.ndarray]] = []

    def raw(self, obs: Mapping[str, np.ndarray], rows: int) -> np.ndarray:
        """The parts side by side, `[rows, size]`, with choices made one-hot."""
        pieces = []
        for part in self._parts:
            x = obs[part.name].reshape(rows, -1)
            pieces.append(x[:, part.one_hot[0]] == part.one_hot[1] if part.kind == "choice" else x)
        return np.ascontiguousarray(pieces[0] if len(pieces) == 1 else np.concatenate(pieces, 1), np.float32)

    def masks(self, obs: Mapping[str, np.ndarray], rows: int) -> np.ndarray:
        mask = self._blueprint.spaces.mask
        return np.ascontiguousarray(obs[mask].reshape(rows, -1), bool) if mask else np.empty((rows, 0), bool)

    def places(self, read: tuple[Part, ...]) -> tuple[np.ndarray, np.ndarray]:
        """For each feature of a tower that reads these parts: its raw column, and its statistic, PLAIN or PIXEL."""
        columns = []
        statistics = []
        start = 0
        for part in self._parts:
            channels = part.encoded_shape[0]
            size = math.prod(part.encoded_shape)
            if part in read:
                place = self._blueprint.normalized.get(part.name)
                other = PIXEL if part.kind == "pixels" else PLAIN
                columns.append(start + _channels_last(part, np.arange(size)))
                statistics.append(place.start + np.arange(size) % channels if place else np.full(size, other))
            start += size
        return np.concatenate(columns), np.concatenate(statistics)

    def features(self, read: tuple[Part, ...]) -> Features:
        """`standardize_by` keeps them up to date."""
        columns, statistic = self.places(read)
        scale = np.where(statistic == PIXEL, 1 / 255, 1)
        limit = np.where(statistic < 0, np.inf, OBSERVATION_CLIP)
        features = Features(columns, *np.array([np.zeros(len(columns)), scale, limit], np.float32))
        self._standardized.append((features, np.flatnonzero(statistic >= 0), statistic[statistic >= 0]))
        return features

    def standardize_by(self, mean: np.ndarray, scale: np.ndarray) -> None:
        for features, which, statistic in self._standardized:
            features.mean[which] = mean[statistic]
            features.scale[which] = scale[statistic]


def _channels_last(part: Part, indices: np.ndarray) -> np.ndarray:
    """The order in which an MLP reads an image's stored numbers."""
    if not part.is_image or len(part.shape) == 2:
        return indices
    image = indices.reshape(part.shape)
    image = image if part.channels_first else np.moveaxis(image, -1, -3)
    return image.reshape(part.encoded_shape).transpose(1, 2, 0).ravel()


def action_space(actions: Actions, log_std: int) -> ActionSpace:
    sizes = np.array(actions.sizes, np.int64)
    options = max(actions.sizes, default=0)
    return ActionSpace(sizes, options, len(actions.low), log_std, *LOG_STD_RANGE, MASKED_LOGIT, PADDED_LOGIT)


class CompiledActor:
    """Its weights are in the order of `Policy.acting_tensors`."""

    def __init__(self, blueprint: Blueprint) -> None:
        actions = blueprint.spaces.actions
        self._statistics = blueprint.normalized_size
        self._inputs = Inputs(blueprint, blueprint.actor_inputs)
        features = self._inputs.features(blueprint.actor_inputs)
        widths = (len(features.columns), *blueprint.hidden, blueprint.size_of(blueprint.acting_head))
        *places, end = itertools.accumulate(
            [2 * self._statistics, *((a + 1) * b for a, b in itertools.pairwise(widths))]
        )
        blocks = [0, *itertools.accumulate(widths)]
        layers = [
            (inputs, outputs, place, place + inputs * outputs, *blocks[index : index + 2])
            for index, ((inputs, outputs), place) in enumerate(zip(itertools.pairwise(widths), places, strict=True))
        ]
        log_std = IN_HEAD if blueprint.squashed else end
        self._weights = aligned(end + len(actions.low) * (not blueprint.squashed))
        self._shape = actions.head_shape
        self._new = False
        arrays = self._weights, aligned(len(self._weights)), aligned(ROWS * sum(widths))
        network = Network(np.array(layers, LAYER), ACTIVATIONS.index(blueprint.activation), *arrays)
        self._fixed = network, features, action_space(actions, log_std), aligned(*self._shape)
        self._no_noise = np.empty((0, 0, 0), np.float32)
        self._act = act
        self._run(np.empty((0, 0), np.float32), np.empty((0, 0), bool), self._no_noise)
        self._act = compiled_form(act)

    def load(self, weights: np.ndarray) -> None:
        self._weights[:] = weights
        self._new = True
        self._inputs.standardize_by(weights, weights[self._statistics :])

    def __call__(
        self, obs: dict[str, np.ndarray], starts: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.parameters(obs, len(starts)), state

    def parameters(self, obs: Mapping[str, np.ndarray], rows: int) -> np.ndarray:
        return self._run(self._inputs.raw(obs, rows), self._inputs.masks(obs, rows), self._no_noise)[0]

    def sample(
        self, obs: dict[str, np.ndarray], starts: np.ndarray, state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = len(starts)
        inputs = self._inputs
        _, actions, log_probs = self._run(
            inputs.raw(obs, rows), inputs.masks(obs, rows), noise.reshape(rows, self._shape[0], -1)
        )
        return actions, log_probs, state

    def _run(self, raw: np.ndarray, masks: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, ...]:
        rows = len(raw)
        choices, options = self._shape
        parameters = np.empty((rows, choices, options), np.float32)
        actions = np.empty((rows, choices), np.float32)
        log_probs = np.empty(rows, np.float32)
        self._act(*self._fixed, self._new, raw, masks, noise, parameters, actions, log_probs)
        self._new = False
        return parameters, actions, log_probs
