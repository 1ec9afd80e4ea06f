"""What the commands' arguments share."""

import argparse
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from pronk.errors import Refused
from pronk.store.folder import Folder
from pronk.tracking.mlflow import mlflow_store


class Parser(argparse.ArgumentParser):
    """An argument parser that raises `Refused` instead of exiting."""

    def error(self, message: str) -> NoReturn:
        raise Refused(f"{message}. See {self.prog} --help.")


def store_parser(command: str, description: str | None) -> Parser:
    parser = Parser(f"pronk {command}", description=description)
    parser.add_argument("--uri", help="the MLflow store (default: MLFLOW_TRACKING_URI, or mlflow.db here)")
    return parser


def job_parser(command: str, description: str | None) -> Parser:
    parser = Parser(f"pronk {command}", description=description)
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="as for training, such as env.id=my_env:MyEnv"
    )
    parser.add_argument("-cd", "--config-dir", action="append", default=[])
    return parser


def whole(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
    return int(text)


def positive(text: str) -> int:
    return whole(text, 1)


@contextmanager
def found(run: str, uri: str | None) -> Iterator[Folder]:
    """Open a run by its folder or MLflow id. If the id's folder is gone, yield a temporary copy of its artifacts."""
    if Path(run).exists() or not re.fullmatch(r"[0-9a-f]{32}", run):
        yield Folder.open(run)
        return
    from pronk.tracking.mlflow.download import fetch

    with tempfile.TemporaryDirectory() as scratch:
        yield fetch(run, mlflow_store.locate(uri), Path(scratch))
