"""Other systems and processors, as far as Linux on this one can stand in for them."""

import json
import platform
import re
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from helpers import LOCAL, QUIET, ROOT, SMALL, child_environment, result_of, spawned, train, wait_for
from pronk.processes.connection import TOKEN_BYTES, Connection
from pronk.store.folder import Folder
from pronk.system import platforms

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it stands in for another system")
BARE = {"PYTHONPATH": f"{ROOT / 'tests/support/bare_system'}:{ROOT / 'tests/support'}"}
WORKERS = ["algo=impala", "collection=ray_sync", "collection.workers=2", *SMALL, "eval.episodes=0"]
OF_ONE_SYSTEM = (
    r"sys\.platform|os\.name|SIGHUP|SIGUSR|SIGKILL\)|AF_UNIX|select\.poll|sched_yield|killpg|os\.exec|os\.fork"
)


def test_what_differs_by_system_is_in_one_file():
    code = {
        file.name: re.sub(r'(?s)""".*?"""|#[^\n]*', "", file.read_text("utf-8"))
        for file in ROOT.glob("platform/**/*.py")
    }
    assert {name for name, text in code.items() if re.search(OF_ONE_SYSTEM, text)} == {
        "platforms.py",
        "multiprocessing.py",
    }


@on_linux
def test_spawned_workers_give_the_weights_that_forked_ones_do(store):
    with spawned(*QUIET, *WORKERS, *store.overrides, "run_dir=run", **BARE) as process:
        assert (process.communicate()[0], process.returncode) == ("", 0)
    assert result_of("run")["weights_sha256"] == train(*WORKERS).weights_sha256
    assert [run.info.status for run in store.runs()] == ["FINISHED"]


@pytest.mark.full
@on_linux
def test_a_sweep_of_spawned_jobs_is_stopped_leaves_no_process_and_resumes(store):
    job = [*QUIET, *LOCAL, *SMALL, *store.overrides, "total_steps=1e9", "eval.episodes=0", "run_dir=sweep"]
    with spawned("-m", "seed=0,1", "report.every_steps=64", *job, **BARE) as process:
        wait_for(lambda: len([one for one in Path().glob("sweep/*/metrics.jsonl") if one.stat().st_size]) == 2)
        family = psutil.Process(process.pid).children(recursive=True)
        assert [one.cmdline()[-2:] for one in family] == [["pronk.processes.hosting", "jobs"]] * 2
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 128 + signal.SIGINT
    wait_for(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in family), 30)
    assert all(list(job.path.glob("checkpoints/step*")) for job in Folder.open("sweep").jobs)
    with spawned("resume=sweep", "stop.seconds=0.1", **BARE) as process:
        assert (process.communicate()[0], process.returncode) == ("", 0)
    assert [run.info.status for run in store.runs()] == ["FINISHED"] * 3


def test_a_sweep_prints_into_a_pipe_that_has_a_windows_code_page():
    job = ["-m", *QUIET, *LOCAL, *SMALL, "report.progress=true", "name=试验"]
    with spawned(*job, PYTHONIOENCODING="cp1252") as process:
        printed = process.communicate()[0]
    assert process.returncode == 0 and r"\u8bd5\u9a8c: 1 job" in printed and "-" * 20 in printed


def test_a_stranger_on_the_port_is_turned_away(monkeypatch):
    monkeypatch.setattr(platforms, "UNIX_SOCKETS", None)
    others = []

    def invite(invitation):
        assert invitation.address[0] == "127.0.0.1"
        others.append(socket.create_connection(invitation.address))
        others[0].sendall(bytes(TOKEN_BYTES))
        others.append(Connection.join(invitation))

    own = Connection.offer(invite)
    stranger, invited = others
    assert stranger.recv(1) == b""
    assert not own.poll(0.002)
    invited.send(b"hello")
    assert own.poll(10) and own.receive() == b"hello"
    threading.Timer(0.05, own.hang_up).start()
    assert invited.receive() is None and own.receive() is None
    for one in (own, *others):
        one.close()
    assert Connection.offer(lambda invitation: None) is None


@pytest.mark.full
@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="elsewhere the usual CPU is no more")
def test_kernels_for_a_generic_cpu_agree_with_torch():
    """No FMA and no vectors wider than 128 bits. Each tape is compared with torch as it is made."""
    job = [*QUIET, *SMALL, "algo=ppo", "env=pendulum", "model.layer_norm=true", "engine.backend=compiled"]
    command = [sys.executable, ROOT / "run.py", *job, "run_dir=run"]
    subprocess.run(command, env=child_environment(NUMBA_CPU_NAME="generic"), check=True)
    here = train(*job)
    assert json.loads(Path("run/result.json").read_text())["backend"] == "compiled"
    assert result_of("run")["eval_return_mean"] == pytest.approx(here.eval_return_mean, rel=1e-3)
