"""A run's checkpoints: the newest few, the best policy, and the replay buffers that they share."""

import logging
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from pronk.errors import Refused
from pronk.store.archive import Damaged, read, write
from pronk.store.files import is_whole_archive, replacing, writing
from pronk.store.folder import SAVED, STEP
from pronk.store.replay import ReplayFiles, piece_names

log = logging.getLogger("pronk")

POLICY_KEYS = ("env_steps", "policies")  # the part of a checkpoint that is enough to act


class AllCheckpointsDamaged(Refused):
    """A run has checkpoints, and every one is damaged."""


class Checkpoints:
    """The files in a run's `checkpoints/` folder."""

    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / "checkpoints"
        self.best = self._folder / "best.pt"
        self.replay = ReplayFiles(self._folder)
        self._pieces: dict[Path, set[str]] = {}  # the replay pieces that each checkpoint names

    def _steps(self) -> list[Path]:
        return sorted(self._folder.glob(STEP))

    def save(self, state: dict[str, Any], keep: int) -> None:
        """Write a checkpoint, and delete all but the newest `keep` once it is whole."""
        path = self._folder / f"step-{state['env_steps']:015d}.pt"
        write(path, state)
        with writing(mark := self._folder.with_name(SAVED)):
            mark.touch()
        for torn in self._folder.glob(f".{STEP}.partial"):  # A kill during a save leaves these.
            torn.unlink()
        # Any that are further on than this one were found damaged when the run was resumed.
        for old in [one for one in self._steps() if one > path] + [one for one in self._steps() if one <= path][:-keep]:
            old.unlink()
        if self.replay.exist:
            self._pieces[path] = piece_names(state)
            self._pieces = {one: self._pieces_of(one) for one in self._steps()}
            self.replay.keep_only(set().union(*self._pieces.values()))

    def _pieces_of(self, path: Path) -> set[str]:
        with suppress(Refused):  # A damaged checkpoint needs no pieces.
            return self._pieces[path] if path in self._pieces else piece_names(read(path, mapped=True))
        return set()

    def take_over(self, other: "Checkpoints") -> None:
        """Make another run's newest whole checkpoint this one's only one. Doing it again does no harm."""
        newest = next(filter(is_whole_archive, reversed(other._steps())), None)
        if newest is None:
            raise AllCheckpointsDamaged(
                f"No checkpoint in {other._folder} is whole, so it cannot be copied. Restore one."
            )
        pieces = other.replay.files(other._pieces_of(newest)) if other.replay.exist else []
        for file in [*filter(is_whole_archive, pieces), newest]:
            own = self._folder / file.relative_to(other._folder)
            with writing(own):
                own.parent.mkdir(parents=True, exist_ok=True)
            with replacing(own) as partial, writing(own):
                shutil.copyfile(file, partial)
        for old in (one for one in self._steps() if one.name != newest.name):
            old.unlink()

    def latest(self) -> dict[str, Any] | None:
        """Return the newest whole checkpoint, or None if the run has not saved any."""
        paths = self._steps()
        for path in reversed(paths):
            try:
                return read(path)
            except Damaged as damage:
                log.warning("%s Skipping it.", damage)
        if paths:
            raise AllCheckpointsDamaged(f"No checkpoint in {self._folder} is whole.")
        return None
