"""A policy as an ONNX model: raw observations in, legal actions out, for a batch of any size."""

import importlib.util
import logging
import textwrap
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from pronk.agents.agent import Agent
from pronk.agents.parts.feedback import action_parts, offsets
from pronk.agents.saved import SavedPolicy
from pronk.agents.step import for_env
from pronk.errors import PronkError, Refused, missing_extra, with_frames
from pronk.internals.torch import distributions_unchecked
from pronk.store.files import write_bytes

if TYPE_CHECKING:
    from onnx import ModelProto


class Greedy(nn.Module):
    """An agent's greedy step. Its inputs are the parts that it acts by, and then any state, less the initial one."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent = agent

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        blueprint = self.agent.blueprint
        columns = inputs[0].shape[0]
        obs = {part.name: x for part, x in zip(blueprint.acting_parts, inputs, strict=False)}
        space = blueprint.spaces.actions
        keeps_action = blueprint.carried_size > blueprint.state_size
        if keeps_action:
            obs |= action_parts(space, inputs[-1][:, blueprint.state_size :])
        for part in (part for part in blueprint.spaces.parts if part.name not in obs):
            obs[part.name] = torch.zeros(columns, *part.shape, dtype=getattr(torch, part.dtype))
        first = self.agent.initial_state(columns)
        before = first + inputs[-1][:, : blueprint.state_size] if blueprint.state_size else first
        actions, state, _ = self.agent.act(obs, before, True)
        carried = state - first
        if keeps_action:
            carried = torch.cat([carried, actions + torch.tensor(offsets(space).tolist())], 1)
        leaves = for_env(space, actions)
        return (*leaves, carried) if blueprint.state_size else tuple(leaves)


def export_onnx(policy: SavedPolicy, path: Path) -> tuple[list[str], list[str]]:
    """Write the policy to `path` as an ONNX model, and return the names of its inputs and outputs."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise missing_extra("--onnx", "onnx")
    if not path.parent.is_dir() or path.is_dir():
        raise Refused(f"--onnx {path} must name a file in a folder that exists.")
    import onnxruntime

    blueprint = policy.blueprint
    inputs = [torch.from_numpy(np.zeros((3, *part.shape), part.dtype)) for part in blueprint.acting_parts]
    inputs += [torch.zeros(3, blueprint.carried_size)] if blueprint.state_size else []
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), distributions_unchecked():
        warnings.simplefilter("ignore")  # The exporter warns about its own internals.
        batched = ([{0: "batch"}] * len(inputs),)
        try:
            program = torch.onnx.export(Greedy(policy.network).eval(), (inputs,), dynamic_shapes=batched, verbose=False)
        except torch.onnx.OnnxExporterError as error:
            cause = error.__cause__ or error
            problem = (
                f"torch cannot export {type(policy.network).__name__}.act for a batch of any size. It must write "
                "x.shape[0] and not len(x), and take no gradient or tensor's value while it is greedy. torch says: "
                + textwrap.shorten(str(cause), 400)
            )
            raise PronkError(with_frames(problem, cause)) from error
    assert program
    data = _named(program.model_proto, blueprint.input_names, blueprint.output_names).SerializeToString()
    onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])  # This raises unless the model loads.
    write_bytes(path, data)
    return blueprint.input_names, blueprint.output_names


def _named(model: "ModelProto", inputs: list[str], outputs: list[str]) -> "ModelProto":
    """Name the inputs and outputs. The exporter's names get a prefix first, since an observation's key may clash."""
    import onnx

    model = onnx.compose.add_prefix(model, "pronk/")
    graph = model.graph
    names = dict(zip([one.name for one in (*graph.input, *graph.output)], inputs + outputs, strict=True))
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for edges in (edges for node in graph.node for edges in (node.input, node.output)):
        edges[:] = [names.get(name, name) for name in edges]
    return model
