import csv
import json
import math
import shutil
import subprocess
from pathlib import Path

import pytest

import pronk
from helpers import LOCAL, QUIET, SMALL, quick, stored_run
from pronk.analysis.records import Record
from pronk.cli import main
from pronk.store.folder import Folder


def test_runs_are_grouped_over_seeds_and_failures_are_shown():
    runs = [stored_run(100 + seed, "algo=ppo", f"seed={seed}") for seed in range(4)]
    runs += [stored_run(10 + seed, "algo=impala", f"seed={seed}") for seed in range(4)]
    runs += [stored_run(999, "algo=impala", "seed=9", failure="lost", error="it broke"), stored_run(50, "algo=appo")]
    comparison = pronk.compare(runs, target=50)
    assert comparison.table[1:] == [
        ["algo=ppo", "4", "101.5", "100.0 101.0 102.0 103.0", "500", "5", "100", "2.0"],
        ["algo=appo", "1", "50.0", "50.0", "1,000", "10.0", "100", "2.0"],
        ["algo=impala", "4 + 1 lost", "11.5", "10.0 11.0 12.0 13.0", "never (0/4)", "-", "100", "2.0"],
    ]
    assert "there are too few seeds to tell." in comparison.verdict  # for three pairs
    assert comparison.notes[-1].endswith("failed: it broke")
    assert pronk.compare(runs[:8]).verdict == "algo=ppo is better than algo=impala in final return: 101.5 against 11.5."


@pytest.mark.parametrize(
    ("metric", "best", "score"),
    [
        ("auc", "algo=ppo", 50.5),
        ("steps_to_target", "algo=ppo", 500),
        pytest.param("seconds_to_target", "algo=ppo", 5, marks=pytest.mark.full),
        ("pipeline/lag_mean", None, 2),
    ],
)
def test_the_table_the_files_and_the_verdict_use_the_chosen_measure(metric, best, score):
    runs = [stored_run(top, f"algo={a}", f"seed={s}") for a, top in (("impala", 10), ("ppo", 100)) for s in range(4)]
    comparison = pronk.compare(runs, metric, target=50, out="out")
    written = json.loads(Path("out/comparison.json").read_text())
    assert [pair["better"] for pair in written["pairs"]] == [best]
    assert {written["pairs"][0]["a"], written["pairs"][0]["b"]} == {"algo=ppo", "algo=impala"}
    assert float(comparison.table[1][2]) == pytest.approx(score) == comparison.runs["score"][0]
    assert comparison.table[0][2].removesuffix(" (IQM)") in comparison.verdict == written["verdict"]


def test_no_difference_comes_with_the_size_that_could_hide_and_a_wrong_metric_is_refused():
    runs = [stored_run(2 * s + odd, f"algo.gamma=0.{8 + odd}", f"seed={s}") for odd in (0, 1) for s in range(4)]
    assert "no difference was found, though one of up to 7 could still be hiding" in pronk.compare(runs).verdict
    for metric, message in (("acu", "auc"), ("episode/return_man", "episode/return_mean")):
        with pytest.raises(pronk.Refused, match=f"Did you mean {message}"):
            pronk.compare(runs, metric)


def test_labels_show_all_that_differs_and_nothing_that_only_follows():
    runs = [stored_run(1, "algo=ppg", f"algo.lr={n}", f"algo.gamma=0.{n}", f"name=run{n}") for n in (1, 2)]
    assert sorted(pronk.compare(runs).runs["setting"]) == ["lr=1.0,gamma=0.1", "lr=2.0,gamma=0.2"]
    assert set(pronk.compare([stored_run(1, f"name={n}") for n in "ab"]).runs["setting"]) == {"name=a", "name=b"}


@pytest.mark.full
def test_several_envs_are_normalised_and_never_pooled_raw(charts):
    """Raw, the one large env would make the first setting the better."""
    scores = {
        "CartPole-v1": (500, 100),
        "FrozenLake-v1": (0.3, 0.9),
        "Blackjack-v1": (-0.3, -0.05),
        "Taxi-v3": (-200, 8),
    }
    runs = [
        stored_run(pair[index] + seed / 1000, f"env={env}", f"algo.gamma={gamma}", f"seed={seed}")
        for env, pair in scores.items()
        for index, gamma in enumerate((0.8, 0.9))
        for seed in range(5)
    ]
    comparison = pronk.compare(runs, out="out")
    assert comparison.verdict.startswith("gamma=0.9 is better than gamma=0.8 in normalised final return over 4 envs")
    assert comparison.table[1][:3] == ["gamma=0.9", "all, normalised", "20"]
    assert 0.2 < float(comparison.table[1][3]) < 1.3
    assert 18 < json.loads(Path("out/comparison.json").read_text())["random_returns"]["CartPole-v1"] < 27
    assert Path("out/profile.pdf").read_bytes().startswith(b"%PDF")
    pronk.compare(runs[:10], out="out")
    assert not Path("out/profile.pdf").exists()


