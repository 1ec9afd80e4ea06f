"""Workers, a sweep's jobs and the tracker as processes on this machine, without Ray."""

import logging
import shutil
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from helpers import LOCAL, QUIET, SMALL, result_of, rows, spawned, wait_for
from pronk.collection.workers.worker import server
from pronk.processes.children import Child
from pronk.processes.remote import Died
from pronk.store.folder import Folder

HOSTED = """
import logging, os, subprocess, sys, time
class Odd(Exception):
    def __init__(self, one, other): super().__init__(f"{one} and {other}")
class Hosted:
    def look(self): return os.getcwd(), os.environ.get("COLOUR")
    def warn(self): logging.getLogger("pronk").warning("look out")
    def fail(self, odd): raise Odd(1, 2) if odd else KeyError("lost")
    def sleep(self): time.sleep(100)
    def crash(self): os.abort()
    def simulate(self): return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"]).pid
"""
COUNTING = """
import itertools, os, toys
made = itertools.count()
class Counted(toys.Lucky):
    def __init__(self, crash=False):
        super().__init__(next(made))
        self.crash = crash
    def step(self, action):
        return os.abort() if self.crash else super().step(action)
"""


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def child(launch_folder, monkeypatch):
    server()
    Path("hosted.py").write_text(HOSTED)
    monkeypatch.syspath_prepend(launch_folder)
    monkeypatch.setenv("COLOUR", "red")
    from hosted import Hosted

    yield (child := Child(server(), {}, Hosted))
    child.kill()
    del sys.modules["hosted"]


def test_a_child_has_todays_folder_and_environment_and_hands_back_errors_and_warnings(child, launch_folder, caplog):
    assert child.call("look").result() == (str(launch_folder), "red")
    assert type(child.call("fail", False).exception()) is KeyError
    assert str(child.call("fail", True).exception()) == "Odd: 1 and 2"
    child.call("warn").result()
    assert caplog.record_tuples == [("pronk", logging.WARNING, "look out")]


@pytest.mark.parametrize("end", ["crash", "sleep"])
def test_it_answers_an_interruption_and_takes_what_it_started_with_it(child, end):
    simulator = psutil.Process(child.call("simulate").result())
    last = child.call(end)
    if end == "sleep":
        assert child.interrupt("look").result(30) and not last.done()
        child.kill()
    assert type(last.exception(30)) is Died and type(child.call("look").exception(30)) is Died
    wait_for(lambda: is_gone(simulator), 30)


def test_a_caller_that_dies_as_it_asks_costs_the_servers_other_children_nothing(child):
    assert child.call("look").result()
    with socket.socket(socket.AF_UNIX) as caller:
        caller.connect(server().address)
    other = Child(server(), {}, list, "ab")
    assert other.call("pop").result() == "b" and child.call("look").result()
    other.kill()


@pytest.mark.parametrize("fate", ["killed", "unreachable"])
def test_a_server_that_has_died_or_lost_its_socket_is_started_again(fate):
    old = server()
    if fate == "killed":
        old.process.kill()
        old.process.wait()
    shutil.rmtree(Path(old.address).parent)
    child = Child(server(), {}, list, "ab")
    assert child.call("pop").result() == "b"
    child.kill()


def test_a_default_run_starts_no_ray_and_leaves_no_process_when_it_is_killed(store):
    with spawned("total_steps=1e9", "report.every_steps=2048", "run_dir=run", *store.overrides) as process:
        wait_for(lambda: Path("run/metrics.jsonl").exists() and Path("run/metrics.jsonl").stat().st_size)
        family = psutil.Process(process.pid).children(recursive=True)
        assert sorted(one.cmdline()[-1] for one in family) == ["tracker", "workers", "workers"]
        process.kill()
        wait_for(lambda: all(map(is_gone, family)), 30)


@pytest.mark.full
def test_a_signal_to_every_process_of_a_sweep_saves_its_jobs_and_closes_their_runs(store):
    job = ["-m", "seed=0,1", *LOCAL, "total_steps=1e9", "report.every_steps=2048", "run_dir=sweep", *store.overrides]
    with spawned(*job) as process:
        wait_for(lambda: len([one for one in Path().glob("sweep/*/metrics.jsonl") if one.stat().st_size]) == 2)
        for one in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            one.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert all(list(job.path.glob("checkpoints/step*")) for job in Folder.open("sweep").jobs)
    assert [run.info.status for run in store.runs()] == ["KILLED"] * 3


@pytest.mark.full
def test_jobs_in_turn_have_the_weights_that_they_have_alone_and_a_crash_costs_no_other(store):
    Path("counting.py").write_text(COUNTING)
    job = [*QUIET, *LOCAL, *SMALL, "env.id=counting:Counted"]
    sweep = ["-m", "env.kwargs.crash=true,false", "seed=0,1", "sweep.parallel=1", "run_dir=sweep", *store.overrides]
    with spawned(*job, *sweep) as whole, spawned(*job, "seed=1", "run_dir=alone") as alone:
        assert (whole.wait(), alone.wait()) == (1, 0)
    jobs = [job.path for job in Folder.open("sweep").jobs]
    assert [result_of(job)["failure"] for job in jobs] == ["crashed", "crashed", None, None]
    assert result_of(jobs[3])["weights_sha256"] == result_of("alone")["weights_sha256"]
    assert all(Folder(job).manifest["mlflow"]["complete"] for job in jobs)
    run_id = result_of(jobs[3])["mlflow_run_id"]
    assert store.history(run_id, "loss/total") == [(row["env_steps"], row["loss/total"]) for row in rows(jobs[3])]
    assert store.client.get_run(run_id).data.metrics["loss/total"] == rows(jobs[3])[-1]["loss/total"]
    assert sorted(run.info.status for run in store.runs()) == ["FAILED"] * 3 + ["FINISHED"] * 2
