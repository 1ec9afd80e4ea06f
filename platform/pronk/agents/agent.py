"""What every agent is: a torch module that acts, with the running statistics that standardise its observations."""

import functools
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pronk.agents.blueprint import Blueprint
from pronk.agents.observations import ObservationNormalizer
from pronk.agents.parts.symlog import Symlog
from pronk.compiler.trace.draws import Source
from pronk.errors import Refused

OPTION_BUFFERS = ("option_slots", "option_padding")  # They follow from the action space, and so are not saved.


class Agent(nn.Module):
    """The base class of agents. Subclass it, write `act`, and return it from an algorithm's `make_agent`.

    Each worker builds its own copy.
    """

    option_slots: Tensor  # [K, M], each option's place in a flat mask
    option_padding: Tensor  # [K, M], whether a choice lacks that option
    draw: Source | None = None  # If a worker sets it, the default agent's noise comes from it, and not from torch.
    critic_parameters: Collection[nn.Parameter] = frozenset()  # They step at `algo.critic_lr_factor`.

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        actions = blueprint.spaces.actions
        self.blueprint = blueprint
        self.choices = actions.sizes
        self.numbers = len(actions.low)
        self.observation_size = sum(math.prod(part.encoded_shape) for part in blueprint.actor_inputs)
        self.symlog = Symlog()
        self.inputs = ObservationNormalizer(blueprint)
        if actions.sizes:
            for name, array in zip(OPTION_BUFFERS, actions.slots, strict=True):
                self.register_buffer(name, torch.tensor(array), persistent=False)

    def initial_state(self, count: int) -> Tensor:
        """Return the float32 state, `[count, H]`, with which each episode begins."""
        return torch.zeros(count, 0, device=self.device)

    def act(self, obs: dict[str, Tensor], state: Tensor, greedy: bool) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Return the actions `[B, K]` for `[B, ...]` observations, the next state, and extras to keep with the step."""
        raise NotImplementedError(f"{type(self).__name__} must define act(self, obs, state, greedy).")

    def observe(self, obs: Mapping[str, Tensor]) -> Tensor:
        """Return observations with any leading axes as `[..., observation_size]` floats, standardised and one-hot."""
        leading = self._leading_shape(obs)
        rows = {part.name: obs[part.name].reshape(1, -1, *part.shape) for part in self.blueprint.spaces.inputs}
        parts = self.inputs(rows)
        flat = torch.cat([parts[part.name].flatten(1) for part in self.blueprint.actor_inputs], 1)
        return flat.reshape(*leading, self.observation_size)

    def legal(self, obs: Mapping[str, Tensor]) -> Tensor:
        """Return whether each option of each choice may be taken, as `[..., K, M]`."""
        leading = self._leading_shape(obs)
        legal = (~self.option_padding).expand(*leading, -1, -1)
        if (mask := self.blueprint.spaces.mask) and mask in obs:
            return legal & obs[mask].reshape(*leading, -1)[..., self.option_slots]
        return legal

    def _leading_shape(self, obs: Mapping[str, Tensor]) -> tuple[int, ...]:
        part = self.blueprint.actor_inputs[0]
        return obs[part.name].shape[: obs[part.name].dim() - len(part.shape)]

    @property
    def device(self) -> torch.device:
        return self.inputs.mean.device

    @property
    def recurrent(self) -> bool:
        return self.blueprint.state_size > 0

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Turn dropout off, and have batch norms use their running statistics, as they do in a worker."""
        training = [module for module in self.modules() if module.training]
        _set_training(training, False)
        try:
            yield
        finally:
            _set_training(training, True)

    def own_modules(self) -> list[nn.Module]:
        """List the agent and its layers, without the two that scale every agent's inputs and values."""
        return [module for module in self.modules() if module not in (self.inputs, self.symlog)]

    def own_buffers(self) -> list[Tensor]:
        """List the buffers of its layers, without the constants and the statistics that every agent has."""
        named = (pair for module in self.own_modules() for pair in module.named_buffers(recurse=False))
        return [buffer for name, buffer in named if name not in OPTION_BUFFERS]

    def acting_modules(self) -> list[nn.Module]:
        """List the modules whose own tensors a worker needs."""
        return self.own_modules()

    @functools.cached_property
    def _acting_places(self) -> list[tuple[nn.Module, str]]:
        """Name each tensor that a worker needs. The float32 parameters come first."""
        named = [
            (module, name, tensor)
            for module in self.acting_modules()
            for name, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
        ]
        named.sort(key=lambda one: not _is_weight(one[2]))
        return [*((module, name) for module, name, _ in named), (self.inputs, "mean"), (self.inputs, "scale")]

    def acting_tensors(self) -> list[Tensor]:
        """List what a worker needs, in the order of a snapshot. A buffer may have been replaced by another."""
        return [getattr(module, name) for module, name in self._acting_places]

    def flat_weights(self) -> np.ndarray:
        """Return the bytes of the acting tensors, end to end."""
        tensors = self.acting_tensors()
        if tensors[0].is_cpu and all(one.dtype != torch.bfloat16 for one in tensors):  # NumPy is three times as quick.
            weights = np.concatenate([one.numpy(force=True).ravel().view(np.uint8) for one in tensors])
        else:
            pieces = [one.detach().reshape(-1).view(torch.uint8) for one in tensors if one.numel()]
            weights = torch.cat(pieces).cpu().numpy()
        weights.flags.writeable = False
        return weights

    @functools.cached_property
    def weight_bytes(self) -> int:
        """Count the bytes at the start of `flat_weights` that are of float32 parameters."""
        return sum(one.nbytes for one in self.acting_tensors() if _is_weight(one))

    @torch.no_grad()
    def load_flat_weights(self, weights: np.ndarray) -> None:
        tensors = self.acting_tensors()
        pieces = torch.tensor(weights, device=self.device).split([tensor.nbytes for tensor in tensors])
        for tensor, piece in zip(tensors, pieces, strict=True):
            if tensor.numel():
                tensor.copy_(piece.clone().view(tensor.dtype).view(tensor.shape))

    def load_weights(self, stored: Mapping[str, Any], strict: bool = True) -> None:
        """Take a stored `state_dict`. Whatever that lacks keeps its first value."""
        try:
            self.load_state_dict(self.state_dict() | dict(stored), strict)
        except RuntimeError as error:
            first = str(error).splitlines()[1].strip()
            raise Refused(f"The saved weights do not fit {type(self).__name__} as it is now: {first}") from error

    def compared_weights(self) -> list[Tensor]:
        """List the tensors by which two runs are said to have learned the same."""
        return [one for one in self.state_dict().values() if isinstance(one, Tensor)]


def _is_weight(tensor: Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) and tensor.dtype == torch.float32


def _set_training(modules: list[nn.Module], training: bool) -> None:
    """Set each module's own mode. `train` would take ten times as long, and set its children's too."""
    for module in modules:
        if "training" in vars(module):
            vars(module)["training"] = training
        else:  # A scripted module keeps its mode in C++.
            module.training = training
