"""Write down the tensor operations of a step while torch takes it, the backward pass included.

The step is always taken in full. If it cannot be recorded, `obstacle` says why, and what torch has done stands.
"""

import functools
import logging
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from pronk.compiler.guards.watch import Obstacle, users_line
from pronk.compiler.lower.adam import FUSED_ADAMS, lower_adam
from pronk.compiler.lower.lowering import FILLED_FROM, FILLS, assign, fills_all, lower
from pronk.compiler.lower.pointwise import PREDICATES, NoKernel
from pronk.compiler.program import SIZES, Buffer, Call, Statement, View
from pronk.compiler.saved_state import whole_storage
from pronk.compiler.trace.decompositions import DECOMPOSITIONS
from pronk.compiler.trace.invocation import Invocation
from pronk.internals.torch import (
    TorchDispatchMode,
    identity_of,
    schema_of,
    storage_of,
    tree_leaves,
    tree_map,
    without_function_modes,
)

log = logging.getLogger("pronk")

MANY_STATEMENTS = 5_000  # Past this many, recording takes seconds.
MOST_STATEMENTS = 20_000
BATCH_NORMS = ("native_batch_norm", "cudnn_batch_norm")  # They change their statistics, which no schema marks.
UNTAGGED_WRITERS = ("batch_norm", "instance_norm", "rrelu")  # So do other operations with these in their names.
MOVES = (*FILLS, *FILLED_FROM, "lift_fresh")  # These take bfloat16 as it is. Arithmetic on it is done in float32.
# These ask only about shapes and types.
QUESTIONS = ("is_same_size", "is_pinned", "_assert_tensor_metadata", "_fused_sdp_choice")
# These operations raise an error unless the function of their first argument is true throughout.
ASSERTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "_linalg_check_errors": lambda info: info == 0,
    "_assert_async": lambda value: value != 0,
}


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Tracer(TorchDispatchMode):
    """The torch dispatch mode that writes down each operation as statements."""

    def __init__(self, device: torch.device, lowers: bool) -> None:
        """Start a trace. Operations become loops and products if `lowers` is set, and else calls of torch's kernels."""
        super().__init__()
        self.lowers = lowers
        self.blank = torch.empty(0, device=device)
        self.statements: list[Statement] = []
        self.obstacle: Obstacle | None = None
        self.failed: Tensor | None = None  # The tape sets it where torch would have raised an error.
        self.assumes = False  # whether the tape also sets `failed` where a branch would go the other way
        self.out_of_range = View.dense("int64", (), kept=True)
        self.outside: list[Tensor] = []  # the tensors that the step did not make
        self.before: dict[int, tuple[Tensor, Tensor]] = {}  # the outside tensors that it changed, each with a copy
        self.generators: dict[torch.Generator, Tensor] = {}  # each with its state before the step
        self.constants = 0  # how many tensors Python has made from its own numbers
        self.intercept: Callable[..., bool] = lambda operation, given: False
        self._buffers: dict[int, Buffer] = {}  # by storage
        self._reserved: list[StorageWeakRef] = []  # These keep a freed storage's number from being used again.
        self._versions: Counter[Buffer] = Counter()
        self._known: dict[Any, tuple[Buffer, int]] = {}  # results, by operation and arguments
        self._shared: set[Buffer] = set()
        self._read_only: set[Buffer] = set()
        self.is_paused = False
        self._is_abandoned = False
        self.statements.append(assign(self.out_of_range, 0))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Keep torch from importing its compiler, which takes seconds."""
        return False

    @contextmanager
    def paused(self) -> Iterator[None]:
        was = self.is_paused
        profile = sys.getprofile()
        self.is_paused = True
        sys.setprofile(None)
        try:
            with without_function_modes():
                yield
        finally:
            self.is_paused = was
            sys.setprofile(profile)

    def give_up(self, why: str) -> None:
        self.obstacle = self.obstacle or Obstacle(why, users_line(sys._getframe()))

    def abandon(self, why: str) -> None:
        """Give up, and let the rest of the step run at nearly torch's speed."""
        self.give_up(why)
        self._is_abandoned = True

    def require(self, valid: Tensor) -> bool:
        """Have the tape fail unless all of `valid` is true, and return whether it is true now."""
        with self.paused():
            if not valid.all():
                self.give_up("meets an error of torch's, and goes on")
                return False
            if self.failed is None:
                self.failed = self.blank.new_zeros((), dtype=torch.bool)
        self.failed.logical_or_(valid.all().logical_not())
        return True

    def assume(self, condition: Tensor) -> bool:
        """Return a condition's value, and have the tape fail in a step in which it has the other."""
        with self.paused():
            value = bool(condition)
        self.assumes = True
        self.require(condition.bool() == value)
        return value

    def forget_results(self) -> None:
        """Have no later operation reuse the result of an earlier one."""
        self._known.clear()

    def view(self, tensor: Tensor) -> View:
        storage = tensor.untyped_storage()
        if identity_of(storage) not in self._buffers:
            self._buffers[identity_of(storage)] = Buffer(storage.nbytes(), storage.data_ptr())
            self.outside.append(tensor.detach())
        layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        return View(self._buffers[identity_of(storage)], dtype_name(tensor.dtype), *layout)  # type: ignore[arg-type]

    def fresh(self, tensor: Tensor, kept: bool = False, read_only: bool = False) -> View:
        """Give the tensor's storage a new buffer."""
        storage = tensor.untyped_storage()
        self._buffers[identity_of(storage)] = buffer = Buffer(storage.nbytes(), kept=kept)
        self._reserved.append(StorageWeakRef(storage))
        if read_only:
            self._read_only.add(buffer)
        return self.view(tensor)

    def will_change(self, tensor: Tensor) -> None:
        buffer = self.view(tensor).buffer
        storage = storage_of(tensor)
        if buffer in self._read_only:
            self.give_up("changes its batch in place")
        elif buffer.address is not None and storage not in self.before and tensor is not self.failed:
            self.before[storage] = (whole := whole_storage(tensor)), whole.clone()
        elif buffer in self._shared:
            whole = whole_storage(tensor)
            was = self.view(whole)
            self.statements.append(assign(self.fresh(whole), was))

    def rewind_generators(self) -> None:
        for generator, state in self.generators.items():
            generator.set_state(state)

    def undo(self) -> None:
        for whole, before in self.before.values():
            whole.copy_(before)

    def add(self, *statements: Statement) -> None:
        self._versions.update(span.buffer for one in statements for span in one.writes())
        if len(self.statements) <= MANY_STATEMENTS < len(self.statements) + len(statements):
            log.warning("Recording a long step of the algorithm, which may take a minute.")
        self.statements += statements
        if len(self.statements) > MOST_STATEMENTS:
            self.abandon(f"has over {MOST_STATEMENTS:,} operations")

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if self.is_paused or self.obstacle or operation.namespace == "profiler":
            if self._is_abandoned:
                sys.setprofile(None)
            return operation(*arguments, **keywords)
        if operation.is_view and operation is not torch.ops.aten.lift_fresh.default:
            result = operation(*arguments, **keywords)
            if not isinstance(result, Tensor) or storage_of(result) == storage_of(arguments[0]):
                return result  # Otherwise `reshape`, `contiguous` or `to` has made a copy.
        schema = schema_of(operation)
        name = operation.overloadpacket.__name__
        rest = schema.arguments[len(arguments) :]
        given = [*arguments, *(keywords.get(one.name, one.default_value) for one in rest)]
        profile = sys.getprofile()
        sys.setprofile(None)
        try:
            if self.intercept(operation, given):
                return operation(*arguments, **keywords)
            if name in ASSERTIONS:
                with self:
                    self.require(ASSERTIONS[name](given[0]))
            elif self._can_record(operation, name, given):
                result = self._decomposed(operation, name, given, arguments, keywords)
                return self._record(operation, name, given, arguments, keywords) if result is NotImplemented else result
            return operation(*arguments, **keywords)
        except Exception:
            self.give_up("meets an error of torch's, and goes on")  # This matters only if the step catches the error.
            raise
        finally:
            sys.setprofile(profile)

    def _can_record(self, operation: Any, name: str, given: Sequence[Any]) -> bool:
        tensors = [one for one in tree_leaves(given) if isinstance(one, Tensor)]
        by_mask = name == "index" and any(one.dtype in (torch.bool, torch.uint8) for one in tensors[1:])
        if torch.Tag.data_dependent_output in operation.tags:
            self.give_up("reads a tensor's value in Python")
        elif by_mask or (name != "index" and torch.Tag.dynamic_output_shape in operation.tags):
            self.give_up("picks rows by a mask, so its shapes change. Multiply by the mask, or use torch.where")
        elif name in ("resize_", "set_", "resize_as_") or (
            any(word in name for word in UNTAGGED_WRITERS) and name.removesuffix("_backward") not in BATCH_NORMS
        ):
            self.give_up(f"uses {name}")
        elif operation.namespace not in ("aten", "prim"):
            self.give_up(f"uses {name}, which is not an operation of torch's own")
        else:
            self._check_kinds(tensors)
        return not self.obstacle

    def _check_kinds(self, tensors: Sequence[Tensor]) -> None:
        for one in tensors:
            name = dtype_name(one.dtype)
            is_known = name in SIZES and not (self.lowers and name == "float16")
            if not is_known or one.layout != torch.strided or one.device != self.blank.device:
                self.give_up(f"uses a tensor of {one.dtype} and {one.layout} on {one.device}")

    def _decomposed(self, operation: Any, name: str, given: list[Any], arguments: Any, keywords: Any) -> Any:
        if not self.lowers and name == "normal" and isinstance(given[1], Tensor) and "out" not in keywords:
            with self:
                return self._normal(*given[:3])
        if not self.lowers and not operation.is_view:
            return NotImplemented
        is_narrow = any(getattr(one, "dtype", None) == torch.bfloat16 for one in tree_leaves(given))
        if self.lowers and is_narrow and name.removesuffix("_") not in MOVES and not operation.is_view:
            return self._widened(operation, name, arguments, keywords)
        function = DECOMPOSITIONS.get(operation.__name__) or DECOMPOSITIONS.get(name)
        sized = given[:2] if name == "native_batch_norm_backward" else given  # In eval mode it has saved nothing.
        is_plain = not schema_of(operation).is_mutable and all(one.numel() for one in sized if isinstance(one, Tensor))
        with self:
            return function(*given) if function and is_plain else operation.decompose(*arguments, **keywords)

    def _widened(self, operation: Any, name: str, arguments: Any, keywords: Any) -> Any:
        """Work in float32 and round the result to bfloat16, as torch's own kernels do."""
        in_place = name.endswith("_") and isinstance(arguments[0], Tensor)
        is_random = torch.Tag.nondeterministic_seeded in operation.tags
        if is_random or name in BATCH_NORMS or (schema_of(operation).is_mutable and not in_place):
            return NotImplemented
        like = arguments[0] if in_place else operation(*arguments, **keywords)
        with self:
            wide = tree_map(lambda x: x.float() if getattr(x, "dtype", None) == torch.bfloat16 else x, arguments)
            result = operation(*wide, **keywords)
            if in_place:
                return like if result is like else like.copy_(result)
            return tree_map(lambda own, other: own if other is None else own.to(other.dtype), result, like)

    def _normal(self, mean: Any, deviation: Tensor, generator: torch.Generator | None) -> Any:
        """Draw as torch does. Its own kernel waits for the device to check the deviations, which no graph can do."""
        if not self.require(deviation >= 0):
            return NotImplemented
        shape = np.broadcast_shapes(getattr(mean, "shape", ()), deviation.shape)
        return deviation.new_empty(shape).normal_(generator=generator).mul_(deviation).add_(mean)

    def _record(self, operation: Any, name: str, given: list[Any], arguments: Any, keywords: Any) -> Any:
        marked = zip(given, schema_of(operation).arguments, strict=True)
        changed = tree_leaves([one for one, about in marked if about.alias_info and about.alias_info.is_write])
        if torch.Tag.inplace_view in operation.tags:
            return operation(*arguments, **keywords)
        if name == "lift_fresh":  # Python has just made a constant, which the step may go on to change.
            self.constants += 1
            if given[0].numel():
                self.add(assign(self.fresh(given[0]), self.view(given[0].clone())))
            return given[0]
        if name in BATCH_NORMS and given[5] and given[3] is not None:
            changed = given[3:5]
        if name in FUSED_ADAMS and self.lowers:
            with suppress(NoKernel):
                for tensor in (*given[0], *given[2], *given[3]):
                    self.will_change(tensor)
                self.add(*lower_adam(name, self._as_view(given)))
                return operation(*arguments, **keywords)
        in_place = name.endswith("_")
        name = name.removesuffix("_")
        renews = self.lowers and in_place and fills_all(name) and self._is_whole_temporary(given[0])
        for tensor in () if renews else changed:
            self.will_change(tensor)
        if torch.Tag.nondeterministic_seeded in operation.tags:
            generator = next((one for one in given if isinstance(one, torch.Generator)), self._default_generator())
            self.generators.setdefault(generator, generator.get_state())
            return self.call(operation, arguments, keywords, changed)
        if name in BATCH_NORMS:
            return self.call(operation, arguments, keywords, changed)
        views = [self._as_view(one) for one in given]
        tensors = [one for one in tree_leaves(given) if isinstance(one, Tensor)]
        result = operation(*arguments, **keywords)
        made = [one for one in tree_leaves(result) if isinstance(one, Tensor)]
        self._check_kinds(made)
        if any(one.untyped_storage().nbytes() != self.view(one).buffer.nbytes for one in changed):
            self.give_up("resizes a tensor")
        storages = {storage_of(one) for one in tensors}
        are_new = [storage_of(one) not in storages for one in made]
        if (any(are_new) and (changed or not all(are_new))) or not (made or changed or name in QUESTIONS):
            self.give_up(f"uses {name}")
        if self.obstacle or not (changed or any(are_new)):
            return result
        sources = [self.view(one) for one in tensors]
        key = (operation, self._key(views)) if isinstance(result, Tensor) and (renews or not changed) else None
        buffer, version = self._known.get(key, (None, 0))
        if buffer and self._versions[buffer] == version:
            self._buffers[storage_of(result)] = buffer
            self._shared.add(buffer)
            self._reserved.append(StorageWeakRef(result.untyped_storage()))
            return result
        outs = [self.view(one) if changed and not renews else self.fresh(one) for one in made]
        try:
            if (
                not (self.lowers and isinstance(result, Tensor))
                or (changed and not in_place)
                or not all(one.numel() for one in (*tensors[name.startswith("new_") :], *made))
                or (name not in MOVES and any(one.dtype == torch.bfloat16 for one in (*tensors, *made)))
            ):
                raise NoKernel
            common = torch.result_type(given[0], given[:2][-1]) if name in PREDICATES else result.dtype
            self.add(*lower(name, outs[0], views, dtype_name(common), self.out_of_range))
        except NoKernel:
            if renews:
                self.add(assign(outs[0], sources[0]))
                sources[0] = outs[0]
            written = [self.view(one) for one in changed]
            self._add_call(Invocation(operation, arguments, keywords), sources, [] if changed else outs, written, False)
        if key:
            self._known[key] = outs[0].buffer, self._versions[outs[0].buffer]
        return result

    def _default_generator(self) -> torch.Generator:
        return torch.default_generator if self.blank.is_cpu else torch.cuda.default_generators[self.blank.get_device()]

    def _is_whole_temporary(self, tensor: Tensor) -> bool:
        buffer = self.view(tensor).buffer
        return buffer.is_temporary and 0 < tensor.nbytes == buffer.nbytes and 0 not in tensor.stride()

    def _as_view(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._as_view(one) for one in value]
        return self.view(value) if isinstance(value, Tensor) else value

    def _key(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self._key, value))
        return (value, self._versions[value.buffer]) if isinstance(value, View) else repr(value)

    def call(self, function: Callable[..., Any], arguments: Any, keywords: Any, changed: Sequence[Tensor]) -> Any:
        """Call a function now, and have the tape call it too. It may write to `changed`, and returns new tensors."""
        sources = [self.view(one) for one in tree_leaves((arguments, keywords)) if isinstance(one, Tensor)]
        result = function(*arguments, **keywords)
        made = [one for one in tree_leaves(result) if isinstance(one, Tensor) and not any(one is x for x in changed)]
        self._check_kinds(made)
        outs = [self.fresh(one) for one in made]
        written = [self.view(one) for one in changed]
        self._add_call(Invocation(function, arguments, keywords), sources, outs, written, True)
        return result

    def _add_call(
        self, invocation: Invocation, sources: list[View], outs: list[View], changed: list[View], ordered: bool
    ) -> None:
        if ordered or any(math.prod(view.shape) for view in (*outs, *changed)):
            self.add(Call(functools.partial(invocation.bind, len(outs)), sources, outs, changed, ordered))
