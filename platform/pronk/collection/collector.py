"""The collector, which asks workers for rollouts. Sync and async differ only in the version that it sends."""

import dataclasses
import functools
import logging
import math
import queue
from collections import deque
from concurrent.futures import Future
from typing import Any

import numpy as np

from pronk.collection.ledger import Ledger
from pronk.config.sections import CollectionSettings
from pronk.errors import ReplacementLost, WorkerLost
from pronk.interfaces import Workers
from pronk.rollout import Rollout, Snapshot

log = logging.getLogger("pronk")


def version_for(batch: int, lag: int, interval: int) -> int:
    """Return the version that fresh batch number `batch` is collected with, when the job must repeat."""
    return max(0, batch - lag) // interval * interval


class Collector:
    """An iterator of rollouts. One thread iterates; any thread may publish or interrupt."""

    def __init__(
        self,
        settings: CollectionSettings,
        workers: Workers,
        ledger: Ledger,
        interval: int,
        rollouts_per_batch: int,
    ) -> None:
        self._settings = settings
        self._workers = workers
        self._ledger = ledger
        self._interval = interval
        self._rollouts_per_batch = rollouts_per_batch
        self._inbox: queue.SimpleQueue[Snapshot | None] = queue.SimpleQueue()  # None only wakes the iterator.
        self._snapshots: deque[Snapshot] = deque()
        self._newest: Snapshot | None = None
        self._pending: list[deque[Future[Any]]] = [deque() for _ in range(settings.workers)]
        self._sent: list[dict[str, np.ndarray]] = [{} for _ in range(settings.workers)]
        self._delivered = [0] * settings.workers
        self._taken = 0
        self._restarts = 0
        self._last = -1
        self._max_ahead = math.inf  # rollouts that have been asked for, and have not reached the learner
        self._passed_on = 0  # Only the learner's thread writes this count of the rollouts that have reached it.
        self._interrupted = False

    def publish(self, snapshot: Snapshot) -> None:
        self._newest = snapshot
        self._inbox.put(snapshot)

    def limit_lead(self, spare_batches: int) -> None:
        """Hold free-running workers back while the learner is behind, since a rollout that waits only grows stale.

        They may lead it by `in_flight` rounds of rollouts and `spare_batches`. Then the learner must call `make_room`.
        """
        workers = self._settings.workers
        batch = self._rollouts_per_batch
        if self._settings.free_running:
            self._max_ahead = max(batch, workers) + (self._settings.in_flight - 1) * workers + spare_batches * batch

    def make_room(self) -> None:
        """Note that the learner has taken a batch, so that the workers may collect another."""
        self._passed_on += self._rollouts_per_batch
        self._inbox.put(None)

    def interrupt(self) -> None:
        """End the iteration promptly. It is safe to call from a signal handler."""
        self._interrupted = True
        self._workers.cancel()
        self._inbox.put(None)

    def close_workers(self) -> None:
        self._workers.close()

    def __iter__(self) -> "Collector":
        return self

    def __next__(self) -> Rollout:
        wait = False
        while True:
            self._read_inbox(wait)
            if self._interrupted:
                raise StopIteration
            rollout = self._take()
            if rollout is None or self._settings.overlaps:
                self._request()
            if rollout is not None:
                return rollout
            wait = True

    def _read_inbox(self, wait: bool) -> None:
        while wait or not self._inbox.empty():
            if snapshot := self._inbox.get():
                self._snapshots.append(snapshot)
            wait = False
        oldest_needed = self._version(self._taken // self._settings.workers)
        while len(self._snapshots) > 1 and self._snapshots[0].version < oldest_needed:
            self._snapshots.popleft()

    def _version(self, turn: int) -> int:
        """Return the version for a worker's rollout number `turn`."""
        if self._settings.fixed_lag is None:
            return self._snapshots[-1].version if self._snapshots else 0
        batch = turn * self._settings.workers // self._rollouts_per_batch
        return version_for(batch, self._settings.fixed_lag, self._interval)

    def _request(self) -> None:
        """Ask for as many rollouts as are allowed, first from the worker with the least to do, then the least done."""
        settings = self._settings
        pending = self._pending
        delivered = self._delivered
        while self._taken + sum(map(len, pending)) - self._passed_on < self._max_ahead:
            turns = [done + len(asked) for done, asked in zip(delivered, pending, strict=True)]
            loads = list(map(len, pending))
            if not settings.free_running:
                loads = [turn - self._taken // settings.workers for turn in turns]
            load, turn, worker = min(zip(loads, turns, range(settings.workers), strict=True))
            version = self._version(turn)
            snapshot = next((one for one in self._snapshots if one.version == version), None)
            if load >= settings.in_flight or snapshot is None:
                return
            order = functools.partial(self._for_worker, snapshot, self._sent[worker])
            pending[worker].append(self._workers.request(worker, order, turn))
            pending[worker][-1].add_done_callback(lambda _, inbox=self._inbox: inbox.put(None))  # type: ignore[misc]

    def _for_worker(self, snapshot: Snapshot, sent: dict[str, np.ndarray]) -> Snapshot:
        """Return the snapshot without the weights that the worker has. Any thread may call it.

        A free-running worker gets the newest snapshot instead.
        """
        if self._settings.free_running and self._newest:
            snapshot = self._newest
        changed = {name: array for name, array in snapshot.weights.items() if sent.get(name) is not array}
        sent.clear()  # This forgets any opponent that has left a league.
        sent.update(snapshot.weights)
        return dataclasses.replace(snapshot, weights=changed)

    def _take(self) -> Rollout | None:
        """Return the next worker's rollout, or None if it is not ready. Free-running workers with none are skipped."""
        count = self._settings.workers
        for offset in range(count if self._settings.free_running else 1):
            worker = (self._last + 1 + offset) % count
            pending = self._pending[worker]
            if not (pending and pending[0].done()):
                continue
            try:
                rollout = self._workers.result(worker, pending[0])
            except WorkerLost as lost:
                self._replace(worker, lost)
                continue
            pending.popleft()
            self._last = worker
            self._taken += 1
            self._delivered[worker] += 1
            rollout.info.worker = worker
            self._ledger.receive(rollout.info)
            return rollout
        return None

    def _replace(self, worker: int, lost: WorkerLost) -> None:
        self._ledger.add("lost_rollouts", len(self._pending[worker]))
        if not isinstance(lost, ReplacementLost):
            allowed = self._settings.max_restarts
            if self._restarts == allowed:
                raise WorkerLost(f"{lost} All of collection.max_restarts={allowed} are used.") from lost
            self._restarts += 1
            self._ledger.add("worker_restarts")
            log.warning("%s Replacing it (restart %d of %d).", lost, self._restarts, allowed)
        self._pending[worker].clear()
        self._sent[worker] = {}
        self._workers.replace(worker)
        self._inbox.put(None)
