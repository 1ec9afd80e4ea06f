"""Where MLflow's work is done: in this process, or in one of its own that serves a command and all its jobs.

That server imports MLflow while the job imports torch, does so once for a whole sweep, and takes no GIL from a learner.
"""

import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple, TypeVar

from pronk.config.sections import TrackingSettings
from pronk.processes.children import Child, call_in
from pronk.processes.remote import Died
from pronk.processes.servers import SERVERS, serving
from pronk.store.folder import Folder
from pronk.tracking.mlflow import mlflow_store
from pronk.tracking.mlflow.mirror import Mirror, warn_of_rest

NAME = "tracker"
CLOSING = "pronk-mlflow-closing"  # the name of each thread that closes the run of a job which has not waited for it
MOST_BEHIND = 2  # such threads. With more, a job waits, so that a slow store is not swamped.
T = TypeVar("T")


def server(wanted: bool) -> AbstractContextManager[None]:
    """Run the tracker's server for the length of the block, if it is `wanted`."""
    return serving(NAME, False, [f"{__name__}:preload"]) if wanted else nullcontext()


def preload() -> None:
    """Import MLflow without pandas, which takes a sixth of the time, and which only its tables and datasets use."""
    sys.modules["pandas"] = None  # type: ignore[assignment]
    mlflow_store.preload()
    del sys.modules["pandas"]


def call(function: Callable[..., T], *args: Any) -> T:
    """Call a function that uses MLflow: in the tracker's server if there is one, and otherwise here."""
    return call_in(NAME, function, *args)


def check(settings: TrackingSettings, folder: Folder | None = None) -> None:
    if settings.enabled:
        call(mlflow_store.check, settings, folder)


@contextmanager
def closing_for_jobs() -> Iterator[None]:
    """Show the warnings of the runs that jobs leave to the tracker's server, and wait for them after the block."""
    listener = Child(SERVERS[NAME], {}, object) if NAME in SERVERS else None
    try:
        yield
    finally:
        if listener:
            call(_wait_until_behind_by, 0)
            listener.kill()


def _wait_until_behind_by(most: int) -> None:
    closing = [thread for thread in threading.enumerate() if thread.name == CLOSING and thread.is_alive()]
    for thread in closing[most:]:
        thread.join()


class Sent(NamedTuple):
    run_id: str | None
    link: str | None  # None unless the store has it all


class _Hosted(Mirror):
    """A `Mirror` that can be finished in one call from another process."""

    _is_left = False  # whether its job has left it to finish by itself

    def close(self, status: str, params: Mapping[str, Any]) -> Sent:
        self.params = params
        self.finish(status)
        return Sent(self.run_id, self.link)

    def close_later(self, status: str, params: Mapping[str, Any]) -> Sent:
        _wait_until_behind_by(MOST_BEHIND - 1)
        self._is_left = True
        threading.Thread(target=self.close, args=(status, params), name=CLOSING, daemon=True).start()
        return Sent(self.run_id, None)

    def abandon(self) -> None:
        if not self._is_left:
            super().abandon()


class Tracked:
    """A handle on a folder's `Mirror`, which is in the tracker's server or else in this process."""

    def __init__(self, folder: Folder, settings: TrackingSettings, params: Mapping[str, Any]) -> None:
        self._folder = folder
        self._child = Child(SERVERS[NAME], {}, _Hosted, folder, settings, params) if NAME in SERVERS else None
        self._mirror = None if self._child else _Hosted(folder, settings, params)
        self._call("start", waits=folder.is_sweep)  # A sweep's jobs need its MLflow run's id.

    def _call(self, method: str, *args: Any, waits: bool = True) -> Any:
        if self._child is None:
            return getattr(self._mirror, method)(*args)
        future = self._child.call(method, *args)
        with suppress(Died):
            return future.result() if waits else None
        return None

    def rewind(self, env_steps: int) -> None:
        self._call("rewind", env_steps, waits=False)

    def finish(self, status: str, params: Mapping[str, Any], is_final: bool = False) -> Sent:
        """Close the MLflow run, and upload the rest. `params` are those of the config as it is by now.

        A job that uses its sweep's server leaves that work to it and makes room for the next, if its folder
        `is_final` and so will not be opened again.
        """
        is_sweeps = self._child is not None and SERVERS[NAME].process is None
        sent = self._call("close_later" if is_final and is_sweeps else "close", status, params)
        if self._child:
            self._child.kill()
        if sent is None:
            warn_of_rest(self._folder)
        return sent or Sent(self._folder.mlflow_run_id, None)
