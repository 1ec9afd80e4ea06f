"""Workers as Ray actors (`ray_sync`, `ray_async`), with a watchdog for those that stall."""

import functools
import pickle
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

import cloudpickle
import lz4.frame
import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError, RayTaskError

from pronk.cluster.placement import Placement, original_error
from pronk.cluster.shipping import CodeArchive
from pronk.collection.collector import Order
from pronk.collection.line import Line
from pronk.collection.local import CLOSE_SECONDS
from pronk.collection.preemption import Preemption
from pronk.collection.runner import RunnerPlan
from pronk.collection.worker import Worker
from pronk.config.sections import CollectionSettings
from pronk.errors import ReplacementLost, WorkerLost
from pronk.ledger import Ledger
from pronk.rollout import Rollout

START_SECONDS = 120.0  # a new worker's allowance, on top of stall_seconds, for being placed and making its envs


class _Watched:
    """One actor, the thread that hands it each request once it is free, and when it last showed life."""

    def __init__(self, actor: ActorHandle) -> None:
        self.actor = actor
        self.requests: queue.SimpleQueue[tuple[Future[bytes], Callable[[], bytes]] | None] = queue.SimpleQueue()
        self.connected = threading.Event()
        self._line: Line | None = None
        self.stalled = False
        self.started: Future[None] = actor.start.remote().future()
        self._alive_at = time.monotonic()
        self._answer: Future[float] | None = None
        self.thread = threading.Thread(target=self._hand_over, name="pronk-requests", daemon=True)
        self.thread.start()

    def _hand_over(self) -> None:
        """After a failure, the next request fails with it. Any later ones are abandoned along with the worker."""
        request = None
        try:
            self.started.result()
            node = ray.get_runtime_context().get_node_id()
            self._line = line = Line.offer(lambda path: self.actor.join.remote(node, path).future().result())
            if line:
                serving = self.actor.serve.remote().future()
                serving.add_done_callback(lambda _: line.hang_up())
            self.connected.set()
            while request := self.requests.get():
                future, message = request
                if line is None:
                    reply = self.actor.rollout.remote(message())
                    reply.future().add_done_callback(functools.partial(_pass_on, future))
                    request = None
                    ray.wait([reply], fetch_local=False)  # the next rollout begins while this one is fetched
                    continue
                line.send(message())
                if (data := line.receive()) is None:
                    raise serving.exception() or RayError()
                future.set_result(data)
        except BaseException as error:  # the collector re-raises it
            self.connected.set()
            if request := request or self.requests.get():
                request[0].set_exception(error)
        finally:
            if self._line:
                self._line.close()

    def dismiss(self) -> None:
        self.requests.put(None)
        if self._line:
            self._line.hang_up()

    def check(self, limit: float) -> None:
        """Kill the actor if it has stalled. An env that holds the GIL shows as a question left unanswered."""
        now = time.monotonic()
        if not self.started.done():
            limit += START_SECONDS
        elif self._answer is None or self._answer.done():
            stalled_for = self._answer.result() if self._answer and not self._answer.exception() else 0
            self._alive_at, self._answer = now - stalled_for, self.actor.stalled_for.remote().future()
        if now - self._alive_at > limit and not self.stalled:
            self.stalled = True
            ray.kill(self.actor)


def _pass_on(target: Future[bytes], done: Future[bytes]) -> None:
    if error := done.exception():
        target.set_exception(error)
    else:
        target.set_result(done.result())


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
        self._plan, self._seed, self._settings = CodeArchive.pack(plan), seed, settings
        self._placement, self._ledger, self._preemption = placement, ledger, preemption
        self._lives, self._retrying = [0] * settings.workers, [False] * settings.workers
        self._closing = threading.Event()
        self._watchdog = threading.Thread(target=self._watch, name="pronk-watchdog", daemon=True)
        self._watched = [self._spawn(worker) for worker in range(settings.workers)]
        self._watchdog.start()

    def wait_until_ready(self) -> None:
        """A worker that dies meanwhile is replaced at its first request, like any other."""
        for watched in self._watched:
            if isinstance(error := watched.started.exception(), RayTaskError):
                raise original_error(error)
            watched.connected.wait()

    def _spawn(self, worker: int) -> _Watched:
        options = self._placement.for_worker(worker)
        seed = self._seed(worker, self._lives[worker])
        return _Watched(
            Worker.options(**options).remote(self._plan, seed, worker, self._settings.compress, self._preemption)
        )

    def _watch(self) -> None:
        limit = self._settings.stall_seconds
        while limit and not self._closing.wait(min(limit / 4, 10)):
            for watched in list(self._watched):
                watched.check(limit)

    def request(self, worker: int, order: Order, turn: int) -> Future[bytes]:
        def message() -> bytes:
            snapshot = order()
            self._ledger.add("broadcast_bytes", sum(weights.nbytes for weights in snapshot.weights.values()))
            return (cloudpickle if snapshot.explorations else pickle).dumps((snapshot, turn))

        future: Future[bytes] = Future()
        self._watched[worker].requests.put((future, message))
        return future

    def result(self, worker: int, future: Future[bytes]) -> Rollout:
        try:
            data = future.result()
        except RayTaskError as error:
            raise original_error(error) from None
        except RayError as error:
            stall = f"took no env step for collection.stall_seconds={self._settings.stall_seconds or 0:g}"
            watched = self._watched[worker]
            unborn = self._lives[worker] and not watched.stalled and watched.started.exception()
            self._retrying[worker] = retry = bool(unborn) and not self._retrying[worker]
            message = f"{self._placement.name_worker(worker)} {stall if watched.stalled else 'died'}."
            raise (ReplacementLost if retry else WorkerLost)(message) from error
        self._ledger.add("rollout_bytes", len(data))
        return pickle.loads(lz4.frame.decompress(data) if self._settings.compress else data)

    def replace(self, worker: int) -> None:
        self._watched[worker].dismiss()
        ray.kill(self._watched[worker].actor)
        self._lives[worker] += 1
        self._watched[worker] = self._spawn(worker)

    def cancel(self) -> None:
        """No thread here waits on a remote rollout except through the collector's inbox."""

    def close(self) -> None:
        self._closing.set()
        self._watchdog.join()
        each, self._watched = self._watched, []
        for watched in each:
            watched.actor.cancel.remote()
            watched.dismiss()
        ray.wait([watched.actor.close.remote() for watched in each], num_returns=len(each), timeout=CLOSE_SECONDS)
        for watched in each:
            ray.kill(watched.actor)
        for watched in each:
            watched.thread.join(CLOSE_SECONDS)
