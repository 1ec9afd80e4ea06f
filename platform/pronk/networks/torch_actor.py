"""Acting through a private copy of the network, for any model."""

import numpy as np
import torch

from pronk.networks import acting
from pronk.networks.blueprint import Blueprint
from pronk.networks.network import Policy


class TorchActor:
    def __init__(self, blueprint: Blueprint, device: str) -> None:
        self._device = torch.device(device)
        self._policy = Policy(blueprint).to(device).eval()

    @torch.no_grad()
    def load(self, weights: np.ndarray) -> None:
        if self._device.type == "cuda" and self._device.index is not None:
            torch.cuda.set_device(self._device)  # for the thread that goes on to act
        tensors = self._policy.acting_tensors()
        pieces = torch.tensor(weights, device=self._device).split([tensor.numel() for tensor in tensors])
        for tensor, piece in zip(tensors, pieces, strict=True):
            tensor.copy_(piece.view(tensor.shape))

    @torch.inference_mode()
    def __call__(
        self, obs: dict[str, np.ndarray], starts: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        parts = {name: self._tensor(array) for name, array in obs.items()}
        outputs, after = self._policy.step(parts, self._tensor(starts), self._tensor(state))
        return outputs.cpu().numpy(), after.cpu().numpy()

    def sample(
        self, obs: dict[str, np.ndarray], starts: np.ndarray, state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        actions = self._policy.blueprint.spaces.actions
        parameters, state = self(obs, starts, state)
        chosen = acting.sample(actions, parameters, noise)
        return chosen, acting.log_prob(actions, parameters, chosen), state

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array).to(self._device)
