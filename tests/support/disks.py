"""A full disk that needs no root, and ways to see that a folder has lost nothing."""

import resource
import signal
import sys
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def files_limited_to(size):
    """No file of this process can grow past so many bytes. As on a full disk, a write that crosses that is cut."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    skipped = sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # Python would keep a `.pyc` file that is cut short, and fail on it ever after
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
        sys.dont_write_bytecode = skipped


def contents(folder):
    """Its files' bytes by their paths within it, leaving out locks."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and not path.name.endswith("lock"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def damage(*paths):
    for path in paths:
        path.write_bytes(path.read_bytes()[:-100])
