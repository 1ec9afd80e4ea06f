"""One learner's accounts: where every step went, and where every second went."""

import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from pronk.rollout import RolloutInfo

MAX_SPANS = 500_000  # A trace keeps the newest spans.
STAGES = ("env", "act", "collect_cpu", "load", "wait", "update", "check")  # The checks are part of the updates.


class Span(NamedTuple):
    name: str
    lane: str
    started: float  # Unix time
    seconds: float


class Ledger:
    """The counts of steps and the seconds of each stage. It is safe to use from any thread."""

    def __init__(self, trace: bool = False) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._seconds: dict[str, float] = dict.fromkeys(STAGES, 0.0)
        self._in_flight: dict[RolloutInfo, int] = {}
        self.start_up_seconds = 0.0
        self.spans: deque[Span] = deque(maxlen=MAX_SPANS if trace else 0)

    def add(self, name: str, amount: int = 1) -> None:
        with self._lock:
            self._counts[name] += amount

    def receive(self, info: RolloutInfo) -> None:
        with self._lock:
            self._in_flight[info] = steps = info.steps
            self._counts["sampled"] += steps
            self._seconds["env"] += info.env_seconds
            self._seconds["act"] += info.seconds - info.env_seconds
            self._seconds["collect_cpu"] += info.cpu_seconds
        self.spans.append(Span("collect", f"worker {info.worker}", info.started, info.seconds))

    def settle(self, infos: Iterable[RolloutInfo], fate: Literal["trained", "dropped"]) -> None:
        """Count the rollouts' steps as trained or as dropped. Settling a rollout twice raises a `KeyError`."""
        with self._lock:
            for info in infos:
                self._counts[fate] += self._in_flight.pop(info)

    def count(self, name: str) -> int:
        return self._counts[name]

    def counts(self) -> Counter[str]:
        with self._lock:
            return Counter({**self._counts, "in_flight": sum(self._in_flight.values())})

    def seconds(self) -> dict[str, float]:
        with self._lock:
            return dict(self._seconds)

    def seconds_upstream(self) -> float:
        """Return the seconds spent in the stages before the learner."""
        return self._seconds["env"] + self._seconds["act"] + self._seconds["load"]

    def count_as_start_up(self, seconds: float, upstream_before: float) -> None:
        """Move one-off work from the update's seconds to start-up. Other stages' work meanwhile is still training."""
        with self._lock:
            self._seconds["update"] -= seconds
            self.start_up_seconds += max(0.0, seconds - (self.seconds_upstream() - upstream_before))

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            seconds = time.perf_counter() - started
            with self._lock:
                self._seconds[name] = self._seconds.get(name, 0.0) + seconds
            if self.spans.maxlen:
                self.spans.append(Span(name, threading.current_thread().name, time.time() - seconds, seconds))
