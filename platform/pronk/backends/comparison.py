"""Take one step on a tape and on torch, from the same state, and compare what each has done.

Both are then undone, and neither reaches another learner. So a run's numbers do not depend on when it is checked.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pronk.algorithms.bases.minibatch import Epochs
from pronk.backends.flat_parameters import FlatParameters, Stepper
from pronk.backends.optimizer import StepSettings
from pronk.compiler.guarded_tape import STEP_ERRORS, GuardedTape, Player, play, read_slots, write_slots
from pronk.compiler.minibatches import mapped
from pronk.compiler.saved_state import SavedState
from pronk.compiler.trace.trace import Taken
from pronk.internals.torch import storage_of

TOLERANCE = 2e-4  # relative to a result, or to the change in a tensor
RESOLUTION = 2e-7  # float32's precision, relative to a tensor that has changed
NEAR_ZERO = 1e-6  # A difference below this never counts in a result.
# Rounding can matter far more than that: it tips a ReLU, or Adam makes a whole step of a gradient that should be 0.
# So torch is run again on inputs that are nudged by a few roundings, and the tape may differ by MARGIN times as much.
NUDGE = 2e-6
NUDGES = 3  # Each is tried in both directions.
MARGIN = 10


class SchemeProxy:
    """A tape's way to the scheme. In a dry run it acts as a lone learner would, and keeps the gradients it is sent."""

    def __init__(self, scheme: Stepper) -> None:
        self.alone = scheme.alone
        self.flat = scheme.flat
        self.sent: list[Tensor] | None = None  # It is a list only during a dry run.
        self.noise: Callable[[Tensor], Tensor] | None = None  # In a nudged run, it makes noise in a tensor's shape.
        self._scheme = scheme

    def step(self, policy: str, gradient: Tensor, steps: Tensor, settings: StepSettings) -> Tensor:
        if self.noise:
            gradient += self.noise(gradient) * gradient.square().mean().sqrt().clamp(min=1e-3)
        if self.sent is None or self.alone:
            return self._scheme.step(policy, gradient, steps, settings)
        self.sent.append(gradient.clone())
        flat = self.flat[policy]
        norm = torch.linalg.vector_norm(gradient)
        flat.weights[flat.place(settings.optimizer)] -= settings.lr * gradient / norm.clamp(min=1)
        return norm

    def total(self, tensor: Tensor) -> Tensor:
        return self._scheme.total(tensor) if self.sent is None else tensor.detach().clone()


class Outcome(NamedTuple):
    """The results and effects of one step."""

    values: dict[str, np.ndarray]  # its results, and the change in each tensor that it writes to
    draws: list[bytes]  # each generator's state after it


def _array(value: Any) -> np.ndarray:
    if not isinstance(value, Tensor):
        return np.array(value, np.float64)
    return value.detach().to("cpu", torch.float32 if value.itemsize < 8 else torch.float64, copy=True).numpy()


def _size(array: np.ndarray) -> float:
    return float(np.sqrt(np.square(array[np.isfinite(array)], dtype=np.float64).sum()))


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    """Measure how far apart two arrays are. That is infinite if one has a finite number where the other has none."""
    if first.shape != second.shape or not np.array_equal(np.isfinite(first), np.isfinite(second)):
        return np.inf
    with np.errstate(invalid="ignore", over="ignore"):
        return _size(first - second)


