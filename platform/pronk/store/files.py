"""Files that are whole or not there, and errors that say which file and what to do."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from pronk.errors import NotWritten, Refused, explain_file_error
from pronk.system import platforms

# Reading a damaged `.pt` file may raise any of these.
DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, RuntimeError, EOFError, KeyError, TypeError, ValueError)


def check_archive(path: Path) -> None:
    """Raise one of `DAMAGE` unless a `.pt` file is whole. torch itself does not check the checksums."""
    with zipfile.ZipFile(path) as archive:
        if member := archive.testzip():
            raise zipfile.BadZipFile(f"{member} fails its checksum")


def is_whole_archive(path: Path) -> bool:
    try:
        check_archive(path)
    except DAMAGE:
        return False
    return True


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
    """Yield a file to write, which takes `path`'s place only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.partial{suffix}")
    try:
        with writing(path):
            partial.write_bytes(b"")
        yield partial
        with writing(path):
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            platforms.replace(partial, path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    with replacing(path) as partial, writing(path):
        partial.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_together(files: Mapping[Path, bytes]) -> None:
    """Replace these files only once every one of them has been written."""
    with ExitStack() as stack:
        for path, data in files.items():
            with writing(path):
                stack.enter_context(replacing(path)).write_bytes(data)


def append_json(path: Path, entries: Iterable[Any]) -> None:
    """Add a line for each entry, or none at all. Half a line at the file's end, as a crash leaves, is dropped first."""
    lines = "".join(json.dumps(entry) + "\n" for entry in entries).encode()
    with writing(path), path.open("a+b", buffering=0) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
        if file.read(1) not in (b"", b"\n"):
            file.truncate(path.read_bytes().rfind(b"\n") + 1)
        end = file.seek(0, os.SEEK_END)
        try:
            while lines:
                lines = lines[file.write(lines) :]
            os.fsync(file.fileno())
        except OSError:
            file.truncate(end)
            raise
