"""Workers as Ray actors (`ray_sync`, `ray_async`), with a watchdog for those that stall."""

import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future

import cloudpickle
import lz4.frame
import ray
from ray.exceptions import RayError, RayTaskError

from pronk.cluster.placement import Placement, original_error
from pronk.cluster.shipping import CodeArchive
from pronk.collection.handle import Handle
from pronk.collection.local import CLOSE_SECONDS
from pronk.collection.preemption import Preemption
from pronk.collection.runner import RunnerPlan
from pronk.collection.worker import Worker
from pronk.config.sections import CollectionSettings
from pronk.errors import ReplacementLost, WorkerLost
from pronk.interfaces import Order
from pronk.ledger import Ledger
from pronk.rollout import Rollout


class RayWorkers:
    def __init__(
        self,
        plan: RunnerPlan,
        seed: Callable[[int, int], int],
        settings: CollectionSettings,
        placement: Placement,
        ledger: Ledger,
        preemption: Preemption | None,
    ) -> None:
        self._plan = CodeArchive.pack(plan)
        self._seed = seed
        self._settings = settings
        self._placement = placement
        self._ledger = ledger
        self._preemption = preemption
        self._lives = [0] * settings.workers
        self._retrying = [False] * settings.workers
        self._closing = threading.Event()
        self._watchdog = threading.Thread(target=self._watch, name="pronk-watchdog", daemon=True)
        self._handles = [self._spawn(worker) for worker in range(settings.workers)]
        self._watchdog.start()

    def wait_until_ready(self) -> None:
        """A worker that dies meanwhile is replaced at its first request, like any other."""
        for handle in self._handles:
            if isinstance(error := handle.started.exception(), RayTaskError):
                raise original_error(error)
            handle.connected.wait()

    def _spawn(self, worker: int) -> Handle:
        options = self._placement.for_worker(worker)
        seed = self._seed(worker, self._lives[worker])
        return Handle(
            Worker.options(**options).remote(self._plan, seed, worker, self._settings.compress, self._preemption)
        )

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
        except RayTaskError as error:
            raise original_error(error) from None
        except RayError as error:
            stall = f"took no env step for collection.stall_seconds={self._settings.stall_seconds or 0:g}"
            handle = self._handles[worker]
            unborn = self._lives[worker] and not handle.stalled and handle.started.exception()
            self._retrying[worker] = retry = bool(unborn) and not self._retrying[worker]
            message = f"{self._placement.name_worker(worker)} {stall if handle.stalled else 'died'}."
            raise (ReplacementLost if retry else WorkerLost)(message) from error
        self._ledger.add("rollout_bytes", len(data))
        return pickle.loads(lz4.frame.decompress(data) if self._settings.compress else data)

    def replace(self, worker: int) -> None:
        self._handles[worker].dismiss()
        ray.kill(self._handles[worker].actor)
        self._lives[worker] += 1
        self._handles[worker] = self._spawn(worker)

    def cancel(self) -> None:
        """No thread here waits on a remote rollout except through the collector's inbox."""

    def close(self) -> None:
        self._closing.set()
        self._watchdog.join()
        each = self._handles
        self._handles = []
        for handle in each:
            handle.actor.cancel.remote()
            handle.dismiss()
        ray.wait([handle.actor.close.remote() for handle in each], num_returns=len(each), timeout=CLOSE_SECONDS)
        for handle in each:
            ray.kill(handle.actor)
        for handle in each:
            handle.thread.join(CLOSE_SECONDS)