@pytest.mark.parametrize("envs", [("CartPole-v1", "Acrobot-v1"), ("Pendulum-v1", "Blackjack-v1")])
@pytest.mark.full
def test_one_lucky_run_does_not_move_the_scale(envs):
    def overall(luck):
        runs = [
            stored_run(
                100 * gamma + seed + luck * (seed == 5 and gamma == 0.9),
                f"env={env}",
                f"algo.gamma={gamma}",
                f"seed={seed}",
            )
            for env in envs
            for gamma in (0.5, 0.9)
            for seed in range(6)
        ]
        return [row[3] for row in pronk.compare(runs).table[1:3]]

    assert overall(0)[1] == overall(1e6)[1] != "0.00"


def test_a_metric_of_the_users_needs_its_direction_before_any_job_runs():
    sweep = [*QUIET, *LOCAL, *SMALL, "env.id=reach:Reach", "sweep.metric=episode/collisions_mean"]
    with pytest.raises(pronk.Refused, match=r"Set sweep\.direction"):
        pronk.sweep(sweep, grid={"seed": [0, 1]})
    assert not Path("outputs").exists()
    runs = [stored_run(1, f"algo.gamma=0.{cost}", f"seed={seed}", cost=cost) for cost in (1, 9) for seed in range(4)]
    for direction, better in (("minimize", "gamma=0.1"), ("maximize", "gamma=0.9")):
        assert pronk.compare(runs, "custom/cost", direction=direction).pairs[0].better == better


def test_a_setting_that_lacks_an_env_is_judged_on_those_that_it_has():
    runs = [stored_run(400 + seed, "algo.gamma=0.9", f"seed={seed}") for seed in range(5)]
    runs += [stored_run(seed / 9, "algo.gamma=0.9", "env=FrozenLake-v1", f"seed={seed}") for seed in range(5)]
    runs += [stored_run(30 + seed, "algo.gamma=0.8", f"seed={seed}") for seed in range(5)]
    assert pronk.compare(runs).verdict.startswith("gamma=0.9 is better than gamma=0.8")


@pytest.mark.parametrize(
    "own",
    [
        "env.factory=own.make",
        pytest.param("env.wrappers=[own.make]", marks=pytest.mark.full),
        pytest.param("pipeline.stages=[own.make]", marks=pytest.mark.full),
    ],
)
def test_a_comparison_runs_none_of_the_users_code(own, monkeypatch):
    Path("own.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(Path.cwd())
    pronk.compare([stored_run(1, "env=Acrobot-v1"), stored_run(2, own)], out="out")
    assert list(json.loads(Path("out/comparison.json").read_text())["random_returns"]) == ["Acrobot-v1"]
    assert not Path("imported").exists()


def test_users_text_stays_text(capsys, charts):
    text = "<script>alert(1)</script> [bold] $\\frac$"
    runs = [
        stored_run(1, f"env.kwargs.note='{text}'"),
        stored_run(2, "env.kwargs.note=b", failure="crashed", error="=HYPERLINK(1)"),
    ]
    assert main(["compare", *(str(run) for run in runs), "--out", "out"]) == 0
    assert text in capsys.readouterr().out
    page = Path("out/report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert page.count('src="data:image/png') == page.count("src=") == len(list(Path("out").glob("*.png"))) == 4
    with Path("out/runs.csv").open(encoding="utf-8-sig") as file:
        assert [row["error"] for row in csv.DictReader(file)] == ["", "'=HYPERLINK(1)"]
    with Path("out/curves.csv").open(encoding="utf-8-sig") as file:
        curve = [row for row in csv.DictReader(file) if row["setting"] == f"note={text}"]
    assert [float(row["episode/return_mean"]) for row in curve] == [n / 10 for n in range(1, 11)]


def test_the_latex_table_compiles_whatever_the_names():
    pronk.compare(
        [stored_run(1, "env.kwargs.a_b='\\input{x} 5% & $#^~ é 中'"), stored_run(2, "env.kwargs.a_b=[1]")], out="out"
    )
    table = Path("out/table.tex").read_text()
    assert r"a\_b=\textbackslash{}input\{x\} 5\% \& \$\#\textasciicircum{}\textasciitilde{} é (U+4E2D)" in table
    if shutil.which("pdflatex"):
        Path("paper.tex").write_text(r"\documentclass{article}\begin{document}\input{out/table}\end{document}")
        subprocess.run(["pdflatex", "-halt-on-error", "paper"], check=True, stdin=subprocess.DEVNULL)


def test_a_sweep_is_compared_from_mlflow_once_its_folder_is_gone(store, capsys):
    assert main(["-m", "algo=ppo,impala", "sweep.parallel=1", "run_dir=sweep", *LOCAL, *SMALL, *store.overrides]) == 0
    before = Path("sweep/report/report.html").read_text().partition("<table>")[2].partition("</table>")[0]
    shutil.rmtree("sweep")
    assert main(["compare", store.runs()[0].info.run_id, "--uri", store.uri, "--out", "out"]) == 0
    assert sorted(before.split("<tr>")) == sorted(
        Path("out/report.html").read_text().partition("<table>")[2].partition("</table>")[0].split("<tr>")
    )


def test_lucky_first_episodes_do_not_reach_a_target_or_raise_a_curve():
    job = ["env.id=quirks:Lucky", "algo=ppo", "collection.num_envs=256", "total_steps=30000", "report.every_steps=1"]
    run = Record.read(Folder(quick(*job).run_dir))
    assert run.rows[0]["episode/return_mean"] == 1000
    assert run.reaches(500, "env_steps") == math.inf and run.curve("env_steps")[1].max() < 500
