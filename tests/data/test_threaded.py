import itertools
import random
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import SMALL, assert_adds_up, result_of, rows, wait_for
from pronk.cli import main
from pronk.data import loader
from pronk.data.threaded import Threaded
from toys import trouble


def jittery(seed):
    rng = random.Random(seed)
    return lambda item: time.sleep(rng.random() ** 4 * 0.002) or item


def stop(*stages):
    for stage in stages:
        stage.close()
    for stage in stages:
        stage.join(5)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("pronk-test")]


@settings(max_examples=60)
@given(st.integers(0, 40), st.integers(1, 4), st.integers(1, 3), st.booleans(), st.integers(0, 99))
def test_two_stages_keep_order_and_lose_nothing(count, threads, size, drops, seed):
    dropped = []
    drop = dropped.append if drops else None
    first = Threaded(iter(range(count)), jittery(seed), name="test", size=size, drop=drop)
    second = Threaded(first, jittery(seed + 1), name="test", size=size, threads=threads, drop=drop)
    taken = list(map(jittery(seed + 2), second))
    stop(first, second)
    assert taken == sorted(taken) and sorted(taken + dropped) == list(range(count))


@settings(max_examples=40)
@given(st.integers(0, 10), st.integers(1, 4), st.integers(1, 3), st.integers(0, 99))
def test_closing_at_any_point_ends_all_threads_and_reading_ahead_is_bounded(take, threads, size, seed):
    source = itertools.count()
    first = Threaded(source, jittery(seed), name="test", size=size)
    second = Threaded(first, jittery(seed), name="test", size=size, threads=threads)
    assert list(itertools.islice(second, take)) == list(range(take))
    wait_for(lambda: len(first) == len(second) == size) if seed < 10 else None
    stop(first, second)
    assert next(source) <= take + 2 * size + threads + 1
    assert next(second, None) is None


def test_waiting_threads_use_no_cpu():
    stage = Threaded(itertools.count(), lambda item: item, name="test", size=2, threads=2)
    wait_for(lambda: len(stage) == 2)
    clocks = [time.pthread_getcpuclockid(t.ident) for t in threading.enumerate() if t.name.startswith("pronk-test")]
    time.sleep(0.2)
    before = [time.clock_gettime(clock) for clock in clocks]
    time.sleep(0.3)
    assert [time.clock_gettime(clock) for clock in clocks] == before
    stop(stage)


def test_an_error_goes_ahead_of_what_is_ready():
    stage = Threaded(iter([1, 2, 0]), lambda item: 1 / item, name="test", size=5)
    stage._threads[0].join()
    with pytest.raises(ZeroDivisionError):
        next(stage)


@pytest.mark.parametrize("part", ["loss", "loader", pytest.param("ray_async", marks=pytest.mark.full), "local_async"])
def test_an_error_behind_full_queues_fails_the_job_with_that_error(part, store, monkeypatch, capsys):
    job = [*SMALL, "total_steps=1e9", "run_dir=run", "pipeline.loader_threads=2", *store.overrides]
    job.append(f"algo._target_=extensions:{'Breaks' if part == 'loss' else 'Slow'}")
    if part == "loader":
        calls, assemble = itertools.count(-8), loader._assemble
        monkeypatch.setattr(loader, "_assemble", lambda *args: 1 / next(calls) and assemble(*args))
    elif part != "loss":
        job += [f"collection={part}", trouble("raise", at=80)]
    assert main(job) == 1
    assert "ZeroDivisionError" in capsys.readouterr().err
    assert result_of("run")["status"] == "failed" and result_of("run")["error"].startswith("ZeroDivisionError")
    assert [run.info.status for run in store.runs()] == ["FAILED"]
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("pronk")]


def slow_learner(*overrides):
    from helpers import train

    return train(*SMALL, "algo._target_=extensions:Slow", "collection=local_async", "total_steps=1500", *overrides)


def test_two_loaders_hand_a_slow_learner_the_same_batches_as_none():
    job = ["collection.fixed_lag=8", "collection.workers=2"]
    sizes = ["pipeline.loader_threads=2", "pipeline.loader_queue_size=2", "pipeline.learner_queue_size=2"]
    result = slow_learner(*job, *sizes)
    assert result.weights_sha256 == slow_learner(*job, "pipeline=direct").weights_sha256
    assert_adds_up(result)
    for queue in ("loader_queue", "learner_queue"):
        assert max(row[f"pipeline/{queue}"] for row in rows(result.run_dir)) == 2
    assert max(row["pipeline/in_flight"] for row in rows(result.run_dir)) <= 9 * 64


def test_drop_oldest_counts_what_it_drops():
    result = slow_learner("pipeline.on_full=drop_oldest")
    assert_adds_up(result)
    assert result.steps["dropped"] > 0 and result.steps["in_flight"] <= 5 * 64


@pytest.mark.parametrize("workers", [1, 4])
def test_max_lag_drops_stale_rollouts(workers):
    result = slow_learner("pipeline.max_lag=1", f"collection.workers={workers}")
    assert_adds_up(result)
    assert result.steps["dropped"] > 0 and result.lag_max == 1
