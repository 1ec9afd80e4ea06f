"""An analysis as charts. Each is one column of a paper wide, and tells its groups apart without colour."""

import dataclasses
import itertools
import math
import textwrap
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator

from pronk.analysis import statistics
from pronk.analysis.analysis import Analysis
from pronk.analysis.groups import RunGroup, naming_keys, text
from pronk.analysis.measure import EVALUATED
from pronk.store.metrics import RETURN

WIDTH = 3.4  # inches, the width of a paper's column
PANEL = 1.6  # inches, the height of a panel
LINE = 0.135  # inches, the height of a line of text
MOST_DRAWN = 10  # groups
NEAR = 0.5  # A level is drawn if it is within this share of the data's height from the data.
MOST_NORMALISED = 3  # the right edge of a profile, which one lucky run must not push away
STYLE: dict[str, Any] = {
    "font.size": 8, "axes.titlesize": 8, "xtick.labelsize": 7, "ytick.labelsize": 7, "legend.fontsize": 7,
    "figure.labelsize": 8, "axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "grid.alpha": 0.25,
    "lines.linewidth": 1.1, "lines.markersize": 3.5, "pdf.fonttype": 42, "text.parse_math": False, "text.usetex": False,
}  # fmt: skip
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#000000", "#cc79a7", "#e69f00", "#56b4e9")  # for colour-blind readers too
DASHES = ("-", "--", "-.", ":")
MARKERS = "os^Dv<>pPX"


def draw(analysis: Analysis, trials: Analysis | None = None) -> dict[str, Figure]:
    """Return the charts by name. Call this, and save the charts, under `STYLE`."""
    groups = analysis.scored[:MOST_DRAWN]
    places = place_looks([group.name for group in groups], analysis.labelled)
    groups = [dataclasses.replace(group, look=places[group.name]) for group in groups]
    charts = {
        "scores": _scores(analysis, groups),
        "return_by_steps": _curves(analysis, groups, "env_steps", "env steps"),
        "return_by_time": _curves(analysis, groups, "train_seconds", "seconds of training"),
        "speed_by_lag": _speeds(groups),
    }
    if len(analysis.envs) > 1:
        charts["profile"] = _profile(analysis, groups)
    if trials:
        charts["settings"] = _settings(trials)
    return charts


def look(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % len(DASHES)], "marker": MARKERS[index]}


def place_looks(names: Sequence[str], first: Sequence[str] = ()) -> dict[str, int]:
    """Give each name a look that does not depend on its rank: by its place among `first`, or else by its own hash."""
    places = {name: index for index, name in enumerate(first[: len(MARKERS)]) if name in names}
    count = max(len(COLOURS), len(names), *(index + 1 for index in places.values()))
    for name in sorted(set(names) - places.keys()):
        wanted = zlib.crc32(name.encode(errors="replace")) % len(COLOURS)
        places[name] = next(one % count for one in itertools.count(wanted) if one % count not in places.values())
    return places


def _wrapped(name: str, width: int) -> str:
    return "\n".join(textwrap.wrap(name[:150].replace(",", ", "), width))


