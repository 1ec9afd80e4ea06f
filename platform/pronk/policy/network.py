"""The actor-critic network. It unrolls `[T, B]` sequences; acting is the case `T = 1`."""

from contextlib import nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from pronk.errors import Refused
from pronk.policy.blueprint import LOG_STD_RANGE, MASKED_LOGIT, PADDED_LOGIT, Blueprint
from pronk.policy.distributions import Categorical, Gaussian
from pronk.policy.encoders import Encoder
from pronk.policy.inputs import Inputs
from pronk.policy.layers import Mlp, linear
from pronk.targets import bind


class Sequences(Protocol):
    """What a policy reads of a batch or a minibatch."""

    obs: dict[str, Tensor]
    starts: Tensor
    state: Tensor
    valid: Tensor


class Output(NamedTuple):
    dist: Any  # a Categorical or a Gaussian over the rows that have an action
    values: Tensor  # of every observation, so a batch has one row more of these
    features: Tensor  # [T, B, F], the actor's


class Tower(nn.Module):
    """An encoder, then hidden layers, then memory if the model has any."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        shapes = {part.name: part.encoded_shape for part in blueprint.spaces.inputs}
        if isinstance(blueprint.encoder, str):
            self.encoder: nn.Module = Encoder(shapes, blueprint.encoder, blueprint.activation)
        else:
            self.encoder = bind(blueprint.encoder, "model.encoder")(shapes)
        with torch.no_grad():
            sample = self.encoder({name: torch.zeros(2, *shape) for name, shape in shapes.items()})
        if not isinstance(sample, Tensor) or sample.dim() != 2:
            raise Refused("model.encoder must return one tensor of shape [N, features].")
        self.hidden = Mlp(sample.shape[1], blueprint.hidden, blueprint.activation)
        self.width = (sample.shape[1], *blueprint.hidden)[-1]
        self.memory: nn.LSTMCell | nn.GRUCell | None = None
        if blueprint.memory != "none":
            cell = nn.LSTMCell if blueprint.memory == "lstm" else nn.GRUCell
            self.memory, self.width = cell(self.width, blueprint.memory_size), blueprint.memory_size

    def forward(self, parts: dict[str, Tensor], starts: Tensor, state: Tensor, bf16: bool) -> tuple[Tensor, Tensor]:
        with torch.autocast(starts.device.type, torch.bfloat16) if bf16 else nullcontext():
            features = self.hidden(self.encoder(parts))
        features = features.float().unflatten(0, starts.shape)
        if self.memory is None:
            return features, state
        outputs = []
        for x, carried in zip(features.unbind(), (~starts).unsqueeze(-1).float().unbind(), strict=True):
            if isinstance(self.memory, nn.LSTMCell):
                hidden, cell = (state * carried).chunk(2, 1)
                output, cell = self.memory(x, (hidden, cell))
                state = torch.cat([output, cell], 1)
            else:
                output = state = self.memory(x, state * carried)
            outputs.append(output)
        return torch.stack(outputs), state


class Policy(nn.Module):
    slots: Tensor
    padding: Tensor

    def __init__(self, blueprint: Blueprint, seed: int = 0) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.bf16 = False
        actions = blueprint.spaces.actions
        count, choices = actions.head_shape
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.inputs = Inputs(blueprint)
            self.actor = Tower(blueprint)
            self.critic = None if blueprint.shared else Tower(blueprint)
            self.action_head = linear(self.actor.width, count * choices if actions.discrete else count, gain=0.01)
            self.value_head = linear(self.actor.width, 1, gain=1)
        self.log_std = None if actions.discrete else nn.Parameter(torch.full((count,), blueprint.log_std))
        if actions.discrete:
            for name, array in zip(("slots", "padding"), actions.slots, strict=True):
                self.register_buffer(name, torch.tensor(array), persistent=False)

    @property
    def recurrent(self) -> bool:
        return self.blueprint.memory != "none"

    def forward(self, batch: Sequences, detach_value: bool = False) -> Output:
        """Both heads. With `detach_value`, the value's gradient stops short of a shared network."""
        parts = self.inputs(batch.obs)
        features = self._run(self.actor, parts, batch.starts, batch.state[0])[0]
        if self.critic is None:
            judged = features.detach() if detach_value else features
        else:
            judged = self._run(self.critic, parts, batch.starts, batch.state[0])[0]
        return Output(self._dist(features, batch), self.value_head(judged).squeeze(-1), features)

    def dist(self, batch: Sequences) -> Any:
        """The action distribution alone."""
        return self._dist(self._run(self.actor, self.inputs(batch.obs), batch.starts, batch.state[0])[0], batch)

    def values(self, batch: Sequences) -> Tensor:
        """The values alone."""
        tower = self.actor if self.critic is None else self.critic
        return self.value_head(self._run(tower, self.inputs(batch.obs), batch.starts, batch.state[0])[0]).squeeze(-1)

    def step(self, obs: dict[str, Tensor], starts: Tensor, state: Tensor) -> tuple[Any, Tensor]:
        """One step of `[B, ...]` observations: the distribution, and the next state `[B, H]`."""
        row = {name: x.unsqueeze(0) for name, x in obs.items()}
        parts = self.inputs(row)
        features, after = self._run(self.actor, parts, starts.unsqueeze(0), state)
        if self.recurrent and self.critic is not None:  # the next rollout starts from the critic's memory too
            after = torch.cat([after, self._run(self.critic, parts, starts.unsqueeze(0), state)[1]], 1)
        return self._head(features[0], obs), after

    def acting_tensors(self) -> list[Tensor]:
        """What a worker needs, in the order of a snapshot."""
        modules = [self.actor, self.action_head, *([self.critic] if self.recurrent and self.critic else [])]
        tensors = [tensor for module in modules for tensor in (*module.parameters(), *module.buffers())]
        return [
            self.inputs.mean,
            self.inputs.scale,
            *tensors,
            *([] if self.log_std is None else [self.log_std]),
        ]

    @torch.no_grad()
    def flat_weights(self) -> np.ndarray:
        weights = torch.cat([tensor.reshape(-1) for tensor in self.acting_tensors()]).cpu().numpy()
        weights.flags.writeable = False
        return weights

    def _run(self, tower: Tower, parts: dict[str, Tensor], starts: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        size = self.blueprint.tower_state_size
        if size and self.critic is not None:
            state = state[:, :size] if tower is self.actor else state[:, size:]
        return tower(parts, starts, state, self.bf16)

    def _dist(self, features: Tensor, batch: Sequences) -> Any:
        dist = self._head(features, batch.obs)
        steps = batch.valid.shape[0]
        return dist if features.shape[0] == steps else type(dist)(dist.parameters[:steps])

    def _head(self, features: Tensor, obs: dict[str, Tensor]) -> Categorical | Gaussian:
        spaces, outputs = self.blueprint.spaces, self.action_head(features)
        if self.log_std is not None:
            return Gaussian(torch.stack([outputs, self.log_std.clamp(*LOG_STD_RANGE).expand_as(outputs)], -1))
        logits = outputs.unflatten(-1, spaces.actions.head_shape)
        if spaces.mask:
            legal = obs[spaces.mask].flatten(features.dim() - 1)[..., self.slots]
            logits = logits.masked_fill(~legal, MASKED_LOGIT)
        if len(set(spaces.actions.sizes)) > 1:
            logits = logits.masked_fill(self.padding, PADDED_LOGIT)
        return Categorical(logits.log_softmax(-1))
