"""torch's random operations in terms of uniform and normal noise, which a tape can be given as an input."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pronk.internals.torch import TorchDispatchMode, identity_of, require, schema_of

Source = Callable[[str, Sequence[int]], Tensor]  # float32 noise of a kind, "uniform" or "normal", in a shape
TINY = 2**-25  # half the step of the uniform noise, so that its logarithm is finite


def _multinomial(draw: Source, chances: Tensor, count: int, replacement: bool) -> Any:
    """Sample by an exponential race: an option's chance over its own waiting time is greatest with that chance."""
    if count > 1 and not replacement:
        return NotImplemented
    totals = chances.sum(-1)
    is_valid = (chances >= 0).all() & ((totals > 0) & (totals < torch.inf)).all()
    require(is_valid, "torch.multinomial was given probabilities that are negative, not finite, or all 0.")
    waits = -(draw("uniform", (*chances.shape[:-1], count, chances.shape[-1])).clamp(min=TINY)).log()
    return (chances.unsqueeze(-2) / waits).argmax(-1)


def _randint(draw: Source, shape: Sequence[int], low: int, high: int) -> Any:
    """Draw integers, unless the range is so wide that float32 noise would favour some of them."""
    return NotImplemented if high - low > 2**12 else (draw("uniform", shape) * (high - low)).floor().long() + low


def _normal(draw: Source, mean: Any, std: Any, size: Sequence[int] = ()) -> Tensor:
    shape = size or np.broadcast_shapes(*(getattr(one, "shape", ()) for one in (mean, std)))
    return draw("normal", shape) * std + mean


# Each takes the source, and then the operation's arguments by their names in its schema.
DRAWS: dict[str, Callable[[Source, dict[str, Any]], Any]] = {
    "rand": lambda draw, given: draw("uniform", given["size"]),
    "randn": lambda draw, given: draw("normal", given["size"]),
    "rand_like": lambda draw, given: draw("uniform", given["self"].shape),
    "randn_like": lambda draw, given: draw("normal", given["self"].shape),
    "randint": lambda draw, given: _randint(draw, given["size"], given.get("low", 0), given["high"]),
    "uniform_": lambda draw, given: (
        draw("uniform", given["self"].shape) * (given["to"] - given["from"]) + given["from"]
    ),
    "normal": lambda draw, given: _normal(draw, given["mean"], given["std"], given.get("size", ())),
    "normal_": lambda draw, given: _normal(draw, given["mean"], given["std"], given["self"].shape),
    "exponential_": lambda draw, given: -draw("uniform", given["self"].shape).clamp(min=TINY).log() / given["lambd"],
    "bernoulli": lambda draw, given: draw("uniform", given["self"].shape) < given.get("p", given["self"]),
    "bernoulli_": lambda draw, given: draw("uniform", given["self"].shape) < given["p"],
    "multinomial": lambda draw, given: _multinomial(draw, given["self"], given["num_samples"], given["replacement"]),
}


class Draws(TorchDispatchMode):
    """A mode that makes random numbers from a source of noise, or from `generator` for those not in `DRAWS`."""

    def __init__(self, source: Source, generator: torch.Generator) -> None:
        super().__init__()
        self._source = source
        self._generator = generator

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Keep torch from importing its compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if torch.Tag.nondeterministic_seeded not in operation.tags:
            return operation(*arguments, **keywords)
        name = operation.overloadpacket.__name__
        schema = schema_of(operation).arguments
        given = {one.name: one.default_value for one in schema} | keywords
        given |= zip((one.name for one in schema), arguments, strict=False)
        is_own = given.get("generator") is not None and identity_of(given["generator"]) != identity_of(self._generator)
        result = (
            DRAWS[name](self._source, given) if name in DRAWS and not is_own and "out" not in given else NotImplemented
        )
        if result is NotImplemented:
            if is_own or "generator" not in given:
                return operation(*arguments, **keywords)
            return operation(**given | {"generator": self._generator})
        if name.endswith("_"):
            return given["self"].copy_(result)
        if name in ("multinomial", "normal"):
            return result.to(keywords.get("dtype") or result.dtype)
        like = given.get("self")
        return result.to(keywords.get("dtype") or (result.dtype if like is None else like.dtype))
