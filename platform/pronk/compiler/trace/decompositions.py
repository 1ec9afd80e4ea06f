"""Larger operations in terms of smaller ones, which are recorded in their place.

torch has such a table too, but importing it takes seconds. Each takes its arguments in the order of its schema.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pronk.compiler.lower.convolution import convolution_backward, unpadded_convolution

NONE = 0  # These are torch's codes for a loss's reduction. The third is a sum.
MEAN = 1


def _shifted(x: Tensor, axis: int) -> Tensor:
    return x - x.amax(axis, keepdim=True)


def _log_softmax(x: Tensor, axis: int, _: bool) -> Tensor:
    shifted = _shifted(x, axis)
    return shifted - shifted.exp().sum(axis, keepdim=True).log()


def _softmax(x: Tensor, axis: int, _: bool) -> Tensor:
    powers = _shifted(x, axis).exp()
    return powers / powers.sum(axis, keepdim=True)


def _logsumexp(x: Tensor, axes: list[int], keepdim: bool) -> Tensor:
    top = x.amax(axes, keepdim=True)
    top = top.masked_fill(top.abs() == torch.inf, 0)
    total = (x - top).exp().sum(axes, keepdim).log()
    return total + top.view(total.shape)


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    axes = list(range(-len(shape), 0))
    mean = x.mean(axes, keepdim=True)
    scale = ((x - mean).square().mean(axes, keepdim=True) + eps).rsqrt()
    out = (x - mean) * scale
    out = out if weight is None else out * weight
    return out if bias is None else out + bias, mean, scale


def _layer_norm_backward(
    grad: Tensor, x: Tensor, shape: Sequence[int], mean: Tensor, scale: Tensor, weight: Tensor | None, *rest: Any
) -> Any:
    axes = list(range(-len(shape), 0))
    normal = (x - mean) * scale
    inner = grad if weight is None else grad * weight
    through = scale * (inner - inner.mean(axes, keepdim=True) - normal * (inner * normal).mean(axes, keepdim=True))
    grads = through, (grad * normal).sum_to_size(shape), grad.sum_to_size(shape).clone()
    return tuple(one if wanted else None for one, wanted in zip(grads, rest[-1], strict=True))


def _by_channel(x: Tensor) -> tuple[list[int], tuple[int, ...]]:
    """Return the axes that a batch norm reduces, and the shape in which a channel's number meets `x`."""
    return [0, *range(2, x.dim())], (-1, *[1] * (x.dim() - 2))


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *settings: Any) -> Any:
    training, momentum, eps = settings
    axes, shape = _by_channel(x)
    if training:
        running = mean, variance
        mean = x.mean(axes)
        variance = (x - mean.view(shape)).square().mean(axes)
        count = x.numel() // len(mean)
        if running[0] is not None:
            running[0].lerp_(mean, momentum)
            running[1].lerp_(variance * (count / (count - 1)), momentum)
    scale = (variance + eps).rsqrt()
    out = (x - mean.view(shape)) * (scale if weight is None else scale * weight).view(shape)
    saved = (mean, scale) if training else (x.new_empty(0), x.new_empty(0))
    return out if bias is None else out + bias.view(shape), *saved


def _batch_norm_backward(grad: Tensor, x: Tensor, weight: Any, *rest: Any) -> Any:
    running_mean, running_variance, mean, scale, training, eps, wanted = rest
    axes, shape = _by_channel(x)
    if not training:
        mean = running_mean
        scale = (running_variance + eps).rsqrt()
    normal = (x - mean.view(shape)) * scale.view(shape)
    of_weight = (grad * normal).sum(axes)
    of_bias = grad.sum(axes)
    share = len(mean) / x.numel()
    inner = grad - (of_bias * share).view(shape) - normal * (of_weight * share).view(shape) if training else grad
    grads = inner * (scale if weight is None else scale * weight).view(shape), of_weight, of_bias
    return tuple(one if is_wanted else None for one, is_wanted in zip(grads, wanted, strict=True))


def _addmm(start: Tensor, left: Tensor, right: Tensor, beta: float, alpha: float) -> Any:
    return NotImplemented if (beta, alpha) == (1, 1) or not beta else start * beta + left.mm(right) * alpha


