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
    """`Policy.step`, then `Actions.to_env` in torch. Inputs are the parts in order, then any state."""

    def __init__(self, network: Policy) -> None:
        super().__init__()
        self.network = network
        actions = network.blueprint.spaces.actions
        self._constants = [torch.tensor(array) for array in ([actions.starts] if actions.discrete else actions.affine)]
        self._dtype = torch.from_numpy(np.zeros(0, actions.dtype)).dtype

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        spaces, columns = self.network.blueprint.spaces, inputs[0].shape[0]
        obs = {part.name: x for part, x in zip(spaces.parts, inputs, strict=False)}
        state = inputs[-1] if self.network.recurrent else torch.zeros(columns, 0)
        outputs, state = self.network.step(obs, torch.zeros(columns, dtype=torch.bool), state)
        if spaces.actions.discrete:
            actions = outputs.argmax(-1) + self._constants[0]
        else:
            scale, shift, low, high = self._constants
            actions = torch.minimum(torch.maximum(outputs[..., 0].double() * scale + shift, low), high)
            actions = actions if self._dtype.is_floating_point else actions.round()
        actions = actions.to(self._dtype).reshape(columns, *spaces.actions.shape)
        return (actions, state) if self.network.recurrent else (actions,)


def export_onnx(policy: SavedPolicy, path: Path) -> tuple[list[str], list[str]]:
    """Returns the names of the model's inputs and outputs."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript"))):
        raise missing_extra("--onnx", "onnx")
    if not path.parent.is_dir() or path.is_dir():
        raise Refused(f"--onnx {path} must name a file in a folder that exists.")
    blueprint = policy.blueprint
    examples = {p.name: torch.from_numpy(np.zeros((3, *p.shape), p.dtype)) for p in blueprint.spaces.parts}
    names, outputs = list(examples), ["action"]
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
