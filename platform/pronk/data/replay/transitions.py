"""The stage that stores each fresh batch, and then draws the updates that its steps have paid for."""

from collections.abc import Callable, Iterator

from torch import Tensor

from pronk.config.algo_base import ReplaySpec
from pronk.data.batch import Batch
from pronk.data.replay.buffer import ReplayBuffer, Windows
from pronk.data.replay.ring import Ring
from pronk.rollout import Columns

# A drawn batch has the windows of several updates, since a trip through the learner's loop costs as much as several
# small ones. Priorities are as old as the batch, and a stop or a checkpoint waits for it.
MOST_UPDATES = 64
MOST_BYTES = 2**23


def replay_transitions(
    fresh: Iterator[Batch], buffer: ReplayBuffer, spec_of: Callable[[str], ReplaySpec | None]
) -> Iterator[Batch]:
    """Yield each fresh batch, then the draws that it has paid for. Synchronous learners all draw as many updates."""
    owed = 0.0
    for batch in fresh:
        batch.updates = 0
        before = buffer.env_steps()
        yield from buffer.yield_then_store(batch)
        if not buffer.is_warm:
            continue
        specs = {name: one for name in batch.columns if (one := spec_of(name))}
        owed += (buffer.env_steps() - before) * next(iter(specs.values())).updates_per_step
        most = MOST_BYTES // sum(_update_bytes(batch.columns[name], one) for name, one in specs.items())
        while owed >= 1:
            updates = min(int(owed), MOST_UPDATES, max(1, most))
            owed -= updates
            windows = {name: _windows(buffer.rings[name], one, updates) for name, one in specs.items()}
            yield from buffer.draw(windows, batch.device, updates)


def _windows(ring: Ring, spec: ReplaySpec, updates: int) -> Windows:
    """Return the windows that `updates` need. They span rollouts only if the algorithm asks for such sequences."""
    if spec.spans_rollouts:
        learned = spec.sequence_length or ring.length
        return Windows(updates * max(1, spec.minibatch_size // learned), spec.burn_in + learned, spec.burn_in)
    each = max(1, spec.minibatch_size // ring.length) if ring.sequences else spec.minibatch_size
    return Windows(updates * each, min(spec.n_step, ring.length))


def _update_bytes(like: Columns[Tensor], spec: ReplaySpec) -> int:
    rows = (spec.n_step + 1) * spec.minibatch_size + spec.burn_in + (spec.sequence_length or 0)
    return sum(part[0, 0].nbytes for part in like.obs.values()) * rows
