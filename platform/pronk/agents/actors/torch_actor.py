"""Acting through a private copy of the agent, on torch."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from pronk.agents.actors.tape_actor import named_inputs
from pronk.agents.blueprint import Blueprint
from pronk.agents.building import make_agent
from pronk.agents.step import act_once
from pronk.compiler.noise import Noise
from pronk.compiler.trace.draws import Draws


class TorchActor:
    """An actor that calls its agent's `act` on torch."""

    fallback: str | None = None
    function = None

    def __init__(self, blueprint: Blueprint, device: str, greedy: bool) -> None:
        self.agent = make_agent(blueprint).to(device).eval().requires_grad_(False)
        self.generator = torch.Generator(device)  # It serves the distributions that are not made from noise.
        self._noise = Noise(None)
        self._draws = 0  # draws so far in this step
        self.generator.seed()
        self._device = torch.device(device)
        self.greedy = greedy

    def load(self, weights: np.ndarray) -> None:
        if self._device.type == "cuda" and self._device.index is not None:
            torch.cuda.set_device(self._device)  # The device is set for the thread that goes on to act.
        self.agent.load_flat_weights(weights)

    def seed(self, seed: int) -> None:
        self.generator.manual_seed(seed)
        self._noise = Noise(seed)

    def __call__(self, obs: Mapping[str, np.ndarray], starts: np.ndarray, state: np.ndarray) -> dict[str, np.ndarray]:
        self._draws = 0
        if self.agent.blueprint.is_built_in:  # Watching each operation for a draw would double its time.
            self.agent.draw = self.draw
            return self.on_torch(named_inputs(obs, starts, state))
        with Draws(self.draw, self.generator):
            return self.on_torch(named_inputs(obs, starts, state))

    @torch.no_grad()
    def on_torch(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        tensors = {name: torch.as_tensor(array).to(self._device, copy=True) for name, array in inputs.items()}
        return {name: one.numpy(force=True) for name, one in act_once(self.agent, self.greedy, tensors).items()}

    def draw(self, kind: str, shape: Sequence[int]) -> Tensor:
        self._draws += 1
        return torch.from_numpy(self._noise.fill(self._draws - 1, kind, np.empty(shape, np.float32))).to(self._device)
