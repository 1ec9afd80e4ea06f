"""Trace an agent's step: once for all the workers if its code is pronk's own, and otherwise in each, under guards."""

import functools
import pickle
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from pronk.agents.actors.tape_actor import named_inputs
from pronk.agents.actors.torch_actor import TorchActor
from pronk.agents.agent import Agent
from pronk.agents.blueprint import Blueprint
from pronk.agents.parts.memory import Gru, Lstm
from pronk.agents.step import act_once, example_inputs
from pronk.compiler.functions import Traced
from pronk.compiler.guards.watch import Obstacle
from pronk.compiler.play.function import Function, Program
from pronk.compiler.trace.draws import Draws

MAX_TRACES = 8
TOLERANCE = 1e-3
CHECK_INTERVAL = 2_000  # One step in this many is compared with torch, and takes some 20 times as long.
MAX_MISMATCHES = 3  # This many steps in a row must differ from torch's, since rounding may tip a close choice.


def _trace(actor: TorchActor, inputs: Mapping[str, np.ndarray]) -> Traced:
    step = functools.partial(act_once, actor.agent, actor.greedy, fuses=True)
    return Traced(step, inputs, [actor.agent], actor.generator)


def _transpose_weights(agent: Agent, undo: bool = False) -> None:
    """Lay each linear layer's weights out as the matrix product reads them, so that no step has to."""
    for module in (one for one in agent.modules() if type(one) in (nn.Linear, Lstm, Gru)):
        for weight in (one for one in module.parameters(recurse=False) if one.dim() == 2):
            weight.data = weight.data.contiguous() if undo else weight.data.T.contiguous().T


def built_in_program(blueprint: Blueprint, rows: int, greedy: bool, dithers: bool = False) -> Program | None:
    """Return the step of a default agent that has none of the user's code in it, or None if it cannot be compiled."""
    return _built_in_program(pickle.dumps(blueprint.to_dict()), rows, greedy, dithers)


@functools.lru_cache(maxsize=8)
def _built_in_program(stored: bytes, rows: int, greedy: bool, dithers: bool) -> Program | None:
    blueprint = Blueprint.from_dict(pickle.loads(stored))
    actor = TorchActor(blueprint, "cpu", greedy)
    _transpose_weights(actor.agent)
    traced = _trace(actor, example_inputs(blueprint, rows, dithers))
    return None if traced.obstacle else traced.detached(actor.agent.acting_tensors())


class GuardedActor(TorchActor):
    """An actor that plays a tape over its own agent's weights. An agent that cannot be traced acts on torch."""

    def __init__(self, blueprint: Blueprint, greedy: bool) -> None:
        super().__init__(blueprint, "cpu", greedy)
        self.function: Function | None = None  # type: ignore[assignment]
        self.steps_to_check = 0
        self._traced: Traced | None = None
        self._traces = 0
        self._mismatches = 0
        self._seed = 0
        _transpose_weights(self.agent)

    def load(self, weights: np.ndarray) -> None:
        super().load(weights)
        if self.function and self._traced and not self._traced.watch.holds():
            self.function = None

    def seed(self, seed: int) -> None:
        super().seed(seed)
        self._seed = seed
        self.steps_to_check = 0
        if self.function:
            self.function.seed(seed)

    def __call__(self, obs: Mapping[str, np.ndarray], starts: np.ndarray, state: np.ndarray) -> dict[str, np.ndarray]:
        inputs = named_inputs(obs, starts, state)
        while not (self.function or self.fallback):
            self._compile(inputs)
        if function := self.function:
            self.steps_to_check -= 1
            drawn = self.generator.get_state() if self.steps_to_check < 0 else None
            if not function(inputs):
                self._fall_back("meets an error of torch's")
            elif drawn is None or self._is_trusted(function, inputs, drawn):
                return function.outputs
        return super().__call__(obs, starts, state)

    def _compile(self, inputs: Mapping[str, np.ndarray]) -> None:
        """Trace the step. An obstacle counts only when it recurs, since a first step may make what the others use."""
        self._traces += 1
        was_blocked = self._traced and self._traced.obstacle
        try:
            traced = _trace(self, inputs)
        except RuntimeError:  # The agent may take a `view` of a weight.
            _transpose_weights(self.agent, undo=True)
            traced = _trace(self, inputs)
        self._traced = traced
        if traced.obstacle and was_blocked:
            self.fallback = str(traced.obstacle)
        elif self._traces > MAX_TRACES:
            self._fall_back("reads something that changes too often")
        elif not traced.obstacle:
            self.function = Function(traced.program)
            self.seed(self._seed + 1)

    def _is_trusted(self, function: Function, inputs: Mapping[str, np.ndarray], drawn: torch.Tensor) -> bool:
        """Take the step again on torch with the same noise, and leave the tape if the two keep differing."""
        noise = iter(function.noise)
        self.generator.set_state(drawn)
        with Draws(lambda _, shape: torch.tensor(np.resize(next(noise, 0), shape)), self.generator):
            theirs = self.on_torch(inputs)
        ours = function.outputs
        agree = all(np.allclose(ours[name], one, TOLERANCE, TOLERANCE, True) for name, one in theirs.items())
        self._mismatches = 0 if agree else self._mismatches + 1
        self.steps_to_check = CHECK_INTERVAL * agree
        if self._mismatches >= MAX_MISMATCHES:
            self._fall_back("gave other numbers than torch when it was replayed")
        return self._mismatches < MAX_MISMATCHES

    def _fall_back(self, why: str) -> None:
        self.function = None
        self.fallback = str(Obstacle(why, self._traced.watch.line_of(None) if self._traced else None))
