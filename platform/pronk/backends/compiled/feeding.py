"""What happens above torch's operations while a step is recorded: live numbers go in, and no value may come out."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pronk.backends.compiled.lowering import assign
from pronk.backends.compiled.numbers import Live, LiveNumbers, is_live, value_of
from pronk.backends.compiled.program import SIZES, Buffer, Expr, View, constant
from pronk.backends.compiled.recorder import Recorder
from pronk.internals.torch import tree_leaves, tree_map

# They take a tensor of one number wherever they take a number.
TAKE_TENSORS = frozenset([
    "add", "radd", "iadd", "sub", "rsub", "isub", "mul", "rmul", "imul", "div", "rdiv", "truediv", "rtruediv",
    "itruediv", "pow", "rpow", "lt", "le", "gt", "ge", "eq", "ne", "where", "lerp", "masked_fill", "fill",
    "clamp", "clip", "clamp_min", "clamp_max",
])  # fmt: skip
READS = frozenset(["item", "tolist", "numpy", "array", "bool", "int", "float", "index", "repr", "format", "data_ptr"])
FILLED = frozenset(["tensor", "as_tensor", "full", "full_like", "new_full", "new_tensor"])  # by their last argument
FROM_DATA = frozenset(["tensor", "as_tensor", "asarray", "new_tensor"])


class Feeding(TorchFunctionMode):
    def __init__(self, recorder: Recorder, numbers: LiveNumbers) -> None:
        super().__init__()
        self._recorder = recorder
        self._numbers = numbers
        self.buffer = Buffer(0, kept=True)

    def expression(self, number: Any) -> Expr:
        """Of float64."""
        if isinstance(number, Tensor):
            return self._recorder.view(number.reshape(())).load().to("float64")
        if not is_live(number):
            return constant(value_of(number), "float64")
        self.buffer.nbytes += SIZES["float64"]
        return View(self.buffer, "float64", self._numbers.feed(number), (), ()).load()

    def tensor(self, number: Any, dtype: torch.dtype) -> Tensor:
        with self._recorder.paused():
            value = number.item() if isinstance(number, Tensor) else value_of(number)
            tensor = self._recorder.blank.new_tensor(value, dtype=dtype)
            self._recorder.add(assign(self._recorder.fresh(tensor), self.expression(number)))
        return tensor

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        own_name = getattr(function, "__name__", "")
        name = own_name.strip("_")
        attribute = getattr(getattr(function, "__self__", None), "__name__", None)  # that it gets or sets
        if name in READS and own_name not in ("float", "int", "bool"):
            self._recorder.give_up("reads a tensor's value in Python")
        elif attribute == "grad" or (own_name == "__set__" and attribute != "requires_grad"):
            self._recorder.give_up(f"uses a tensor's {attribute}")
        elif name in FROM_DATA and any(_has_tensor(one) for one in arguments):
            self._recorder.give_up("reads a tensor's value in Python. Use torch.stack")
        if name == "one_hot" and (count := (*arguments, keywords.get("num_classes", -1))[1]) > 0:
            return _one_hot(arguments[0], count)
        if name in FILLED and arguments and is_live(number := arguments[-1]):
            blank = function(*arguments[:-1], type(number.value)(0), **keywords)
            return blank.copy_(self.tensor(number, torch.float64))
        if Live in types or Live in map(type, tree_leaves((arguments, keywords))):
            arguments, keywords = self._without_live(name, arguments, keywords)
        return function(*arguments, **keywords)

    def _without_live(self, name: str, arguments: Any, keywords: dict[str, Any]) -> Any:
        tensors = [one for one in tree_leaves(arguments) if isinstance(one, Tensor) and one.is_floating_point()]
        if name in TAKE_TENSORS and tensors and not self._recorder.obstacle:
            dtype = max((one.dtype for one in tensors), key=lambda one: one.itemsize)

            def fed(one: Any) -> Any:
                return self.tensor(one, dtype) if isinstance(one, int | float) else one

            arguments = [fed(one) for one in arguments]
            keywords = {key: one if key == "alpha" else fed(one) for key, one in keywords.items()}
        elif name in TAKE_TENSORS and isinstance(arguments[0], Tensor) and len(arguments) == 2 and not keywords:
            dtype = torch.int64 if isinstance(arguments[1], int) else torch.float32
            arguments = [arguments[0], self.tensor(arguments[1], dtype)]
        return tree_map(lambda one: one.fixed() if type(one) is Live else one, (arguments, keywords))


def _one_hot(choices: Tensor, count: int) -> Tensor:
    """torch's own reads the values, to check them. The lookup here does that."""
    options = torch.arange(count, device=choices.device)
    return (options.gather(0, choices.flatten()).view(*choices.shape, 1) == options).long()


def _has_tensor(data: Any) -> bool:
    return isinstance(data, list | tuple) and any(isinstance(one, Tensor) for one in tree_leaves(data))
