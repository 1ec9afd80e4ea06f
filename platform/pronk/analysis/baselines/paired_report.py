"""A judgement as files: a row for each episode, and a page with its table and charts."""

import html
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pronk.analysis.baselines.paired import POLICY, Judgement
from pronk.analysis.reports import report
from pronk.analysis.reports.charts import MOST_DRAWN, WIDTH, look, mark_level
from pronk.envs.spaces import Spaces
from pronk.errors import Refused
from pronk.rollout import Columns
from pronk.text import markup

CHARTS = ("paired", "robustness", "typical_episode", "worst_episode")
FILES = ("report.html", "episodes.csv", *(f"{name}.{kind}" for name in CHARTS for kind in ("png", "pdf")))
MOST_PANELS = 24  # of observations, and of actions
MOST_KWARGS = 3
ACROSS = 4
METHOD = (
    "Every controller plays the same episodes: the same seed, options and kwargs. A difference is the mean of the "
    "differences on each episode. Intervals are Student's, at 95%, and count the repeats of a scenario as one sample. "
    "They cover the choice of episodes, and not the luck of this training run."
)

Episode = Mapping[str, Columns[np.ndarray]]  # by controller


def check_destination(out: Path) -> None:
    report.refuse_others_files(out, FILES)
    if (out / "comparison.json").exists():
        raise Refused(f"--out {out} holds a comparison's report, which would be replaced. Name another folder.")


