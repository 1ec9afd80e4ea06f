"""The pieces of a run's replay buffers, in `checkpoints/replay/`. All its checkpoints share them, and name theirs."""

import logging
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from pronk.errors import NotWritten
from pronk.store import archive
from pronk.store.files import writing

log = logging.getLogger("pronk")

PIECE = "[0-9a-f]" * 32 + ".pt"


def _rings(checkpoint: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for learner in checkpoint.get("learners", ()):
        yield from learner["replay"]["rings"].values() if learner.get("replay") else ()


def piece_names(checkpoint: Mapping[str, Any]) -> set[str]:
    return {piece["name"] for ring in _rings(checkpoint) for piece in ring["pieces"]}


class ReplayFiles:
    """The files that hold the pieces of a run's replay buffers."""

    def __init__(self, checkpoints: Path) -> None:
        self._folder = checkpoints / "replay"
        self._unwritten: dict[str, Any] = {}

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.pt"

    def take_from(self, checkpoint: Mapping[str, Any]) -> None:
        """Move a checkpoint's replay pieces into files. A learner gives each only once, so keep any that fail."""
        for piece in (piece for ring in _rings(checkpoint) for piece in ring["pieces"]):
            if piece["name"] and (data := piece.pop("data", None)) and not self._path(piece["name"]).exists():
                self._unwritten[piece["name"]] = data
        needed = piece_names(checkpoint)
        self._unwritten = {name: data for name, data in self._unwritten.items() if name in needed}
        try:
            for name in list(self._unwritten):
                with writing(self._folder):
                    self._folder.mkdir(exist_ok=True)
                archive.write(self._path(name), {"data": self._unwritten[name]})
                del self._unwritten[name]
        except NotWritten as error:
            log.warning("The replay buffer's newest rows were not saved. %s", error)

    def fill(self, checkpoint: Mapping[str, Any]) -> None:
        """Give a checkpoint's pieces their data, mapped from their files. A damaged one costs only its own rows."""
        for ring in _rings(checkpoint):
            whole = [self._fill(piece) for piece in ring["pieces"]]
            slots = torch.tensor([piece["slots"] for piece in ring["pieces"]], dtype=torch.int64)
            kept = torch.tensor(whole, dtype=torch.bool).repeat_interleave(slots)
            ring["priorities"] = ring["priorities"][..., kept[len(kept) - ring["priorities"].shape[-1] :]]
            ring["pieces"] = [piece for piece in ring["pieces"] if "data" in piece]

    def _fill(self, piece: dict[str, Any]) -> bool:
        try:
            if "data" not in piece:
                piece["data"] = archive.read(self._path(piece["name"]), mapped=True)["data"]
        except archive.Damaged as damage:
            log.warning("%s The replay buffer goes on without its rows.", damage)
        return "data" in piece

    @property
    def exist(self) -> bool:
        return self._folder.exists()

    def files(self, names: Collection[str]) -> list[Path]:
        return [file for file in self._folder.glob(PIECE) if file.stem in names]

    def keep_only(self, names: Collection[str]) -> None:
        for file in [*self._folder.glob(PIECE), *self._folder.glob(f".{PIECE}.partial")]:
            if file.stem not in names:
                file.unlink()
