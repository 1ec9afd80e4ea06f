"""Compiled kernels on disk, safe in a home folder that nodes with different CPUs share.

Numba's own cache has one index for all CPUs, which two of them can write at once, and it raises if a file is damaged.
"""

import hashlib
import pickle
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock
import numba

from pronk.internals.numba import dumps

DIGEST_BYTES = hashlib.sha256().digest_size
LONGEST_COMPILE = 120  # seconds for which another process is waited for


class Entries:
    """A cache with a file for each signature and kind of CPU. Each has a checksum, since damaged code would run."""

    def __init__(self, folder: str, name: str) -> None:
        self._folder = Path(folder)
        self._name = name
        self._claims: dict[Path, filelock.BaseFileLock] = {}

    def _path(self, key: Any) -> Path:
        digest = hashlib.sha256(repr((numba.__version__, key)).encode()).hexdigest()
        return self._folder / f"{self._name}.{digest[:16]}.nbc"

    def _read(self, key: Any) -> Any:
        with suppress(OSError):
            stored = self._path(key).read_bytes()
            data = stored[DIGEST_BYTES:]
            if hashlib.sha256(data).digest() == stored[:DIGEST_BYTES]:
                return pickle.loads(data)
        return None

    def load(self, key: Any) -> Any:
        """Return an entry, or None if this process must compile and `save` it. Others that want it wait meanwhile."""
        if (found := self._read(key)) is None:
            with suppress(OSError, NotImplementedError):  # Without the lock, each process compiles its own.
                claim = filelock.FileLock(self._path(key).with_suffix(".lock"), LONGEST_COMPILE, mode=0o666)
                claim.acquire()
                self._claims[self._path(key)] = claim
            if (found := self._read(key)) is not None:
                self._release(key)
        return found

    def _release(self, key: Any) -> None:
        if claim := self._claims.pop(self._path(key), None):
            claim.release()

    def save(self, key: Any, compiled: Any) -> None:
        data = dumps(compiled)
        partial = self._folder / f".{uuid.uuid4().hex}.partial"
        with suppress(OSError):
            try:
                partial.write_bytes(hashlib.sha256(data).digest() + data)
                partial.replace(self._path(key))
            finally:
                partial.unlink(missing_ok=True)
        self._release(key)
