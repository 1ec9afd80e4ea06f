"""`pronk ls`: list runs and sweeps."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pronk.analysis.groups import ENV_KEYS, label, naming_keys
from pronk.analysis.records import Record
from pronk.commands.arguments import Parser
from pronk.errors import Refused
from pronk.store.folder import Folder
from pronk.text.markup import as_text
from pronk.tracking.display import number, say, short

log = logging.getLogger("pronk")

TAGS = "tracking.tags."
UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


@dataclass
class Entry:
    """One row of the listing: a run or a sweep."""

    folder: Folder
    runs: list[Record]  # the run itself, or a sweep's jobs

    @property
    def tags(self) -> list[str]:
        params = self.runs[0].params
        return [f"{key.removeprefix(TAGS)}={value}" for key, value in params.items() if key.startswith(TAGS)]

    @property
    def changed(self) -> float:
        files = (run.folder.path / name for run in self.runs for name in ("config.yaml", "metrics.jsonl"))
        return max(file.stat().st_mtime for file in files if file.exists())


def list_runs(arguments: list[str]) -> int:
    """List runs and sweeps, the newest last. Given a sweep, list its jobs."""
    parser = Parser("pronk ls", description=list_runs.__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="where to look (default: here, and all of outputs/)")
    parser.add_argument("--tag", action="append", default=[], help="only those with this NAME or NAME=VALUE")
    options = parser.parse_args(arguments)
    if missing := [folder for folder in options.folders if not folder.is_dir()]:
        raise Refused(f"{missing[0]} is not a folder.")
    paths = [path for folder in options.folders for path in _search(folder)]
    if not options.folders:
        paths = [*_search(Path("outputs")), *(file.parent for file in Path().glob("*/run.json"))]
    entries = [
        entry
        for entry in _read(dict.fromkeys(path.resolve() for path in paths))
        if all(any(f"{tag}=".startswith(f"{wanted}=") for tag in entry.tags) for wanted in options.tag)
    ]
    say(as_text(_table(sorted(entries, key=lambda entry: entry.changed)), left=7) if entries else "No runs found.")
    return 0


def _search(top: Path, given: bool = True) -> Iterator[Path]:
    if Folder(top).is_pronks and not (given and Folder(top).is_sweep):
        yield top
    elif top.is_dir():
        for inner in sorted(top.iterdir()):
            if not inner.is_symlink():
                yield from _search(inner, given=False)


def _read(paths: dict[Path, None]) -> Iterator[Entry]:
    for folder in (folder for folder in map(Folder, paths) if folder.is_pronks and folder.has_begun):
        try:
            if runs := Record.read_all(folder.jobs if folder.is_sweep else [folder]):
                yield Entry(folder, runs)
        except Refused as refusal:
            log.warning(str(refusal))


def _table(entries: Sequence[Entry]) -> list[list[str]]:
    singles = [entry.runs[0] for entry in entries if not entry.folder.is_sweep]
    keys = [key for key in ENV_KEYS if len({run.params[key] for run in singles}) > 1]
    keys += [key for key in naming_keys(singles) if key != "name"] + ["seed"] * (len({r.seed for r in singles}) > 1)
    rows = [["folder", "name", "status", "return", "age", "differs", "tags"]]
    for entry in entries:
        folder = entry.folder
        runs = entry.runs
        returns = [one for run in runs if run.result and (one := run.result.final_return) is not None]
        scores = " to ".join(dict.fromkeys(map(number, (min(returns), max(returns))))) if returns else "-"
        differs = label(runs[0], keys)
        if folder.is_sweep:
            differs = f"{len(runs)} jobs: " + ", ".join(naming_keys(runs) or ["seed"])
            scores = scores if len({run.env for run in runs}) == 1 else "several envs"
        name = runs[0].params.get("name") or ""
        rows.append([short(folder.path), name, _status(entry), scores, _age(entry), differs, ", ".join(entry.tags)])
    kept = [index for index in range(len(rows[0])) if any(row[index] for row in rows[1:])]
    return [[row[index] for index in kept] for row in rows]


def _status(entry: Entry) -> str:
    outcome = entry.folder.sweep_outcome() if entry.folder.is_sweep else entry.runs[0].outcome
    return "running" if outcome == "unfinished" and entry.folder.is_in_use else outcome


def _age(entry: Entry) -> str:
    seconds = max(1.0, time.time() - entry.changed)
    return next(f"{seconds // length:.0f} {unit}" for unit, length in UNITS if seconds >= length)
