"""The process that pronk runs in: its cores, its environment variables, and the path by which it finds pronk."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

CORES_VARIABLE = "PRONK_JOB_CORES"  # set for a job that shares its machine with others of a sweep
QUIET_VARIABLE = "PRONK_COMPILE_QUIETLY"  # set in a worker, whose learner says what is being compiled
MOST_ON_A_CORE = 8  # the most processes of a job for each core of the user's own machine


def own_python_path() -> str:
    """Return a PYTHONPATH with which another process finds this pronk, even in a checkout that is not installed."""
    root = Path(__file__).resolve().parents[2]
    paths = [str(root)] * (root.name == "platform") + [os.environ.get("PYTHONPATH", "")]
    return os.pathsep.join(filter(None, paths))


def cores() -> int:
    """Return how many cores this process may use, within its affinity and any container's quota."""
    import joblib

    return int(os.environ.get(CORES_VARIABLE) or joblib.cpu_count())


@contextmanager
def patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def variables(**values: str) -> Iterator[None]:
    """Set environment variables for the length of the block, for the processes that are started in it."""
    with ExitStack() as stack:
        for name, value in values.items():
            stack.callback(set_variable, name, os.environ.get(name))
            os.environ[name] = value
        yield


def set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
