"""What a resume would overwrite is first kept in `earlier/step-N/`, which opens as a run of its own.

A finished result that is only being trained further is kept until the run finishes again. One whose steps are taken
a second time, since their checkpoint is gone, is kept for good.
"""

import filecmp
import itertools
import logging
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pronk.errors import NotWritten, Refused
from pronk.store.files import writing
from pronk.store.folder import SAVED, STEP, Folder
from pronk.store.metrics import read_rows
from pronk.system import platforms

log = logging.getLogger("pronk")

# These are only ever replaced whole, so a hard link keeps one, and takes no space.
REPLACED = ("run.json", "config.yaml", "result.json", "error.txt", "policy.pt", "checkpoints/best.pt", "league/*")
APPENDED = ("metrics.jsonl", "changes.jsonl")
UNTIL_FINISHED = ".until-finished"  # an empty file, in a copy that the run's next finish supersedes


def refuse_starting_over(folder: Folder, in_sweep: bool) -> None:
    """Refuse a run that has no whole checkpoint, if it once had one.

    A sweep needs its jobs, so in a sweep only a finished run is refused.
    """
    result = folder.read_result()
    finished = result is not None and result.status == "finished"
    never_saved = result is not None and result.failure == "unsaved"
    marks = (SAVED, f"checkpoints/{STEP}", *([] if never_saved else ["policy.pt"]))
    had_one = any(file for mark in marks for file in folder.path.glob(mark))
    if finished or (had_one and not in_sweep):
        raise Refused(
            f"{folder.path} has no whole checkpoint left, so it cannot be resumed, and is left as it is. Restore "
            f"checkpoints/, or train it again in a new folder with: pronk repeat {folder.path}"
        )


@dataclass(frozen=True)
class Earlier:
    """The copy of a finished run, for as long as a resume may have to put it back."""

    folder: Folder
    path: Path
    env_steps: int

    def put_back(self) -> bool:
        """Undo the resume, unless it has saved a further policy. This only renames, so it works on a full disk."""
        if _policy_steps(self.folder) > self.env_steps:
            return False
        with writing(self.folder.path):
            for name in ("run.json", "config.yaml", *APPENDED, "policy.pt", "checkpoints/best.pt", "result.json"):
                if (self.path / name).exists():
                    platforms.replace(self.path / name, self.folder.path / name)
                elif name == "changes.jsonl":
                    (self.folder.path / name).unlink(missing_ok=True)
        _remove(self.path)
        return True


def keep_earlier(folder: Folder, start: int) -> Earlier | None:
    """Keep what a resume from step `start` would overwrite. Return the copy if the run had finished."""
    result = folder.read_result()
    reached = max(_policy_steps(folder), result.env_steps if result and result.status == "finished" else 0)
    if not start:
        reached = max([reached, *(int(row["env_steps"]) for _, row in read_rows(folder.path))])
    finished = result is not None and result.is_final
    if not (finished or reached > start):
        return None
    try:
        path = (None if finished else _copy_with_policy(folder, reached)) or _copy(folder, reached)
        with writing(path):
            if reached > start:
                (path / UNTIL_FINISHED).unlink(missing_ok=True)
            else:
                (path / UNTIL_FINISHED).touch()
            for name in () if start else (SAVED, "policy.pt", "checkpoints/best.pt"):
                (folder.path / name).unlink(missing_ok=True)
    except NotWritten as error:
        raise NotWritten(f"The run was not resumed, and is as it was. {error}") from error
    if reached > start:
        log.warning(
            "The run goes back from step %d to step %d, for lack of a later checkpoint. What it had is kept in %s",
            *(reached, start, path),
        )
    return Earlier(folder, path, reached) if finished else None


def drop_superseded(folder: Folder) -> None:
    """Remove the copies that were kept only until the run finished again."""
    for mark in list(folder.path.glob(f"earlier/step-*/{UNTIL_FINISHED}")):
        _remove(mark.parent)


def _remove(copy: Path) -> None:
    shutil.rmtree(copy, ignore_errors=True)
    with suppress(OSError):  # The folder may hold other copies.
        copy.parent.rmdir()


def _policy_steps(folder: Folder) -> int:
    from pronk.store import archive

    with suppress(Refused):  # The file may be missing or damaged.
        return archive.read(folder.path / "policy.pt")["env_steps"]
    return 0


def _copy_with_policy(folder: Folder, env_steps: int) -> Path | None:
    """Return the copy that an interrupted resume has made already, if there is one."""
    own = folder.path / "policy.pt"
    kept = folder.path.glob(f"earlier/step-{env_steps}*/policy.pt") if own.exists() else ()
    return next((file.parent for file in kept if filecmp.cmp(file, own, shallow=False)), None)


def _copy(folder: Folder, env_steps: int) -> Path:
    home = folder.path / "earlier"
    names = (f"step-{env_steps}" + f"_{count}" * (count > 1) for count in itertools.count(1))
    path = next(home / name for name in names if not (home / name).exists())
    partial = home / ".step.partial"
    shutil.rmtree(partial, ignore_errors=True)  # A kill may have left one.
    try:
        with writing(path):
            for file in (one for pattern in (*REPLACED, *APPENDED) for one in folder.path.glob(pattern)):
                if file.is_file():
                    _keep(file, partial / file.relative_to(folder.path))
            partial.rename(path)
    except NotWritten:
        _remove(partial)
        raise
    return path


def _keep(file: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    if file.name not in APPENDED:
        with suppress(OSError):  # Not every file system has hard links.
            os.link(file, copy)
            return
    shutil.copyfile(file, copy)
