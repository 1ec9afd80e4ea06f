"""The other end of a `children.Child`, which makes the object and answers calls. A spawned child runs this module."""

import logging
import os
import pickle
import queue
import random
import signal
import socket
import sys
import threading
import traceback
from typing import Any

import cloudpickle

from pronk.errors import user_frames
from pronk.processes.connection import Connection
from pronk.processes.servers import SERVERS
from pronk.system import heap, platforms
from pronk.system.streams import forgiving_output
from pronk.text.redaction import remember_all


def _receive(caller: Connection) -> Any:
    """Return the caller's next message, unpickled, or None once it has hung up."""
    return (message := caller.receive()) and pickle.loads(message)


def _answer(caller: Connection, hosted: Any, number: int, method: str, args: bytes) -> None:
    """Call a method and send the reply. The arguments are unpickled only now, since that may import the user's code."""
    try:
        reply = cloudpickle.dumps((getattr(hosted, method)(*pickle.loads(args)), None))
    except Exception as error:  # The caller raises it.
        reply = _error_reply(error)
    sys.stdout.flush()
    caller.send(pickle.dumps((number, reply)))


def _error_reply(error: Exception) -> bytes:
    """Pickle an error as a reply, with its traceback. One that cannot be unpickled is sent as a `RuntimeError`."""
    note = f"Raised in another process:\n{''.join(traceback.format_exception(error))}"
    try:
        copy = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
        vars(copy)["user_frames"] = user_frames(error)
    copy.add_note(note)
    return cloudpickle.dumps((None, copy))


class Forward(logging.Handler):
    """Hands warnings to the newest caller, which shows them as its own."""

    def __init__(self) -> None:
        super().__init__()
        self.callers: list[Connection] = []

    def emit(self, record: logging.LogRecord) -> None:
        for caller in self.callers[-1:]:
            caller.send(pickle.dumps((None, (record.levelno, record.getMessage()))))


def take_output() -> Forward:
    """Make this process print line by line, and forward pronk's log to its callers."""
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    log = logging.getLogger("pronk")
    log.handlers = [forward := Forward()]
    log.propagate = False
    return forward


def host_on_thread(caller: Connection, forward: Forward) -> None:
    """Host an object on this thread, in a process that others share, until the caller hangs up."""
    caller.send(pickle.dumps(None))
    forward.callers.append(caller)
    try:
        if (settings := _receive(caller)) and (recipe := _receive(caller)):
            os.environ.update(settings[2])
            remember_all(settings[3])
            hosted = recipe[0](*recipe[1])
            while request := _receive(caller):
                _answer(caller, hosted, request[0], *request[2:])
            # This process outlives the object, which must therefore be told to stop.
            getattr(hosted, "abandon", lambda: None)()
    finally:
        forward.callers.remove(caller)
        caller.close()


@forgiving_output()
def host_in_process(caller: Connection, forward: Forward) -> None:
    """Host an object in this process, which ends with all that it has started when the caller hangs up."""
    caller.send(pickle.dumps(os.getpid()))
    forward.callers.append(caller)
    if not (settings := _receive(caller)):
        return
    folder, sys.path[:], variables, secrets, servers = settings
    SERVERS.update(servers)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    remember_all(secrets)
    random.seed()
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed()
    if not (recipe := _receive(caller)):
        return
    hosted = recipe[0](*recipe[1])
    heap.end_start_up()
    calls: queue.SimpleQueue[tuple[int, str, Any]] = queue.SimpleQueue()

    def listen() -> None:
        while request := _receive(caller):
            number, at_once, method, args = request
            if at_once:
                _answer(caller, hosted, number, method, args)
            else:
                calls.put((number, method, args))
        platforms.kill_group(os.getpid())

    threading.Thread(target=listen, name="pronk-calls", daemon=True).start()
    while True:
        _answer(caller, hosted, *calls.get())


def host_in_fork(caller: socket.socket) -> None:
    """Host an object in a server's fork. The fork leads a process group, so that what its envs start ends with it."""
    platforms.lead_group()
    for number in platforms.SENT_TO_ALL:
        signal.signal(number, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # A read of the server's own input would wait for ever.
    host_in_process(Connection(caller), take_output())


if __name__ == "__main__":
    heap.begin_start_up()
    if joined := Connection.join(pickle.load(sys.stdin.buffer)):
        host_in_process(joined, take_output())
