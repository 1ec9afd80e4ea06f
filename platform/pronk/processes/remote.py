"""An object in another process: a child of this one (`children.py`), or a Ray actor (`actors.py`)."""

from concurrent.futures import Future
from typing import Any, Protocol

from pronk.errors import PronkError


class Died(PronkError):
    """The object's process has."""


class Remote(Protocol):
    """A future has what the method returned or raised, or else `Died`."""

    def call(self, method: str, *args: Any) -> Future[Any]:
        """Calls are taken in order, one at a time."""

    def call_and_wait(self, method: str, *args: Any) -> Future[Any]:
        """Returns once the method has, although its result may still be on the way."""

    def interrupt(self, method: str, *args: Any) -> Future[Any]:
        """A short call that is taken at once, on another thread."""

    def shares_node(self) -> bool: ...

    def kill(self) -> None: ...
