"""A population as charts. The winner's ancestry is the heavy line in both."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from pronk.analysis.lineage import Lineage, Stretch
from pronk.analysis.reports.charts import COLOURS, PANEL, WIDTH

HEAVY: dict[str, Any] = {"color": COLOURS[1], "linewidth": 2.0, "zorder": 3}
LIGHT: dict[str, Any] = {"color": "0.6", "linewidth": 0.7}


def draw(lineage: Lineage) -> dict[str, Figure]:
    won = [] if lineage.winner is None else lineage.ancestry(lineage.winner)
    return {"lineage": _lineage(lineage, won), "schedule": _schedule(lineage, won)}


def _lineage(lineage: Lineage, won: list[Stretch]) -> Figure:
    figure = Figure(figsize=(WIDTH, 0.9 + min(4, 0.18 * lineage.size)), layout="constrained")
    axes = figure.subplots()
    for number, generation in enumerate(lineage.generations):
        for member, parent in enumerate(generation.parents):
            own = lineage.stretch(number, member)
            end = max(own.start, own.end)
            bend = own.start + 0.25 * (end - own.start)
            axes.plot([own.start, bend, end], [parent, member, member], **HEAVY if own in won else LIGHT)
            if generation.scores[member] is None:
                axes.plot(end, member, "x", color="0.2", zorder=4)
    axes.set(xlabel="env steps", ylabel="member")
    axes.yaxis.set_major_locator(MaxNLocator(min(lineage.size + 1, 16), integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(False)
    figure.suptitle("branch: a copy; heavy: the winner's line; cross: failed", fontsize=7)
    return figure


def _schedule(lineage: Lineage, won: list[Stretch]) -> Figure:
    every = [lineage.stretch(one, member) for one in range(len(lineage.generations)) for member in range(lineage.size)]
    every = [one for one in every if one.end > one.start]
    keys = list(lineage.generations[0].values[0])
    figure = Figure(figsize=(WIDTH, 0.55 + PANEL * len(keys)), layout="constrained")
    for axes, key in zip(figure.subplots(len(keys), sharex=True, squeeze=False)[:, 0], keys, strict=True):
        numeric = all(type(one.values[key]) in (int, float, list) for one in every)

        def line(stretch: Stretch, key: str = key, numeric: bool = numeric) -> list[Any]:
            if not numeric:
                return [(steps, str(stretch.values[key])) for steps in (stretch.start, stretch.end)]
            steps = np.linspace(stretch.start, stretch.end, 25)  # On a log scale, a straight line is a curve.
            return list(zip(steps, np.interp(steps, *np.array(stretch.points(key)).T), strict=True))

        for stretch in every:
            axes.plot(*zip(*line(stretch), strict=True), **LIGHT)
        if won:
            axes.plot(*zip(*(point for stretch in won for point in line(stretch)), strict=True), **HEAVY)
        starts = np.array([line(one)[0][1] for one in every] if numeric else [])
        if starts.size and starts.min() > 0 and starts.max() > 20 * starts.min():
            axes.set(yscale="log", ylim=(starts.min() / 2, starts.max() * 2))
            axes.minorticks_off()  # Their labels are written in TeX, which is off.
            axes.yaxis.set_major_formatter("{x:g}")
        axes.set_ylabel(key)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.supxlabel("env steps")
    figure.suptitle("heavy: the winner's schedule; light: the other members'", fontsize=7)
    return figure
