"""Play a new tape on the very step that it was recorded from, and compare what it does with what torch did."""

from collections import deque

import torch
from torch import Tensor

from pronk.algorithms.minibatch import Epochs
from pronk.backends.compiled.recording import Recording, Taken
from pronk.backends.compiled.replay import Player, Replay

# Of the change in a tensor. It is wide, since Adam makes a whole step of a gradient that is only rounding.
CHANGE_TOLERANCE = 0.05
TOLERANCE = 1e-3  # of a loss


def rehearse(recording: Recording, replay: Replay, player: Player, alone: bool) -> Taken | None:
    """None if they differ, and torch's step then stands.

    Otherwise a lone learner keeps the tape's, so that its bits do not depend on which of its steps were recorded.
    """
    recorder = recording.recorder
    changed = [(whole, before, whole.clone()) for whole, before in recorder.before.values()]
    recorder.undo()
    planned = [(replay, recording.numbers.fed_values())]
    states = {generator: generator.get_state() for generator in recorder.generators}
    recorder.rewind_generators()  # a graph cannot be given its answers
    recorder.answers.given = deque(recorder.answers.recorded) if player.lowers else None
    taken = player.play(planned, Epochs({str(place): one for place, one in enumerate(recording.given)}), 0)
    recorder.answers.given = None
    recorder.answers.recorded.clear()
    for generator, state in states.items():
        generator.set_state(state)
    sent = [
        (torch.from_numpy(replay.tape.array(view)), 0 * own, own) for view, own in recording.checked if player.lowers
    ]
    agrees = all(_moved_alike(*one) for one in (*changed, *sent)) and _gave_alike(taken, recording.taken)
    recording.checked.clear()
    if agrees and alone:
        return taken
    for whole, _, after in changed:
        whole.copy_(after)
    return recording.taken if agrees else None


def _moved_alike(ours: Tensor, before: Tensor, theirs: Tensor) -> bool:
    if not theirs.is_floating_point():
        return torch.equal(ours, theirs)
    ours, before, theirs = (one.double().nan_to_num(0, 0, 0) for one in (ours, before, theirs))
    return bool((ours - theirs).norm() <= CHANGE_TOLERANCE * (theirs - before).norm() + 1e-6 * theirs.norm())


def _gave_alike(ours: Taken, theirs: Taken) -> bool:
    records = zip(ours.records, theirs.records, strict=True)
    pairs = [(own[name], other[name]) for own, other in records for name in own if name.endswith("total")]
    pairs += [(ours.outputs[name], value) for name, value in theirs.outputs.items()]
    both = ([torch.as_tensor(one).detach().double().cpu() for one in pair] for pair in pairs)
    return all(torch.allclose(own, other, TOLERANCE, TOLERANCE, equal_nan=True) for own, other in both)
