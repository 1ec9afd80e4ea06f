"""An asynchronous parameter server: an updater applies each gradient as it comes, as in A3C."""

import asyncio
import copy
from typing import Any, TypeVar

import cloudpickle
import numpy as np
import ray
import torch
from ray.actor import ActorHandle
from ray.exceptions import RayActorError
from torch import Tensor

from pronk.algorithms.bases.algorithm import Algorithm
from pronk.backends.optimizer import Optimizer, StepSettings
from pronk.errors import LearnerLost
from pronk.learners.progress import Means
from pronk.learners.schemes.base import Scheme
from pronk.learners.schemes.compression import Compressor, decode, padded
from pronk.learners.schemes.messages import pickled
from pronk.processes.shipping import CodeArchive
from pronk.store.archive import copied

T = TypeVar("T")


@ray.remote(num_cpus=0, max_concurrency=100_000)
class Updater:
    """The parameter server. Its methods run on one event loop, and so one at a time."""

    def __init__(self, learners: int, max_lag: int) -> None:
        self._learners = learners
        self._max_lag = max_lag
        self._optimizers: dict[str, Optimizer] = {}
        self._steps: dict[str, int] = {}
        self._mail: dict[tuple[str, int], list[bytes]] = {}
        self._barrier = asyncio.Barrier(learners)
        self._verified: dict[int, dict[str, Optimizer]] = {}  # by rank, and the oldest first
        self._has_gone_back = False
        self._means = Means()
        self._totals = {"gradient_lag_max": 0, "discarded_gradients": 0}

    async def adopt(self, policy: str, weights: np.ndarray, layout: CodeArchive, moments: dict[str, Any]) -> None:
        """Make a policy's optimiser from the first learner to call, since all start from the same weights."""
        if policy not in self._optimizers:
            self._optimizers[policy] = Optimizer(torch.tensor(weights), *layout.open())
            self._steps[policy] = 0
            self._optimizers[policy].load(moments)

    async def push(
        self, policy: str, data: np.ndarray, based_on: int, settings: StepSettings
    ) -> tuple[np.ndarray, int]:
        optimizer = self._optimizers[policy]
        lag = self._steps[policy] - based_on
        gradient = torch.tensor(data)
        if gradient.dtype == torch.uint8:
            gradient = decode(gradient)[: len(optimizer.weights[optimizer.place(settings.optimizer)])]
        if lag > self._max_lag or not gradient.isfinite().all():  # The sender reports a gradient that is not finite.
            self._totals["discarded_gradients"] += 1
        else:
            optimizer.step(gradient, settings)
            self._steps[policy] += 1
            self._means.add("gradient_lag_mean", lag)
            self._totals["gradient_lag_max"] = max(self._totals["gradient_lag_max"], lag)
        return await self.pull(policy)

    async def pull(self, policy: str) -> tuple[np.ndarray, int]:
        return self._optimizers[policy].weights.numpy().copy(), self._steps[policy]

    async def keep_verified(self, rank: int) -> None:
        if not self._has_gone_back:
            self._verified.pop(rank, None)
            self._verified[rank] = copy.deepcopy(self._optimizers)

    async def go_back(self) -> None:
        """Restore the oldest verified state.

        Each learner asks once it has left its tapes, so no gradient from a tape outlasts the last request.
        """
        self._has_gone_back = True
        self._optimizers = copy.deepcopy(next(iter(self._verified.values())))

    async def exchange(self, topic: str, rank: int, item: bytes) -> list[bytes]:
        for reader in range(self._learners):
            self._mail.setdefault((topic, reader), []).append(item)
        return self._mail.pop((topic, rank))

    async def moments(self, policy: str) -> dict[str, Any]:
        return self._optimizers[policy].state_dict()

    async def metrics(self) -> dict[str, float]:
        return self._means.take() | self._totals

    async def meet(self) -> None:
        await self._barrier.wait()


class PsAsync(Scheme):
    """A learner's end of the server: it pushes each gradient, and takes the weights that come back."""

    synchronous = False

    def __init__(self, updater: ActorHandle, rank: int, compress: bool) -> None:
        super().__init__()
        self._updater = updater
        self.rank = rank
        self._compressor = Compressor() if compress else None
        self._based_on: dict[str, int] = {}
        self._gradient_bytes = 0

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            return ray.get(getattr(self._updater, method).remote(*arguments))
        except RayActorError as error:
            raise LearnerLost("The updater died.") from error

    def adopt(self, policy: str, algorithm: Algorithm[Any], moments: dict[str, Any]) -> None:
        super().adopt(policy, algorithm, moments)
        flat = self.flat[policy]
        layout = CodeArchive.pack((flat.layouts, flat.groups, flat.rule))  # The optimiser may be the user's own.
        self._call("adopt", policy, flat.weights.cpu().numpy(), layout, copied(flat.state_dict(), "cpu"))
        self._based_on[policy] = 0

    def step(self, policy: str, gradient: Tensor, steps: Tensor, settings: StepSettings) -> Tensor:
        sent = gradient
        if self._compressor:
            sent = self._compressor.encode((policy, settings.optimizer), padded(gradient))[0]
        self._gradient_bytes = sent.nbytes
        self._take(policy, *self._call("push", policy, sent.cpu().numpy(), self._based_on[policy], settings))
        return torch.linalg.vector_norm(gradient)

    def _take(self, policy: str, weights: np.ndarray, steps: int) -> None:
        self.flat[policy].weights.copy_(torch.tensor(weights))
        self._based_on[policy] = steps

    def exchange(self, topic: str, item: T) -> list[T]:
        # The item is pickled here, because the updater cannot import a user's classes.
        return [cloudpickle.loads(data) for data in self._call("exchange", topic, self.rank, pickled(item))]

    def moments(self, policy: str) -> dict[str, Any]:
        return self._call("moments", policy)

    def keep_verified(self) -> None:
        self._call("keep_verified", self.rank)

    def go_back(self) -> None:
        self._call("go_back")
        self._pull()

    def metrics(self) -> dict[str, float]:
        return self._call("metrics") | {"gradient_bytes": self._gradient_bytes}

    def finish(self) -> None:
        self._call("meet")
        self._pull()

    def _pull(self) -> None:
        for policy in self.flat:
            self._take(policy, *self._call("pull", policy))