def _panels(count: int, groups: Sequence[RunGroup] = (), height: float = PANEL) -> tuple[Figure, list[Axes]]:
    """Make a figure of `count` panels, with a legend of `groups` below them."""
    names = [_wrapped(group.name + f" ({group.failed} failed)" * bool(group.failed), 52) for group in groups]
    across = 1 + (count > 3)
    keyed = 2 if all(len(name) < 22 for name in names) else 1
    down = math.ceil(count / across)
    lines = math.ceil(sum(name.count("\n") + 1.3 for name in names) / keyed)
    figure = Figure(figsize=(WIDTH, 0.45 + down * height / across**0.5 + LINE * lines), layout="constrained")
    panels = [figure.add_subplot(down, across, index + 1) for index in range(count)]
    for axes in panels:
        axes.xaxis.set_major_locator(MaxNLocator(5 // across + 1))
    if groups:
        handles = [Line2D([], [], **look(group.look)) for group in groups]
        figure.legend(handles, names, loc="outside lower center", ncols=keyed, frameon=False, handlelength=3.2)
    return figure, panels


def draw_band(axes: Axes, curves: Sequence[np.ndarray], index: int, failed: Sequence[np.ndarray] = ()) -> None:
    """Draw the IQM of `[2, N]` curves over the span that all of them cover, with its interval or else each curve.

    A cross ends the curve of each run that `failed`. The IQM is then of the others alone, and so has no interval.
    """
    thin = {"color": look(index)["color"], "linewidth": 0.4, "alpha": 0.45}
    for curve in (curve for curve in failed if curve.size):
        axes.plot(*curve, marker="x", markevery=[-1], **thin | {"alpha": 0.8})
    if not (curves := [curve for curve in curves if curve.size]):
        return
    xs = np.linspace(max(curve[0, 0] for curve in curves), min(curve[0, -1] for curve in curves), 100)
    values = np.stack([np.interp(xs, *curve) for curve in curves], -1)
    ends = None
    if statistics.has_interval([values[0]]) and not failed:
        ends = np.array([statistics.iqm_interval([row], 1000) for row in values]).T
    elif len(curves) > 1:
        axes.plot(xs, values, **thin)
    _line(axes, xs, statistics.iqm(values), ends, index)


def _line(axes: Axes, xs: np.ndarray, ys: np.ndarray, ends: np.ndarray | None, index: int) -> None:
    if ends is not None:
        axes.fill_between(xs, *ends, color=look(index)["color"], alpha=0.15, linewidth=0)
    axes.plot(xs, ys, markevery=(4 + 5 * index % 20, 20), **look(index))


def mark_level(axes: Axes, level: float | None, name: str) -> None:
    """Draw a line at a level. One so far from the data that it would flatten them is only named, at that edge."""
    if level is None:
        return
    low, high = axes.dataLim.intervaly
    small: dict[str, Any] = {"fontsize": 6, "color": "0.3"}
    if high > low and not low - NEAR * (high - low) <= level <= high + NEAR * (high - low):
        edge, side, word = (1, "top", "above") if level > high else (0, "bottom", "below")
        axes.text(1, edge, f"{name} {level:.4g}, {word}", transform=axes.transAxes, ha="right", va=side, **small)
        return
    axes.axhline(level, color="grey", linewidth=0.6, zorder=1)
    axes.annotate(name, (1, level), (2, 0), axes.get_yaxis_transform(), "offset points", va="center", **small)


def _curves(analysis: Analysis, groups: Sequence[RunGroup], x: str, label: str) -> Figure:
    """Draw the curves of the measure if it is logged as a run goes on, and otherwise of the training return."""
    name = analysis.measure.name
    name = EVALUATED if name == "eval_auc" else name
    y = name if name != x and any(run.curve(x, name).shape[1] > 1 for run in analysis.runs) else RETURN
    figure, panels = _panels(len(analysis.envs), groups)
    for axes, env in zip(panels, analysis.envs, strict=True):
        for group in groups:
            finished = [run.curve(x, y) for run in group.on(env) if run.outcome == "finished"]
            draw_band(axes, finished, group.look, [run.curve(x, y) for run in group.on(env) if run.own_fault])
        if y.endswith("/return_mean"):
            mark_level(axes, analysis.targets[env], "target")
            mark_level(axes, analysis.random.get(env), "random")
        if x == "env_steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_title(_wrapped(env, 48 if len(panels) < 4 else 22))
    for axes in panels[-1 - (len(panels) > 3) :]:
        axes.set_xlabel(label)
    figure.supylabel("training return" if y == RETURN else y)
    return figure


def _drawn(analysis: Analysis, standings: Any) -> np.ndarray:
    """Convert standings to the measure's own units. A stand-in becomes NaN, which is not drawn."""
    return np.where(statistics.is_score(np.asarray(standings)), analysis.sign * np.asarray(standings), np.nan)


def _scores(analysis: Analysis, groups: Sequence[RunGroup]) -> Figure:
    """Draw what the verdict rests on: each run's score, and each group's IQM with its interval."""
    groups = [group for group in groups if analysis.sample(group)]
    several = len(analysis.envs) > 1
    names = [_wrapped(group.name, 24) for group in groups]
    tallest = max((name.count("\n") + 2 for name in names), default=2)
    figure, (axes,) = _panels(1, height=0.5 + LINE * tallest * len(groups))
    any_interval = False
    for index, group in enumerate(groups):
        sample = analysis.sample(group)
        scores = np.concatenate(sample)
        axes.plot(
            _drawn(analysis, scores), index + np.linspace(0.15, 0.3, len(scores)), ".", color="0.45", markersize=2
        )
        if (ends := statistics.iqm_interval(sample)) is not None and statistics.is_score(ends).all():
            axes.plot(_drawn(analysis, ends), [index] * 2, color=look(group.look)["color"], linewidth=2)
            any_interval = True
        axes.plot(_drawn(analysis, statistics.pooled_iqm(sample)), index, **look(group.look), markersize=5.5)
        counts = {
            "failed": group.failed,
            "over budget": group.over_budget,
            "never": sum((own == statistics.NEVER).sum() for own in group.scores.values()),
        }
        if missing := ", ".join(f"{count} {what}" for what, count in counts.items() if count):
            names[index] += f"\n({missing})"
    axes.set_yticks(range(len(groups)), names)
    axes.set_ylim(max(1, len(groups)) - 0.4, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    if axes.get_xlim()[1] >= 1e4:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supxlabel(
        f"{'normalised ' * several}{analysis.measure.words}: runs, IQM{', 95% interval' * any_interval}", fontsize=7
    )
    return figure


def _profile(analysis: Analysis, groups: Sequence[RunGroup]) -> Figure:
    figure, (axes,) = _panels(1, groups)
    samples = [analysis.sample(group) for group in groups]
    every = [score for sample in samples for scores in sample for score in scores]
    thresholds = np.linspace(min([0, *every]), min(max([1, *every]), MOST_NORMALISED), 100)
    for group, sample in zip(groups, samples, strict=True):
        if sample:
            _line(axes, thresholds, *statistics.profile(sample, thresholds), group.look)
    axes.set(xlabel=f"normalised {analysis.measure.words}", ylabel="share of runs above it", ylim=(-0.03, 1.03))
    return figure


def _speeds(groups: Sequence[RunGroup]) -> Figure:
    figure, (axes,) = _panels(1, groups)
    for group in groups:
        points = [(r.lag, r.result.steps_per_second) for r in group.runs if r.result and r.outcome == "finished"]
        axes.plot(*zip(*points, strict=True), **look(group.look) | {"linestyle": ""})
    most = max(1, axes.get_xlim()[1])
    axes.set_xlim(-0.04 * most, most)
    axes.set(xlabel="mean lag (updates)", ylabel="steps per second", ylim=(0, axes.get_ylim()[1] * 1.1))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def _settings(trials: Analysis) -> Figure:
    """Draw each setting of a search against the score. A trial with no score is a cross on the axis."""
    keys = naming_keys(trials.runs) or ["algo.name"]
    figure, panels = _panels(len(keys), height=1.3)
    samples = [trials.sample(group) for group in trials.groups]
    scores = _drawn(trials, [statistics.pooled_iqm(sample) if sample else statistics.FAILED for sample in samples])
    for axes, key in zip(panels, keys, strict=True):
        words = [text(group.runs[0], key).partition("->")[0] for group in trials.groups]
        try:
            xs = np.array(list(map(float, words)))
            if xs.min() > 0 and xs.max() > 20 * xs.min():
                axes.semilogx()
                axes.minorticks_off()  # Their labels are written in TeX, which is off.
                axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if xs.max() < 300 * xs.min() else (1,), numticks=6))
                axes.xaxis.set_major_formatter("{x:g}")
        except ValueError:
            choices = sorted(set(words))
            xs = np.array(list(map(choices.index, words)))
            axes.set_xticks(range(len(choices)), [_wrapped(one, max(6, 36 // len(choices))) for one in choices])
        lost = list(itertools.compress(xs, ~np.isfinite(scores)))
        axes.plot(xs, scores, **look(0) | {"linestyle": ""})
        axes.plot(xs[:1], scores[:1], "k*", markersize=8)
        if lost:
            axes.plot(lost, [0] * len(lost), "x", color="0.3", transform=axes.get_xaxis_transform(), clip_on=False)
        axes.set_xlabel(key)
        axes.margins(0.08)
    figure.supylabel(trials.measure.words)
    figure.suptitle("star: the best trial; cross: pruned, failed or unscored", fontsize=7)
    return figure
