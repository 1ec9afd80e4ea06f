"""Figures and tables for a paper, and grids over algorithms with keys of their own."""

import json
from pathlib import Path

import pytest
from matplotlib.figure import Figure

import pronk
from helpers import QUIET, stored_run
from pronk.analysis.reports import charts
from pronk.commands import launch


def colours(comparison):
    figures = charts.draw(comparison.analysis)
    (legend,) = figures["return_by_steps"].legends
    found = {text.get_text(): line.get_color() for text, line in zip(legend.texts, legend.legend_handles, strict=True)}
    marks = [line.get_color() for line in figures["scores"].axes[0].lines if line.get_marker() != "."]
    assert marks == list(found.values()) and len(set(marks)) == len(marks)
    return found


def test_a_setting_keeps_its_colour_whatever_its_rank_and_can_be_labelled():
    first, second = (
        [stored_run(sign * score, f"algo={algo}") for algo, score in (("ppo", 1), ("appo", 2), ("impala", 3))]
        for sign in (1, -1)
    )
    assert colours(pronk.compare(first)) == colours(pronk.compare(second))
    labelled = pronk.compare(first, labels={"algo=ppo": "Ours", "algo=impala": "Theirs"})
    assert colours(labelled)["Ours"] == charts.COLOURS[0] and labelled.table[1][0] == "Theirs"
    with pytest.raises(pronk.Refused, match=r"no setting ppo to label\. The settings are: algo=ppo"):
        pronk.compare(first, labels={"ppo": "Ours"})


def test_the_table_of_methods_by_tasks_keeps_text_as_text():
    tasks = {"CartPole-v1": 10, "Acrobot-v1": -20}
    runs = [stored_run(one * lr, f"env.id={env}", f"algo.lr={lr}") for env, one in tasks.items() for lr in (1, 2)]
    pronk.compare(runs, out="out", labels={"lr=1.0": "a|b_c"})
    assert "| a\\|b\\_c | 10.0 (n=1) | -20.0 (n=1) |" in Path("out/tasks.md").read_text()
    assert r"a\textbar{}b\_c & 10.0 (n=1) & {-}20.0 (n=1)" in Path("out/tasks.tex").read_text()


@pytest.mark.parametrize(("level", "is_drawn"), [(12, True), (500, False), (-500, False)])
def test_a_target_line_never_flattens_a_panel(level, is_drawn):
    axes = Figure().add_subplot()
    axes.plot([0, 10])
    charts.mark_level(axes, level, "target")
    assert len(axes.lines) == 1 + is_drawn and -1 < axes.get_ylim()[0] < axes.get_ylim()[1] < 17


def test_eval_auc_is_the_mean_of_the_evaluations():
    runs = [stored_run(score, f"algo.lr={score}", "eval.every_steps=100") for score in (1, 2)]
    for run, curve in zip(runs, ([9, 9, 3], [0, 1, 8]), strict=True):
        added = [{"env_steps": 1000 + at, "eval/return_mean": one} for at, one in enumerate(curve)]
        with (run / "metrics.jsonl").open("a") as file:
            file.writelines(json.dumps(row) + "\n" for row in added)
    assert pronk.compare(runs, "eval_auc").runs["score"].tolist() == [7, 3]
    with pytest.raises(pronk.Refused, match=r"needs evaluations along the way\. Set eval\.every_steps="):
        pronk.sweep([*QUIET, "sweep.metric=eval_auc"], {"seed": [0, 1]})


def test_a_key_that_one_algorithm_has_applies_to_that_one():
    plan = launch.interpret([*QUIET, "algo=impala,ppo", "algo.clip=0.1,0.3", "algo.value_clip=5"], True, [])
    assert [(point, getattr(config.algo, "value_clip", None)) for point, config in plan.grid()] == [
        ({"algo": "impala"}, None),
        ({"algo": "ppo", "algo.clip": "0.1"}, 5),
        ({"algo": "ppo", "algo.clip": "0.3"}, 5),
    ]
    with pytest.raises(pronk.Refused, match=r"algo\.clp is not a key"):
        launch.interpret([*QUIET, "algo=impala,ppo", "algo.clp=0.1,0.3"], True, []).grid()
