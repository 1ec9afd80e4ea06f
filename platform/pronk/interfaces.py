"""The roles that a job's parts play for each other. `rollout.py` has the data that passes between them.

`Workers` run envs, and choose each action through an `Actor`. Their rollouts become batches on the way through a
pipeline. A `Backend` turns each batch into new weights, by the losses of an `Algorithm`, which is in
`algorithms/bases/algorithm.py`. Those weights go back to the workers as a `Snapshot`.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from pronk.rollout import Columns, Rollout, Snapshot

if TYPE_CHECKING:
    from torch import Tensor

Order = Callable[[], Snapshot]  # called once, just as the rollout begins


NO_LEGAL_ACTION, ILLEGAL, NOT_FINITE = range(1, 4)  # what may be wrong with a row's action


class Actor(Protocol):
    """A copy of an agent, with its own random numbers."""

    fallback: str | None  # why an agent that was to act compiled acts on torch

    @property
    def function(self) -> Any:
        """Return the compiled step, which a fused rollout can call by itself, or None."""

    def load(self, weights: np.ndarray) -> None: ...

    def seed(self, seed: int) -> None: ...

    def __call__(self, obs: Mapping[str, np.ndarray], starts: np.ndarray, state: np.ndarray) -> dict[str, np.ndarray]:
        """Return `actions`, `log_probs`, `state`, `faults`, any `outputs` and each `extras.NAME`.

        The next call may write over them.
        """


class Workers(Protocol):
    """Runners, wherever they are. Each answers its requests in order."""

    def wait_until_ready(self) -> None: ...

    def request(self, worker: int, order: Order, turn: int) -> Future[Any]: ...

    def result(self, worker: int, future: Future[Any]) -> Rollout:
        """Return a request's rollout, or raise the worker's own error or `WorkerLost`."""

    def replace(self, worker: int) -> None: ...

    def cancel(self) -> None:
        """Cut short any rollout that holds up a thread of this process. Safe in a signal handler."""

    def close(self) -> None:
        """Stop the workers. Calling this again does nothing."""


class Learned(NamedTuple):
    """What one update reports: its metrics, and each column's error."""

    records: list[dict[str, Any]]  # metrics as floats or tensors, each with the valid `steps` that they are means over
    errors: "Tensor | None"  # [B], for prioritised replay


class Backend(Protocol):
    """What turns one policy's batches into new weights, on torch or compiled."""

    obstacle: str | None  # why the compiled back end has left its steps to torch, once it has
    start_up_seconds: float  # time spent on tracing each kind of step for the first time
    compiles: bool  # whether it plays tapes, which must be checked against torch

    @property
    def played(self) -> float:
        """Estimate the nanoseconds that its tapes have played for."""

    def learn(self, batch: "Columns[Tensor]", value_unit: "Tensor") -> Learned:
        """Make one update of one policy. The metric `value_mean` is multiplied by `value_unit`."""

    def precompute(self, function: "Callable[[Any], dict[str, Tensor]]", data: Any) -> "dict[str, Tensor]":
        """Call one of the algorithm's methods that needs no gradient on the data, and return its tensors."""

    def cost_of_check(self) -> float:
        """Estimate the nanoseconds that `check` would take now."""

    def check(self) -> str | None:
        """Compare each tape that has played since the last check with torch, and describe a mismatch."""

    def leave_to_torch(self, why: str) -> None:
        """Take all further steps on torch."""

    def interrupt(self) -> None:
        """Stop tracing, since the job is about to end. Safe in a signal handler."""
