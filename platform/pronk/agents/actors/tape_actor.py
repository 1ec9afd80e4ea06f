"""Acting through a tape that may have been traced in another process. It needs no torch."""

from collections.abc import Mapping

import numpy as np

from pronk.compiler.play.function import Function, Program
from pronk.errors import PronkError


def named_inputs(obs: Mapping[str, np.ndarray], starts: np.ndarray, state: np.ndarray) -> dict[str, np.ndarray]:
    return {"starts": starts, "state": state} | {f"obs.{name}": part for name, part in obs.items()}


class TapeActor:
    """An actor that plays a traced step, with its own copy of the weights."""

    fallback: str | None = None

    def __init__(self, program: Program) -> None:
        self.function = Function(program)
        ends = np.cumsum([one.nbytes for one in self.function.tensors]).tolist()
        self._places = [slice(end - one.nbytes, end) for one, end in zip(self.function.tensors, ends, strict=True)]

    def load(self, weights: np.ndarray) -> None:
        for own, place in zip(self.function.tensors, self._places, strict=True):
            own[...] = weights[place].view(own.dtype).reshape(own.shape)

    def seed(self, seed: int) -> None:
        self.function.seed(seed)

    def __call__(self, obs: Mapping[str, np.ndarray], starts: np.ndarray, state: np.ndarray) -> dict[str, np.ndarray]:
        if not self.function(named_inputs(obs, starts, state)):
            raise PronkError("The policy's compiled step has failed. Set engine.backend=torch to see why.")
        return self.function.outputs
