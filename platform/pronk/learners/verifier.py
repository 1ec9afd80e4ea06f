"""Compare the compiled steps with torch throughout a run, and go back to the last verified state if they differ."""

import logging
from collections.abc import Callable
from typing import Any

from pronk.algorithms.bases.minibatch import Rows
from pronk.compiler.saved_state import SavedState
from pronk.interfaces import Backend
from pronk.learners.policies import PolicySet
from pronk.learners.schemes.base import Scheme
from pronk.learners.trainer import named_algorithms
from pronk.rollout import Columns

log = logging.getLogger("pronk")

SHARE = 0.02  # The checks may take this share of the training time. Both times are estimated from counts.
# These costs are rough, in nanoseconds.
ENV_STEP = 2_000  # the least that an env step takes
OBJECT = 4_000  # to save one object
BYTE = 0.5  # to save one byte
DATA = (Rows, Columns)  # What was collected is not learned, and may be far larger than a model.
NOT_LEARNED = ("settings", "env_steps")  # These attributes belong to the run, and so never go back.


class Verifier:
    """Decides when a check is due, and keeps the state that the last check passed."""

    def __init__(self, policies: PolicySet, backends: dict[str, Backend], scheme: Scheme, updates: int) -> None:
        self.on_going_back: list[Callable[[], None]] = []
        self._policies = policies
        self._backends = backends
        self._scheme = scheme
        every = named_algorithms(policies.trainers.values())
        self._algorithms: list[Any] = [every[name] for name in backends]
        self._has_unshared_mismatch = False  # Learners that do not run in step have yet to hear of it.
        self._spent = 0.0  # nanoseconds of training, as of the last check that was due
        self._verified: SavedState | None = None
        self._verified_updates = updates
        if any(backend.compiles for backend in backends.values()):
            self._keep(updates)

    def claim_check(self, env_steps: int) -> bool:
        """Say whether the steps since the last check have paid for another. The count then starts again.

        `env_steps` are those that this learner has collected since the run started or resumed.
        """
        if self._verified is None:
            is_unshared = self._has_unshared_mismatch
            self._has_unshared_mismatch = False
            return is_unshared
        backends = self._backends.values()
        spent = max(sum(backend.played for backend in backends), ENV_STEP * env_steps)
        saving = OBJECT * self._verified.objects + BYTE * self._verified.nbytes
        is_paid = SHARE * (spent - self._spent) >= saving + sum(backend.cost_of_check() for backend in backends)
        # A back end that has just left its tapes pays for no more checks, so its last steps are checked at once.
        if not (is_paid or any(backend.obstacle and backend.cost_of_check() for backend in backends)):
            return False
        self._spent = spent
        return True

    def verify(self, updates: int) -> None:
        """Check all that was learned since the last check. Learners that run in step must all call this together."""
        if self._verified is None:
            return
        own = next(filter(None, (backend.check() for backend in self._backends.values())), None)
        if mismatch := next(filter(None, self._scheme.exchange("mismatch", own)), None):
            self._go_back(self._verified, mismatch, updates)
        elif updates != self._verified_updates:
            self._keep(updates)

    def _keep(self, updates: int) -> None:
        self._verified = None  # The old state is freed first, so that there are never two copies.
        # The normalisers' statistics come from the data, and not from any step.
        policies = [algorithm.policy for algorithm in self._algorithms]
        ignored = [one for policy in policies for one in (policy.inputs, policy.blueprint)]
        ignored += [algorithm.settings for algorithm in self._algorithms]
        self._verified = SavedState([*self._algorithms, *self._scheme.flat.values()], ignored, DATA)
        self._verified_updates = updates
        self._scheme.keep_verified()

    def _go_back(self, verified: SavedState, mismatch: str, updates: int) -> None:
        present = [{name: getattr(algorithm, name) for name in NOT_LEARNED} for algorithm in self._algorithms]
        verified.restore()
        for algorithm, attributes in zip(self._algorithms, present, strict=True):
            vars(algorithm).update(attributes)
        self._scheme.go_back()
        self._verified = None
        self._has_unshared_mismatch = not self._scheme.synchronous
        for trainer in self._policies.trainers.values():
            trainer.changed()
        for callback in self.on_going_back:
            callback()
        undone = f"updates {self._verified_updates + 1:,} to {updates:,} were undone"
        if self._scheme.rank == 0:
            log.warning("A check has found that %s. So %s, and the run goes on on torch.", mismatch, undone)
        for backend in self._backends.values():
            backend.leave_to_torch(f"{mismatch}, and {undone}")
