"""Compare runs: write the report, and lay its table out for the terminal."""

import io
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pronk.store.folder import Folder
from pronk.sweeps.analysis import analyse
from pronk.tracking.display import short


def compare(folders: Sequence[Folder], out: Path, target: float | None, title: str) -> str:
    """Write the report into `out`, and return its text for the terminal."""
    from pronk.sweeps.report import write_report

    comparison = analyse(folders, target, title)
    write_report(comparison, out)
    header, *rows = comparison.table
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(Text(name), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    text = io.StringIO()
    Console(file=text, width=Console().width if Console().is_terminal else 200).print(table)
    lines = [line.rstrip() for line in text.getvalue().splitlines()]
    return "\n".join(["", *lines, "", *comparison.notes, f"Report  {short(out / 'report.html')}"])
