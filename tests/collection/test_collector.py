import threading
import time
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import psutil
import pytest

import pronk
from helpers import SMALL, Bench, assert_adds_up, configure, quick, rows, train, wait_for
from pronk.collection.collector import Collector
from pronk.collection.ledger import Ledger
from pronk.collection.workers.worker import server
from pronk.errors import WorkerLost
from pronk.learners.loop import Learner
from pronk.processes.connection import Connection
from pronk.rollout import Snapshot
from toys import trouble


@pytest.fixture
def infos(monkeypatch):
    """Those of each fresh batch that a learner in this process learns."""
    seen, account = [], Learner._account
    monkeypatch.setattr(Learner, "_account", lambda self, batch: seen.append(batch.infos) or account(self, batch))
    return seen


class Slow(pronk.Callback):
    def on_batch(self, batch, policy):
        time.sleep(0.02)


class ByHand:
    """Workers that answer when the test says so."""

    def __init__(self):
        self.requests = []

    def request(self, worker, order, turn):
        self.requests.append((order, Future()))
        return self.requests[-1][1]

    def result(self, worker, future):
        return future.result()


def test_a_request_that_has_waited_carries_the_newest_version_and_no_weights_twice():
    workers = ByHand()
    collector = Collector(configure("collection.in_flight=2").collection, workers, Ledger(), 1, 1)
    collector.publish(Snapshot(0, {"default": np.zeros(1)}))
    thread = threading.Thread(target=next, args=(collector,))
    thread.start()
    wait_for(lambda: len(workers.requests) == 2)
    sent = [workers.requests[0][0]()]
    for version in (1, 2, 3):
        collector.publish(Snapshot(version, {"default": np.full(1, version)}))
    workers.requests[0][1].set_result(Bench().rollouts()[0])
    thread.join()
    sent += [order() for order, _ in workers.requests[1:]]
    assert [(one.version, [w[0] for w in one.weights.values()]) for one in sent] == [(0, [0]), (3, [3]), (3, [])]


@pytest.mark.parametrize("collection", ["local_async", "ray_async"])
def test_a_slow_worker_starts_each_rollout_from_the_newest_weights(collection):
    job = [f"collection={collection}", "collection.in_flight=4", trouble("slow", at=1, seconds=0.003)]
    assert train(*SMALL, *job).lag_max <= 2  # 1, unless the machine stalls. From its request, it would be 4


def test_a_worker_that_cannot_have_a_line_is_reached_through_ray(monkeypatch):
    expected = quick("collection=ray_async", "collection.fixed_lag=1").weights_sha256
    monkeypatch.setattr(Connection, "offer", lambda invite: None)
    assert quick("collection=ray_async", "collection.fixed_lag=1").weights_sha256 == expected


