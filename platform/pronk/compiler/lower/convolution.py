"""A convolution as one matrix product, whose left operand is read from the image through two tables of offsets.

Both of its gradients are convolutions too. Each function takes its arguments in the order of its operation's schema.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from pronk.compiler.lower.pointwise import NoKernel
from pronk.compiler.program import Expr, Loop, Place, Product, View

Axis = tuple[int, int]  # its size, and its stride in the image


def _table(axes: Sequence[Axis], strides: tuple[int, int, int]) -> tuple[Loop, Expr]:
    """Return the loop that fills a table of offsets along those axes, and the table's entry in a product's turn."""
    sizes, steps = zip(*axes, strict=True)
    table = View.dense("int64", sizes)
    filling = Loop(sizes, [table.load()], [Expr("counter", "int64", place=Place(None, 0, steps))])
    return filling, table.load().moved(0, strides)


def _reordered(view: View, order: Sequence[int]) -> View:
    shape, strides = (tuple(each[axis] for axis in order) for each in (view.shape, view.strides))
    return view._replace(shape=shape, strides=strides)


def _as_matrix(view: View) -> View | None:
    """Merge all of a view's axes but the last, or return None if their strides do not allow it."""
    outer = [axis for axis in zip(view.shape[:-1], view.strides, strict=False) if axis[0] > 1] or [(1, 0)]
    if any(stride != size * inner for (_, stride), (size, inner) in itertools.pairwise(outer)):
        return None
    return view._replace(shape=(math.prod(view.shape[:-1]), view.shape[-1]), strides=(outer[-1][1], view.strides[-1]))


def lower_convolution(out: View, x: View, weight: View, bias: View | None, *settings: Any) -> Iterator[Loop]:
    stride, padding, dilation, transposed, _, groups = settings
    if out.dtype != "float32" or len(x.shape) != 4 or any(padding) or transposed or groups != 1:
        raise NoKernel
    stride, dilation = ((*one, *one)[:2] for one in (stride, dilation))
    pixels = [x.strides[0], x.strides[2] * stride[0], x.strides[3] * stride[1]]
    window = [x.strides[1], x.strides[2] * dilation[0], x.strides[3] * dilation[1]]
    # The places of the result and the terms of each sum are both taken in the order in which they lie in memory.
    rows = sorted(range(3), key=lambda axis: -pixels[axis])
    terms = sorted(range(3), key=lambda axis: -window[axis])
    result = _reordered(out, [*((0, 2, 3)[axis] for axis in rows), 1])
    factors = _reordered(weight, [*(axis + 1 for axis in terms), 0])
    row_table, row = _table([(size, pixels[axis]) for size, axis in zip(result.shape, rows, strict=False)], (1, 0, 0))
    term_table, term = _table(
        [(size, window[axis]) for size, axis in zip(factors.shape, terms, strict=False)], (0, 0, 1)
    )
    yield from (row_table, term_table)
    if (right := _as_matrix(factors)) is None:
        dense = View.dense("float32", factors.shape)
        yield Loop(dense.shape, [dense.load()], [factors.load()])
        right = _as_matrix(dense)
    written = result if _as_matrix(result) else View.dense("float32", result.shape)
    target = _as_matrix(written)
    assert right and target
    shape = (*target.shape, right.shape[0])
    values = [
        Expr("load", "float32", (row + term,), Place(x.buffer, x.offset, (0, 0, 0))),
        _reordered(right, (1, 0)).load(shape),
    ]
    yield Product(shape, [target.with_axis(2).load()], values + ([bias.with_axis(1).load(shape)] if bias else []))
    if written is not result:
        yield Loop(result.shape, [result.load()], [written.load()])


def _padded(x: Tensor, top: int, bottom: int, left: int, right: int) -> Tensor:
    """Pad an image, and lay the padded copy out with its channels last."""
    pads = (0, 0, left, right, top, bottom)
    return F.pad(x.permute(0, 2, 3, 1), pads).permute(0, 3, 1, 2) if any(pads) else x


def _is_plain(x: Tensor, stride: Any, padding: Any, dilation: Any, transposed: bool, _: Any, groups: int) -> bool:
    return x.dim() == 4 and len(stride) == len(padding) == 2 and set(dilation) == {1} and groups == 1 and not transposed


def unpadded_convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    stride, padding = settings[:2]
    if not (_is_plain(x, *settings) and any(padding)):
        return NotImplemented
    return F.conv2d(_padded(x, padding[0], padding[0], padding[1], padding[1]), weight, bias, stride)


def convolution_backward(grad: Tensor, x: Tensor, weight: Tensor, _: Any, *rest: Any) -> Any:
    *settings, wanted = rest
    if not _is_plain(x, *settings):
        return NotImplemented
    stride, padding = settings[:2]
    return (
        _gradient_of_image(grad, x, weight, stride, padding) if wanted[0] else None,
        _gradient_of_weight(grad, x, weight, stride, padding) if wanted[1] else None,
        grad.sum((0, 2, 3)) if wanted[2] else None,
    )


def _gradient_of_weight(grad: Tensor, x: Tensor, weight: Tensor, stride: list[int], padding: list[int]) -> Tensor:
    """Compute the weight's gradient as a convolution in which the batch takes the place of the channels."""
    x = _padded(x, padding[0], padding[0], padding[1], padding[1])
    height, width = ((grad.shape[2 + axis] - 1) * stride[axis] + weight.shape[2 + axis] for axis in (0, 1))
    return F.conv2d(x[..., :height, :width].transpose(0, 1), grad.transpose(0, 1), dilation=stride).transpose(0, 1)


def _gradient_of_image(grad: Tensor, x: Tensor, weight: Tensor, stride: list[int], padding: list[int]) -> Tensor:
    """Compute the image's gradient as a convolution with no stride. Each pixel within a stride has its own channels."""
    down, across = stride
    tall, wide = (math.ceil(weight.shape[2 + axis] / stride[axis]) for axis in (0, 1))
    weight = _padded(weight, 0, tall * down - weight.shape[2], 0, wide * across - weight.shape[3])
    phases = weight.unflatten(3, (wide, across)).unflatten(2, (tall, down)).flip(2, 4)
    kernel = phases.permute(3, 5, 1, 2, 4, 0).flatten(0, 2).permute(0, 3, 1, 2)
    below, beside = (
        math.ceil((x.shape[2 + axis] + padding[axis]) / stride[axis]) - grad.shape[2 + axis] for axis in (0, 1)
    )
    blocks = F.conv2d(_padded(grad, tall - 1, below, wide - 1, beside), kernel).unflatten(1, (down, across, -1))
    image = blocks.permute(0, 4, 1, 5, 2, 3).flatten(3, 4).flatten(1, 2)
    return image.narrow(1, padding[0], x.shape[2]).narrow(2, padding[1], x.shape[3]).permute(0, 3, 1, 2)
