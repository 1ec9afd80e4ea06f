"""Checkpoints: written atomically, CPU tensors and plain values only, and read without running pickled code."""

import logging
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from pronk.errors import Refused
from pronk.store.folder import check_format, replacing
from pronk.store.migrations import FORMAT, migrate

log = logging.getLogger("pronk")

POLICY_KEYS = ("env_steps", "policies")  # the part of a checkpoint that is enough to act


class Damaged(Refused):
    pass


def on_cpu(tree: Any) -> Any:
    """A copy that shares nothing with the learner, and no view drags its whole buffer into."""
    if isinstance(tree, torch.Tensor):
        return tree.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    if isinstance(tree, dict):
        return {key: on_cpu(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(on_cpu(value) for value in tree)
    return tree


def write(path: Path, state: dict[str, Any]) -> None:
    with replacing(path) as file:
        try:
            torch.save({"format": FORMAT} | on_cpu(state), file)
        except RuntimeError as error:  # how torch reports a full disk
            raise OSError(f"{path} cannot be written: {error.__context__ or error}") from error


def read(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():  # torch itself does not check the checksums
                raise zipfile.BadZipFile(f"{member} fails its checksum")
        state = torch.load(path, map_location="cpu", weights_only=True)
        version = state["format"]
    except (
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
    ) as error:
        raise Damaged(f"{path} is not a whole checkpoint ({str(error).splitlines()[0][:80]}).") from error
    check_format(version, path, FORMAT)
    return migrate(state)


class Checkpoints:
    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / "checkpoints"
        self.best = self._folder / "best.pt"

    def _steps(self) -> list[Path]:
        return sorted(self._folder.glob("step-*.pt"))

    def save(self, state: dict[str, Any], keep: int) -> None:
        """Older checkpoints go only once the new one is whole."""
        path = self._folder / f"step-{state['env_steps']:015d}.pt"
        write(path, state)
        for torn in self._folder.glob(".*.partial"):  # left by a kill during a save
            torn.unlink()
        # Any that are further on than this one were found damaged when the run was resumed.
        for old in [one for one in self._steps() if one > path] + [one for one in self._steps() if one <= path][:-keep]:
            old.unlink()

    def latest(self) -> dict[str, Any] | None:
        """The newest whole checkpoint, or None if the run has not saved any."""
        paths = self._steps()
        for path in reversed(paths):
            try:
                return read(path)
            except Damaged as damage:
                log.warning("%s Skipping it.", damage)
        if paths:
            raise Refused(f"No checkpoint in {self._folder} is whole. Remove them to start the run again.")
        return None
