"""Watch and steer a run from Python."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from torch import Tensor

    from pronk.rollout import Columns


class Control(Protocol):
    """What a callback may do to the run."""

    def stop(self, reason: str = "callback") -> None:
        """Finish after the current update, with the usual checkpoint and evaluation. `stopped_by` keeps the reason."""

    def set(self, key: str, value: Any) -> None:
        """Change a key of `algo`, `policies.algo`, `stop` or `env.schedule` on every learner, from the next update."""


class Callback:
    """Hooks into a run. Override either method. Both run on learner 0's thread, between updates."""

    def on_report(self, metrics: Mapping[str, float], run: Control) -> None:
        """Handle a report. `metrics` is the row that was just written to `metrics.jsonl`."""

    def on_batch(self, batch: "Columns[Tensor]", policy: str) -> Mapping[str, float] | None:
        """Handle the `Columns` that `policy` has just learned from. Returned values are logged as `custom/NAME`."""
        return None
