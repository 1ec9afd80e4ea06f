"""The compiled back end. It records each kind of step as it first comes, and plays the tape for as long as that holds.

It works in place on torch's weights and Adam's moments, so a checkpoint does not show which back end ran.
"""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from pronk.algorithms.bases.algorithm import Algorithm
from pronk.algorithms.bases.minibatch import Epochs, Summed
from pronk.backends.base import TorchBackend, in_units
from pronk.backends.checks import Checks, Sample, Step
from pronk.backends.comparison import SchemeProxy
from pronk.backends.flat_parameters import Stepper
from pronk.backends.gradient_step import GradientStep
from pronk.backends.lasting_settings import LastingSettings
from pronk.compiler.assigned import AssignedTensors
from pronk.compiler.devices import to_device
from pronk.compiler.guarded_tape import (
    STEP_ERRORS,
    GuardedTape,
    Planned,
    Player,
    SlotValues,
    play,
    read_slots,
    write_slots,
)
from pronk.compiler.guards.numbers import Slot
from pronk.compiler.guards.understood import is_own
from pronk.compiler.guards.watch import Change, Obstacle, line_of_error, users_line
from pronk.compiler.minibatches import mapped, tensors_of
from pronk.compiler.saved_state import SavedState
from pronk.compiler.trace.trace import Taken
from pronk.compiler.trace.tracer import Tracer
from pronk.errors import Refused
from pronk.interfaces import Learned
from pronk.system.heap import trim

CALLS_TRACED_CODE = True  # See `compiler/guards/watch.py`.
MOST_TAPES = 8  # tapes kept for each kind of step
FREE_RECORDINGS = 12  # Past this many recordings of one kind of step, each further one needs PLAYS_EACH runs of steps.
PLAYS_EACH = 8
PATIENCE = 3  # failed recordings in a row before the back end gives up


def _own_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


