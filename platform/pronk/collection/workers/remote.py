"""Workers in processes of their own (`ray_sync`, `ray_async`), with a watchdog for those that stall."""

import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING

import cloudpickle
import lz4.frame

from pronk.collection.ledger import Ledger
from pronk.collection.runner import RunnerPlan
from pronk.collection.workers.handle import Handle
from pronk.collection.workers.local import CLOSE_SECONDS
from pronk.collection.workers.worker import Worker, server
from pronk.config.sections import CollectionSettings
from pronk.errors import ReplacementLost, WorkerLost
from pronk.interfaces import Order
from pronk.processes.children import Child
from pronk.processes.remote import Died, Remote
from pronk.processes.shipping import CodeArchive
from pronk.rollout import Rollout

if TYPE_CHECKING:
    from pronk.collection.workers.preemption import Preemption
    from pronk.processes.cluster.placement import Placement


class RemoteWorkers:
    """Workers that are Ray actors where the job has a `placement`, and otherwise children of this process."""

    def __init__(
        self,
        plan: RunnerPlan,
        seed: Callable[[int, int], int],
        settings: CollectionSettings,
        placement: "Placement | None",
        ledger: Ledger,
        preemption: "Preemption | None",
    ) -> None:
        self._plan = CodeArchive.pack(plan)
        self._seed = seed
        self._settings = settings
        self._placement = placement
        self._ledger = ledger
        self._preemption = preemption
        self._replacements = [0] * settings.workers
        self._retrying = [False] * settings.workers
        self._closing = threading.Event()
        self._watchdog = threading.Thread(target=self._watch, name="pronk-watchdog", daemon=True)
        self._handles = [self._spawn(worker) for worker in range(settings.workers)]
        self._watchdog.start()

    def wait_until_ready(self) -> None:
        """Wait for every worker to start. One that dies meanwhile is replaced at its first request, like any other."""
        for handle in self._handles:
            if (error := handle.started.exception()) and not isinstance(error, Died):
                raise error
            handle.connected.wait()

    def _spawn(self, worker: int) -> Handle:
        seed = self._seed(worker, self._replacements[worker])
        recipe = Worker, self._plan, seed, worker, self._settings.compress, self._preemption
        remote: Remote
        if self._placement:
            from pronk.processes.cluster.actors import Actor

            remote = Actor(self._placement.for_worker(worker), *recipe)
        else:
            remote = Child(server(), {}, *recipe)
        return Handle(remote)

    def _watch(self) -> None:
        limit = self._settings.stall_seconds
        while limit and not self._closing.wait(min(limit / 4, 10)):
            for handle in list(self._handles):
                handle.check(limit)

    def request(self, worker: int, order: Order, turn: int) -> Future[bytes]:
        def message() -> bytes:
            snapshot = order()
            self._ledger.add("broadcast_bytes", sum(weights.nbytes for weights in snapshot.weights.values()))
            return (cloudpickle if snapshot.explorations else pickle).dumps((snapshot, turn))

        future: Future[bytes] = Future()
        self._handles[worker].requests.put((future, message))
        return future

    def result(self, worker: int, future: Future[bytes]) -> Rollout:
        try:
            data = future.result()
        except Died as error:
            stall = f"took no env step for collection.stall_seconds={self._settings.stall_seconds or 0:g}"
            handle = self._handles[worker]
            failed_start = self._replacements[worker] and not handle.stalled and handle.started.exception()
            self._retrying[worker] = retry = bool(failed_start) and not self._retrying[worker]
            name = self._placement.name_worker(worker) if self._placement else f"Worker {worker}"
            message = f"{name} {stall if handle.stalled else 'died'}."
            raise (ReplacementLost if retry else WorkerLost)(message) from error
        self._ledger.add("rollout_bytes", len(data))
        return pickle.loads(lz4.frame.decompress(data) if self._settings.compress else data)

    def replace(self, worker: int) -> None:
        self._handles[worker].dismiss()
        self._handles[worker].actor.kill()
        self._replacements[worker] += 1
        self._handles[worker] = self._spawn(worker)

    def cancel(self) -> None:
        """Do nothing, since no thread here waits on a remote rollout except through the collector's inbox."""

    def close(self) -> None:
        self._closing.set()
        self._watchdog.join()
        each = self._handles
        self._handles = []
        for handle in each:
            handle.actor.interrupt("cancel")
            handle.dismiss()
        wait([handle.actor.call("close") for handle in each], CLOSE_SECONDS)
        for handle in each:
            handle.actor.kill()
        for handle in each:
            handle.thread.join(CLOSE_SECONDS)
