"""A run's metrics as TensorBoard's event files."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# tensorboardX's `SummaryWriter` has a thread that dies on a full disk, after which each call waits for ever.
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from pronk.errors import explain_file_error
from pronk.store.metrics import Row, read_rows

log = logging.getLogger("pronk")

FOLDER = "tensorboard"
SUFFIX = ".pronk"
NOT_CURVES = ("env_steps", "time")


class Events:
    """Writes a run's events anew from `metrics.jsonl`, so that a resumed run has no step twice and none missing."""

    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / FOLDER
        self._writer: EventsWriter | None = None
        self._last: Row = {}
        with self._stopping_at_a_fault():
            self._folder.mkdir(exist_ok=True)
            # A TensorBoard that is open waits for ever for a file that has gone, and then wants one of a later name.
            earlier = list(self._folder.glob(f"events.out.tfevents.*{SUFFIX}"))
            for old in earlier:
                old.write_bytes(b"")
            self._writer = EventsWriter(str(self._folder / "events"), f".{len(earlier):06d}{SUFFIX}")
            # This tells a TensorBoard that is open to forget what it has read of the old file.
            self._writer.write_event(Event(step=0, session_log=SessionLog(status=SessionLog.START)))
        for _, row in read_rows(run_dir):
            self.add(row)

    @contextmanager
    def _stopping_at_a_fault(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            log.warning("%s A resume writes TensorBoard's events again.", explain_file_error(error, self._folder))
            self._close_writer()

    def add(self, row: Row) -> None:
        """Add a row. It is held until the next step's comes, since it may be given again with more in it."""
        if self._last.get("env_steps") != row["env_steps"]:
            self._write_last()
        self._last = row

    def _write_last(self) -> None:
        row = self._last
        if self._writer and row:
            values = [Summary.Value(tag=name, simple_value=row[name]) for name in row if name not in NOT_CURVES]
            with self._stopping_at_a_fault():
                self._writer.write_event(
                    Event(wall_time=row.get("time"), step=int(row["env_steps"]), summary=Summary(value=values))
                )
                self._writer.flush()

    def _close_writer(self) -> None:
        if self._writer:
            with suppress(OSError):
                self._writer.close()
        self._writer = None

    def close(self) -> None:
        self._write_last()
        self._close_writer()
