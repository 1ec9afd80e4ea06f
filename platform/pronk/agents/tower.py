"""A tower: from the parts of an observation to the features that heads read."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from pronk.agents.blueprint import Blueprint
from pronk.agents.parts.encoders import Encoder
from pronk.agents.parts.layers import Mlp, users_module
from pronk.agents.parts.memory import make_memory
from pronk.envs.spaces import Part
from pronk.errors import Refused


class Tower(nn.Module):
    """An encoder, then hidden layers, then any memory. An action of `actions` numbers may join the encoder's output.

    With a memory, the action and the hidden layers come after it, since workers carry its state without any action.
    """

    def __init__(self, blueprint: Blueprint, parts: tuple[Part, ...], actions: int = 0) -> None:
        super().__init__()
        shapes = {part.name: part.encoded_shape for part in parts}
        self._reads = list(shapes)
        if isinstance(blueprint.encoder, str):
            self.encoder: nn.Module = Encoder(shapes, blueprint.encoder, blueprint.activation)
        else:
            self.encoder = users_module(blueprint.encoder, "model.encoder")(shapes)
        # This differs from `Agent.evaluating`, whose quick way of setting the mode does not reach a scripted module.
        training = [module for module in self.encoder.modules() if module.training]
        with torch.no_grad():  # In training mode, a batch norm would take these zeros into its statistics.
            sample = self.encoder.eval()({name: torch.zeros(2, *shape) for name, shape in shapes.items()})
        for module in training:
            module.training = True
        if not isinstance(sample, Tensor) or sample.dim() != 2:
            raise Refused("model.encoder must return one tensor of shape [N, features].")
        layers = blueprint.activation, blueprint.layer_norm
        remembers = blueprint.memory != "none"
        if remembers and actions:
            self.hidden = Mlp(sample.shape[1], (blueprint.memory_size,), *layers)
        else:
            self.hidden = Mlp(sample.shape[1] + actions, blueprint.hidden, *layers)
        self.width = self.hidden.width
        fed_back = sum(part.encoded_shape[0] for part in parts if part.fed_back)
        if fed_back and self.hidden and isinstance(blueprint.encoder, str):
            # A new policy's actions are noise, which would fill the memory. So they come in only as they prove useful.
            self.hidden.get_parameter("0.weight").data[:, -fed_back:] = 0
        self.memory = make_memory(*blueprint.memory_plan, self.width) if remembers else None
        self.judge = None
        if remembers:
            self.judge = (
                Mlp(self.width + blueprint.memory_size + actions, blueprint.hidden, *layers) if actions else None
            )
            self.width = blueprint.memory_size if self.judge is None else self.judge.width

    def forward(
        self, parts: dict[str, Tensor], starts: Tensor, state: Tensor, bf16: bool, actions: Tensor | None = None
    ) -> Tensor:
        """Return the features, `[T, B, F]`."""
        if self.memory is None:
            return self._before_memory(parts, bf16, actions).unflatten(0, starts.shape)
        features = self._before_memory(parts, bf16).unflatten(0, starts.shape)
        remembered = self.memory.unroll(features, starts, state)
        if self.judge is None or actions is None:
            return remembered
        return self.judge(torch.cat([features, remembered, actions], -1))

    def step(self, parts: dict[str, Tensor], state: Tensor, bf16: bool) -> tuple[Tensor, Tensor]:
        """Take one step as far as the memory, and return the features `[B, F]` and the next state."""
        features = self._before_memory(parts, bf16)
        return (features, state) if self.memory is None else self.memory.step(features, state)

    def _before_memory(self, parts: dict[str, Tensor], bf16: bool, actions: Tensor | None = None) -> Tensor:
        read = {name: parts[name] for name in self._reads}
        with _precision(read[self._reads[0]], bf16):
            features = self.encoder(read)
            features = self.hidden(features if actions is None else torch.cat([features, actions.flatten(0, 1)], 1))
        return features.float()


def _precision(like: Tensor, bf16: bool) -> AbstractContextManager[object]:
    return torch.autocast(like.device.type, torch.bfloat16) if bf16 else nullcontext()
