"""A call that a tape makes back into torch, with its tensors taken out so that the tape's own can be put in."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from pronk.internals.torch import tree_flatten, tree_leaves, tree_unflatten


class Invocation:
    def __init__(self, function: Callable[..., Any], arguments: Any, keywords: Any) -> None:
        leaves, self._structure = tree_flatten((arguments, keywords))
        self._function = function
        self._places = [index for index, one in enumerate(leaves) if isinstance(one, Tensor)]
        self._fixed = [None if isinstance(one, Tensor) else one for one in leaves]

    def bind(self, outs: int, *tensors: Tensor) -> Callable[[], list[Tensor]]:
        """Return the call on `tensors`, which gives `outs` new ones. Its arguments precede the tensors it changes."""
        by_place = dict(zip(self._places, tensors, strict=False))
        arguments, keywords = tree_unflatten([by_place.get(*pair) for pair in enumerate(self._fixed)], self._structure)

        def run() -> list[Tensor]:
            result = self._function(*arguments, **keywords)
            made = [result] if isinstance(result, Tensor) else tree_leaves(result)
            return [one for one in made if isinstance(one, Tensor)][:outs]

        return run
