"""A call that a tape makes back into torch, with its tensors taken out so that the tape's own can be put in."""

from collections import deque
from collections.abc import Callable
from typing import Any

from torch import Tensor

from pronk.internals.torch import (
    tree_flatten,
    tree_leaves,
    tree_unflatten,
)


class Answers:
    """What a step got from a generator or from other learners. A tape that is being checked is given the same."""

    def __init__(self) -> None:
        self.recorded: list[list[Tensor]] = []
        self.given: deque[list[Tensor]] | None = None


class Invocation:
    def __init__(
        self, function: Callable[..., Any], arguments: Any, keywords: Any, answers: Answers | None = None
    ) -> None:
        """One that has `answers` has an effect of its own, and is not made again while they are given."""
        leaves, self._structure = tree_flatten((arguments, keywords))
        self._function = function
        self._places = [index for index, one in enumerate(leaves) if isinstance(one, Tensor)]
        self._fixed = [None if isinstance(one, Tensor) else one for one in leaves]
        self.answers = answers
        self.about = repr([getattr(function, "__name__", ""), *(one for one in leaves if type(one) in (int, float))])

    def bind(self, outs: int, *tensors: Tensor) -> Callable[[], list[Tensor]]:
        """`tensors` are its arguments, and then those that it changes. It makes `outs` new ones."""
        by_place = dict(zip(self._places, tensors, strict=False))
        arguments, keywords = tree_unflatten([by_place.get(*pair) for pair in enumerate(self._fixed)], self._structure)
        changed = tensors[len(self._places) :]

        def run() -> list[Tensor]:
            if self.answers and self.answers.given is not None:
                values = self.answers.given.popleft()
                for target, value in zip(changed, values[outs:], strict=True):
                    target.copy_(value)
                return values[:outs]
            result = self._function(*arguments, **keywords)
            made = [result] if isinstance(result, Tensor) else tree_leaves(result)
            return [one for one in made if isinstance(one, Tensor)][:outs]

        return run
