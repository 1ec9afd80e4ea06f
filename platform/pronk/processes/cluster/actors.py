"""An object in a Ray actor."""

import functools
from concurrent.futures import Future
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from pronk.processes.cluster.placement import original_error
from pronk.processes.remote import Died


class _Host:
    def __init__(self, kind: type, *args: Any) -> None:
        self._hosted = kind(*args)

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self._hosted, method)(*args)

    @ray.method(concurrency_group="control")
    def interrupt(self, method: str, *args: Any) -> Any:
        return self.call(method, *args)

    def node(self) -> str:
        return ray.get_runtime_context().get_node_id()


@functools.cache
def _host_of(kind: type) -> Any:
    """Return an actor class with the name of `kind`, which `ps` and Ray's own tools then show."""
    return ray.remote(concurrency_groups={"control": 1})(type(kind.__name__, (_Host,), {}))


class Actor:
    """A `Remote` on a Ray cluster."""

    def __init__(self, options: dict[str, Any], kind: type, *args: Any) -> None:
        self._actor = _host_of(kind).options(**options).remote(kind, *args)

    def call(self, method: str, *args: Any) -> Future[Any]:
        return _future_of(self._actor.call.remote(method, *args))

    def call_and_wait(self, method: str, *args: Any) -> Future[Any]:
        reply = self._actor.call.remote(method, *args)
        future = _future_of(reply)
        ray.wait([reply], fetch_local=False)
        return future

    def interrupt(self, method: str, *args: Any) -> Future[Any]:
        return _future_of(self._actor.interrupt.remote(method, *args))

    def shares_node(self) -> bool:
        return _future_of(self._actor.node.remote()).result() == ray.get_runtime_context().get_node_id()

    def kill(self) -> None:
        ray.kill(self._actor)


def _future_of(reply: ray.ObjectRef) -> Future[Any]:
    future: Future[Any] = Future()

    def pass_on(done: Future[Any]) -> None:
        error = done.exception()
        if error is None:
            future.set_result(done.result())
        elif isinstance(error, RayTaskError):
            future.set_exception(original_error(error))
        else:
            future.set_exception(Died(str(error)) if isinstance(error, RayError) else error)

    reply.future().add_done_callback(pass_on)
    return future
