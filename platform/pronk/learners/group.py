"""Several learners: learner 0 is the launching process, and the others are Ray actors that it watches."""

import threading
from collections.abc import Callable
from concurrent import futures
from contextlib import ExitStack
from dataclasses import dataclass

import ray
import torch
from ray.actor import ActorHandle
from ray.exceptions import RayError, RayTaskError

from pronk.collection.workers.preemption import Preemption
from pronk.config.sections import LearnersSettings
from pronk.errors import LearnerLost, carrying_frames
from pronk.learners.loop import Learner
from pronk.learners.schemes.allreduce import AllReduce
from pronk.learners.schemes.base import Scheme
from pronk.learners.schemes.collectives import Address, Collectives, Disconnected, join_store, open_store
from pronk.learners.schemes.ps_async import PsAsync, Updater
from pronk.learners.schemes.ps_sync import PsSync
from pronk.processes.cluster.placement import Placement, beside_launcher, original_error
from pronk.processes.shipping import CodeArchive
from pronk.system import heap

CAUSE_SECONDS = 10.0  # how long to wait for Ray to say which learner broke a connection
CLOSE_SECONDS = 10.0


Join = Callable[[int, torch.device], Scheme]  # from a learner's rank and device to its scheme
Build = Callable[[ExitStack, Join, Placement, Preemption | None], Learner]


@dataclass(frozen=True)
class Rendezvous:
    """How a learner finds the others."""

    settings: LearnersSettings
    store: Address | None
    updater: ActorHandle | None  # under ps_async, which has no store

    def join(self, rank: int, device: torch.device) -> Scheme:
        if self.store is None:
            return PsAsync(self.updater, rank, self.settings.compress)
        collectives = Collectives(
            join_store(self.store), rank, self.settings.count, ray.util.get_node_ip_address(), device
        )
        return (AllReduce if self.settings.name == "allreduce" else PsSync)(collectives, self.settings.compress)


@ray.remote
class Peer:
    """A learner other than learner 0, as a Ray actor."""

    def unpack(self, archive: CodeArchive) -> None:
        heap.claim()
        self._build: Build = archive.open()

    def learn(self, rendezvous: Rendezvous, placement: Placement, preemption: Preemption | None) -> None:
        with carrying_frames(), ExitStack() as stack:
            learner = self._build(stack, rendezvous.join, placement, preemption)
            while learner.step():
                pass
            learner.finish()


class LearnerGroup:
    """The peers of learner 0. If one fails, the group kills the rest, which frees learner 0 from any collective."""

    def __init__(self, settings: LearnersSettings, placement: Placement) -> None:
        self._placement = placement
        self._stack = ExitStack()
        address = None
        self._updater = None
        if settings.name == "ps_async":
            self._updater = Updater.options(**beside_launcher()).remote(settings.count, settings.max_gradient_lag)
        else:
            address = self._stack.enter_context(open_store(ray.util.get_node_ip_address()))
        self.rendezvous = Rendezvous(settings, address, self._updater)
        self._peers = {
            rank: Peer.options(**placement.of(rank).for_learner()).remote() for rank in range(1, settings.count)
        }
        self._failure: BaseException | None = None
        self._over = threading.Event()
        self._closing = False
        self.on_failure: list[Callable[[], None]] = []

    def start(self, build: Build, preemption: Preemption | None) -> None:
        """Have each peer make its learner with `build`, and start learning."""
        archive = CodeArchive.pack(build)
        for rank, unpacked in [(rank, peer.unpack.remote(archive).future()) for rank, peer in self._peers.items()]:
            if error := unpacked.exception():
                raise _explain(rank, error)
        running = {
            peer.learn.remote(self.rendezvous, self._placement.of(rank), preemption).future(): rank
            for rank, peer in self._peers.items()
        }
        threading.Thread(target=self._watch, args=(running,), name="pronk-group", daemon=True).start()

    def _watch(self, running: dict[futures.Future[None], int]) -> None:
        for future in futures.as_completed(running):
            if (error := future.exception()) and not self._closing:
                self._failure = _explain(running[future], error)
                # A disconnection is only an effect, so wait for its cause.
                if not isinstance(self._failure, Disconnected):
                    self._kill()
                    for callback in self.on_failure:
                        callback()
                    break
        self._over.set()

    def cause(self, effect: LearnerLost) -> BaseException:
        """Return the error that made learner 0 lose touch with the others."""
        self._over.wait(CAUSE_SECONDS)
        return self._failure or effect

    def join(self) -> None:
        """Wait for the peers to close their envs, after the last update."""
        self._over.wait(CLOSE_SECONDS)

    def _kill(self) -> None:
        for actor in filter(None, (*self._peers.values(), self._updater)):
            ray.kill(actor)

    def close(self) -> None:
        self._closing = True
        self._kill()
        self._stack.close()
        self.on_failure.clear()


def _explain(rank: int, error: BaseException) -> BaseException:
    if isinstance(error, RayTaskError):
        cause = original_error(error)
        cause.add_note(f"Raised in learner {rank}.")
        return cause
    return LearnerLost(f"Learner rank {rank} died.") if isinstance(error, RayError) else error
