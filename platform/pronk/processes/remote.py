"""An object in another process: a child of this one (`children.py`), or a Ray actor (`cluster/actors.py`)."""

from concurrent.futures import Future
from typing import Any, Protocol

from pronk.errors import PronkError


class Died(PronkError):
    """The process that hosted a remote object has died."""


class Remote(Protocol):
    """A handle on an object in another process. Each future gets what the method returned or raised, or else `Died`."""

    def call(self, method: str, *args: Any) -> Future[Any]:
        """Call a method. Calls are taken in order, one at a time."""

    def call_and_wait(self, method: str, *args: Any) -> Future[Any]:
        """Call a method and wait for it to end, although its result may still be on the way."""

    def interrupt(self, method: str, *args: Any) -> Future[Any]:
        """Call a short method at once, on another thread than the one that takes `call`s."""

    def shares_node(self) -> bool: ...

    def kill(self) -> None: ...
