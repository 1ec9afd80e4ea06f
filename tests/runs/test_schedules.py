"""No schedule jumps on a resume, unless the user changes it."""

import numpy as np
import pytest

import pronk
from helpers import quick, rows

DQN = ["algo=dqn", "pipeline=transitions", "pipeline.warmup=0", "model.hidden=[8]"]


def curve(run_dir, name):
    return np.array([(row["env_steps"], row[name]) for row in rows(run_dir) if name in row]).T


def resume(run_dir, *overrides):
    return pronk.train([f"resume={run_dir}", *overrides])


class Halts(pronk.Callback):
    def on_report(self, metrics, run):
        if metrics["env_steps"] > 300:
            run.stop()


@pytest.mark.parametrize("callback", [None, Halts()])
@pytest.mark.parametrize(
    ("job", "name"),
    [
        (DQN, "algo/epsilon"),
        ([*DQN, "algo.epsilon=[[0,1],[600,0.1]]"], "algo/epsilon"),
        (["algo.entropy_coeff=[[0,0.1],[600,0]]"], "algo/entropy_coeff"),
    ],
)
def test_more_steps_never_bring_exploration_back(job, name, callback):
    run_dir = quick(*job, "report.every_steps=1", callback=callback).run_dir
    resume(run_dir, "total_steps=2000")
    values = curve(run_dir, name)[1]
    assert (np.diff(values) <= 0).all() and values[-1] < values[0]


@pytest.mark.parametrize("callback", [None, Halts()])
def test_a_learning_rate_goes_on_from_where_it_was_and_still_learns(callback):
    run_dir = quick("algo.lr=[[0,0.01],[600,0]]", "report.every_steps=1", callback=callback).run_dir
    resume(run_dir, "total_steps=6000", "stop.seconds=1e-9")
    resume(run_dir, "stop.seconds=null")
    steps, rates = curve(run_dir, "algo/lr")
    assert np.abs(np.diff(rates)).max() <= 0.01 * 64 / 600 + 1e-9  # no faster than it first fell
    assert rates[steps > 2000].max() > 0.003 and rates[-1] == 0


def test_a_schedule_that_is_given_is_followed_at_once():
    run_dir = quick(*DQN, "report.every_steps=1").run_dir
    resume(run_dir, "total_steps=1000", "algo.epsilon=0.9", "algo.lr=[[0,0.2],[1000,0.1]]")
    steps, rates = curve(run_dir, "algo/lr")
    assert curve(run_dir, "algo/epsilon")[1][-1] == 0.9
    assert rates[steps > 700] == pytest.approx(np.interp(steps[steps > 700], [0, 1000], [0.2, 0.1]))
