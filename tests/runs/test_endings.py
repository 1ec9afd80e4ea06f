"""The ways in which a run ends: stop rules, callbacks, faults and signals."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import pronk
from helpers import QUIET, SMALL, checkpoint, quick, result_of, rows, spawned, wait_for
from pronk.errors import NotFinite
from toys import trouble

ON_RAY = ["collection=ray_sync", "collection.workers=2", "collection.preempt_fraction=1"]


def test_result_json_keeps_its_contract():
    result = quick()
    stored = result_of(result.run_dir)
    names = "status env_steps updates train_seconds steps_per_second eval_return_mean eval_length_mean steps lag_max"
    assert all(
        stored[name] == getattr(result, name)
        for name in [*names.split(), "worker_restarts", "weights_sha256", "mlflow_run_id"]
    )
    assert stored["format"] == 1 and len(stored["weights_sha256"]) == 64
    assert stored["steps_per_second"] == pytest.approx(stored["steps"]["trained"] / stored["train_seconds"])
    assert result.run_dir.parent == Path("outputs").resolve()


def test_stop_rules():
    result = quick("total_steps=1e9", "stop.return_mean=40", "collection.num_envs=64", "report.every_steps=1")
    assert (result.status, result.stopped_by) == ("finished", "stop.return_mean")
    assert rows(result.run_dir)[-2]["episode/last_100/return_mean"] < 40 <= result.return_mean
    result = quick("total_steps=1e9", "stop.seconds=0.3")
    assert (result.status, result.stopped_by) == ("finished", "stop.seconds")
    assert result.train_seconds >= 0.3 and result.eval_return_mean


def test_a_callback_reports_changes_a_setting_and_stops():
    class Steers(pronk.Callback):
        def on_batch(self, batch, policy):
            return {"valid [rows]": batch.valid.sum()}

        def on_report(self, metrics, run):
            if metrics["speed/updates"] == 2:
                run.set("algo.lr", 0.005)
                with pytest.raises(pronk.Refused, match="cannot change while the job runs"):
                    run.set("collection.num_envs", 16)
            if metrics["speed/updates"] == 4:
                run.stop()

    result = quick("algo.lr=0.001", callback=Steers())
    assert (result.status, result.stopped_by) == ("finished", "callback")
    assert [row["algo/lr"] for row in rows(result.run_dir)] == [0.001, 0.001, 0.005, 0.005]
    assert sum(row["custom/valid [rows]"] for row in rows(result.run_dir)) == result.env_steps
    change = json.loads((result.run_dir / "changes.jsonl").read_text())
    assert change == {
        "env_steps": rows(result.run_dir)[1]["env_steps"],
        "key": "algo.lr",
        "value": 0.005,
        "by": "callback",
    }


def test_train_works_off_the_main_thread():
    from concurrent.futures import ThreadPoolExecutor

    import torch

    def state():
        return torch.get_num_threads(), torch.get_rng_state().sum(), signal.getsignal(signal.SIGINT), Path.cwd()

    before = state()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(quick).result().weights_sha256 == quick().weights_sha256
    assert state() == before


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([trouble("nan_obs")], r"CartPole-v1 gave the observation \(obs\) nan"),
        ([trouble("nan_obs"), "env=pendulum", "collection=ray_sync"], r"Pendulum-v1 gave the observation \(obs\) nan"),
        ([trouble("inf_reward")], "CartPole-v1 gave the reward inf"),
        (["algo.lr=[[0,1e-3],[200,1e-3],[201,1e30]]"], r"loss/\w+ of policy default became (inf|nan)"),
        (
            ["algo.lr=[[0,1e-3],[200,1e-3],[201,1e300]]", "algo.settings=basic"],
            "weights of policy default are not finite",
        ),
    ],
)
def test_a_non_finite_number_is_named_and_never_saved(overrides, message):
    with pytest.raises(NotFinite, match=message):
        quick(*overrides, "run_dir=run", "checkpoint.every_steps=1")
    assert result_of("run")["status"] == "failed"
    assert all(tensor.isfinite().all() for tensor in checkpoint("run")["policies"]["default"]["weights"].values())


def test_an_endless_env_has_a_capped_evaluation_and_no_nan(caplog):
    result = quick("env.id=toys:Constant-v0", "eval.max_steps=37", "eval.episodes=11")
    assert (result.eval_return_mean, result.eval_length_mean, result.eval_capped, result.return_mean) == (
        37,
        37,
        11,
        None,
    )
    assert "11 of 11 evaluation episodes had not ended at eval.max_steps=37" in caplog.text
    assert not any("episode/return_mean" in row for row in rows(result.run_dir))


def all_gone(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def children_of(pid):
    for child in psutil.Process(pid).children():
        with suppress(psutil.NoSuchProcess):
            yield child.name()


def has_reported():
    return Path("run/metrics.jsonl").exists() and Path("run/metrics.jsonl").read_text().count("\n") > 1


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(
    ("number", "whole_group", "overrides"),
    [
        (signal.SIGINT, True, "collection=ray_async"),
        pytest.param(signal.SIGTERM, True, "collection=ray_async", marks=pytest.mark.full),
        (signal.SIGHUP, True, "algo=ppo"),
        pytest.param(signal.SIGTERM, False, "collection=ray_sync learners=allreduce", marks=pytest.mark.full),
    ],
)
def test_a_signal_saves_marks_the_run_killed_and_leaves_no_process(number, whole_group, overrides, store):
    job = [
        *QUIET,
        *SMALL,
        *overrides.split(),
        "total_steps=1e9",
        "report.every_steps=500",
        "run_dir=run",
        *store.overrides,
    ]
    with spawned(*job) as process:
        wait_for(has_reported)
        family = psutil.Process(process.pid).children(recursive=True)
        (os.killpg if whole_group else os.kill)(process.pid, number)
        assert process.wait(30) == 128 + number
        wait_for(lambda: all_gone(family), 30)
        assert "Traceback" not in process.stdout.read()
    result = result_of("run")
    assert (result["status"], store.runs()[0].info.status) == ("killed", "KILLED")
    assert checkpoint("run")["env_steps"] == result["env_steps"] == rows("run")[-1]["env_steps"]


@pytest.mark.full
def test_a_sigterm_while_ray_starts_is_pronks_to_handle():
    with spawned(*QUIET, *SMALL, *ON_RAY, "total_steps=1e9", "run_dir=run") as process:
        wait_for(lambda: any("gcs_server" in name for name in children_of(process.pid)))
        process.terminate()
        assert (process.wait(60), result_of("run")["status"]) == (143, "killed")


@pytest.mark.full
def test_sigkill_leaves_no_process_of_rays():
    with spawned(*QUIET, *SMALL, *ON_RAY, "total_steps=1e9", "report.every_steps=500", "run_dir=run") as process:
        wait_for(has_reported)
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        wait_for(lambda: all_gone(family), 30)
    assert len(family) > 3


def test_a_second_sigint_exits_at_once_even_from_a_frozen_env():
    with spawned(*QUIET, *SMALL, "algo=ppo", "run_dir=run", trouble("freeze", at=30, once="frozen")) as process:
        wait_for(Path("frozen").exists)
        wait_for(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None, 20)
    assert (process.returncode, result_of("run")["status"]) == (130, "killed")


def test_a_hangup_that_is_ignored_stays_ignored():
    class HangsUp(pronk.Callback):
        def on_report(self, metrics, run):
            signal.raise_signal(signal.SIGHUP)

    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert quick(callback=HangsUp()).stopped_by == "total_steps"
    finally:
        signal.signal(signal.SIGHUP, previous)


class Signalled(pronk.Callback):
    def __init__(self, number):
        self.number = number

    def on_report(self, metrics, run):
        if number := self.number if metrics["speed/updates"] == 3 else None:
            self.number = None
            signal.raise_signal(number)


def test_from_python_a_signal_is_passed_on_once_the_run_is_saved():
    seen = []
    handlers = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: lambda *_: seen.append(result_of("b"))}
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        with pytest.raises(KeyboardInterrupt):
            quick("run_dir=a", callback=Signalled(signal.SIGINT))
        assert quick("run_dir=b", callback=Signalled(signal.SIGTERM)).status == seen[0]["status"] == "killed"
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    assert checkpoint("a")["progress"]["updates"] == checkpoint("b")["progress"]["updates"] == 3


@pytest.mark.full
def test_a_closed_output_stops_only_the_printing():
    with spawned(
        "-m", "seed=0,1", "sweep.parallel=1", "algo=ppo", *SMALL, "tracking.enabled=false", "run_dir=s"
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(60) == 0
    assert [result_of(job)["status"] for job in Path("s").glob("000*")] == ["finished"] * 2
    assert Path("s/report/report.html").exists()
