import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from helpers import LOCAL, SMALL, configure
from pronk.cli import main
from pronk.store.folder import Folder
from pronk.store.result import Result
from pronk.sweeps import statistics
from pronk.sweeps.analysis import analyse

RNG = np.random.default_rng(0)
FIRST, SECOND = RNG.normal(10, 3, 11).round(), RNG.normal(8, 3, 9).round()


@pytest.mark.parametrize("count", range(1, 12))
def test_the_interquartile_mean_is_scipys(count):
    assert statistics.iqm(FIRST[:count]) == pytest.approx(stats.trim_mean(FIRST[:count], 0.25))


def test_the_intervals_and_the_chance_of_winning_are_scipys():
    def chance(first, second, axis=-1):
        return stats.mannwhitneyu(first, second, axis=axis, method="asymptotic").statistic / (11 * 9)

    def interval(data, statistic):
        return tuple(stats.bootstrap(data, statistic, method="percentile", rng=1).confidence_interval)

    assert statistics.chance_of_beating(FIRST, SECOND) == pytest.approx(chance(FIRST, SECOND))
    assert tuple(statistics.chance_interval(FIRST, SECOND)) == pytest.approx(
        interval((FIRST, SECOND), chance), abs=0.02
    )
    assert tuple(statistics.iqm_interval(FIRST)) == pytest.approx(
        interval((FIRST,), lambda x, axis: stats.trim_mean(x, 0.25, axis)), abs=0.15
    )


def stored_run(score, *overrides, error=None):
    """A run's folder whose training return rises evenly to `score` over ten reports."""
    folder = Folder.create(None, " ".join(overrides))
    folder.write_config(configure(*overrides))
    reports = [
        {"env_steps": 100 * n, "train_seconds": n, "episode/return_mean": score * n / 10, "pipeline/lag_mean": 2}
        for n in range(1, 11)
    ]
    (folder.path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in reports))
    folder.write_result(
        Result(
            folder.path, "failed" if error else "finished", eval_return_mean=score, steps_per_second=100, error=error
        )
    )
    return folder


def test_runs_are_grouped_over_seeds_and_failures_are_shown():
    runs = [stored_run(100 + seed, "algo=ppo", f"seed={seed}") for seed in range(4)]
    runs += [stored_run(10 + seed, "algo=impala", f"seed={seed}") for seed in range(4)]
    runs += [stored_run(999, "algo=impala", "seed=9", error="it broke"), stored_run(50, "algo=appo")]
    comparison = analyse(runs, 50, "")
    assert comparison.table[1:] == [
        ["algo=ppo", "4", "101.5", "100.0 to 103.0", "500", "5", "100", "2.0"],
        ["algo=appo", "1", "50.0", "too few seeds", "1,000", "10.0", "100", "2.0"],
        ["algo=impala", "4 + 1 failed", "11.5", "10.0 to 13.0", "never (0/4)", "-", "100", "2.0"],
    ]
    assert "P(algo=ppo beats algo=impala) = 1.00 (95% interval 1.00 to 1.00)" in comparison.notes
    assert "too few seeds to tell" in comparison.notes[0] and comparison.notes[-1].endswith("failed: it broke")


def test_users_text_stays_text(capsys):
    text = "<script>alert(1)</script> [bold] $\\frac$"
    runs = [stored_run(1, f"env.kwargs.note='{text}'"), stored_run(2, "env.kwargs.note=b", error="=HYPERLINK(1)")]
    assert main(["compare", *(str(run.path) for run in runs), "--out", "out"]) == 0
    assert text in capsys.readouterr().out
    page = Path("out/report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert page.count('src="data:image/png') == page.count("src=") == len(list(Path("out").glob("*.png"))) == 3
    with Path("out/runs.csv").open(encoding="utf-8-sig") as file:
        assert [row["error"] for row in csv.DictReader(file)] == ["", "'=HYPERLINK(1)"]


def test_a_sweep_is_compared_from_mlflow_once_its_folder_is_gone(store, capsys):
    assert main(["-m", "algo=ppo,impala", "sweep.parallel=1", "run_dir=sweep", *LOCAL, *SMALL, *store.overrides]) == 0
    before = Path("sweep/report/report.html").read_text().partition("<table>")[2].partition("</table>")[0]
    shutil.rmtree("sweep")
    assert main(["compare", store.runs()[0].info.run_id, "--uri", store.uri, "--out", "out"]) == 0
    assert sorted(before.split("<tr>")) == sorted(
        Path("out/report.html").read_text().partition("<table>")[2].partition("</table>")[0].split("<tr>")
    )
