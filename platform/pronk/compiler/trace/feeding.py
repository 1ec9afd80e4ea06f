"""Feed live numbers into torch's functions while a step is recorded, and let no tensor's value out into Python."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pronk.compiler.guards.numbers import Live, LiveNumbers, is_live, value_of
from pronk.compiler.guards.state import UNKNOWN
from pronk.compiler.guards.understood import READS_A_VALUE, TENSOR_ATTRIBUTES, is_own, understands_operation
from pronk.compiler.lower.lowering import assign
from pronk.compiler.program import SIZES, Buffer, Expr, View, constant
from pronk.compiler.trace.tracer import Tracer
from pronk.internals.torch import tree_leaves, tree_map

# These functions take a tensor of one number wherever they take a number.
TAKE_TENSORS = frozenset([
    "add", "radd", "iadd", "sub", "rsub", "isub", "mul", "rmul", "imul", "div", "rdiv", "truediv", "rtruediv",
    "itruediv", "pow", "rpow", "lt", "le", "gt", "ge", "eq", "ne", "where", "lerp", "masked_fill", "fill",
    "clamp", "clip", "clamp_min", "clamp_max",
])  # fmt: skip
# These functions fill a new tensor from their last argument.
FILLED = frozenset(["tensor", "as_tensor", "full", "full_like", "new_full", "new_tensor"])
# In each of these functions, that keyword scales the second argument.
SCALED = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}
BACKWARD = ("backward", "grad")  # The functions that these call do not come through this mode.


class Feeding(TorchFunctionMode):
    """The torch function mode that turns live numbers into inputs of the tape, and checks each call."""

    def __init__(self, tracer: Tracer, numbers: LiveNumbers) -> None:
        super().__init__()
        self._tracer = tracer
        self._numbers = numbers
        self.buffer = Buffer(0, kept=True)
        self.hidden_gradients: set[int] = set()  # the ids of tensors whose `grad` the tape does not keep up to date

    def expression(self, number: Any) -> Expr:
        """Return a float64 expression for a plain number, a live number or a tensor of one value."""
        if isinstance(number, Tensor):
            return self._tracer.view(number.reshape(())).load().to("float64")
        if not is_live(number):
            return constant(value_of(number), "float64")
        self.buffer.nbytes += SIZES["float64"]
        return View(self.buffer, "float64", self._numbers.feed(number), (), ()).load()

    def tensor(self, number: Any, dtype: torch.dtype) -> Tensor:
        with self._tracer.paused():
            value = number.item() if isinstance(number, Tensor) else value_of(number)
            tensor = self._tracer.blank.new_tensor(value, dtype=dtype)
            self._tracer.add(assign(self._tracer.fresh(tensor), self.expression(number)))
        return tensor

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        own_name = getattr(function, "__name__", "")
        name = own_name.strip("_")
        tracer = self._tracer
        caller = sys._getframe(1).f_globals.get("__name__")
        # `torch.distributions` checks its arguments in these two ways, and raises an error if the answer is no.
        is_check = name == "is_all_true" or (own_name == "__bool__" and caller == "torch.distributions.constraints")
        if is_check and not tracer.obstacle:
            return tracer.require(arguments[0])
        # An optimiser's step counts stay in tensors.
        if str(caller).startswith("torch.optim.") and not tracer.obstacle:
            if own_name == "item":
                return arguments[0].detach().reshape(()).to(torch.float64, copy=True)
            if own_name == "__bool__":
                return tracer.assume(arguments[0])
        if not tracer.obstacle:
            self._check_call(function, own_name, arguments, is_own(caller))
        if name == "one_hot" and (count := (*arguments, keywords.get("num_classes", -1))[1]) > 0:
            return _one_hot(arguments[0], count)
        if name in FILLED and arguments and is_live(number := arguments[-1]):
            blank = function(*arguments[:-1], type(number.value)(0), **keywords)
            return blank.copy_(self.tensor(number, torch.float64))
        factor = keywords.get(SCALED.get(name, "")) if len(arguments) > 1 else None
        if is_live(factor) or isinstance(factor, Tensor):
            keywords = {key: one for key, one in keywords.items() if one is not factor}
            factor = factor if isinstance(factor, Tensor) else self.tensor(factor, torch.float64)
            arguments = (arguments[0], factor * self._plain(arguments[1]), *arguments[2:])
        if name.startswith("fused_adam") and is_live(keywords["lr"]):
            keywords = keywords | {"lr": self.tensor(keywords["lr"], torch.float64)}
        is_nested = any(isinstance(one, list | tuple | dict) for one in (*arguments, *keywords.values()))
        if Live in map(type, tree_leaves((arguments, keywords)) if is_nested else (*arguments, *keywords.values())):
            arguments, keywords = self._without_live(name, arguments, keywords)
        constants = tracer.constants
        result = function(*arguments, **keywords)
        if tracer.constants > constants and (name in BACKWARD or _lists_tensors(name, arguments, keywords)):
            tracer.give_up("reads a tensor's value in Python. Use torch.stack")
        return result

    def _plain(self, operand: Any) -> Any:
        return self.tensor(operand, torch.float64) if is_live(operand) else operand

    def _check_call(self, function: Callable[..., Any], name: str, arguments: Any, by_user: bool) -> None:
        """Give up on a call that the tracer could not follow. Those that libraries make are trusted further."""
        if name in READS_A_VALUE or (name == "tensor_split" and isinstance(arguments[1:2] and arguments[1], Tensor)):
            self._tracer.give_up("reads a tensor's value in Python")
        elif name in ("__get__", "__set__", "__delete__"):
            attribute = getattr(getattr(function, "__self__", None), "__name__", None)
            may_read = attribute in TENSOR_ATTRIBUTES or not by_user
            is_hidden = attribute == "grad" and id(arguments[0]) in self.hidden_gradients
            if is_hidden or not (may_read if name == "__get__" else attribute in ("requires_grad", "grad")):
                self._tracer.give_up(f"uses a tensor's {attribute}")
        elif by_user and not understands_operation(name):
            self._tracer.give_up(f"calls {name}, {UNKNOWN}")

    def _without_live(self, name: str, arguments: Any, keywords: dict[str, Any]) -> Any:
        tensors = [one for one in tree_leaves(arguments) if isinstance(one, Tensor) and one.is_floating_point()]
        if name in TAKE_TENSORS and tensors and not self._tracer.obstacle:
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
    """Encode choices as one-hot rows. torch's own function reads the values to check them, and here `gather` checks."""
    options = torch.arange(count, device=choices.device)
    return (options.gather(0, choices.flatten()).view(*choices.shape, 1) == options).long()


def _lists_tensors(name: str, arguments: Any, keywords: dict[str, Any]) -> bool:
    """Say whether a list among the arguments has a tensor. If torch makes a tensor of that list, it reads the value."""
    given = [*arguments, *keywords.values()]
    if name in ("getitem", "setitem") and isinstance(given[1], tuple):
        given[1:2] = given[1]
    lists = [one for one in given if isinstance(one, list | tuple)]
    return any(isinstance(one, Tensor) for one in tree_leaves(lists))
