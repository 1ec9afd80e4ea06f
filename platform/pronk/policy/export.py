"""A policy as an ONNX model: raw observations in, legal actions out, for a batch of any size."""

import importlib.util
import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pronk.errors import Refused, missing_extra
from pronk.policy.network import Policy
from pronk.policy.saved import SavedPolicy


class Greedy(nn.Module):
    """`Policy.step`, then `Actions.to_env` in torch. Inputs are the parts that it acts by, then any state."""

    def __init__(self, network: Policy) -> None:
        super().__init__()
        self.network = network
        self._leaves = [
            (leaf, place, [torch.tensor(array) for array in ([leaf.starts] if leaf.discrete else leaf.affine)])
            for _, leaf, place in network.blueprint.spaces.actions.places
        ]

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        blueprint, columns = self.network.blueprint, inputs[0].shape[0]
        obs = {part.name: x for part, x in zip(blueprint.acting_parts, inputs, strict=False)}
        for part in (part for part in blueprint.spaces.parts if part.name not in obs):
            obs[part.name] = torch.zeros(columns, *part.shape, dtype=getattr(torch, part.dtype))
        state = inputs[-1] if self.network.recurrent else torch.zeros(columns, 0)
        outputs, state = self.network.step(obs, torch.zeros(columns, dtype=torch.bool), state)
        actions = []
        for leaf, place, constants in self._leaves:
            if leaf.discrete:
                action = outputs[:, place].argmax(-1) + constants[0]
            else:
                scale, shift, low, high = constants
                action = torch.minimum(torch.maximum(outputs[:, place, 0].double() * scale + shift, low), high)
                action = action if leaf.dtype.startswith("float") else action.round()
            actions.append(action.to(getattr(torch, leaf.dtype)).reshape(columns, *leaf.shape))
        return (*actions, state) if self.network.recurrent else tuple(actions)


def export_onnx(policy: SavedPolicy, path: Path) -> tuple[list[str], list[str]]:
    """Returns the names of the model's inputs and outputs."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript"))):
        raise missing_extra("--onnx", "onnx")
    if not path.parent.is_dir() or path.is_dir():
        raise Refused(f"--onnx {path} must name a file in a folder that exists.")
    blueprint = policy.blueprint
    examples = {p.name: torch.from_numpy(np.zeros((3, *p.shape), p.dtype)) for p in blueprint.acting_parts}
    names, outputs = list(examples), [name for name, _, _ in blueprint.spaces.actions.places]
    inputs = list(examples.values())
    if blueprint.state_size:
        names.append(blueprint.state_name)
        inputs.append(torch.zeros(3, blueprint.state_size))
        outputs.append("next_state")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter's notes on its own internals
        torch.onnx.export(
            Greedy(policy.network).eval(),
            (inputs,),
            path,
            input_names=names,
            output_names=outputs,
            dynamic_shapes=([{0: "batch"}] * len(inputs),),
            external_data=False,
            verbose=False,
        )
    return names, outputs
