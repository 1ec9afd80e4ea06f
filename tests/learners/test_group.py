"""Several learners as real processes."""

import time

import pytest

import pronk
from helpers import actors, assert_adds_up, checkpoint, quick, result_of, rows, train, wait_for
from pronk.errors import LearnerLost
from toys import trouble

full = pytest.mark.full


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param("+experiment=ddppo collection.preempt_fraction=null learners.compress=true", marks=full),
        pytest.param("+experiment=ddppo", marks=full),
        pytest.param("+experiment=dppo", marks=full),
        pytest.param("+experiment=dppo learners.compress=true", marks=full),
        pytest.param("+experiment=a3c", marks=full),
        pytest.param("+experiment=a3c learners.compress=true", marks=full),
        pytest.param("+experiment=impala_multi_learner", marks=full),
    ],
)
def test_a_known_architecture_solves_cartpole(overrides):
    result = train(*overrides.split())
    assert_adds_up(result)
    assert result.eval_return_mean >= 475
    assert (rows(result.run_dir)[-1]["learners/gradient_bytes"] < 9155 * 2) == (
        "compress" in overrides
    )  # 9,155 weights


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param("learners=ps_sync algo=ppg algo.policy_iterations=7 pipeline=circular", marks=full),
        "learners=ps_async algo=appo collection=local_async pipeline=threaded learners.compress=true",
        pytest.param(
            "learners=allreduce learners.count=3 collection=ray_async pipeline=replay pipeline.warmup=0", marks=full
        ),
    ],
)
def test_a_group_counts_its_steps_and_resumes(overrides):
    first = quick(*overrides.split(), "total_steps=1200")
    before = checkpoint(first.run_dir)
    second = pronk.train([f"resume={first.run_dir}", "total_steps=2400"])
    for result in (first, second):
        assert_adds_up(result)
    assert 1200 <= first.env_steps < 2400 <= second.env_steps < 2400 + 4 * 64
    after = checkpoint(first.run_dir)
    assert (
        after["optimizers"]["default"]["main"]["steps"] > before["optimizers"]["default"]["main"]["steps"] * 1.5
    ).all()
    if "ppg" in overrides:
        mine, theirs = (one["algorithms"]["default"]["store"][0]["obs"]["obs"] for one in before["learners"])
        assert (mine != theirs).any()


@full
def test_the_updater_bounds_and_logs_gradient_lag():
    last = rows(quick("learners=ps_async", "learners.max_gradient_lag=0", "total_steps=8000").run_dir)[-1]
    assert last["learners/gradient_lag_max"] == 0 and last["learners/discarded_gradients"] > 0


@pytest.mark.full
def test_a_slow_learner_is_preempted_by_the_other():
    job = [
        "learners=allreduce",
        "collection.num_envs=1",
        "collection.rollout_length=16",
        "collection.preempt_fraction=0.5",
    ]
    slow = trouble("slow", at=1, seconds=0.05, once="slow")
    result = quick(*job, "env.id=toys:Constant-v0", slow, "total_steps=200", "eval.episodes=0")
    assert result.env_steps / result.updates < 16 + 8


def test_a_setting_changed_by_a_callback_reaches_every_learner():
    class Halt(pronk.Callback):
        def on_report(self, metrics, run):
            if metrics["env_steps"] > 300:
                run.set("algo.target_period", 1000)

    result = quick("learners=allreduce", "algo=appo", "algo.target_period=1", "total_steps=1200", callback=Halt())
    assert [one["algorithms"]["default"]["target_copies"] for one in checkpoint(result.run_dir)["learners"]] == [3, 3]


class KillsLastPeer(pronk.Callback):
    killed_at = None

    def on_report(self, metrics, run):
        if metrics["env_steps"] > 1000 and not self.killed_at:
            max(actors("Peer.learn"), key=lambda process: process.pid).kill()
            self.killed_at = time.monotonic()


@pytest.mark.parametrize(
    ("scheme", "count"),
    [pytest.param("allreduce", 3, marks=full), ("ps_async", 2), pytest.param("ps_sync", 2, marks=full)],
)
def test_a_killed_learner_fails_the_job_by_rank_and_hangs_nobody(scheme, count):
    killer = KillsLastPeer()
    with pytest.raises(LearnerLost, match=r"Learner rank [12] died"):
        quick(
            f"learners={scheme}",
            f"learners.count={count}",
            "total_steps=1e9",
            "report.every_steps=100",
            "run_dir=run",
            callback=killer,
        )
    assert time.monotonic() - killer.killed_at < 30
    assert result_of("run")["status"] == "failed"
    wait_for(lambda: not actors("Peer") and not actors("Updater"), 20)


def test_a_lost_learner_restarts_its_group_from_the_last_checkpoint(caplog):
    result = quick("learners=allreduce", "total_steps=3000", "checkpoint.every_steps=400", callback=KillsLastPeer())
    assert result.status == "finished" and "Learner rank 1 died. Restarting all learners from step" in caplog.text
    assert_adds_up(result)
    assert [row["speed/updates"] for row in rows(result.run_dir)] == list(range(1, result.updates + 1))


@full
def test_a_group_with_no_restarts_left_fails_though_it_has_a_checkpoint():
    job = ["learners=allreduce", "learners.max_restarts=0", "total_steps=1e9", "checkpoint.every_steps=400"]
    with pytest.raises(LearnerLost, match="Learner rank 1 died"):
        quick(*job, "report.every_steps=100", "run_dir=run", callback=KillsLastPeer())
    assert checkpoint("run")


def test_an_error_in_another_learner_is_the_jobs_error():
    import os

    with pytest.raises(ZeroDivisionError, match="the simulator broke") as failure:
        quick("learners=allreduce", trouble("raise", spare=os.getpid()))
    assert "Raised in learner 1." in failure.value.__notes__
