"""A policy as an ONNX model: raw observations in, legal actions out, for a batch of any size."""

import importlib.util
import logging
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from pronk.errors import Refused, missing_extra
from pronk.networks.network import Policy
from pronk.networks.saved import SavedPolicy
from pronk.store.files import write_bytes

if TYPE_CHECKING:
    from onnx import ModelProto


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
        blueprint = self.network.blueprint
        columns = inputs[0].shape[0]
        obs = {part.name: x for part, x in zip(blueprint.acting_parts, inputs, strict=False)}
        for part in (part for part in blueprint.spaces.parts if part.name not in obs):
            obs[part.name] = torch.zeros(columns, *part.shape, dtype=getattr(torch, part.dtype))
        state = inputs[-1] if self.network.recurrent else torch.zeros(columns, 0)
        outputs, state = self.network.step(obs, torch.zeros(columns, dtype=torch.bool), state)
        outputs = outputs.tanh() if blueprint.squashed else outputs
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
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise missing_extra("--onnx", "onnx")
    if not path.parent.is_dir() or path.is_dir():
        raise Refused(f"--onnx {path} must name a file in a folder that exists.")
    import onnxruntime

    blueprint = policy.blueprint
    inputs = [torch.from_numpy(np.zeros((3, *part.shape), part.dtype)) for part in blueprint.acting_parts]
    inputs += [torch.zeros(3, blueprint.state_size)] if blueprint.state_size else []
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter's notes on its own internals
        batched = ([{0: "batch"}] * len(inputs),)
        program = torch.onnx.export(Greedy(policy.network).eval(), (inputs,), dynamic_shapes=batched, verbose=False)
    assert program
    data = _named(program.model_proto, blueprint.input_names, blueprint.output_names).SerializeToString()
    onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])  # raises unless it loads
    write_bytes(path, data)
    return blueprint.input_names, blueprint.output_names


def _named(model: "ModelProto", inputs: list[str], outputs: list[str]) -> "ModelProto":
    """The exporter's own names are put out of the way first, since an observation's key may be any of them."""
    import onnx

    model = onnx.compose.add_prefix(model, "pronk/")
    graph = model.graph
    names = dict(zip([one.name for one in (*graph.input, *graph.output)], inputs + outputs, strict=True))
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for edges in (edges for node in graph.node for edges in (node.input, node.output)):
        edges[:] = [names.get(name, name) for name in edges]
    return model
