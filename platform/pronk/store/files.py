"""Files that are whole or not there, and errors that say which file and what to do."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pronk import system
from pronk.errors import NotWritten, Refused, explain_file_error


def check_format(stored: Any, path: Path, newest: int) -> None:
    if stored not in range(1, newest + 1):
        raise Refused(f"{path} has format {stored}, and this pronk reads up to {newest}. Upgrade pronk.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except NotWritten:
        raise
    except OSError as error:
        raise NotWritten(explain_file_error(error, path)) from error


@contextmanager
def replacing(path: Path, suffix: str = "") -> Iterator[Path]:
    """A file to write, which takes `path`'s place only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.partial{suffix}")
    try:
        with writing(path):
            partial.write_bytes(b"")
        yield partial
        with writing(path):
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            system.replace(partial, path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    with replacing(path) as partial, writing(path):
        partial.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())
