"""A policy's weights and a batch's tensors as the arrays that the update kernel reads, with room for it to work in."""

import numpy as np
import torch
from torch import Tensor, nn

from pronk.algorithms.minibatch import Rows
from pronk.errors import PronkError
from pronk.kernels.loss import TERMS
from pronk.kernels.network import CHUNK, CRITIC, LAYER, aligned, width_of
from pronk.kernels.steps import Steps
from pronk.kernels.tasks import MINIBATCH, Model, Work, count_shards
from pronk.policy.blueprint import Blueprint
from pronk.policy.compiled import CompiledActor, Inputs, action_space, network_for, tower_layers
from pronk.policy.network import Policy

LEAST_ROWS = 512  # that there is room for, so that valuing a batch takes few rounds
LOST_SHAPE = "The batch's observations have lost their shape. A stage must keep it."


def as_array(tensor: Tensor, dtype: type, *shape: int) -> np.ndarray:
    """A user's stage may leave a tensor of any type, but not of any size: kernels check no bounds."""
    return np.ascontiguousarray(tensor.numpy(force=True), dtype).reshape(shape)


class Workspace:
    def __init__(self, policy: Policy, weights: Tensor) -> None:
        """The policy's parameters are views of `weights`."""
        self._blueprint = blueprint = policy.blueprint
        self._weights, self._statistics = weights.numpy(), (policy.inputs.mean.numpy(), policy.inputs.scale.numpy())
        self._inputs, self._anchor = Inputs(blueprint, blueprint.spaces.inputs), CompiledActor(blueprint)
        self._features = self._inputs.features(blueprint.actor_inputs), self._inputs.features(blueprint.spaces.inputs)
        log_std = 0 if policy.log_std is None else int(policy.log_std.storage_offset())
        self._space = action_space(blueprint.spaces.actions, log_std)
        self._layers, self._heads = layers_of(policy)
        self._towers = 1 + blueprint.has_critic
        self._room = self._make_room(LEAST_ROWS)

    def room_for(self, *rows: int) -> tuple[Model, Work]:
        """For a minibatch of the most of these rows, under the normaliser as it is now."""
        if max(rows) > len(self._room[1].rows):
            self._room = self._make_room(max(rows))
        self._inputs.standardize_by(*self._statistics)
        return self._room

    def _make_room(self, rows: int) -> tuple[Model, Work]:
        network = network_for(self._blueprint, self._layers, self._weights, rows)
        heads = (self._heads.get(name, -1) for name in (self._blueprint.acting_head, "value", "aux"))
        towers = self._towers
        shards = count_shards.py_func(rows, towers)  # type: ignore[attr-defined]
        return Model(network, self._space, self._features, towers, *heads), Work(
            minibatch=np.zeros(1, MINIBATCH),
            rows=np.zeros(rows, np.int64),
            dists=aligned(rows, *self._blueprint.spaces.actions.head_shape),
            log_probs=aligned(rows),
            scratch=aligned(towers * shards, CHUNK * width_of(network.layers)),
            gradients=aligned(shards, -(-len(self._weights) // CHUNK) * CHUNK),
            terms=np.zeros((towers * shards, len(TERMS))),
            sums=np.zeros(3),
        )

    def steps(self, rows: Rows, anchor: Policy | None) -> Steps:
        count, observed, choices = rows.valid.numel(), rows.starts.numel(), self._blueprint.spaces.actions.head_shape[0]
        obs = {name: tensor.numpy(force=True) for name, tensor in rows.obs.items()}
        data = rows.data | {"valid": rows.valid, "weight": rows.weight}

        def flat(name: str, dtype: type, *shape: int) -> np.ndarray:
            return as_array(data[name], dtype, count, *shape) if name in data else np.zeros((count, *shape), dtype)

        if anchor is not None:
            self._anchor.load(anchor.flat_weights())
        raw = self._inputs.raw(obs, observed)
        last_row = rows.valid.shape[1] if "rewards" in data else 0  # of observations, which returns bootstrap from
        if raw.shape != (count + last_row, len(self._features[CRITIC].columns)):
            raise PronkError(LOST_SHAPE)
        return Steps(
            rows.valid.shape[1],
            raw,
            self._inputs.masks(obs, observed),
            np.empty((count, 0, 0), np.float32) if anchor is None else self._anchor.parameters(obs, observed),
            flat("valid", bool),
            flat("weight", np.float32),
            flat("actions", np.float32, choices),
            flat("log_probs", np.float32),
            flat("rewards", np.float32),
            flat("terminated", bool),
            flat("truncated", bool),
            np.zeros(observed, np.float32),
            flat("targets", np.float32),
            *np.zeros((3, count), np.float32),
        )


def layers_of(policy: Policy) -> tuple[list[tuple[int, ...]], dict[str, int]]:
    """Rows of a table of `LAYER`, tower by tower, and the number of each head's."""
    blueprint, layers, numbers = policy.blueprint, list[tuple[int, ...]](), dict[str, int]()
    for index, tower in enumerate(dict.fromkeys([policy.actor, *map(policy.tower_of, blueprint.heads)])):
        heads = [name for name in blueprint.heads if policy.tower_of(name) is tower]
        linears = [one for one in (*tower.hidden, *map(policy.head, heads)) if isinstance(one, nn.Linear)]
        sizes = [linear.out_features for linear in linears[-len(heads) :]]
        places = [int(linear.weight.storage_offset()) for linear in linears]
        block = width_of(np.array(layers, LAYER)) if layers else 0
        layers += tower_layers(blueprint, index, linears[0].in_features, sizes, places, block)
        numbers |= {name: len(layers) - len(heads) + offset for offset, name in enumerate(heads)}
    return layers, numbers


def blank_rows(blueprint: Blueprint) -> Rows:
    """One step that is not valid."""
    flag, parts = torch.zeros(1, 1, dtype=torch.bool), blueprint.spaces.parts
    return Rows({part.name: torch.zeros(1, 1, *part.shape) for part in parts}, flag, flag, flag, flag, {})
