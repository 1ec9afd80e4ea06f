"""Lower one of torch's operations to statements. Its tensors have become views, and its result is `out`."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pronk.compiler.lower.convolution import lower_convolution
from pronk.compiler.lower.pointwise import ARITHMETIC, PREDICATES, NoKernel
from pronk.compiler.program import Expr, Loop, Place, Product, View, apply, constant, counter

FILLS = {"zeros": 0, "zeros_like": 0, "new_zeros": 0, "zero": 0, "ones": 1, "ones_like": 1, "new_ones": 1}
FILLS |= dict.fromkeys(["empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"], 0)
# Each of these fills its result from the argument at that index.
FILLED_FROM = {"scalar_tensor": 0, "full": 1, "full_like": 1, "fill": 1, "copy": 1, "new_full": 2}
FILLED_FROM |= dict.fromkeys(["clone", "_to_copy"], 0)
REDUCTIONS = {"sum": "add", "mean": "add", "amax": "max", "max": "max", "any": "max", "amin": "min", "min": "min"}
REDUCTIONS["all"] = "min"
CONDITIONS = {"where": 0, "masked_fill": 1}  # the argument that stays a bool


def assign(out: View, value: View | Expr | float) -> Loop:
    return Loop(out.shape, [out.load()], [constant(_read(value, out.shape), out.dtype)])


def _read(value: Any, shape: Sequence[int]) -> Any:
    return value.load(shape) if isinstance(value, View) else value


def fills_all(name: str) -> bool:
    """Say whether the operation writes each element of its result once."""
    return name in ARITHMETIC or name in PREDICATES or name in FILLS or name in FILLED_FROM


def lower(name: str, out: View, given: Sequence[Any], common: str, out_of_range: View) -> list[Loop]:
    """Return an operation's statements, or raise `NoKernel`.

    `common` is the type in which a comparison is made. An index that is out of range sets `out_of_range`.
    """
    if name in FILLS or name in FILLED_FROM:
        return [assign(out, FILLS[name] if name in FILLS else given[FILLED_FROM[name]])]
    if name in ARITHMETIC or name in PREDICATES:
        return [_pointwise(name, out, given, common if name in PREDICATES else out.dtype)]
    if name in REDUCTIONS:
        return list(_reduce(name, out, *given[:2]))
    if name in ("gather", "scatter", "scatter_add"):
        return list(_indexed(name, out, given, out_of_range))
    if name in OTHERS:
        return list(OTHERS[name](out, *given))
    raise NoKernel


def _pointwise(name: str, out: View, given: Sequence[Any], dtype: str) -> Loop:
    def operand(index: int, value: Any) -> Any:
        if not isinstance(value, View | int | float):
            return value
        return constant(_read(value, out.shape), "bool" if CONDITIONS.get(name) == index else dtype)

    return assign(out, (PREDICATES.get(name) or ARITHMETIC[name])(*(operand(*pair) for pair in enumerate(given))))


def _reduce(name: str, out: View, x: View, axes: Any = None) -> Iterator[Loop]:
    if isinstance(axes, View):
        raise NoKernel
    listed = [axes] if isinstance(axes, int) else axes if isinstance(axes, list | tuple) else []
    if axes == [] and name in ("any", "all"):
        raise NoKernel
    reduced = sorted({axis % len(x.shape) for axis in listed} if listed and x.shape else range(len(x.shape)))
    total = View.dense(out.dtype, out.shape) if name == "mean" else out
    target = total
    for axis in reduced if len(out.shape) < len(x.shape) else ():
        target = target.with_axis(axis)
    count = math.prod(x.shape[axis] for axis in reduced)
    value = x.load().to("bool") if name in ("any", "all") else x.load()
    combine = REDUCTIONS[name] if count > 1 else None
    yield Loop(x.shape, [target.load()], [value.to(out.dtype)], combine, reduces=count > 1)
    if name == "mean":
        yield assign(out, total.load() / count)


def _indexed(name: str, out: View, given: Sequence[Any], out_of_range: View) -> Iterator[Loop]:
    whole, axis, index, *rest = given
    if not whole.shape or not index.shape or len(rest) != 1:
        raise NoKernel
    axis %= len(whole.shape)
    shape = index.shape
    last = whole.shape[axis] - 1
    wanted = index.load().to("int64")
    once = [size if stride else 1 for size, stride in zip(shape, index.strides, strict=True)]
    yield Loop(tuple(once), [out_of_range.load(shape)], [((wanted < 0) | (wanted > last)).to("int64")], "max")
    strides = tuple(0 if one == axis else stride for one, stride in enumerate(whole.load().place.strides))
    further = apply("min", apply("max", wanted, 0), last) * whole.strides[axis]
    chosen = Expr("load", whole.dtype, (further,), Place(whole.buffer, whole.offset, strides))
    if name == "gather":
        yield assign(out, chosen)
    else:
        value = constant(_read(rest[0], shape), whole.dtype)
        yield Loop(shape, [chosen], [value], "add" if name == "scatter_add" else None)


def _product(out: View, left: View, right: View, bias: View | None = None) -> Iterator[Loop]:
    if out.dtype != "float32":
        raise NoKernel
    shape = (*out.shape, left.shape[1])
    values = [
        left.with_axis(1).load(),
        right._replace(shape=right.shape[::-1], strides=right.strides[::-1]).load(shape),
    ]
    if bias:
        values.append(bias.with_axis(len(bias.shape)).load(shape))
    if shape[2] == 1:
        yield Loop(shape, [out.with_axis(2).load()], [sum(values[2:], values[0] * values[1])])
    elif shape[1] == 1 and left.strides[1] == 1 and right.strides[0] == 1:  # This is a layer with one output.
        total = View.dense("float32", out.shape)
        yield Loop(shape, [total.with_axis(2).load()], [values[0] * values[1]], "add", reduces=True)
        yield assign(out, total.load() + bias.load(out.shape) if bias else total)
    else:
        yield Product(shape, [out.with_axis(2).load()], values)


def _addmm(out: View, bias: View, left: View, right: View, beta: float, alpha: float) -> Iterator[Loop]:
    if (beta, alpha) != (1, 1):
        raise NoKernel
    return _product(out, left, right, bias)


def _join(out: View, parts: Sequence[View], axis: int, stacks: bool = False) -> Iterator[Loop]:
    axis %= len(out.shape)
    start = 0
    for part in (part.with_axis(axis) if stacks else part for part in parts):
        yield assign(out.cut(axis, start, part.shape[axis]), part)
        start += part.shape[axis]


def _flip(out: View, x: View, axes: Sequence[int]) -> Iterator[Loop]:
    for axis in (axis % len(x.shape) for axis in axes if x.shape):
        x = x.cut(axis, x.shape[axis] - 1, x.shape[axis], -1)
    yield assign(out, x)


def _arange(out: View, *given: Any) -> Iterator[Loop]:
    numbers = [one for one in given if type(one) in (int, float)]
    start, step = (0, 1) if len(numbers) == 1 else (numbers[0], (*numbers, 1)[2])
    count = counter(0, 1).to("float64" if float in map(type, numbers) else "int64")
    yield assign(out, count if (start, step) == (0, 1) else count * step + start)


OTHERS: dict[str, Callable[..., Iterator[Loop]]] = {
    "mm": _product,
    "addmm": _addmm,
    "convolution": lower_convolution,
    "cat": _join,
    "stack": functools.partial(_join, stacks=True),
    "flip": _flip,
    "arange": _arange,
}
