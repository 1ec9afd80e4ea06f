"""Keep track of a run's best policy so far, which is saved as `checkpoints/best.pt`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pronk.errors import Refused
from pronk.runs import budgets
from pronk.store import archive


class BestPolicy:
    """The policy that is least over its budgets, and then has the highest score. With no score yet, the newest."""

    def __init__(self, path: Path, checkpoint: Mapping[str, Any] | None) -> None:
        self._path = path
        self._unsaved: dict[str, Any] | None = None
        self.score: float | None = checkpoint.get("best_score") if checkpoint else None
        self._costs: dict[str, float] = {}
        if checkpoint:
            self._read()

    def _read(self) -> None:
        """Take the stored policy's score and costs, which may be later than the last checkpoint."""
        with suppress(Refused):  # The file is missing or damaged.
            stored = archive.read(self._path)
            self.score = stored["score"]
            self._costs = stored.get("costs", {})

    def consider(
        self,
        score: float | None,
        costs: dict[str, float],
        limits: dict[str, float],
        state: Callable[[], dict[str, Any]],
    ) -> None:
        """Keep a copy of what `state` gives, if that policy is at least as good as the best."""
        excess, least = (budgets.excess(one, limits) for one in (costs, self._costs))
        if self.score is None or (score is not None and (-excess, score) >= (-least, self.score)):
            self.score = score
            self._costs = costs
            # The copy stays on its device, so that nothing waits for a GPU.
            self._unsaved = archive.copied(state() | {"score": score, "costs": costs})

    def forget_unsaved(self) -> None:
        """Drop a best policy that is not saved yet, since it may have updates that were undone."""
        if self._unsaved:
            self._unsaved = None
            self.score = None
            self._costs = {}
            self._read()

    def save(self) -> None:
        if self._unsaved:
            archive.write(self._path, self._unsaved)
            self._unsaved = None
