"""A run's metrics as TensorBoard's event files."""

from pathlib import Path

from tensorboardX import SummaryWriter

from pronk.store.files import writing
from pronk.store.metrics import Row, read_rows

FOLDER = "tensorboard"
FLUSH_SECONDS = 5
NOT_CURVES = ("env_steps", "time")


class Events:
    """They are written anew from `metrics.jsonl`, so a resumed run has no step twice and none missing."""

    def __init__(self, run_dir: Path) -> None:
        folder = run_dir / FOLDER
        with writing(folder):
            for old in folder.glob("events.out.tfevents.*.pronk"):
                old.unlink()
            # `purge_step` tells a TensorBoard that is open to forget what it has read of the old file.
            self._writer = SummaryWriter(str(folder), purge_step=0, flush_secs=FLUSH_SECONDS, filename_suffix=".pronk")
        self._last: Row = {}
        for _, row in read_rows(run_dir):
            self.add(row)

    def add(self, row: Row) -> None:
        """Each is held until the next, since it may be given again with more in it."""
        if self._last.get("env_steps") != row["env_steps"]:
            self._write_last()
        self._last = row

    def _write_last(self) -> None:
        for name in self._last.keys() - NOT_CURVES:
            self._writer.add_scalar(name, self._last[name], int(self._last["env_steps"]), self._last.get("time"))

    def close(self) -> None:
        self._write_last()
        self._writer.close()
