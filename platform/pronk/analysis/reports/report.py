"""A comparison as files: one HTML page that needs nothing else, and its charts and tables for a paper."""

import base64
import html
import io
import json
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from pronk.analysis import statistics, tables
from pronk.analysis.comparison import REPORT, Comparison
from pronk.analysis.reports import charts, lineage_charts
from pronk.errors import Refused
from pronk.store.files import write_together, writing
from pronk.text import markup

CHARTS = ("scores", "return_by_steps", "return_by_time", "speed_by_lag", "profile", "settings", "lineage", "schedule")
PICTURES = tuple(f"{name}.{kind}" for name in CHARTS for kind in ("png", "pdf"))
FILES = (*REPORT, *PICTURES)
STYLE = """body{font:15px/1.45 system-ui,sans-serif;max-width:1100px;margin:2em auto;padding:0 1em;color:#222}
table{border-collapse:collapse}td,th{padding:.3em .8em;text-align:right;border-bottom:1px solid #ddd}
td:first-child,th:first-child{text-align:left}
img{max-width:100%;width:500px;margin:1.5em 1.5em 0 0;vertical-align:top}"""
METHOD = (
    "Scores are interquartile means over seeds. From 10 runs up they have intervals, and below that each run is shown. "
    "A verdict comes from rank tests, in which a run that diverged or crashed is last, and the chance of any false one "
    "is at most 5%. Curves and times to the target use the returns of the training episodes. Over several "
    "envs, 0 is a random policy and 1 the env's reward threshold; where one is not known, the runs' quartile stands in."
)


def write_report(comparison: Comparison, out: Path) -> None:
    refuse_others_files(out, FILES)
    files = _pictures(comparison)
    analysis = comparison.analysis
    left = 1 + (len(analysis.envs) > 1)
    page = _page(comparison, files)
    files["runs.csv"] = markup.as_csv(tables.runs(comparison.analyses))
    files["curves.csv"] = markup.as_csv(tables.curves(comparison.analyses))
    files["table.tex"] = markup.as_latex([row[: left + 3] for row in comparison.table], left).encode()
    files["tasks.tex"] = markup.as_latex(tasks := tables.by_task(analysis)).encode()
    files["tasks.md"] = markup.as_markdown(tasks).encode()
    files["comparison.json"] = _json(comparison).encode()
    write_files(out, page, files, PICTURES)


def write_files(out: Path, page: str, files: Mapping[str, bytes], optional: Sequence[str]) -> None:
    """Write a report, and remove those of the `optional` files that only an earlier one had."""
    files = {"report.html": page.encode(), **files}  # The page comes first, since it marks them as pronk's.
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
        write_together({out / name: content for name, content in reversed(files.items())})  # The last is renamed first.
        for name in set(optional) - files.keys():
            (out / name).unlink(missing_ok=True)


def refuse_others_files(out: Path, files: Sequence[str]) -> None:
    if out.exists() and not out.is_dir():
        raise Refused(f"--out {out} is not a folder.")
    page = out / "report.html"
    ours = page.is_file() and STYLE.partition("\n")[0].encode() in page.read_bytes()
    if not ours and (taken := [name for name in files if (out / name).exists()]):
        raise Refused(
            f"{out / taken[0]} is not from a report of pronk's, and would be replaced. Move it, or give --out."
        )


def _pictures(comparison: Comparison) -> dict[str, bytes]:
    with drawing():
        figures = lineage_charts.draw(comparison.lineage) if comparison.lineage else {}
        return as_pictures(figures | charts.draw(comparison.analysis, None if figures else comparison.trials))


@contextmanager
def drawing() -> Iterator[None]:
    with matplotlib.rc_context(charts.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A name may be in a script that the font lacks.
        yield


def as_pictures(figures: Mapping[str, Figure]) -> dict[str, bytes]:
    """Render each figure as a PNG and a PDF, by file name."""
    files = {}
    for name, figure in figures.items():
        for kind in ("png", "pdf"):
            figure.savefig(picture := io.BytesIO(), format=kind, dpi=220)
            figure.set_layout_engine("none")  # The first save has laid it out.
            files[f"{name}.{kind}"] = picture.getvalue()
    return files


def as_image(name: str, png: bytes, attributes: str = "") -> str:
    words = html.escape(Path(name).stem.replace("_", " "))
    return f'<img alt="{words}" src="data:image/png;base64,{base64.b64encode(png).decode()}"{attributes}>'


def as_page(title: str, body: str) -> str:
    """Make a whole HTML page. `title` is plain text, and `body` is HTML."""
    title = html.escape(title)
    head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><style>{STYLE}</style>'
    return f"{head}<h1>{title}</h1>{body}</html>"


def _page(comparison: Comparison, pictures: dict[str, bytes]) -> str:
    notes = [METHOD]
    if len(comparison.analysis.scored) > charts.MOST_DRAWN:
        notes.append(f"The charts show the best {charts.MOST_DRAWN} settings.")
    trials = "".join(f"<h2>Trials</h2>{markup.as_html(tables.summary(one))}" for one in comparison.analyses[1:])
    images = "".join(as_image(name, data) for name, data in pictures.items() if name.endswith(".png"))
    return as_page(comparison.title, f"{comparison._repr_html_()}{images}<p>{' '.join(notes)}</p>{trials}")


def _json(comparison: Comparison) -> str:
    """Format a comparison as JSON. That has no infinity, so a target that was never reached is null."""

    def finite(value: object) -> object:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    analysis = comparison.analysis

    def plain(standings: np.ndarray, sign: int) -> list[float | None]:
        return [sign * one if statistics.is_score(one) else None for one in standings.tolist()]

    groups = {}
    for group in analysis.groups:
        ends = statistics.iqm_interval(analysis.sample(group))
        finished = {env: own[~statistics.has_failed(own)] for env, own in group.scores.items()}
        groups[group.name] = {
            "scores": {env: plain(own, analysis.measure.sign) for env, own in finished.items()},
            "failed": group.failed,
            "over_budget": group.over_budget,
            "interval": None if ends is None else plain(ends[:: analysis.sign], analysis.sign),
        }
    content = {
        "verdict": comparison.verdict,
        "metric": analysis.measure.name,
        "direction": "maximize" if analysis.measure.sign > 0 else "minimize",
        "random_returns": analysis.random,
        "groups": groups,
        "pairs": [{key: finite(value) for key, value in vars(pair).items()} for pair in comparison.pairs],
    }
    return json.dumps(content, indent=2) + "\n"