def episodes_to_show(judgement: Judgement) -> dict[str, int]:
    """Pick the episodes in which the policy's lead over the first rival, or its return, is the median and the least."""
    leads = judgement.figures[POLICY]["return"]
    for rival in judgement.rivals[:1]:
        leads = leads - judgement.figures[rival]["return"]
    order = np.argsort(leads, kind="stable").tolist()
    return {"typical_episode": order[len(order) // 2]} | ({"worst_episode": order[0]} if len(order) > 1 else {})


def write(judgement: Judgement, shown: Mapping[str, Episode], spaces: Spaces, run: str, out: Path) -> None:
    with report.drawing():
        figures = {"paired": _paired(judgement)} if judgement.rivals else {}
        figures |= {"robustness": _robustness(judgement, kwargs)} if (kwargs := _varied(judgement)) else {}
        figures |= {name: _over_time(episode, spaces) for name, episode in shown.items()}
        pictures = report.as_pictures(figures)
    titles = {"paired": "Episode by episode", "robustness": "Robustness"}
    for name, at in episodes_to_show(judgement).items():
        case = ", ".join(f"{key} {value}" for key, value in judgement.cases[at].items())
        titles[name] = f"{'A typical episode' if name == 'typical_episode' else 'The worst for the policy'}: {case}"
    body = "".join(
        f"<h2>{html.escape(titles[name])}</h2>"
        + report.as_image(name, pictures[f"{name}.png"], f' style="width:{140 * figure.get_figwidth():.0f}px;margin:0"')
        for name, figure in figures.items()
    )
    page = report.as_page(run, f"{judgement._repr_html_()}{body}<p>{METHOD}</p>")
    report.write_files(out, page, pictures | {"episodes.csv": markup.as_csv(judgement.episode_rows())}, FILES)


def _grid(count: int, across: int, height: float) -> tuple[Figure, list]:
    across = min(across, count)
    down = math.ceil(count / across)
    figure = Figure(figsize=(max(WIDTH, 1.9 * across), 0.5 + height * down), layout="constrained")
    return figure, [figure.add_subplot(down, across, index + 1) for index in range(count)]


def _legend(figure: Figure) -> Figure:
    handles, names = figure.axes[0].get_legend_handles_labels()
    names = [name[-60:] for name in names]  # Each begins with a space, since an underscore would hide it.
    figure.legend(handles, names, loc="outside lower center", ncols=min(3, len(figure.axes)), frameon=False)
    return figure


def _drawn_figures(judgement: Judgement) -> list[str]:
    return [name for name in judgement.figures[POLICY] if name != "length"][:ACROSS]


def _paired(judgement: Judgement) -> Figure:
    """Draw each episode as a point, with the rival's figure across and the policy's up."""
    names = _drawn_figures(judgement)
    figure, panels = _grid(len(names), ACROSS, 1.9)
    for axes, name in zip(panels, names, strict=True):
        for index, rival in enumerate(judgement.rivals[: MOST_DRAWN - 1], 1):
            points = (judgement.figures[one][name] for one in (rival, POLICY))
            axes.plot(*points, **look(index) | {"linestyle": ""}, markersize=2.5, alpha=0.7, label=f" {rival}")
        low, high = axes.get_xlim()
        axes.axline((low, low), (high, high), color="grey", linewidth=0.6)
        axes.set(title=name, xlabel="the other", ylabel=POLICY)
    return _legend(figure)


def _varied(judgement: Judgement) -> dict[str, list]:
    """Return each kwarg that every episode has, and in which they differ, with each episode's value."""
    keys = [key for key in judgement.cases[0] if key.startswith("kwargs.")]
    each = {key: [case.get(key) for case in judgement.cases] for key in keys}
    varied = [key for key, values in each.items() if None not in values and len(set(map(repr, values))) > 1]
    return {key.removeprefix("kwargs."): each[key] for key in varied[-MOST_KWARGS:]}


def _robustness(judgement: Judgement, kwargs: Mapping[str, list]) -> Figure:
    names = _drawn_figures(judgement)
    figure, panels = _grid(len(kwargs) * len(names), len(names), 1.8)
    for axes, (key, name) in zip(panels, ((key, name) for key in kwargs for name in names), strict=True):
        is_numeric = all(type(value) in (int, float) for value in kwargs[key])
        values = np.array(kwargs[key] if is_numeric else [str(value)[:20] for value in kwargs[key]])
        xs = np.unique(values)
        for index, controller in enumerate(list(judgement.figures)[:MOST_DRAWN]):
            means, lows, highs = np.array([judgement.estimate(controller, name, values == x) for x in xs]).T
            axes.plot(xs, means, **look(index), label=f" {controller}")
            axes.fill_between(xs, lows, highs, color=look(index)["color"], alpha=0.15, linewidth=0)
        mark_level(axes, judgement.budgets.get(name.removesuffix("_sum")) if name.endswith("_sum") else None, "budget")
        axes.set(title=name, xlabel=key)
    return _legend(figure)


def _series(steps: Columns[np.ndarray], spaces: Spaces) -> Iterator[tuple[str, np.ndarray]]:
    def each(name: str, array: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        columns = array.reshape(len(array), -1).T
        return ((name + f"[{at}]" * (len(columns) > 1), one) for at, one in enumerate(columns[:MOST_PANELS]))

    yield "reward", steps.rewards
    yield from steps.extras.items()
    leaves = [(name, leaf.to_env(steps.actions[:, place])) for name, leaf, place in spaces.actions.places]
    yield from [one for name, values in leaves for one in each(name, values)][:MOST_PANELS]
    parts = [part for part in spaces.inputs if not part.is_image]
    yield from [one for part in parts for one in each(part.name, steps.obs[part.name])][:MOST_PANELS]


def _over_time(episode: Episode, spaces: Spaces) -> Figure:
    series = {name: list(_series(steps, spaces)) for name, steps in list(episode.items())[:MOST_DRAWN]}
    figure, panels = _grid(len(series[POLICY]), ACROSS, 1.15)
    for index, (controller, own) in enumerate(series.items()):
        for axes, (name, values) in zip(panels, own, strict=True):
            axes.plot(values, **look(index) | {"marker": ""}, linewidth=0.9, label=f" {controller}")
            axes.set_title(name[:30])
    for axes in panels[-ACROSS:]:
        axes.set_xlabel("step")
    return _legend(figure)