class Comparison:
    """One comparison of a tape with torch, on one minibatch."""

    def __init__(
        self,
        guarded: GuardedTape,
        player: Player,
        proxy: SchemeProxy,
        flat: FlatParameters,
        on_torch: Callable[[Any], Taken],
        minibatch: Any,
    ) -> None:
        """Save the present state, for which the tape must hold."""
        self.torch_steps = 0  # the steps taken on torch so far
        self._guarded = guarded
        self._player = player
        self._proxy = proxy
        self._on_torch = on_torch
        self._minibatch = minibatch
        self._state = SavedState([*guarded.changed, *guarded.generators, flat.gradient, flat.weights])
        # A step that only reads the weights may still cancel large values, as a perfect critic's advantages do.
        self._also_nudged = [flat.weights] * (storage_of(flat.weights) not in map(storage_of, guarded.changed))
        self._slots = read_slots(guarded.numbers.slots)
        self._changed = dict(zip(_names_of(guarded.changed, flat), guarded.changed, strict=True))
        self._floors = {name: RESOLUTION * _size(_array(one)) for name, one in self._changed.items()}

    def difference(self) -> str | None:
        """Name what the tape and torch disagree on, or return None if they agree."""
        ours = self._run(self._on_tape)
        if ours is None:  # A step that fails is never kept.
            return None
        theirs = self._run(self._take_on_torch)
        if theirs is None:
            return "an error"
        if not self._guarded.watch.holds():
            return "the algorithm's attributes"
        if not self._differing(ours, theirs):
            return None
        again = self._run(self._take_on_torch) or theirs
        repeated = self._run(self._on_tape) or ours
        if (repeated.draws, again.draws) != (ours.draws, theirs.draws):  # Another thread is drawing too.
            return None
        # A GPU's kernels need not repeat their results.
        if self._player.lowers and (varying := self._differing(again, theirs)):
            return varying[0]
        return self._beyond_rounding(ours, theirs)

    def _differing(self, ours: Outcome, theirs: Outcome) -> list[str]:
        if ours.values.keys() != theirs.values.keys():
            return ["its losses"]
        names = [name for name in theirs.values if self._excess(name, ours, theirs) > 0]
        return names + ["its random numbers"] * (ours.draws != theirs.draws)

    def _excess(self, name: str, ours: Outcome, theirs: Outcome) -> float:
        allowed = TOLERANCE * _size(theirs.values[name]) + self._floors.get(name, NEAR_ZERO)
        return _distance(ours.values[name], theirs.values[name]) - allowed

    def _beyond_rounding(self, ours: Outcome, theirs: Outcome) -> str | None:
        names = self._differing(ours, theirs)
        for nudged in self._nudged_runs() if set(names) <= theirs.values.keys() else ():
            for name in [name for name in names if name in nudged.values]:
                own, other, moved = (one.values[name] for one in (ours, theirs, nudged))
                if own.shape == other.shape == moved.shape:
                    spread = _distance(np.where(own == other, other, moved), other)
                    names = [one for one in names if one != name or self._excess(name, ours, theirs) > MARGIN * spread]
            if not names:
                return None
        return names[0]

    def _nudged_runs(self) -> Iterator[Outcome]:
        for seed in range(NUDGES):
            for size in (NUDGE, -NUDGE):
                if outcome := self._run(self._take_on_torch, _noise(seed, size)):
                    yield outcome

    def _on_tape(self, minibatch: Any) -> Taken:
        plan = self._guarded.numbers.planner(set())
        numbers = plan() if plan else None
        assert numbers is not None
        return play(self._player, [(self._guarded, numbers)], Epochs(minibatch), 0)

    def _take_on_torch(self, minibatch: Any) -> Taken:
        self.torch_steps += 1
        return self._on_torch(minibatch)

    def _run(self, take: Callable[[Any], Taken], noise: Callable[[Tensor], Tensor] | None = None) -> Outcome | None:
        """Take the step, undo it, and return its outcome, or None if it raised an error."""
        proxy = self._proxy
        proxy.sent = []
        proxy.noise = noise
        try:
            minibatch = mapped(self._minibatch, lambda tensor: _nudged(tensor.clone(), noise))
            starts = [_array(_nudged(one, noise)) for one in self._guarded.changed]
            for one in self._also_nudged:
                _nudged(one, noise)
            with suppress(*STEP_ERRORS):
                return self._outcome(take(minibatch), starts, proxy.sent)
            return None
        finally:
            proxy.sent = None
            proxy.noise = None
            self._state.restore()
            write_slots(self._slots)

    def _outcome(self, taken: Taken, starts: list[np.ndarray], sent: list[Tensor]) -> Outcome:
        guarded = self._guarded
        results = {f"{name} of loss {at + 1}": one for at, own in enumerate(taken.records) for name, one in own.items()}
        results |= {f"the gradient of loss {at + 1}": one for at, one in enumerate(sent)}
        results |= {f"the value of {slot.key}": value for slot, value in read_slots(guarded.numbers.slots)}
        values = {name: _array(one).ravel() for name, one in (results | taken.outputs).items()}
        if guarded.places.errors is not None and taken.errors is not None:
            values["the errors for replay"] = _array(taken.errors)
        with np.errstate(invalid="ignore"):
            for start, (name, whole) in zip(starts, self._changed.items(), strict=True):
                values[name] = _array(whole) - start
        return Outcome(values, [one.get_state().numpy().tobytes() for one in guarded.generators])


def _names_of(tensors: list[Tensor], flat: FlatParameters) -> list[str]:
    known = {storage_of(flat.weights): "the weights", storage_of(flat.gradient): "the gradient"}
    for optimizer, moments in flat.moments.items():
        known |= {storage_of(one): f"Adam's statistic `{name}` of {optimizer}" for name, one in moments.items()}
    return [known.get(storage_of(one), f"tensor {at + 1} of those that it changes") for at, one in enumerate(tensors)]


def _noise(seed: int, size: float) -> Callable[[Tensor], Tensor]:
    generator = torch.Generator().manual_seed(seed)
    return lambda like: (size * torch.randn(like.shape, generator=generator)).to(like)


def _nudged(tensor: Tensor, noise: Callable[[Tensor], Tensor] | None) -> Tensor:
    """Change a tensor in place by a few roundings. Whole numbers stay, since they may be counts or choices."""
    if noise and tensor.is_floating_point():
        tensor += torch.where(tensor == tensor.round(), 0, tensor * noise(tensor))
    return tensor
