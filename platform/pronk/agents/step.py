"""One step of acting, as every worker takes it: an agent's `act`, held to its contract."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pronk.agents.agent import Agent
from pronk.agents.blueprint import MASKED_LOGIT, Blueprint
from pronk.agents.exploration.dithering import dither
from pronk.agents.exploration.strategies import DITHER
from pronk.compiler.program import SIZES
from pronk.envs.actions import Actions
from pronk.errors import PronkError
from pronk.interfaces import ILLEGAL, NO_LEGAL_ACTION, NOT_FINITE


def example_inputs(blueprint: Blueprint, rows: int, dithers: bool = False) -> dict[str, np.ndarray]:
    """Return inputs for `act_once` that begin an episode, and in which every action is legal."""
    parts = blueprint.spaces.parts
    obs = {f"obs.{part.name}": np.full((rows, *part.shape), part.kind == "mask", part.dtype) for part in parts}
    obs |= {f"obs.{DITHER}": np.zeros((rows, 1), np.float32)} if dithers else {}
    return {"starts": np.ones(rows, bool), "state": np.zeros((rows, blueprint.state_size), np.float32), **obs}


def act_once(agent: Agent, greedy: bool, inputs: dict[str, Tensor], fuses: bool = False) -> dict[str, Tensor]:
    """Take one step, with the inputs and outputs of `interfaces.Actor` and `obs.` before each part's name."""
    space = agent.blueprint.spaces.actions
    obs = {part.name: inputs[f"obs.{part.name}"] for part in agent.blueprint.spaces.parts}
    state = inputs["state"]
    rows = len(state)
    if state.shape[1]:
        state = torch.where(inputs["starts"].unsqueeze(1), agent.initial_state(rows), state)
    actions, state, extras = checked_act(agent, obs, state, greedy)
    acted = {"actions": actions, "state": state}
    acted["log_probs"] = extras.pop("log_probs").float() if "log_probs" in extras else state.new_zeros(rows)
    if "outputs" in extras:
        acted["outputs"] = extras.pop("outputs").float()
    if space.sizes and ("outputs" not in acted or agent.blueprint.agent):
        blank = state.new_zeros(rows, *space.head_shape)
        acted["outputs" if "outputs" in acted else "blank"] = _masked(agent, obs, acted.get("outputs", blank))
    if (amounts := inputs.get(f"obs.{DITHER}")) is not None and "outputs" in acted and not space.mixed:
        draw = agent.draw or (lambda kind, shape: (torch.rand if kind == "uniform" else torch.randn)(shape).to(state))
        dithered, log_probs = dither(acted["outputs"], amounts, space.discrete, draw)
        acted["actions"] = actions = torch.where(amounts >= 0, dithered, actions)
        acted["log_probs"] = torch.where(amounts[:, 0] >= 0, log_probs, acted["log_probs"])
    acted["faults"] = _faults(agent, obs, actions)
    if fuses and all(leaf.dtype in SIZES and leaf.dtype != "float16" for _, leaf, _ in space.places):
        acted |= {f"env.{index}": one for index, one in enumerate(for_env(space, actions))}
    return acted | {f"extras.{name}": one for name, one in extras.items()}


def checked_act(
    agent: Agent, obs: dict[str, Tensor], state: Tensor, greedy: bool
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """Call `act`, and raise an error that says what is wrong if it returns something of another shape."""
    space = agent.blueprint.spaces.actions
    name = f"{type(agent).__name__}.act"
    given: Any = agent.act(obs, state, greedy)
    if not (isinstance(given, tuple) and len(given) == 3 and isinstance(given[2], dict)):
        raise PronkError(f"{name} must return three things: the actions, the next state, and a dict of extras.")
    actions, after, extras = given
    rows = state.shape[0]
    shapes = {"log_probs": (rows,), "outputs": (rows, *space.head_shape)}
    wanted = [("actions", actions, (rows, space.head_shape[0])), ("a state", after, tuple(state.shape))]
    wanted += [(key, one, shapes.get(key) or (rows, *getattr(one, "shape", ())[1:])) for key, one in extras.items()]
    for what, tensor, shape in wanted:
        if not isinstance(tensor, Tensor) or tuple(tensor.shape) != shape:
            found = list(tensor.shape) if isinstance(tensor, Tensor) else f"a {type(tensor).__name__}"
            raise PronkError(f"{name} must return {what} as a tensor of shape {list(shape)}, not {found}.")
    if space.discrete and actions.is_floating_point():
        raise PronkError(f"{name} must return discrete actions as whole numbers, not {actions.dtype}.")
    return actions.long() if space.discrete else actions.float(), after.float(), dict(extras)


def _masked(agent: Agent, obs: dict[str, Tensor], outputs: Tensor) -> Tensor:
    """Put the illegal options far below the rest, which is how an exploration tells them."""
    legal = agent.legal(obs)
    _, choices, options = legal.shape
    rest = outputs.shape[1:]
    allowed = torch.nn.functional.pad(legal, (0, rest[1] - options), value=False)
    allowed = torch.nn.functional.pad(allowed, (0, 0, 0, rest[0] - choices), value=True)
    return outputs.masked_fill(~allowed, MASKED_LOGIT)


def _faults(agent: Agent, obs: dict[str, Tensor], actions: Tensor) -> Tensor:
    faults = torch.zeros(len(actions), dtype=torch.int8, device=actions.device)
    if agent.choices and (agent.blueprint.spaces.mask or agent.blueprint.agent):
        legal = agent.legal(obs)
        chosen = actions[:, : len(agent.choices), None] == torch.arange(legal.shape[-1], device=actions.device)
        faults = faults.masked_fill(~(legal & chosen).any(-1).all(-1), ILLEGAL)
        faults = faults.masked_fill(~legal.any(-1).all(-1), NO_LEGAL_ACTION)
    return faults.masked_fill(~actions.isfinite().all(-1), NOT_FINITE) if agent.numbers else faults


def for_env(space: Actions, actions: Tensor) -> list[Tensor]:
    """Return each leaf of the action space as the env takes it. It gives the same bits as `Actions.to_env`."""
    leaves = []
    for _, leaf, place in space.places:
        if leaf.discrete:
            own = actions[:, place].long() + torch.tensor(leaf.starts, device=actions.device)
        else:
            scale, shift, low, high = (
                torch.tensor(one.tolist(), dtype=torch.float64, device=actions.device) for one in leaf.affine
            )
            own = torch.minimum(torch.maximum(actions[:, place].double() * scale + shift, low), high)
            own = own if leaf.dtype.startswith("float") else own.round()
        leaves.append(own.to(getattr(torch, leaf.dtype)).reshape(actions.shape[0], *leaf.shape))
    return leaves
