"""Workers in the learner's process: called inline (`local_sync`), or each on a thread (`local_async`)."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from pronk.collection.runner import Runner
from pronk.interfaces import Order
from pronk.rollout import Rollout

if TYPE_CHECKING:
    from pronk.collection.workers.preemption import Preemption

CLOSE_SECONDS = 3.0  # how long a thread gets to come back from an env's step

Request = tuple[Future[Rollout], Order]


class LocalWorkers:
    """Workers that collect each rollout inline, as it is requested."""

    def __init__(self, make_runner: Callable[[int], Any], count: int, preemption: "Preemption | None") -> None:
        """`make_runner` is given a worker's number. Its runner steps envs, or draws from a dataset."""
        self._preemption = preemption
        self._runners: list[Runner] = []
        with ExitStack() as stack:
            for worker in range(count):
                self._runners.append(make_runner(worker))
                stack.callback(self._runners[-1].close)
            self._stack = stack.pop_all()

    def wait_until_ready(self) -> None:
        """Return at once, since local workers are ready when they are built."""

    def request(self, worker: int, order: Order, turn: int) -> Future[Rollout]:
        future: Future[Rollout] = Future()
        runner = self._runners[worker]
        snapshot = order()
        future.set_result(
            self._preemption.run(runner, snapshot, turn) if self._preemption else runner.rollout(snapshot)
        )
        return future

    def result(self, worker: int, future: Future[Rollout]) -> Rollout:
        return future.result()

    def replace(self, worker: int) -> None:
        raise AssertionError("a local worker is lost only with the learner itself")

    def cancel(self) -> None:
        for runner in self._runners:
            runner.cancelled = True

    def close(self) -> None:
        self._stack.close()


class ThreadWorkers(LocalWorkers):
    """Workers on threads. Those are daemons, unlike an executor's, so a hung env cannot keep the process alive."""

    def __init__(self, make_runner: Callable[[int], Any], count: int, preemption: "Preemption | None") -> None:
        super().__init__(make_runner, count, preemption)
        self._requests: list[queue.SimpleQueue[Request | None]] = [queue.SimpleQueue() for _ in range(count)]
        self._threads = [
            threading.Thread(target=self._serve, args=(worker,), name=f"pronk-worker-{worker}", daemon=True)
            for worker in range(count)
        ]
        for thread in self._threads:
            thread.start()

    def request(self, worker: int, order: Order, turn: int) -> Future[Rollout]:
        future: Future[Rollout] = Future()
        self._requests[worker].put((future, order))
        return future

    def _serve(self, worker: int) -> None:
        runner = self._runners[worker]
        runner.shares_process = True
        while (request := self._requests[worker].get()) and not runner.cancelled:
            future, order = request
            try:
                future.set_result(runner.rollout(order()))
            except BaseException as error:  # The collector re-raises it.
                future.set_exception(error)
                return

    def close(self) -> None:
        self.cancel()
        for requests in self._requests:
            requests.put(None)
        for thread in self._threads:
            thread.join(CLOSE_SECONDS)
        super().close()
