"""Hindsight replay: which goals it gives, what they pay, and what it learns."""

import numpy as np
import pytest

import pronk
from hard_tasks import Dock, Trail
from helpers import SMALL, Bench, rows, train
from pronk.data.replay.hindsight import HindsightRing
from pronk.envs.adapters.goals import Goals
from pronk.errors import PronkError

TRAIL = ["algo=dqn", "pipeline=transitions", "env.id=hard_tasks:Trail", "pipeline.hindsight=4"]


def filled(capacity, *overrides):
    """Two workers' rollouts in turn, and how far each episode has come."""
    bench = Bench(*TRAIL, "collection.rollout_length=4", *overrides)
    streams = zip(bench.rollouts(60, seed=1), bench.rollouts(60, seed=2), strict=True)
    given = [rollout.columns["default"] for pair in streams for rollout in pair]
    goals = Goals(Trail(), bench.job.env.spaces["default"], "Trail")
    ring, restored = (HindsightRing(given[0], capacity, {}, goals, 4) for _ in range(2))
    reached = {}
    for columns in given:
        ring.add(columns)
        reached |= dict(columns.obs["achieved_goal"][1:][columns.valid].tolist())
    restored.load_state_dict(ring.state_dict(), 8)
    return ring, restored, reached


@pytest.mark.parametrize("capacity", [500, pytest.param(10_000, marks=pytest.mark.full)])
def test_goals_come_evenly_from_later_in_the_episode_across_rollouts_the_wrap_and_a_resume(capacity):
    *rings, reached = filled(capacity)
    for ring in rings:
        windows, first = ring.draw(20_000, 3, 0, np.random.default_rng(0))
        (episodes, times), (wanted, then) = (windows.obs[name][0].T for name in ("achieved_goal", "desired_goal"))
        lasts = np.array([reached[episode] for episode in episodes])
        changed = (then != ring._rows.obs["desired_goal"][first, 1]) & (wanted == episodes)
        assert (wanted == episodes).all() and ((then > times) & (then <= lasts))[changed].all()
        falls = ring._rows.obs["desired_goal"][first, 1] == -1
        assert changed[falls].mean() == pytest.approx(0.8, abs=0.02)
        shares = ((then - times - 0.5) / (lasts - times))[changed & falls]
        assert shares.mean() == pytest.approx(0.5, abs=0.01) and (then - times).max() > 20


@pytest.mark.parametrize("succeeds", [True, False])
def test_a_new_goal_pays_and_ends_the_episode_as_the_envs_own_would(succeeds):
    ring, _, _ = filled(10_000, f"env.kwargs.succeeds={succeeds}")
    windows, first = ring.draw(20_000, 3, 0, np.random.default_rng(0))
    hits = (windows.obs["achieved_goal"] == windows.obs["desired_goal"]).all(-1)[1:]
    assert (windows.rewards == hits)[windows.valid].all() and hits[0].sum() > 1000
    fell = ring._rows.terminated[first] & (ring._rows.rewards[first] == 0)
    assert (windows.terminated[0] == (fell | (hits[0] & succeeds))).all() and fell.any()


@pytest.mark.full
def test_fifteen_bits_are_flipped_with_it_and_not_without(examples):
    job = ["+experiment=bit_flipping_dqn", "total_steps=4e4"]
    with_it, without = train(*job), train(*job, "pipeline.hindsight=0")
    assert with_it.backend == "compiled"
    assert rows(with_it.run_dir)[-1]["eval/success_rate"] >= 0.95 > 0.1 > rows(without.run_dir)[-1]["eval/success_rate"]


@pytest.mark.full
@pytest.mark.parametrize("job", [*(f"algo=sac env.kwargs.fixed=true seed={seed}" for seed in (0, 1)), "algo=td3"])
def test_a_point_is_steered_to_its_goal(job):
    result = train(*job.split(), "env.id=hard_tasks:Dock", "total_steps=8000", "pipeline.hindsight=4")
    assert rows(result.run_dir)[-1]["eval/success_rate"] >= 0.9


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ("env.id=CartPole-v1", "CartPole-v1 lacks the observation key achieved_goal and .* the method compute_reward"),
        ("env.kwargs.extra=0.5", "A step paid 0.5, where that gives 0"),
        ("model=lstm", "pipeline.hindsight has no states of a memory"),
        ("algo=ppo pipeline=replay", "pipeline.hindsight has no effect under pipeline=replay"),
    ],
)
def test_what_cannot_be_relabelled_is_refused(job, words):
    with pytest.raises(pronk.Refused, match=words):
        train(*TRAIL, *job.split())


DOCK = ["algo=td3", "env.id=hard_tasks:Dock", "pipeline.hindsight=4", "pipeline.warmup=64", "model.hidden=[8]", *SMALL]


@pytest.mark.parametrize("how", ["schedule", "callback"])
def test_every_replayed_step_is_paid_by_the_schedules_value_in_force(how):
    class Judge(pronk.Callback):
        late = False
        steps = 0

        def on_report(self, metrics, run):
            self.late = metrics["env/radius"] == 0.1 and metrics["env_steps"] > 400
            if how == "callback" and metrics["env_steps"] > 200:
                run.set("env.schedule.radius", 0.1)

        def on_batch(self, batch, policy):
            if self.late and len(batch.valid) == 1:
                gaps = (batch.obs["achieved_goal"][1] - batch.obs["desired_goal"][1]).norm(dim=-1)
                assert ((batch.rewards[0] == 0) == (gaps < 0.1)).all()
                assert (batch.terminated[0] <= (gaps < 0.1)).all()
                self.steps += len(gaps)

    radius = "[[0,2],[200,2],[201,0.1]]" if how == "schedule" else 2
    train(
        *DOCK, f"env.schedule.radius={radius}", "total_steps=900", "report.every_steps=1", callback=(judge := Judge())
    )
    assert judge.steps > 1000


def test_an_env_that_changes_what_it_pays_by_itself_stops_the_run():
    with pytest.raises(PronkError, match=r"paid otherwise.* env\.schedule"):
        train(*DOCK, "env.kwargs.widens_after=250", "total_steps=4000", "algo.updates_per_step=0.01")


def test_the_env_is_never_asked_about_no_goals():
    goals = Goals(Dock(), Bench(*TRAIL, "algo=td3", "env.id=hard_tasks:Dock").job.env.spaces["default"], "Dock")
    assert goals.rewards(*np.zeros((2, 5, 3))).tolist() == [0] * 5
    goals._compute = None
    assert goals.rewards(*np.zeros((2, 0, 3))).shape == (0,)


def test_it_resumes_with_priorities():
    first = train(*TRAIL, *SMALL, "pipeline.warmup=64", "pipeline.prioritized=true")
    resumed = pronk.train([f"resume={first.run_dir}", "total_steps=1000"])
    assert resumed.updates > first.updates and rows(first.run_dir)[-2]["pipeline/replay_rows"] > 900
