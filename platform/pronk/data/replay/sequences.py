"""The stage that hands on each fresh batch, and draws others of whole sequences from the replay buffer in between."""

from collections.abc import Callable, Iterator

from pronk.data.batch import Batch
from pronk.data.replay.buffer import ReplayBuffer, Windows

SLACK = 2.0  # batches by which as-ready mixing may stray from its ratio


def turns(fresh_ready: Callable[[], bool], ratio: float, slack: float) -> Iterator[bool]:
    """Yield whether each batch is to be a fresh one, so that `ratio` batches are drawn for each fresh one.

    Within `slack` batches of that ratio a fresh one is taken if it is ready. With no slack, timing has no effect.
    """
    owed = 0.0
    while True:
        is_fresh = owed + slack < 1 or (owed - slack < 1 and fresh_ready())
        owed += ratio if is_fresh else -1
        yield is_fresh


def replay_sequences(
    fresh: Iterator[Batch], buffer: ReplayBuffer, fresh_ready: Callable[[], bool] | None
) -> Iterator[Batch]:
    mixing = turns(fresh_ready or bool, buffer.settings.replay_ratio, SLACK if fresh_ready else 0.0)
    for batch in fresh:
        yield from buffer.yield_then_store(batch)
        windows = {name: Windows(one.valid.shape[1], len(one.valid)) for name, one in batch.columns.items()}
        while buffer.is_warm and not next(mixing):
            yield from buffer.draw(windows, batch.device)