@pytest.mark.parametrize(
    ("lag", "interval", "pipeline"), [(0, 4, "direct"), (1, 1, "direct"), (2, 3, "threaded"), (5, 1, "threaded")]
)
def test_each_batch_has_the_version_that_lag_and_interval_give(lag, interval, pipeline, infos):
    job = [
        f"pipeline={pipeline}",
        f"pipeline.broadcast_interval={interval}",
        "pipeline.batch_size=128",
        "total_steps=1500",
    ]
    result = quick("collection=local_async", "collection.workers=2", f"collection.fixed_lag={lag}", *job)
    assert [{r.version for r in batch} for batch in infos] == [
        {max(0, b - lag) // interval * interval} for b in range(len(infos))
    ]
    assert result.lag_max == lag + interval - 1


def test_free_running_lag_follows_the_broadcast_interval():
    lags = [train(*SMALL, "total_steps=4000", f"pipeline.broadcast_interval={n}").lag_max for n in (1, 16)]
    assert 1 <= lags[0] <= 2 and 15 <= lags[1] <= 15 + 2


@pytest.mark.parametrize(("job", "lag"), [("collection.in_flight=2", 2), ("pipeline.learner_queue_size=3", 4)])
def test_workers_wait_for_a_slow_learner(job, lag):
    assert train(*SMALL, "collection=local_async", job, "total_steps=1000", callback=Slow()).lag_max == lag


def test_workers_that_wait_for_the_learner_take_turns(infos):
    job = ["collection=local_async", "collection.workers=2", "pipeline.batch_size=32", "total_steps=800"]
    train(*SMALL, *job, callback=Slow())
    assert 0.4 < np.mean([r.worker for batch in infos for r in batch]) < 0.6


def test_a_sync_batch_is_one_fresh_rollout_from_each_worker(infos):
    result = quick("collection=ray_sync", "pipeline=threaded", "collection.workers=3", "collection.num_envs=6")
    assert [[(r.worker, r.version) for r in batch] for batch in infos] == [
        [(w, b) for w in range(3)] for b in range(result.updates)
    ]
    assert result.steps["sampled"] == result.steps["trained"]


@pytest.mark.full
def test_a_slow_healthy_env_is_waited_for(infos):
    """Each rollout takes longer than the stall limit, but no step does."""
    slow = trouble("slow", at=1, seconds=0.4)
    result = train(
        *SMALL, slow, "collection.num_envs=1", "collection.stall_seconds=2", "total_steps=8", "eval.episodes=0"
    )
    assert (result.worker_restarts, result.updates) == (0, 1)
    assert infos[0][0].steps == 8 and infos[0][0].seconds > 3


def test_a_preempted_rollout_is_padded_and_the_next_one_carries_on():
    first, second = Bench("env.id=toys:Counting-v0", "collection.rollout_length=7").rollouts(2, preempted=lambda: True)
    stored = first.columns["default"]
    assert stored.valid[:, 0].tolist() == [True] * 2 + [False] * 5  # a quarter, rounded up
    assert stored.truncated[:, 0].tolist() == [False, True] + [False] * 5
    assert (first.info.steps, len(first.info.episodes.lengths)) == (16, 0)
    assert (second.columns["default"].obs["obs"][0] == stored.obs["obs"][2]).all()
    assert set(second.info.episodes.lengths) == {3}


@pytest.mark.full
def test_a_straggler_is_preempted(infos):
    job = ["collection=ray_sync", "collection.workers=3", "collection.num_envs=3", "collection.rollout_length=16"]
    slow = trouble("slow", at=1, seconds=0.1, once="slow")
    result = quick(
        *job, "env.id=toys:Constant-v0", slow, "collection.preempt_fraction=0.6", "total_steps=150", "eval.episodes=0"
    )
    assert_adds_up(result)
    steps = np.sort([[r.steps for r in batch] for batch in infos])
    assert (steps[:, 1:] == 16).all() and steps.min() >= 4 and np.median(steps[:, 0]) < 8


def test_compression_shrinks_rollouts():
    job = ["collection=ray_sync", "env.id=toys:Constant-v0", "collection.num_envs=64"]
    plain, packed = (rows(quick(*job, f"collection.compress={flag}").run_dir)[-1] for flag in (False, True))
    assert packed["pipeline/rollout_bytes"] < plain["pipeline/rollout_bytes"] / 2


@pytest.mark.parametrize(
    ("what", "collection"),
    [
        ("die", "ray_async"),
        ("die", "ray_sync"),
        ("freeze", "ray_sync"),
        pytest.param("hold_gil", "ray_sync", marks=pytest.mark.full),
        pytest.param("die", "ray_sync collection.preempt_fraction=1", marks=pytest.mark.full),  # as Ray actors
        pytest.param("hold_gil", "ray_sync collection.preempt_fraction=1", marks=pytest.mark.full),
    ],
)
def test_a_dead_or_frozen_worker_is_named_replaced_and_counted(what, collection, caplog):
    job = [*f"collection={collection}".split(), "collection.stall_seconds=2", "collection.workers=2", "eval.episodes=0"]
    result = quick(*job, trouble(what, once="done"), "total_steps=2000")
    assert_adds_up(result)
    assert (result.status, result.worker_restarts) == ("finished", 1)
    assert rows(result.run_dir)[-1]["pipeline/lost_rollouts"] >= 1
    assert "Worker " in caplog.text and ("died" if what == "die" else "took no env step") in caplog.text


def test_restarts_are_bounded_and_what_was_learned_is_kept():
    with pytest.raises(WorkerLost, match=r"Worker 0 died. All of collection.max_restarts=1 are used"):
        quick("collection=ray_sync", trouble("die"), "collection.max_restarts=1", "run_dir=run")
    assert pronk.train(["resume=run", "env.wrappers=[]"]).worker_restarts == 1


def test_workers_find_an_env_in_the_launch_folder():
    Path("my_env.py").write_text(
        "import gymnasium, toys\nclass Mine(toys.Bandit): pass\ngymnasium.register('Mine-v0', 'my_env:Mine')"
    )
    assert train(*SMALL, "env.id=my_env:Mine-v0").env_steps >= 600


@pytest.mark.full
@pytest.mark.parametrize("jobs", [4, 20])
def test_nothing_outlives_its_job_in_a_sweep(jobs, store, monkeypatch):
    import gc

    from pronk.cli import main
    from pronk.sweeps.executors.task import Task

    after, run = [], Task.run

    def measured(*args, **kwargs):
        result = run(*args, **kwargs)
        gc.collect()
        ours = [thread for thread in threading.enumerate() if thread.name.startswith("pronk")]
        learners = [one for one in gc.get_objects() if type(one) is Learner]
        after.append((len(ours), len(learners), psutil.Process().num_fds(), psutil.Process().memory_info().rss))
        return result

    monkeypatch.setattr(Task, "run", measured)
    logged = "env.wrappers=[{_target_:'toys:Logged',path:envs.log}]"
    assert (
        main(
            ["-m", f"seed=range({jobs})", "sweep.parallel=1", "collection.workers=2", logged, *SMALL, *store.overrides]
        )
        == 0
    )
    threads, learners, files, memory = zip(*after, strict=True)
    assert set(threads) == {1} and len(set(learners)) == 1  # the one thread is the parent run's uploader
    assert files[-1] - files[1] <= 6 and memory[-1] - memory[1] < 40e6
    log = Path("envs.log").read_text()
    assert log.count("open") == log.count("close") > 8 * jobs
    wait_for(lambda: not psutil.Process(server().process.pid).children(), 20)
