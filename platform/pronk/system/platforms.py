"""All that differs between Linux, macOS and Windows."""

import ctypes
import os
import platform
import selectors
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

HANG_UP: signal.Signals | None = getattr(signal, "SIGHUP", None)  # the terminal has closed
ENDING: tuple[signal.Signals, ...] = tuple(
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
)
PREEMPTING: signal.Signals | None = getattr(signal, "SIGUSR2", None)  # what submitit has Slurm send ahead of the end
SENT_TO_ALL = (*ENDING, *filter(None, [PREEMPTING]))  # A scheduler may send these to every process of a job.
KILL = 9  # SIGKILL. On Windows any number ends the process.
UNIX_SOCKETS: socket.AddressFamily | None = getattr(socket, "AF_UNIX", None)
# macOS has `fork`, but its system libraries, which NumPy and torch load, may crash in the child.
FORKS = sys.platform == "linux" and hasattr(os, "fork") and UNIX_SOCKETS is not None
YIELD_CORE = "SwitchToThread" if sys.platform == "win32" else "sched_yield"  # the C function, for kernels to call
READ_CLOCK = "_timespec64_get" if sys.platform == "win32" else "timespec_get"  # another C function for kernels
GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
# Neither selector holds a descriptor of its own, and `poll` takes one of any number.
Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
DELETES_MAPPED = sys.platform != "win32"  # whether a file can be deleted while it is mapped into memory
OWN_SESSION = "setsid"  # a prefix that runs a command in its own session
WITH_PARENT = "setpriv --pdeathsig KILL"  # a prefix that kills a command when its parent dies
READER_SECONDS = 5.0  # how long Windows is asked again to replace a file that someone has open


def start_apart(command: Sequence[str], variables: Mapping[str, str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a process that reads a pipe from this one, and misses the signals that are sent to this one's group."""
    if sys.platform == "win32":
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        options["start_new_session"] = True
    return subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, env=variables, **options)


@contextmanager
def terminal_signals_blocked() -> Iterator[None]:
    """Block the terminal's signals, so that processes started in the block miss them. This one gets them afterwards."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, filter(None, (signal.SIGINT, HANG_UP)))
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def has_util_linux() -> bool:
    """Return whether the prefixes `OWN_SESSION` and `WITH_PARENT` work here."""
    command = f"{OWN_SESSION} {WITH_PARENT} true"
    return sys.platform == "linux" and not subprocess.run(command, shell=True, capture_output=True).returncode


def kill_group(leader: int) -> None:
    """Kill a process that leads its own group, with all that it has started. It may be this process."""
    if hasattr(os, "killpg"):
        with suppress(OSError):
            os.killpg(leader, KILL)
        return
    import psutil

    with suppress(psutil.Error):
        for process in [*psutil.Process(leader).children(recursive=True), psutil.Process(leader)]:
            with suppress(OSError):
                os.kill(process.pid, KILL)


def lead_group() -> None:
    """Move this process into a process group of its own. It is needed only where the system `FORKS`."""
    if sys.platform != "win32":
        os.setpgid(0, 0)


def signal_self(number: int) -> None:
    """Send this process a signal, from any thread. Except on Windows, that also ends a wait of the main thread's."""
    if sys.platform == "win32":
        signal.raise_signal(number)  # `os.kill` would end the process
    else:
        os.kill(os.getpid(), number)


def exec_command(command: Sequence[str], variables: Mapping[str, str]) -> NoReturn:
    """Replace this process with a command."""
    if sys.platform == "win32":  # Windows's `execve` returns to the prompt, and leaves the command running.
        sys.exit(subprocess.call(command, env=variables))
    os.execve(command[0], list(command), variables)


def replace(new: Path, old: Path) -> None:
    """Replace `old` with `new` atomically. Windows cannot while `old` is being read, so there it tries for a while."""
    deadline = time.monotonic() + READER_SECONDS
    while sys.platform == "win32" and time.monotonic() < deadline:
        with suppress(PermissionError):
            new.replace(old)
            return
        time.sleep(0.01)
    new.replace(old)


def quoted(word: str) -> str:
    """Quote a word as it would be typed at this system's prompt."""
    return subprocess.list2cmdline([word]) if sys.platform == "win32" else shlex.quote(word)