def _var(x: Tensor, axes: list[int] | None, correction: float | None, keepdim: bool) -> Tensor:
    squares = (x - x.mean(axes, keepdim=True)).square().sum(axes, keepdim)
    return squares / max(0, x.numel() // squares.numel() - (1 if correction is None else correction))


def _norm(x: Tensor, order: float, axes: list[int] | None, keepdim: bool, dtype: torch.dtype | None) -> Any:
    if order not in (1, 2) or dtype:
        return NotImplemented
    return x.abs().sum(axes, keepdim) if order == 1 else x.square().sum(axes, keepdim).sqrt()


def _extreme_with_index(extreme: Callable[..., Tensor]) -> Callable[..., Any]:
    """Make a function that returns the extreme values and the first index of each. A NaN counts as extreme."""

    def find(x: Tensor, axis: int | None, keepdim: bool) -> Any:
        if axis is None or not x.dim():
            return NotImplemented if keepdim else find(x.reshape(-1), 0, False)
        best = extreme(x, axis, True)
        places = torch.arange(x.shape[axis]).view(-1, *[1] * (x.dim() - 1 - axis % x.dim()))
        first = torch.where((x == best) | (x != x), places, x.shape[axis]).amin(axis, keepdim)
        return best if keepdim else best.squeeze(axis), first

    return find


def _index_of_extreme(extreme: Callable[..., Tensor]) -> Callable[..., Any]:
    return lambda *given: found if (found := _extreme_with_index(extreme)(*given)) is NotImplemented else found[1]


def _reduced(terms: Tensor, reduction: int) -> Tensor:
    return terms if reduction == NONE else terms.mean() if reduction == MEAN else terms.sum()


def _loss_gradient(grad: Tensor, slopes: Tensor, reduction: int) -> Tensor:
    return grad * slopes / (slopes.numel() if reduction == MEAN else 1)


def _huber(x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    size = (x - target).abs()
    return _reduced(torch.where(size < delta, 0.5 * size * size, delta * (size - 0.5 * delta)), reduction)


def _huber_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    return _loss_gradient(grad, (x - target).clamp(-delta, delta), reduction)


def _over_beta(function: Callable[..., Tensor]) -> Callable[..., Any]:
    return lambda *given: function(*given) / given[-1] if given[-1] else NotImplemented


def _slice_backward(grad: Tensor, sizes: Sequence[int], axis: int, start: int, stop: int, step: int) -> Tensor:
    if grad.shape[axis] == sizes[axis]:
        return grad.clone()
    whole = grad.new_zeros(sizes)
    torch.ops.aten.slice(whole, axis, start, stop, step).copy_(grad)
    return whole


def _select_backward(grad: Tensor, sizes: Sequence[int], axis: int, index: int) -> Tensor:
    places = torch.arange(sizes[axis]).view(-1, *[1] * (len(sizes) - 1 - axis % len(sizes)))
    return torch.where(places == index % sizes[axis], grad.unsqueeze(axis), 0)


def _pad(x: Tensor, pads: Sequence[int], value: float) -> Tensor:
    for side, pad in enumerate(pads):
        axis = x.dim() - 1 - side // 2
        x = x.narrow(axis, 0 if side % 2 else -pad, x.shape[axis] + pad) if pad < 0 else x
    pads = [max(0, pad) for pad in pads]
    edges = {x.dim() - 1 - pair: (pads[2 * pair], pads[2 * pair + 1]) for pair in range(len(pads) // 2)}
    whole = inner = x.new_full([size + sum(edges.get(axis, ())) for axis, size in enumerate(x.shape)], value)
    for axis, (before, _) in edges.items():
        inner = inner.narrow(axis, before, x.shape[axis])
    inner.copy_(x)
    return whole


def _repeat(x: Tensor, times: Sequence[int]) -> Tensor:
    pairs = list(zip(times, [1] * (len(times) - x.dim()) + list(x.shape), strict=True))
    spread = x.reshape([side for _, size in pairs for side in (1, size)]).expand(
        [one for pair in pairs for one in pair]
    )
    return spread.clone(memory_format=torch.contiguous_format).view([count * size for count, size in pairs])


def _along(index: Tensor, axis: int, shape: Sequence[int]) -> Tensor:
    """Expand an index along one axis to the shape that `gather` and `scatter` take."""
    view = [index.numel() if one == axis % len(shape) else 1 for one in range(len(shape))]
    return index.reshape(view).expand(
        [index.numel() if one == axis % len(shape) else size for one, size in enumerate(shape)]
    )


def _index_select(x: Tensor, axis: int, index: Tensor) -> Any:
    return x.gather(axis, _along(index.long(), axis, x.shape)) if x.dim() else NotImplemented


def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    *before, index = indices
    if index is None or any(one is not None for one in before) or index.dtype != torch.int64:
        return NotImplemented
    axis = len(before)
    chosen = _index_select(x, axis, torch.where(index < 0, index + x.shape[axis], index))
    return chosen.view(*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])


def _index_add(x: Tensor, axis: int, index: Tensor, source: Tensor, alpha: float) -> Any:
    return x.scatter_add(axis, _along(index.long(), axis, source.shape), source * alpha) if x.dim() else NotImplemented


# The keys are names, with or without an overload. One that returns NotImplemented leaves the operation to torch.
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": lambda grad, y, axis, _: grad - y.exp() * grad.sum(axis, keepdim=True),
    "_softmax": _softmax,
    "_softmax_backward_data": lambda grad, y, axis, _: y * (grad - (grad * y).sum(axis, keepdim=True)),
    "logsumexp": _logsumexp,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "native_batch_norm": _batch_norm,
    "native_batch_norm_backward": _batch_norm_backward,
    "addmm": _addmm,
    "var.correction": _var,
    "std.correction": lambda *given: _var(*given).sqrt(),
    "linalg_vector_norm": _norm,
    "max.dim": _extreme_with_index(torch.amax),
    "min.dim": _extreme_with_index(torch.amin),
    "argmax": _index_of_extreme(torch.amax),
    "argmin": _index_of_extreme(torch.amin),
    "convolution": unpadded_convolution,
    "convolution_backward": convolution_backward,
    "dot": lambda x, y: (x * y).sum(),
    "mv": lambda matrix, vector: (matrix * vector).sum(1),
    "mse_loss": lambda x, target, reduction: _reduced((x - target).square(), reduction),
    "mse_loss_backward": lambda grad, x, target, reduction: _loss_gradient(grad, 2 * (x - target), reduction),
    "huber_loss": _huber,
    "huber_loss_backward": _huber_backward,
    "smooth_l1_loss": _over_beta(_huber),
    "smooth_l1_loss_backward": _over_beta(_huber_backward),
    "slice_backward": _slice_backward,
    "select_backward": _select_backward,
    "constant_pad_nd": _pad,
    "repeat": _repeat,
    "index_select": _index_select,
    "index.Tensor": _index,
    "index_add": _index_add,
    "scatter_add": lambda x, *rest: x.clone().scatter_add_(*rest),
    "scatter.src": lambda x, *rest: x.clone().scatter_(*rest),
    "scatter.value": lambda x, *rest: x.clone().scatter_(*rest),
}