class CompiledBackend:
    """The back end that plays each step from a tape, and falls back to torch if a step cannot be compiled."""

    compiles = True

    def __init__(
        self,
        policy: str,
        algorithm: Algorithm[Any],
        scheme: Stepper,
        player: Player,
        errors: bool,
        on_giving_up: Callable[[], None] | None,
    ) -> None:
        """Keep the losses' errors if `errors` is set. With no `on_giving_up`, refuse a step that cannot be recorded."""
        self.obstacle: str | None = None
        self.start_up_seconds = 0.0
        self._policy = policy
        self._algorithm = algorithm
        self._scheme = SchemeProxy(scheme)
        self._player = player
        self._wants_errors = errors
        self._on_giving_up = on_giving_up
        self._torch = TorchBackend(policy, algorithm, self._scheme)
        self._checks = Checks(player, self._scheme, scheme.flat[policy], self._on_torch_at_home)
        self._settings = LastingSettings(algorithm)
        self._assigned = AssignedTensors()
        self._is_interrupted = False
        self._tapes: dict[Any, list[GuardedTape]] = {}  # by kind of step
        self._recordings: Counter[Any] = Counter()
        self._runs: Counter[Any] = Counter()
        self._failures: Counter[Any] = Counter()
        self._trace: GradientStep | None = None
        self._learned = Learned([], None)
        slots = [Slot(vars(algorithm), name) for name in ("env_steps", "updates") if name in vars(algorithm)]
        self._live = {slot.identity: slot for slot in slots}
        if not scheme.alone:
            algorithm.total = lambda tensor: (self._trace or self._scheme).total(tensor)
        # A built-in loop hands over its steps. One that the user has written, or wrapped, is itself the step.
        self._is_one_step = is_own(type(algorithm).losses.__module__)

    @property
    def played(self) -> float:
        return self._checks.played

    def cost_of_check(self) -> float:
        return self._checks.cost()

    def check(self) -> str | None:
        if not self._checks.samples:
            return None
        with self._settings.in_use(), self._assigned.at_home():
            obstacle = self._checks.compare_all()
        return str(obstacle) if obstacle else None

    def interrupt(self) -> None:
        self._is_interrupted = True
        if trace := self._trace:
            trace.tracer.abandon("was interrupted")

    def learn(self, batch: Any, value_unit: Tensor) -> Learned:
        if self.obstacle:
            return self._torch.learn(batch, value_unit)
        self._scheme.flat[self._policy].attach()
        with self._settings.in_use(), self._assigned.at_home():
            return in_units(self._learn(batch), value_unit)

    def _learn(self, batch: Any) -> Learned:
        algorithm = self._algorithm
        self._learned = Learned([], None)
        if self._is_one_step:
            self.take_steps(algorithm.losses, Epochs(batch), None)
        else:
            algorithm._step_runner = self
            try:
                records, errors = self._torch.apply(algorithm.losses(batch))
            finally:
                algorithm._step_runner = None
            self._learned = Learned(self._learned.records + records, self._learned.errors if errors is None else errors)
        return self._learned

    def may_take_over(self) -> bool:
        """Return False if the user's code waits for the losses. That code is then the step from the next update on."""
        self._is_one_step |= users_line(sys._getframe(1)) is not None
        return not self._is_one_step

    def precompute(self, function: Callable[[Any], dict[str, Tensor]], data: Any) -> dict[str, Tensor]:
        with self._settings.in_use(), self._assigned.at_home():
            (taken,) = self._take(function, Epochs(data))
        return taken.outputs

    def take_steps(self, step: Step, epochs: Epochs[Any], summed: str | None) -> Summed:
        parts = [epochs.part(0, epochs.count - 1), epochs.part(epochs.count - 1, epochs.count)] if summed else [epochs]
        records: list[dict[str, Any]] = []
        for part in (part for part in parts if part.count):
            every = list(self._take(step, part))
            records = [record for taken in every for record in taken.records]
            self._learned.records.extend(records)
            if self._wants_errors and (found := [taken.errors for taken in every if taken.errors is not None]):
                self._learned = self._learned._replace(errors=part.errors_by_column(torch.cat(found)))
        return Summed.of(records, summed)

    def _take(self, step: Step, epochs: Epochs[Any]) -> Iterator[Taken]:
        tensors = tensors_of(epochs.data)
        layout = getattr(step, "__func__", step), *((name, x.dtype, len(x), x.shape[2:]) for name, x in tensors.items())
        sizes = epochs.sizes
        done = 0
        while done < len(sizes):
            numbers = read_slots(self._live.values())
            planned = [] if self.obstacle else self._plan(layout, sizes[done:], step, epochs, done)
            if planned:
                yield from self._play(planned, step, epochs, done, numbers)
            elif self.obstacle or self._is_interrupted:
                yield self._on_torch(step, self._minibatch(epochs, done))
            else:
                started = time.perf_counter()
                is_first = not self._recordings[layout, sizes[done]]
                taken = self._record(step, epochs, done, (layout, sizes[done]))
                trim()  # This frees the memory that torch needed for the step.
                self.start_up_seconds += (time.perf_counter() - started) * is_first
                yield taken
            done += len(planned) or 1

    def _plan(self, layout: Any, sizes: list[int], step: Step, epochs: Epochs[Any], first: int) -> list[Planned]:
        """Plan as many steps as have a tape that holds, and make their changes to the live numbers now."""
        planned: list[Planned] = []
        kinds = {size: self._tapes.get((layout, size), []) for size in set(sizes)}
        moving = {slot for tapes in kinds.values() for guarded in tapes for slot in guarded.written}
        planners = {size: [(one, plan) for one in kinds[size] if (plan := one.planner(moving))] for size in kinds}
        for size in sizes:
            for guarded, plan in planners[size]:
                before = None if guarded in self._checks.samples else read_slots(guarded.numbers.slots)
                if (numbers := plan()) is not None:
                    if before is not None:
                        minibatch = mapped(self._minibatch(epochs, first + len(planned)), _own_copy)
                        self._checks.samples[guarded] = Sample(step, minibatch, before)
                    planned.append((guarded, numbers))
                    break
            else:
                break
        for size in set(sizes[: len(planned)]):
            self._runs[layout, size] += 1
        for guarded in {guarded for guarded, _ in planned}:
            guarded.runs += 1
        return planned

    def _play(
        self, planned: list[Planned], step: Step, epochs: Epochs[Any], first: int, numbers: SlotValues
    ) -> list[Taken]:
        """Play the steps. If one fails, undo them and take them on torch, which raises in the user's own line."""
        self._checks.count(planned)
        tapes = {guarded for guarded, _ in planned}
        if not (self._scheme.alone and any(guarded.may_fail for guarded in tapes)):
            return [play(self._player, planned, epochs, first)]
        before = SavedState(one for guarded in tapes for one in (*guarded.changed, *guarded.generators))
        with suppress(*STEP_ERRORS):
            return [play(self._player, planned, epochs, first)]
        before.restore()
        for kept in self._tapes.values():  # The branch that a tape has assumed may not come again.
            kept[:] = [one for one in kept if not (one.assumes and one in tapes)]
        write_slots(numbers)
        return [self._on_torch(step, self._minibatch(epochs, first + index)) for index in range(len(planned))]

    def _minibatch(self, epochs: Epochs[Any], index: int) -> Any:
        return mapped(epochs.minibatch(index), lambda x: to_device(x, self._player.device))

    def _on_torch(self, step: Step, minibatch: Any) -> Taken:
        return self._on_plain_torch(step, minibatch) if self.obstacle else self._on_torch_at_home(step, minibatch)

    def _on_torch_at_home(self, step: Step, minibatch: Any) -> Taken:
        """Take a step on torch, and leave the tensors that it assigns where a tape would leave them."""
        self._assigned.lend()
        taken = self._on_plain_torch(step, minibatch)
        self._assigned.settle()
        return taken

    def _on_plain_torch(self, step: Step, minibatch: Any) -> Taken:
        step_runner = self._algorithm._step_runner
        self._algorithm._step_runner = None
        try:
            given = step(minibatch)
            return Taken([], None, given) if isinstance(given, dict) else Taken(*self._torch.apply(given), {})
        finally:
            self._algorithm._step_runner = step_runner

    def _record(self, step: Step, epochs: Epochs[Any], index: int, kind: Any) -> Taken:
        """Take one step on torch, and keep its tape if it has one."""
        tapes = self._tapes.setdefault(kind, [])
        changes = tapes[-1].watch.changes() if tapes and not any(one.watch.holds() for one in tapes) else []
        self._make_live(changes)
        minibatch = mapped(self._minibatch(epochs, index), _own_copy)
        given = [*tensors_of(minibatch).values()]
        tracer = Tracer(self._player.device, self._player.lowers)
        trace = GradientStep(tracer, self._algorithm, self._policy, self._scheme, self._live.values())
        if obstacle := self._attempt(trace, step, minibatch, own_copy=epochs.order is not None):
            taken = self._on_torch(step, self._minibatch(epochs, index))  # An error of the step's own is raised here.
            self._give_up(obstacle)
            return taken
        watch = trace.watch
        self._recordings[kind] += 1
        obstacle = trace.settle()
        if not (obstacle or self._scheme.alone) and watch.catches_errors:
            obstacle = Obstacle("catches errors, which needs a lone learner", None)
        if obstacle:
            obstacle = obstacle._replace(line=obstacle.line or watch.line_of(None))
            if epochs.order is None:  # The step may have changed its copy of the batch.
                for original, copy in zip(tensors_of(epochs.data).values(), given, strict=True):
                    if not torch.equal(original, copy.to(original.device)):
                        original.detach().copy_(copy)
            if not self._is_interrupted:
                self._fail(kind, obstacle, at_once=trace.tracer.obstacle is not None)
            return trace.taken
        if self._recordings[kind] > FREE_RECORDINGS + self._runs[kind] // PLAYS_EACH:
            name = changes[0].name if changes else trace.numbers.exact_slot_name
            self._give_up(Obstacle(f"reads {name or 'a number'}, which changes too often", watch.line_of(name)))
            return trace.taken
        if trace.changes:
            self._make_live(trace.changes)
            others = self._assigned.adopt((one for one in trace.changes if not one.slot), tracer)
            for name in [change.name for change in others][:1]:
                self._fail(kind, Obstacle(f"changes {name}, and not in place in a tensor", watch.line_of(name)))
        if self.obstacle or self._is_interrupted or trace.changes:  # A tape would hold for this step alone.
            return trace.taken
        return self._keep(trace, kind, step, self._minibatch(epochs, index))

    def _keep(self, trace: GradientStep, kind: Any, step: Step, minibatch: Any) -> Taken:
        """Make the tape, and compare it with torch on the step that it was recorded from.

        A lone learner then keeps the tape's step, so that its bits do not depend on which of its steps were recorded.
        """
        line = trace.watch.line_of(None)
        try:
            guarded = GuardedTape(trace, self._player.make_tape(trace))
        except RuntimeError as error:  # Not every GPU kernel can be captured.
            self._give_up(Obstacle(f"cannot be captured ({str(error).splitlines()[0]})", line))
            return trace.taken
        trim()  # Memory is freed before the tape touches its own.
        after = SavedState([*guarded.changed, *guarded.generators])
        numbers = read_slots(guarded.numbers.slots)
        trace.rewind()
        trace.tracer.before.clear()
        if what := self._checks.difference(guarded, step, minibatch):
            self._fail(kind, Obstacle(f"gives other numbers when it is replayed, in {what}", line))
        else:
            self._failures[kind] = 0
            self._tapes[kind] = [*self._tapes.get(kind, [])[1 - MOST_TAPES :], guarded]
            if self._scheme.alone and (plan := guarded.planner(set())) and (fed := plan()) is not None:
                with suppress(*STEP_ERRORS):
                    return play(self._player, [(guarded, fed)], Epochs(minibatch), 0)
        after.restore()
        write_slots(numbers)
        return trace.taken

    def _attempt(self, trace: GradientStep, step: Step, minibatch: Any, own_copy: bool) -> Obstacle | None:
        """Trace the step, and return an obstacle if it raises an error.

        Not all code takes a live number. So a step that raises is undone, unless other learners have seen it.
        """
        step_runner = self._algorithm._step_runner
        self._algorithm._step_runner = None
        self._trace = trace
        try:
            trace.take(step, minibatch, own_copy, self._wants_errors, self._assigned)
        except Exception as error:
            if trace.has_communicated:
                raise
            trace.undo()
            return Obstacle(f"cannot be recorded ({error})", line_of_error(error))
        finally:
            self._algorithm._step_runner = step_runner
            self._trace = None
        return None

    def _make_live(self, changes: list[Change]) -> None:
        """Make each number that has changed live, and drop the tapes, which have taken it for a constant."""
        slots = {change.slot.identity: change.slot for change in changes if change.slot}
        if slots:
            self._live |= slots
            self._tapes.clear()

    def _fail(self, kind: Any, obstacle: Obstacle, at_once: bool = False) -> None:
        """Count a failure, and give up after several. The first step alone may import or make what the others use."""
        self._failures[kind] += 1
        if at_once or self._failures[kind] >= PATIENCE:
            self._give_up(obstacle)

    def _give_up(self, obstacle: Obstacle) -> None:
        self.leave_to_torch(str(obstacle))

    def leave_to_torch(self, why: str) -> None:
        if self._on_giving_up is None:
            raise Refused(f"engine.backend=compiled cannot run this job: {why}. Set engine.backend=auto.")
        self.obstacle = why
        self._on_giving_up()
        self._assigned.lend()
        self._tapes.clear()
