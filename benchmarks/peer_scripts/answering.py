"""How a peer answers `peers.Peer`."""

import sys
import time
from collections.abc import Callable


def answer(train: Callable[[], int], warm_up_calls: int = 2, started: float | None = None) -> None:
    """`train` does some whole updates, and returns their env steps. `started` is when compiling began."""
    started = started or time.perf_counter()
    for _ in range(warm_up_calls):
        train()
    print("ANSWER", time.perf_counter() - started, flush=True)
    for line in sys.stdin:
        started = time.perf_counter()
        steps = 0
        while time.perf_counter() - started < float(line):
            steps += train()
        print("ANSWER", steps / (time.perf_counter() - started), flush=True)
