"""With this folder on PYTHONPATH, every Python process lacks the names that Windows lacks, and spawns its children."""

import _socket
import multiprocessing
import os
import select
import selectors
import signal
import socket
import subprocess

import psutil  # noqa: F401  Its build for Linux needs the names

LACKING = {
    os: "fork forkpty killpg setsid setpgid getpgid sched_yield sched_getaffinity sched_setaffinity",
    signal: "SIGHUP SIGUSR1 SIGUSR2 SIGKILL SIGCHLD SIGCONT pthread_sigmask pthread_kill",
    select: "poll epoll",
    selectors: "PollSelector EpollSelector",
    socket: "AF_UNIX send_fds recv_fds",
}

subprocess.Popen.kill = lambda process: process.send_signal(9)
multiprocessing.set_start_method("spawn")
for module, names in LACKING.items():
    for name in names.split():
        delattr(module, name)
selectors.DefaultSelector = selectors.SelectSelector
socket.socketpair = lambda *_, **__: tuple(socket.socket(fileno=one.detach()) for one in _socket.socketpair())
