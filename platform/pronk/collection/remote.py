"""Workers as Ray actors (`ray_sync`, `ray_async`), with a watchdog for those that stall."""

import pickle
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

import cloudpickle
import lz4.frame
import numpy as np
import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError, RayTaskError

from pronk.cluster.placement import Placement, original_error
from pronk.cluster.shipping import CodeArchive
from pronk.collection.global_random import seed_globals
from pronk.collection.local import CLOSE_SECONDS
from pronk.collection.preemption import Preemption
from pronk.collection.runner import Runner, RunnerPlan
from pronk.config.sections import CollectionSettings
from pronk.errors import ReplacementLost, WorkerLost, carrying_frames
from pronk.heap import Trimmer
from pronk.ledger import Ledger
from pronk.rollout import Rollout, Snapshot

START_SECONDS = 120.0  # a new worker's allowance, on top of stall_seconds, for being placed and making its envs


@ray.remote(concurrency_groups={"control": 1})
class Worker:
    def __init__(
        self, plan: CodeArchive, seed: int, worker: int, compress: bool, preemption: Preemption | None
    ) -> None:
        self._plan, self._seed, self._compress, self._preemption = plan, seed, compress, preemption
        self._worker = worker
        self._runner: Runner | None = None
        self._trim = Trimmer(seconds=10)

    def start(self) -> None:
        """Apart from `__init__`, where Ray would report an env's error as the worker's death."""
        if self._runner is None:
            seed_globals(self._seed)  # for what the user's modules draw as they are imported
            with carrying_frames():
                plan = self._plan.open()
                if torch := sys.modules.get("torch"):
                    torch.manual_seed(self._seed)
                self._runner = Runner(plan, self._seed, self._worker)

    def rollout(self, version: int, weights: dict[str, np.ndarray], rest: bytes, turn: int) -> bytes:
        """The rest of the snapshot is pickled: it may hold the user's classes, which `start` makes importable."""
        self.start()
        assert self._runner
        self._trim()
        snapshot = Snapshot(version, weights, *pickle.loads(rest))
        with carrying_frames():
            rollout = (
                self._preemption.run(self._runner, snapshot, turn)
                if self._preemption
                else self._runner.rollout(snapshot)
            )
        # One string of bytes crosses Ray faster than a dozen small arrays.
        data = pickle.dumps(rollout, pickle.HIGHEST_PROTOCOL)
        return lz4.frame.compress(data) if self._compress else data

    @ray.method(concurrency_group="control")
    def stalled_for(self) -> float:
        """Seconds in the current env step."""
        stepped_at = getattr(self._runner, "stepped_at", None)
        return 0.0 if stepped_at is None else time.perf_counter() - stepped_at

    @ray.method(concurrency_group="control")
    def cancel(self) -> None:
        if self._runner:
            self._runner.cancelled = True

    def close(self) -> None:
        if self._runner:
            self._runner.close()
        self._runner = self._preemption = None  # so that their finalisers run now, and not while Ray ends the process


class _Watched:
    """One actor, and when it last showed life."""

    def __init__(self, actor: ActorHandle) -> None:
        self.actor = actor
        self.stalled = False
        self.started: Future[None] = actor.start.remote().future()
        self._alive_at = time.monotonic()
        self._answer: Future[float] | None = None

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

    def request(self, worker: int, snapshot: Snapshot, turn: int) -> Future[bytes]:
        self._ledger.add("broadcast_bytes", sum(weights.nbytes for weights in snapshot.weights.values()))
        actor, rest = self._watched[worker].actor, cloudpickle.dumps((snapshot.explorations, snapshot.attributes))
        return actor.rollout.remote(snapshot.version, snapshot.weights, rest, turn).future()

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
        ray.kill(self._watched[worker].actor)
        self._lives[worker] += 1
        self._watched[worker] = self._spawn(worker)

    def cancel(self) -> None:
        """No thread here waits on a remote rollout except through the collector's inbox."""

    def close(self) -> None:
        self._closing.set()
        self._watchdog.join()
        actors, self._watched = [watched.actor for watched in self._watched], []
        for actor in actors:
            actor.cancel.remote()
        ray.wait([actor.close.remote() for actor in actors], num_returns=len(actors), timeout=CLOSE_SECONDS)
        for actor in actors:
            ray.kill(actor)
