"""A point of a curve stands for the episodes that ended near it, and one lucky episode decides nothing."""

import math

import pytest

import pronk
from helpers import quick, rows
from pronk.analysis.episodes import first_at_target
from pronk.analysis.measure import Measure
from pronk.analysis.records import Record
from pronk.cli import main
from pronk.store.folder import Folder

RETURN = "episode/return_mean"
STEADY = "episode/last_100/return_mean"
ONE_ENV = ["env.id=quirks:Improving", "algo=ppo", "collection.num_envs=1", "algo.minibatch_size=2"]


def score(run_dir, name, target=None):
    return Measure(name, 1, target).score(Record.read(Folder(run_dir)))


@pytest.mark.parametrize("length", [pytest.param(2, marks=pytest.mark.full), 12])
def test_each_point_is_the_mean_of_the_episodes_since_the_last_one_across_a_resume_too(length, capsys):
    run_dir = quick(*ONE_ENV, f"collection.rollout_length={length}", "total_steps=200", "report.progress=true").run_dir
    ended = 0
    for row in (row for row in rows(run_dir) if row["episode/count"]):
        if row["episode/count"] > ended:
            expected = (ended + 1 + row["episode/count"]) / 2
            ended = row["episode/count"]
        assert (row[RETURN], row[STEADY]) == (expected, (1 + ended) / 2)
    assert (row["episode/success_rate"], row["episode/last_100/success_rate"]) == (1, 0.5)
    assert f"20.5 in training (last 40 episodes; {expected:.1f} at the end)" in capsys.readouterr().out
    assert score(run_dir, "auc") == pytest.approx(20.5, abs=0.5)  # the mean of all its episodes
    assert score(run_dir, RETURN) == 35.5  # of the last ten
    assert 150 <= score(run_dir, "steps_to_target", 30) <= 160
    before = rows(run_dir)
    pronk.train([f"resume={run_dir}", "total_steps=220"])
    assert rows(run_dir)[: len(before)] == before and rows(run_dir)[-1][RETURN] in (3.5, 4)  # its env began again


@pytest.mark.parametrize("lucky", [1, pytest.param(120, marks=pytest.mark.full), 130])
def test_one_lucky_episode_neither_stops_a_run_nor_reaches_a_target(lucky):
    job = [*ONE_ENV, "collection.rollout_length=6", "total_steps=650", "report.every_steps=1", "stop.return_mean=200"]
    result = quick(*job, f"env.kwargs.lucky={lucky}")
    assert max(row[RETURN] for row in rows(result.run_dir)) == 1000 and result.stopped_by == "total_steps"
    assert score(result.run_dir, "steps_to_target", 200) == math.inf and "fell back" not in str(result.diagnosis)


@pytest.mark.parametrize(
    ("returns", "each", "reached"),
    [
        ([0, 9, 0, 0], 20, math.inf),
        ([0, 9, 0, 9, 9], 20, 4),
        ([0, 0, 9], 20, 3),
        ([0, 9, 0], 100, 2),
        ([0, 9], 1, math.inf),
    ],
)
def test_a_target_is_reached_where_other_episodes_bear_it_out(returns, each, reached):
    reports = [
        {"env_steps": n, "episode/count": n * each, "episode/length_mean": 1, RETURN: value, STEADY: 0}
        for n, value in enumerate(returns, 1)
    ]
    assert first_at_target(reports, 5, "env_steps") == reached
    of_earlier_release = [{name: row[name] for name in row.keys() - {STEADY}} for row in reports]
    assert first_at_target(of_earlier_release, 5, "env_steps") == returns.index(9) + 1


@pytest.mark.parametrize(
    ("env", "total", "last"),
    [
        ("env.id=quirks:Costly", 3, 0),
        ("env.id=quirks:Costly-v0 env.vectorization=native", 3, 0),
        ("env.id=vectors:TorchTicks env.vectorization=batched", 5, 0.5),
        ("env.id=vectors:TorchTicks env.vectorization=batched env.kwargs={resets:next,says:NEXT_STEP}", 5, 0.5),
        ("env.factory=quirks:costly_pair", 4.5, 0),
        ("env.factory=quirks:costly_turns", 4.5, 0),
    ],
)
def test_a_cost_is_summed_over_each_episode(env, total, last, capsys):
    run_dir = quick(*env.split(), "env.info=[cost]").run_dir
    row = rows(run_dir)[-1]
    assert [row[f"{where}/cost_{kind}"] for where in ("episode", "eval") for kind in ("sum", "mean")] == [
        total,
        last,
    ] * 2
    assert main(["eval", str(run_dir)]) == 0
    assert f"cost_sum {total:g} (whole episode), cost_mean {last:g} (last step only)" in capsys.readouterr().out


def test_an_episode_that_an_evaluation_cuts_short_keeps_its_cost():
    row = rows(quick("env.id=quirks:Costly", "env.info=[cost]", "eval.max_steps=2").run_dir)[-1]
    assert (row["eval/capped"], row["eval/cost_sum"]) == (2, 1.5)
