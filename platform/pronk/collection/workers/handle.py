"""The learner's end of a worker in another process: it hands over requests, and watches for a stall."""

import functools
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing

from pronk.processes.connection import Connection
from pronk.processes.remote import Died, Remote

START_SECONDS = 120.0  # a new worker's allowance, on top of stall_seconds, for being placed and making its envs
LEAD_SECONDS = 0.001  # how early a request is sent
QUICK_SECONDS = 0.05  # A request is sent early only if rollouts are quicker than this.


class Handle:
    """One remote worker, and the thread that sends it requests."""

    def __init__(self, actor: Remote) -> None:
        self.actor = actor
        self.requests: queue.SimpleQueue[tuple[Future[bytes], Callable[[], bytes]] | None] = queue.SimpleQueue()
        self.connected = threading.Event()
        self._connection: Connection | None = None
        self._open: deque[Future[bytes]] = deque()  # the requests that the worker has been sent
        self.stalled = False
        self.started: Future[None] = actor.call("start")
        self._alive_at = time.monotonic()
        self._answer: Future[float] | None = None
        self.thread = threading.Thread(target=self._hand_over, name="pronk-requests", daemon=True)
        self.thread.start()

    def _hand_over(self) -> None:
        """Send requests until dismissed. An error fails the oldest open one, and the rest are lost with the worker."""
        try:
            self.started.result()
            if self.actor.shares_node():
                self._connection = Connection.offer(lambda invitation: self.actor.call("join", invitation).result())
            self.connected.set()
            if self._connection:
                with closing(self._connection) as connection:
                    self._over_connection(connection)
            else:
                self._by_calls()
        except BaseException as error:  # The collector re-raises it.
            self.connected.set()
            if self._open or self._take_request():
                self._open[0].set_exception(error)

    def _take_request(self) -> Callable[[], bytes] | None:
        """Wait for the next request and return what builds its message, or None once the handle has been dismissed."""
        if (request := self.requests.get()) is None:
            self.requests.put(None)
            return None
        self._open.append(request[0])
        return request[1]

    def _by_calls(self) -> None:
        while message := self._take_request():
            reply = self.actor.call_and_wait("rollout", message())  # The next rollout begins while this one is fetched.
            reply.add_done_callback(functools.partial(_pass_on, self._open.popleft()))

    def _over_connection(self, connection: Connection) -> None:
        """Send each request just before the one ahead should be answered, so that the worker need not wait for it."""
        serving = self.actor.call("serve")
        serving.add_done_callback(lambda _: connection.hang_up())
        largest = 0  # bytes of the largest request so far
        seconds = math.inf  # how long the last rollout took

        def send_next() -> bool:
            nonlocal largest
            if message := self._take_request():
                largest = max(largest, len(data := message()))
                connection.send(data)
            return bool(message)

        while self._open or send_next():
            began = time.perf_counter()
            # Sending a larger request early could leave both ends stuck in sending.
            early = largest <= connection.buffer_bytes and seconds < QUICK_SECONDS
            if early and not connection.poll(max(0.0, seconds - LEAD_SECONDS)) and not self.requests.empty():
                send_next()
            if (data := connection.receive()) is None:
                raise serving.exception() or Died()
            seconds = time.perf_counter() - began
            self._open.popleft().set_result(data)

    def dismiss(self) -> None:
        self.requests.put(None)
        if self._connection:
            self._connection.hang_up()

    def check(self, limit: float) -> None:
        """Kill the actor if it has stalled. An env that holds the GIL shows as a question left unanswered."""
        now = time.monotonic()
        if not self.started.done():
            limit += START_SECONDS
        elif self._answer is None or self._answer.done():
            stalled_for = self._answer.result() if self._answer and not self._answer.exception() else 0
            self._alive_at = now - stalled_for
            self._answer = self.actor.interrupt("stalled_for")
        if now - self._alive_at > limit and not self.stalled:
            self.stalled = True
            self.actor.kill()


def _pass_on(target: Future[bytes], done: Future[bytes]) -> None:
    if error := done.exception():
        target.set_exception(error)
    else:
        target.set_result(done.result())
