"""A comparison as files: three charts, a CSV of the runs, and one HTML page that needs nothing else."""

import base64
import csv
import html
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from matplotlib.typing import ColorType

from pronk.errors import Refused
from pronk.store.files import write_bytes, writing
from pronk.sweeps import statistics
from pronk.sweeps.analysis import Comparison
from pronk.sweeps.groups import Group

MOST_DRAWN = 10  # settings
FILES = ("report.html", "runs.csv", "return_by_steps.png", "return_by_time.png", "speed_by_lag.png")
COLUMNS = (
    "setting", "seed", "status", "return", "steps_to_target", "seconds_to_target",
    "env_steps", "steps_per_second", "lag_mean", "folder", "error",
)  # fmt: skip
STYLE = """body{font:15px/1.45 system-ui,sans-serif;max-width:1100px;margin:2em auto;padding:0 1em;color:#222}
table{border-collapse:collapse}td,th{padding:.3em .8em;text-align:right;border-bottom:1px solid #ddd}
td:first-child,th:first-child{text-align:left}img{max-width:100%;width:800px;display:block;margin:1.5em 0}"""
METHOD = (
    "Returns are final evaluations, as interquartile means over seeds with percentile-bootstrap intervals. "
    "Curves and times to the target use the mean return of the last 100 training episodes."
)


def write_report(comparison: Comparison, out: Path) -> None:
    _refuse_others_files(out)
    files: dict[str, bytes] = {}
    drawn = [group for group in comparison.groups if group.scored][:MOST_DRAWN]
    charts = {
        "return_by_steps": _curves(drawn, "env_steps", "env steps", comparison.target),
        "return_by_time": _curves(drawn, "train_seconds", "seconds of training", comparison.target),
        "speed_by_lag": _speeds(drawn),
    }
    images = []
    for name, figure in charts.items():
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
            figure.savefig(picture := io.BytesIO(), format="png", dpi=130)
        files[f"{name}.png"] = picture.getvalue()
        data = base64.b64encode(picture.getvalue()).decode()
        images.append(f'<img alt="{name.replace("_", " ")}" src="data:image/png;base64,{data}">')
    files["runs.csv"] = _csv(comparison).encode("utf-8-sig")
    header, *rows = comparison.table
    table = _cells("th", header) + "".join(_cells("td", row) for row in rows)
    notes = [*comparison.notes, METHOD] + [f"The charts show the best {MOST_DRAWN} settings."] * (
        len(rows) > MOST_DRAWN
    )
    title = html.escape(comparison.title)
    page = (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><style>{STYLE}</style>'
        f"<h1>{title}</h1><table>{table}</table>{''.join(f'<p>{html.escape(note)}</p>' for note in notes)}"
        f"{''.join(images)}</html>"
    )
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
    for name, content in ({"report.html": page.encode()} | files).items():  # the page first: it marks them as pronk's
        write_bytes(out / name, content)


def _refuse_others_files(out: Path) -> None:
    page = out / "report.html"
    ours = page.is_file() and STYLE.partition("\n")[0].encode() in page.read_bytes()
    if not ours and (taken := [name for name in FILES if (out / name).exists()]):
        raise Refused(
            f"{out / taken[0]} is not from a report of pronk's, and would be replaced. Move it, or give --out."
        )


def _cells(tag: str, row: list[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in row)}</tr>"


def _axes(x_label: str, y_label: str, groups: int) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(8, 4 + 0.2 * groups), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _legend(figure: Figure, handles: Sequence[Artist], groups: list[Group]) -> Figure:
    if handles:
        legend = figure.legend(
            handles, [group.name[:90] for group in groups], loc="outside lower center", frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def draw_band(axes: Axes, curves: list[np.ndarray], colour: ColorType) -> Artist:
    """The IQM of `[2, N]` curves over the span that all of them cover, with its interval if there are enough."""
    curves = [curve for curve in curves if curve.size] or [np.full((2, 1), np.nan)]
    xs = np.linspace(max(curve[0, 0] for curve in curves), min(curve[0, -1] for curve in curves), 100)
    returns = np.stack([np.interp(xs, *curve) for curve in curves], -1)
    if len(curves) >= statistics.FEWEST_SEEDS:
        axes.fill_between(xs, *statistics.iqm_interval(returns, 500), color=colour, alpha=0.18, linewidth=0)
    return axes.plot(xs, statistics.iqm(returns), color=colour)[0]


def _curves(groups: list[Group], x: str, label: str, target: float | None) -> Figure:
    figure, axes = _axes(label, "training return", len(groups))
    lines = [
        draw_band(axes, [run.curve(x) for run in group.scored], colormaps["tab10"](i)) for i, group in enumerate(groups)
    ]
    if target is not None:
        axes.axhline(target, color="grey", linestyle=":", linewidth=1)
    if x == "env_steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return _legend(figure, lines, groups)


def _speeds(groups: list[Group]) -> Figure:
    figure, axes = _axes("mean lag (versions)", "steps per second", len(groups))
    dots = []
    for index, group in enumerate(groups):
        points = [(run.lag, run.result.steps_per_second) for run in group.scored if run.result]
        dots.append(axes.scatter(*zip(*points, strict=True), color=colormaps["tab10"](index)))
    axes.set_ylim(0, axes.get_ylim()[1] * 1.1)
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    return _legend(figure, dots, groups)


def _csv(comparison: Comparison) -> str:
    with io.StringIO(newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for group in comparison.groups:
            for run in group.runs:
                target, result = comparison.target, run.result
                reached = [None if target is None else run.reaches(target, x) for x in ("env_steps", "train_seconds")]
                row = [group.name, run.params["seed"], run.folder.outcome(), run.score, *reached]
                row += [result and result.env_steps, result and result.steps_per_second, run.lag]
                writer.writerow(map(_as_cell, [*row, str(run.folder.path), result and result.error]))
        return file.getvalue()


def _as_cell(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless a quote comes first."""
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
