"""Collectives between learners that run in step: gloo on the CPU, NCCL for tensors on CUDA."""

import ipaddress
import os
import pickle
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from pronk.errors import LearnerLost
from pronk.internals.torch import gloo_group, nccl_group
from pronk.learners.schemes.messages import pickled

CONNECT_TIMEOUT = timedelta(seconds=60)
COLLECTIVE_TIMEOUT = timedelta(minutes=30)  # This allows for a slow learner. A dead one is noticed at once.
# After an error torch would end the process, which is the launcher's. This aborts NCCL alone, so the next call raises.
NCCL_DEFAULTS = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "2", "TORCH_NCCL_ENABLE_MONITORING": "0"}


class Disconnected(LearnerLost):
    """Another learner has gone. The launcher knows which, and why."""


Address = str | tuple[str, int]  # a file, or a host and port


@contextmanager
def open_store(host: str) -> Iterator[Address]:
    """Open the store where learners meet. On one machine it is a file, since torch asks DNS about a TCP store."""
    if ipaddress.ip_address(host).is_loopback:
        with tempfile.TemporaryDirectory(prefix="pronk-", ignore_cleanup_errors=True) as folder:
            yield str(Path(folder, "store"))
        return
    # It listens on this one address, where torch's own choice would be all of them.
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as server:
        port = server.getsockname()[1]
        fd = server.detach()
    store = dist.TCPStore(
        host, port, is_master=True, timeout=CONNECT_TIMEOUT, wait_for_workers=False, master_listen_fd=fd
    )
    yield store.host, store.port


def join_store(address: Address) -> dist.Store:
    return dist.FileStore(address) if isinstance(address, str) else dist.TCPStore(*address, timeout=CONNECT_TIMEOUT)


class Collectives:
    """Collective operations on process groups of their own, so that torch's global group is left to the user."""

    def __init__(self, store: dist.Store, rank: int, size: int, host: str, device: torch.device) -> None:
        self.rank = rank
        self.size = size
        try:
            self._gloo = gloo_group(dist.PrefixStore("gloo", store), rank, size, host, CONNECT_TIMEOUT)
        except RuntimeError as error:
            raise Disconnected(f"The learners could not connect: {error}") from error
        self._gloo.set_timeout(COLLECTIVE_TIMEOUT)
        self._nccl = None
        if device.type == "cuda":
            on_loopback = {"NCCL_SOCKET_IFNAME": "lo"} if ipaddress.ip_address(host).is_loopback else {}
            for name, value in (NCCL_DEFAULTS | on_loopback).items():
                os.environ.setdefault(name, value)
            self._nccl = nccl_group(dist.PrefixStore("nccl", store), rank, size, COLLECTIVE_TIMEOUT)

    def _run(self, like: Tensor, start: Callable[[Any], Any]) -> None:
        try:
            start(self._nccl if like.is_cuda else self._gloo).wait()
        except RuntimeError as error:
            raise Disconnected(f"Learner {self.rank} lost touch with the others: {error}") from error

    def all_reduce(self, tensor: Tensor) -> Tensor:
        self._run(tensor, lambda group: group.allreduce([tensor]))
        return tensor

    def broadcast(self, tensor: Tensor) -> None:
        """Overwrite a tensor with learner 0's."""
        self._run(tensor, lambda group: group.broadcast([tensor], dist.BroadcastOptions()))

    def gather(self, tensor: Tensor) -> list[Tensor]:
        """Return every learner's tensor on learner 0, and an empty list on the others."""
        gathered = [torch.empty_like(tensor) for _ in range(self.size if self.rank == 0 else 0)]
        self._run(tensor, lambda group: group.gather([gathered] if gathered else [], [tensor], dist.GatherOptions()))
        return gathered

    def all_gather(self, tensor: Tensor) -> Tensor:
        gathered = tensor.new_empty(self.size, *tensor.shape)
        self._run(tensor, lambda group: group.allgather([list(gathered)], [tensor]))
        return gathered

    def all_to_all(self, rows: Tensor) -> Tensor:
        """Send row `i` to learner `i`, and return a tensor whose row `i` came from that learner."""
        received = torch.empty_like(rows)
        self._run(rows, lambda group: group.alltoall_base(received, rows, [], [], dist.AllToAllOptions()))
        return received

    def all_gather_objects(self, item: Any) -> list[Any]:
        data = bytearray(pickled(item))
        longest = int(self.all_gather(torch.tensor([len(data)])).max())
        padded = torch.frombuffer(data.ljust(longest), dtype=torch.uint8)  # Unpickling ignores the padding.
        return [pickle.loads(row.numpy().tobytes()) for row in self.all_gather(padded)]

    def abort(self) -> None:
        """Release a collective that waits on a dead learner. gloo notices by itself; NCCL does not."""
        if self._nccl is not None:
            self._nccl.abort()

    def close(self) -> None:
        """Drop the groups, whose threads and sockets go with their last reference."""
        self.abort()
        self._gloo = None
        self._nccl = None
