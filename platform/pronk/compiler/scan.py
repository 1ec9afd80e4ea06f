"""A loop over time that is traced once, however many steps it has.

Outside a trace it is a plain loop. In one, its forward pass and its backward pass are each a `Repeat`, and the
backward pass works each step out again from the state that it had.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from pronk.compiler.lower.lowering import assign
from pronk.compiler.program import Buffer, Call, Expr, Loop, Repeat, Statement, View
from pronk.compiler.trace.tracer import Tracer
from pronk.internals.torch import TENSOR_HOOKS, dispatch_modes, without_function_modes

UNROLLED = 64  # Up to so many steps, each is traced by itself, which plays faster.

Step = Callable[..., Sequence[Tensor]]
Turn = Callable[[list[Tensor], list[Tensor]], tuple[list[Tensor], list[Tensor]]]


def scan(step: Step, state: Sequence[Tensor], inputs: Sequence[Tensor], parameters: Iterable[Tensor]) -> Tensor:
    """Call `step(*state, *rows)` on each row of the `inputs`, and stack its outputs.

    `step` returns an output and then the next state. `parameters` are the other tensors with a gradient that it reads.
    """
    tracer = next((one for one in dispatch_modes() if isinstance(one, Tracer) and not one.is_paused), None)
    count = len(inputs[0])
    learned = [one for one in parameters if one.requires_grad]
    with without_function_modes():  # A hook would be called at each step, and then once more.
        has_hooks = any(getattr(one, name) for one in learned for name in TENSOR_HOOKS)
    if tracer is None or not tracer.lowers or count <= UNROLLED or has_hooks:
        return torch.stack(_unrolled(step, state, inputs))
    first = len(tracer.statements)
    output, *state = step(*state, *(one[0] for one in inputs))
    rest = [one[1:] for one in inputs]
    if tracer.obstacle or any(map(_has_effects, tracer.statements[first:])):  # The backward pass could not repeat it.
        return torch.stack([output, *_unrolled(step, state, rest)])
    return torch.cat([output[None], _Scan.apply(tracer, step, len(state), len(rest), *state, *rest, *learned)])


def _unrolled(step: Step, state: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    outputs = []
    for rows in zip(*(one.unbind() for one in inputs), strict=True):
        output, *state = step(*state, *rows)
        outputs.append(output)
    return outputs


def _has_effects(one: Statement) -> bool:
    return (isinstance(one, Call) and one.ordered) or any(span.buffer.address for span in one.writes())


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tracer: Tracer, step: Step, states: int, inputs: int, *tensors: Tensor) -> Tensor:
        def turn(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            output, *after = step(*state, *rows)
            return after, [output, *state]

        given = tensors[states : states + inputs]
        _, (outputs, *history) = _repeat(tracer, turn, tensors[:states], given, backwards=False)
        context.kept = tracer, step, history, given, tensors[states + inputs :]
        return outputs

    @staticmethod
    def backward(context: Any, of_outputs: Tensor) -> tuple[Tensor | None, ...]:
        tracer, step, history, inputs, parameters = context.kept
        states = len(history)
        wanted = [True] * states + list(context.needs_input_grad[4 + states :][: len(inputs)])

        def turn(carried: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            leaves = [one.detach().requires_grad_(flag) for one, flag in zip(rows[1:], wanted, strict=True)]
            sources = [*itertools.compress(leaves, wanted), *parameters]
            with torch.enable_grad():
                pairs = zip(step(*leaves), [rows[0], *carried[:states]], strict=True)
                results, given = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
                found = torch.autograd.grad(results, sources, given, materialize_grads=True)
            sums = [total + one for total, one in zip(carried[states:], found[sum(wanted) :], strict=True)]
            return [*found[:states], *sums], list(found[states : sum(wanted)])

        zeros = [torch.zeros_like(one) for one in (*(one[0] for one in history), *parameters)]
        carried, stacked = _repeat(tracer, turn, zeros, [of_outputs, *history, *inputs], backwards=True)
        of_inputs = [stacked.pop(0) if flag else None for flag in wanted[states:]]
        return None, None, None, None, *carried[:states], *of_inputs, *carried[states:]


def _repeat(
    tracer: Tracer, turn: Turn, first: Sequence[Tensor], inputs: Sequence[Tensor], backwards: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """Trace one turn, and take the others on torch. Return what the last has carried, and their stacked outputs."""
    order = range(len(inputs[0]))[:: -1 if backwards else 1]
    counter = View.dense("int64", (), kept=True)

    def row_of(view: View) -> Expr:
        place = view._replace(shape=view.shape[1:], strides=view.strides[1:]).load().place
        return Expr("load", view.dtype, (counter.load(view.shape[1:]) * view.strides[0],), place)

    with tracer.paused():
        carried = [one.detach().clone(memory_format=torch.contiguous_format) for one in first]
        rows = [one[order[0]].detach().clone(memory_format=torch.contiguous_format) for one in inputs]
        homes = [tracer.fresh(one, kept=True) for one in carried]
        tracer.add(assign(counter, order[0]), *map(assign, homes, map(tracer.view, first)))
        start = len(tracer.statements)
        tracer.add(
            *(assign(tracer.fresh(row), row_of(tracer.view(one))) for row, one in zip(rows, inputs, strict=True))
        )
    tracer.forget_results()
    after, outputs = turn(carried, rows)
    after = [one.clone() for one in after]  # One may be another's home, which is about to be overwritten.
    with tracer.paused():
        stacked = [one.new_empty(len(order), *one.shape) for one in outputs]
        for whole, view in zip(stacked, map(tracer.view, outputs), strict=True):
            tracer.add(Loop(view.shape, [row_of(tracer.fresh(whole, kept=True))], [view.load()]))
        tracer.add(*map(assign, homes, map(tracer.view, after)), assign(counter, counter.load() + order.step))
        body = tracer.statements[start:]
        del tracer.statements[start:]
        tracer.add(_as_repeat(body, len(order)))
        tracer.forget_results()
        for index in order:
            if index != order[0]:
                after, outputs = turn(after, [one[index] for one in inputs])
            for whole, one in zip(stacked, outputs, strict=True):
                whole[index] = one
        for own, one in zip(carried, after, strict=True):
            own.copy_(one)
    return carried, stacked


def _as_repeat(body: list[Statement], count: int) -> Repeat:
    written = dict.fromkeys(span.buffer for one in body for span in one.writes())
    read = [
        buffer for buffer in dict.fromkeys(span.buffer for one in body for span in one.reads()) if buffer not in written
    ]
    for buffer in read:
        buffer.kept = True

    def whole(buffer: Buffer) -> View:
        return View(buffer, "uint8", 0, (buffer.nbytes,), (1,))

    changed = [whole(buffer) for buffer in written if not buffer.is_temporary]
    return Repeat(list, [*map(whole, read)], [], changed, False, [], body, count)  # type: ignore[arg-type]
