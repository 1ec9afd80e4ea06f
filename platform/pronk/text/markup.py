"""A table as text, HTML, Markdown, LaTeX or CSV, in which a user's text stays text. Its first row is its header."""

import csv
import html
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

Table = Sequence[Sequence[str]]

LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", '"': r'\texttt{"}', "`": r"\`{}", "[": "{[}", "*": "{*}", "-": "{-}",
}  # fmt: skip
MARKDOWN = r"[\\`*_\[\]<>|&~$]"  # the characters to escape
ACCENTS = "\u0300\u0301\u0302\u0303\u0308"  # those that LaTeX sets with no package


def as_text(table: Table, left: int = 1) -> str:
    """Format a table for a terminal. The first `left` columns are aligned left, and the rest right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    text = io.StringIO()
    for index, name in enumerate(table[0]):
        grid.add_column(Text(name), justify="left" if index < left else "right", overflow="fold")
    for row in table[1:]:
        grid.add_row(*map(Text, row))
    terminal = Console(force_jupyter=False)
    Console(file=text, width=terminal.width if terminal.is_terminal else 300, force_jupyter=False).print(grid)
    drawn = text.getvalue().replace("─", "-") if terminal.options.ascii_only else text.getvalue()
    return "\n".join(line.rstrip() for line in drawn.splitlines())


def as_html(table: Table) -> str:
    def cells(tag: str, row: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in row)}</tr>"

    return f"<table>{cells('th', table[0])}{''.join(cells('td', row) for row in table[1:])}</table>"


def as_markdown(table: Table, left: int = 1) -> str:
    header, *rows = ([re.sub(MARKDOWN, r"\\\g<0>", " ".join(cell.split())) for cell in row] for row in table)
    rule = [":--"] * left + ["--:"] * (len(header) - left)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def as_latex(table: Table, left: int = 1) -> str:
    """Format a table as a `tabular` that needs no package."""
    header, *rows = (" & ".join("".join(map(_latex, " ".join(cell.split()))) for cell in row) + r" \\" for row in table)
    columns = "l" * left + "r" * (len(table[0]) - left)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _latex(character: str) -> str:
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isprintable() and (not marks or (ord(character) < 256 and marks[0] in ACCENTS)):
        return LATEX.get(character, character)
    return f"(U+{ord(character):04X})"  # pdflatex would stop at the character itself.


def as_csv(rows: Iterable[Iterable[Any]]) -> bytes:
    with io.StringIO(newline="") as file:
        csv.writer(file).writerows(map(_as_cell, row) for row in rows)
        return file.getvalue().encode("utf-8-sig")


def _as_cell(value: Any) -> Any:
    """Make a value safe for a spreadsheet, which runs text that starts like a formula unless a quote comes first."""
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
