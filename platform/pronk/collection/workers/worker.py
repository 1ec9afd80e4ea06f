"""A runner in a process of its own."""

import pickle
import sys
import time
from contextlib import closing
from typing import TYPE_CHECKING

import lz4.frame

from pronk.collection.global_random import seed_globals
from pronk.collection.runner import Runner
from pronk.errors import carrying_frames
from pronk.processes import servers
from pronk.processes.connection import Connection, Invitation
from pronk.processes.shipping import CodeArchive
from pronk.system.heap import Trimmer
from pronk.system.process import QUIET_VARIABLE, variables

if TYPE_CHECKING:
    from pronk.collection.workers.preemption import Preemption

JOBS = "jobs"  # the server that a sweep's jobs are forked from
PRELOADED = [__name__]


def server() -> servers.Provider:
    """Return the server that forks this machine's workers. It lasts as long as this process."""
    return servers.SERVERS.get(JOBS) or servers.processes("workers", PRELOADED)


class Worker:
    """The object in a worker's process, which answers pickled requests with pickled rollouts."""

    def __init__(
        self, plan: CodeArchive, seed: int, worker: int, compress: bool, preemption: "Preemption | None"
    ) -> None:
        self._plan = plan
        self._seed = seed
        self._compress = compress
        self._preemption = preemption
        self._worker = worker
        self._runner: Runner | None = None
        self._connection: Connection | None = None
        self._trim = Trimmer(seconds=10)

    def start(self) -> None:
        """Make the runner. In `__init__`, an env's error would look like the worker's death."""
        seed_globals(self._seed)  # The user's modules may draw random numbers as they are imported.
        with carrying_frames(), variables(**{QUIET_VARIABLE: "1"}):
            plan = self._plan.open()
            if torch := sys.modules.get("torch"):
                torch.manual_seed(self._seed)
            self._runner = Runner(plan, self._seed, self._worker)

    def join(self, invitation: Invitation) -> None:
        """Take up the offer of a connection."""
        self._connection = Connection.join(invitation)

    def serve(self) -> None:
        """Answer requests on the connection until it is hung up."""
        assert self._connection
        with closing(self._connection) as connection:
            while request := connection.receive():
                connection.send(self.rollout(request))

    def rollout(self, request: bytes) -> bytes:
        """Answer a request. It is unpickled here, after `start` has made the user's classes importable."""
        assert self._runner
        self._trim()
        snapshot, turn = pickle.loads(request)
        with carrying_frames():
            rollout = (
                self._preemption.run(self._runner, snapshot, turn)
                if self._preemption
                else self._runner.rollout(snapshot)
            )
        data = pickle.dumps(rollout, pickle.HIGHEST_PROTOCOL)
        return lz4.frame.compress(data) if self._compress else data

    def stalled_for(self) -> float:
        """Return the seconds spent so far in the current env step."""
        stepped_at = getattr(self._runner, "stepped_at", None)
        return 0.0 if stepped_at is None else time.perf_counter() - stepped_at

    def cancel(self) -> None:
        if self._runner:
            self._runner.cancelled = True

    def close(self) -> None:
        if self._runner:
            self._runner.close()
        # Dropping them runs their finalisers now, before the process is killed.
        self._runner = self._preemption = self._connection = None
